"""The mean power of a worker that serves a steady load."""

from math import ceil

from ..hardware.schema import Parts
from ..inference.batch import Batch
from ..inference.phases import Speculation, micro_batch
from ..inference.worker import Worker
from .draw import draw, standing_w
from .work import Work, pass_work


def prefill_work(worker: Worker, isl: float, requests_per_s: float) -> Work:
    """In one second, in steps that are as full as the prompts allow."""
    budget, ranks = worker.device.constants.prefill_chunk_tokens, worker.layout.attn_dp
    chunks, prompts = ceil(isl / budget), max(budget // isl, 1)
    batch = Batch(prompts, prompts * ranks, isl / chunks, (isl - isl / chunks) / 2)
    return pass_work(worker, batch, passes=requests_per_s * chunks / batch.all_sequences)


def decode_work(worker: Worker, context: float, tpot_s: float, tokens_per_s: float, speculation: Speculation) -> Work:
    """In one second. By Little's law, the two rates give the batch."""
    running = max(round(tokens_per_s * tpot_s), 1)
    batch = micro_batch(worker, ceil(running / worker.layout.attn_dp), running, context)[0]
    passes = tokens_per_s / speculation.tokens_per_step / batch.all_sequences
    return pass_work(worker, batch._replace(new_tokens=1 + speculation.draft_tokens), passes=passes)


def worker_w(parts: Parts, worker: Worker, *work_each_s: Work, busy_share: float = 1) -> float:
    """At the wall, with its share of hosts, switches and losses."""
    work = Work(*map(sum, zip(*work_each_s, strict=True)))
    gpu_w = sum(standing_w(parts).values()) + busy_share * sum(draw(parts, work, busy_share))
    return worker.layout.gpus * gpu_w / parts.power.supply_efficiency
