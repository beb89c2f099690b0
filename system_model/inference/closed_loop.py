"""The steady state of a worker that prefills and decodes for a fixed number of users."""

from dataclasses import replace
from math import ceil
from typing import NamedTuple

from ..constants.fitted_engines import Arrivals, Engine
from ..costs.numbers import Number, maximum, minimum
from ..forward.worker import Worker
from ..workloads.tail import Tail
from ..workloads.workload import Workload
from .phases import Decode, Phase, Prefill, admitted, decode_context, mean_lengths, price_decode, price_prefill
from .rounds import prefill_round
from .slowest_rank import round_stretch
from .speculation import NO_SPECULATION, Speculation
from .step_time import POWER_LIMIT, PricedStep, decode_scales, prefill_scales


class Loop(NamedTuple):
    """The parts of a closed loop that no engine constant changes."""

    prefill: Prefill
    decode: Decode
    osl: Number
    waiting_share: Number
    """Requests that wait for the KV cache, for each that runs."""
    rank_share: Number = 1
    """The mean attention-DP rank's users, over the fullest's."""


class PricedLoop(NamedTuple):
    loop: Loop
    running: int
    prefill_step: PricedStep
    decode_step: PricedStep


class TimeShares(NamedTuple):
    """What the fullest rank's time goes to. In the rest it waits for the host or for other ranks."""

    prefill: Number
    decode: Number
    prompts: Number
    """The prompts in the mean step that has any."""


class Latency(NamedTuple):
    ttft_s: Number
    tpot_s: Number
    before_first_token: dict[str, Number]
    between_tokens: dict[str, Number]
    """What comes on top of the request's own kernels, by name."""
    shares: TimeShares

    def tokens_per_s(self, osl: Number) -> Number:
        """What one user gets over whole requests."""
        return osl / (self.ttft_s + (osl - 1) * self.tpot_s)


class SteadyState(NamedTuple):
    prefill: Phase
    decode: Phase
    ttft_s: float
    tpot_s: float
    tokens_per_s_per_gpu: float
    running: int
    """The requests that hold KV cache and are being served; the others wait."""
    loop: Loop
    latency: Latency


def steady_state(
    worker: Worker, workload: Workload, *, length_spread: float = 0.0, speculation: Speculation = NO_SPECULATION
) -> SteadyState:
    constants = worker.device.engine
    loop, running, prefill, decode = price_loop(worker, workload, length_spread, speculation)
    latency = loop_latency(loop, constants, worker.device.engine_constants(Arrivals))
    ttft_s, tpot_s, before, between, _ = latency
    tokens_per_s = workload.concurrency * latency.tokens_per_s(loop.osl)
    return SteadyState(
        Phase(prefill, prefill_scales(constants), loop.prefill.latency_steps, before),
        Phase(decode, decode_scales(constants), 1 / loop.decode.tokens_per_step, between),
        ttft_s,
        tpot_s,
        tokens_per_s / worker.layout.gpus,
        running,
        loop,
        latency,
    )


def price_loop(
    worker: Worker, workload: Workload, length_spread: float, speculation: Speculation = NO_SPECULATION
) -> PricedLoop:
    isl, osl = mean_lengths(workload, length_spread)
    running, ranks = admitted(worker, workload, length_spread), worker.layout.attn_dp
    tail, users = workload.tail, ceil(running / ranks)
    prefill, prefill_step = price_prefill(worker, isl, min(running, ranks), users, tail)
    if prefill.ranks > 1:
        prefill = prefill._replace(lone=price_prefill(worker, isl, 1, 1, tail)[0].alone)
        if tail:
            stretch = _tail_stretch(worker, tail, prefill, users, (osl - 1) / speculation.tokens_per_step)
            prefill = prefill._replace(chunks=prefill.chunks * stretch)
    context = decode_context(worker, workload, length_spread, running)
    decode, decode_step = price_decode(worker, running, context, speculation)
    loop = Loop(prefill, decode, osl, workload.concurrency / running - 1, running / ranks / users)
    return PricedLoop(loop, running, prefill_step, decode_step)


