"""The mean power of a worker that serves a steady load."""

from math import ceil

from ..forward.worker import Worker
from ..hardware.schema import Parts
from ..power.draw import draw, standing_w
from ..power.work import Work, pass_work
from ..workloads.tail import Tail
from .passes import chunk_count, chunk_length, mean_chunk, micro_batches
from .speculation import Speculation


def prefill_work(worker: Worker, isl: float, requests_per_s: float, tail: Tail | None) -> Work:
    """One second's work on prompts, in steps that are as full as the prompts allow."""
    chunks, prompts = chunk_count(worker, isl, tail), worker.chunk_tokens / chunk_length(worker, isl, tail)
    batch = mean_chunk(worker, isl, prompts, worker.layout.attn_dp, tail)
    return pass_work(worker, batch, passes=requests_per_s * chunks / batch.all_sequences)


def decode_work(worker: Worker, context: float, tpot_s: float, tokens_per_s: float, speculation: Speculation) -> Work:
    """One second's work on decoding. By Little's law, the two rates give the batch."""
    running = max(round(tokens_per_s * tpot_s), 1)
    sequences = ceil(running / worker.layout.attn_dp)
    batch = micro_batches(worker, sequences, running, context, speculation.draft_tokens).batch
    passes = tokens_per_s / speculation.tokens_per_step / batch.all_sequences
    return pass_work(worker, batch, passes=passes)


def worker_w(parts: Parts, worker: Worker, *work_each_s: Work, busy_share: float = 1) -> float:
    """A worker's power at the wall, with its share of hosts, switches and losses."""
    work = Work(*map(sum, zip(*work_each_s, strict=True)))
    gpu_w = sum(standing_w(parts).values()) + busy_share * sum(draw(parts, work, busy_share))
    return worker.layout.gpus * gpu_w / parts.power.supply_efficiency
