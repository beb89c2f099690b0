"""The steady state of a worker that prefills and decodes for a fixed number of users."""

from math import ceil
from typing import NamedTuple

from ..costs.numbers import Number, larger, log, smaller
from .engine import Arrivals, Engine, arrivals_of
from .phases import (
    NO_SPECULATION,
    Decode,
    Kernels,
    Phase,
    Prefill,
    Speculation,
    admitted,
    mean_lengths,
    price_decode,
    price_prefill,
)
from .step_time import decode_scales, prefill_scales
from .worker import Worker, Workload

_LN2 = log(2)


class Loop(NamedTuple):
    """All about a closed loop that no engine constant changes."""

    prefill: Prefill
    decode: Decode
    osl: Number
    waiting_share: Number
    """Requests that wait for the KV cache, for each that runs."""


class Latency(NamedTuple):
    ttft_s: Number
    tpot_s: Number
    before_first_token: dict[str, Number]
    between_tokens: dict[str, Number]
    """What comes on top of the request's own kernels, by name."""


class SteadyState(NamedTuple):
    prefill: Phase
    decode: Phase
    ttft_s: float
    tpot_s: float
    tokens_per_s_per_gpu: float
    running: int
    """The requests that hold KV cache and are being served; the others wait."""


def steady_state(
    worker: Worker,
    workload: Workload,
    engine: str,
    *,
    length_spread: float = 0.0,
    speculation: Speculation = NO_SPECULATION,
) -> SteadyState:
    calibration = worker.device.calibration
    constants = calibration.get(Engine, engine)
    loop, running, prefill, decode = price_loop(worker, workload, engine, length_spread, speculation)
    ttft_s, tpot_s, before, between = loop_latency(loop, constants, arrivals_of(calibration, engine, length_spread))
    tokens_per_s = workload.concurrency * loop.osl / (ttft_s + (loop.osl - 1) * tpot_s)
    return SteadyState(
        Phase(prefill, prefill_scales(constants), loop.prefill.latency_steps, before),
        Phase(decode, decode_scales(constants), 1 / loop.decode.tokens_per_step, between),
        ttft_s,
        tpot_s,
        tokens_per_s / worker.layout.gpus,
        running,
    )


def price_loop(
    worker: Worker, workload: Workload, engine: str, length_spread: float, speculation: Speculation = NO_SPECULATION
) -> tuple[Loop, int, Kernels, Kernels]:
    """Also how many requests run, and the kernels of a prefill step and of a decode step."""
    isl, osl = mean_lengths(workload, length_spread)
    running, ranks = admitted(worker, isl, osl, workload.concurrency, engine), worker.layout.attn_dp
    prefill, prefill_kernels = price_prefill(worker, isl, min(running, ranks), ceil(running / ranks))
    decode, decode_kernels = price_decode(worker, running, isl + osl / 2 - 1, speculation)
    loop = Loop(prefill, decode, osl, workload.concurrency / running - 1)
    return loop, running, prefill_kernels, decode_kernels


def loop_latency(loop: Loop, engine: Engine, arrivals: Arrivals) -> Latency:
    prefill, decode, osl, waiting_share = loop
    others, steps = decode.sequences - 1, larger(osl / decode.tokens_per_step, 1)
    decode_s, times = decode.step_s(engine), prefill.times(engine)

    # Prompts that arrive within one step share it, up to its budget of tokens.
    companions = others / steps + arrivals.companions * log(decode.sequences) / _LN2
    prompts = smaller(1 + companions, prefill.most_prompts)
    prefill_s = times.step_s(prompts)

    # In one request's life, each other user of its rank has one prompt prefilled. In a burst, half of those
    # come before its first token, and they fill their steps.
    in_burst = others * arrivals.burst_share / 2
    burst_s = in_burst * prefill.occupied_steps * times.step_s(prefill.most_prompts) / prefill.most_prompts
    mixed_steps = (others - 2 * in_burst) * prefill.occupied_steps / prompts
    shareable_s = decode.sums._replace(attention=0, collectives=0).seconds(decode_scales(engine))
    saved_s = engine.piggyback_share * smaller(mixed_steps, steps) * smaller(shareable_s, prefill_s)
    stall_s = (mixed_steps * prefill_s + burst_s - saved_s) / osl
    tpot_s = decode_s / decode.tokens_per_step + stall_s

    own_s, batch_s = times.alone_s, times.gpu_s(prompts)
    before = {
        "host": prefill.latency_steps * (prefill_s - batch_s),
        "request": arrivals.request_ms * 1e-3,
        "other_prefills": prefill.latency_steps * (batch_s - own_s) + burst_s,
        "scheduling": smaller(arrivals.waited_steps, others) * tpot_s * decode.tokens_per_step,
    }
    served_s = prefill.latency_steps * own_s + sum(before.values())
    # Little's law: the waiting requests leave the queue as fast as the running ones end.
    before["kv_cache_wait"] = waiting_share * (served_s + (osl - 1) * tpot_s)
    between = {"host": decode.host_s(engine) / decode.tokens_per_step, "other_prefills": stall_s}
    return Latency(served_s + before["kv_cache_wait"], tpot_s, before, between)