def _tail_stretch(worker: Worker, tail: Tail, prefill: Prefill, users: int, steps: float) -> float:
    """The steps for which the other ranks wait for the longest prompts count as further chunks."""
    ranks, scales = int(prefill.ranks), prefill_scales(worker.device.engine)
    deepest, _ = price_prefill(worker, tail.isl, ranks, 1, tail, deepest_of=ranks)
    deeper_share = max(deepest.alone.seconds(scales) / prefill.alone.seconds(scales) - 1, 0)
    # Unequal requests form no convoys, whose many prompts would even out each other's lengths.
    arrivals = replace(worker.device.engine_constants(Arrivals), companions=0)
    return round_stretch(prefill_round(users, ranks, steps, arrivals), tail, ranks, deeper_share)


def loop_latency(loop: Loop, engine: Engine, arrivals: Arrivals) -> Latency:
    """In one request's life, each other user of its rank has one prompt prefilled, and each is counted once."""
    prefill, decode, osl, waiting_share, _ = loop
    users, per_step, bursts = decode.sequences, decode.tokens_per_step, arrivals.burst_share
    decoding, times, steps = decode.governed(engine), prefill.times(engine), (osl - 1) / per_step
    decode_s = decoding.seconds + decode.host_s(engine)

    # Prompts that arrive within one step share it, up to its budget of tokens. A burst fills its steps.
    gathered, evenness, held_steps = prefill_round(users, prefill.ranks, steps, arrivals)
    most = prefill.most_prompts
    prompts = minimum(gathered, most)
    mixed_s, full_s = times.step_s(prompts, evenness), times.step_s(most)
    idle_s = (1 - bursts) * times.idle_s(prompts) + bursts * times.idle_s(most)

    # Of a burst's other steps, half come before the request's own and half after.
    burst_s = bursts / 2 * (users / most - 1) * prefill.occupied_steps * full_s
    mixed_steps = (1 - bursts) * (users / prompts / evenness - 1) * prefill.occupied_steps
    saved_s = minimum(mixed_steps, steps) * minimum(decode.shareable_s(engine), mixed_s)
    mixed_s = mixed_s + decode.mixing_s(engine)

    # The stalls fall evenly on the steps that the request waits for and those that make its later tokens.
    others = users - 1 + minimum(prefill.ranks - 1, 1)  # on the fullest rank, while this request is not yet running
    waited_steps = minimum(arrivals.waited_steps, minimum(others, steps))
    early_tokens = maximum(waited_steps * per_step, 1)
    tokens, prefilling_s = early_tokens + osl - 1, mixed_steps * mixed_s + burst_s
    # Every step takes the running requests along, so a token waits for one full step at most. Prompts then queue.
    queue_s = maximum(prefilling_s - tokens * full_s / per_step, 0)
    stall_s = (prefilling_s - queue_s - saved_s) / tokens
    tpot_s = decode_s / per_step + stall_s

    before = {
        "host": prefill.latency_steps * idle_s,
        "request": arrivals.request_ms * 1e-3,
        "opening_burst": prefill.latency_steps * times.further_s * bursts * (most - prompts) + burst_s,
        "other_prefills": prefill.latency_steps * times.further_s * (prompts - 1) + early_tokens * stall_s + queue_s,
        "scheduling": waited_steps * decode_s,
        "other_ranks": (1 - bursts) * held_steps * decode_s,
    }
    served_s = prefill.latency_steps * times.alone_s + sum(before.values())
    # Little's law: the waiting requests leave the queue as fast as the running ones end.
    life_s = served_s + (osl - 1) * tpot_s
    before |= {"kv_cache_wait": waiting_share * life_s, POWER_LIMIT: prefill.latency_steps * times.slowed_s}
    between = {"host": decode.host_s(engine) / per_step, "other_prefills": stall_s}
    between[POWER_LIMIT] = (decoding.seconds - decoding.free_s) / per_step

    # In a request's life, its rank prefills each user's prompt once, and runs the steps that the request waits for.
    prompt_s = (1 - bursts) * times.gpu_s(prompts) / prompts + bursts * times.gpu_s(most) / most
    prefill_share = minimum(users * prefill.occupied_steps * prompt_s / life_s, 1)
    decoding_s = (steps + waited_steps) * decode_s + before["other_ranks"] - saved_s
    decode_share = minimum(maximum(decoding_s, 0) / life_s, 1 - prefill_share)
    shares = TimeShares(prefill_share, decode_share, (1 - bursts) * prompts + bursts * most)
    return Latency(served_s + before["kv_cache_wait"], tpot_s, before, between, shares)
