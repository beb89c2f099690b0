"""The steady state of a worker that prefills and decodes for a fixed number of users."""

from math import ceil
from typing import NamedTuple

from .step import Batch, Operation, seconds_by_name, step
from .worker import Worker, Workload


class Phase(NamedTuple):
    operations: list[Operation]
    seconds: dict[str, float]
    """By name; they add up to the TTFT or the TPOT."""


class SteadyState(NamedTuple):
    prefill: Phase
    decode: Phase
    ttft_s: float
    tpot_s: float
    tokens_per_s_per_gpu: float


def steady_state(worker: Worker, workload: Workload) -> SteadyState:
    layout = worker.layout
    isl, osl, concurrency = workload.isl, workload.osl, workload.concurrency
    sequences = workload.per_rank(layout)

    # Each rank prefills one prompt at a time, in step with the others. Cost grows about linearly
    # with the cached length, so the middle chunk stands for all, as the middle token does in decode.
    chunks = ceil(isl / worker.device.constants.prefill_chunk_tokens)
    chunk_tokens = isl / chunks
    prefill = step(worker, Batch(1, min(concurrency, layout.attn_dp), chunk_tokens, (isl - chunk_tokens) / 2))
    prefill_s = {name: chunks * seconds for name, seconds in seconds_by_name(prefill).items()}

    # A pipeline keeps its stages busy with one micro-batch each.
    micro_batches = min(layout.pp, sequences)
    batch = Batch(ceil(sequences / micro_batches), ceil(concurrency / micro_batches), 1, isl + osl / 2 - 1)
    decode = step(worker, batch)
    decode_s = seconds_by_name(decode)

    # In one request's life, each other user of its rank has one prompt prefilled, which holds a stage
    # for its share of the time. Those stalls fall evenly before the request's `osl` tokens.
    stall_s = (sequences - 1) * sum(prefill_s.values()) / layout.pp / osl
    prefill_s["other_prefills"] = decode_s["other_prefills"] = stall_s

    ttft_s, tpot_s = sum(prefill_s.values()), sum(decode_s.values())
    tokens_per_s = concurrency * osl / (ttft_s + (osl - 1) * tpot_s)
    return SteadyState(Phase(prefill, prefill_s), Phase(decode, decode_s), ttft_s, tpot_s, tokens_per_s / layout.gpus)
