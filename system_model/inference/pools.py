"""Disaggregated serving: a pool of prefill workers hands each request's KV cache to a pool of decode workers."""

from collections import defaultdict
from math import ceil, inf
from typing import NamedTuple

from ..constants.fitted_engines import Engine, Handover
from ..constants.search import BATCH_LADDER
from ..costs.links import send
from ..costs.numbers import Number, maximum, minimum
from ..forward.worker import Worker
from ..workloads.tail import Tail
from ..workloads.workload import Workload
from .batch_curve import BatchCurve
from .phases import Decode, Phase, Prefill, admitted, decode_context, mean_lengths, price_decode, price_prefill
from .speculation import NO_SPECULATION, Speculation
from .step_time import POWER_LIMIT, PricedStep, decode_scales, prefill_scales


class PrefillPool(NamedTuple):
    """One prefill worker."""

    latency_s: Number
    """The latency of a prompt that meets no queue, with its routing."""
    requests_per_s: Number
    """The rate at which it serves a queue of prompts."""
    gpus: Number
    opening_share: Number
    phase: Phase | None = None


class DecodePool(NamedTuple):
    """One decode worker."""

    curve: BatchCurve
    gpus: Number
    running: Number
    """How many of its users the KV cache holds."""
    osl: Number
    transfer_s: Number
    """Receiving one request's KV cache."""
    phases: tuple[Phase, ...] = ()
    """What explains each TPOT of `curve`."""

    @property
    def full_tpot_s(self) -> Number:
        return self.curve.tpot_s(self.running)

    @property
    def later_tokens(self) -> Number:
        """The tokens that it makes of each request. The prefill pool makes the first."""
        return maximum(self.osl - 1, 1e-9)

    def breakdown_s(self, batch: float) -> dict[str, float]:
        """The parts of the TPOT at a mean batch."""
        seconds: dict[str, float] = defaultdict(float)
        for weight, phase in zip(self.curve.weights(batch), self.phases, strict=True):
            for name, part_s in phase.seconds.items() if weight else ():
                seconds[name] += weight * part_s
        return dict(seconds)

    def nearest_phase(self, batch: float) -> Phase:
        weights = list(self.curve.weights(batch))
        return self.phases[weights.index(max(weights))]


class JoinedPools(NamedTuple):
    ttft_s: Number
    tpot_s: Number
    tokens_per_s_per_gpu: Number
    gpus: Number
    decoding: Number
    """The mean number of requests on one decode worker."""
    prefill_load: Number
    """The share of the prefill pool's capacity that is used."""


class DecodeSteps(NamedTuple):
    """The parts of a decode worker's steps that no engine constant changes."""

    batches: tuple[Number, ...]
    steps: tuple[Decode, ...]
    """A step of each of `batches`."""
    running: Number
    osl: Number
    transfer_s: Number
    gpus: Number


def prefill_pool(worker: Worker, isl: float, tail: Tail | None = None) -> PrefillPool:
    device, layout = worker.device, worker.layout
    constants, handover = device.engine, device.engine_constants(Handover)
    prefill, step = price_prefill(worker, isl, layout.attn_dp, inf, tail, deepest_of=layout.attn_dp)
    pool = prefill_rates(prefill, layout.attn_dp, layout.gpus, constants, handover)
    times, steps = prefill.times(constants), prefill.latency_steps
    waits = {
        "host": steps * times.idle_s(1),
        "routing": handover.routing_ms * 1e-3,
        POWER_LIMIT: steps * times.slowed_s,
    }
    return pool._replace(phase=Phase(step, prefill_scales(constants), steps, waits))


def decode_pool(
    worker: Worker,
    workload: Workload,
    *,
    length_spread: float = 0.0,
    speculation: Speculation = NO_SPECULATION,
    over_network: bool | None = None,
) -> DecodePool:
    """`workload.concurrency` is this one worker's. Left out, `over_network` is whether it fills an NVLink domain."""
    constants, per_token = worker.device.engine, 1 / speculation.tokens_per_step
    steps, priced = price_decode_worker(worker, workload, length_spread, speculation, over_network)
    pool, scales = decode_rates(steps, constants), decode_scales(constants)

    def phase(decode: Decode, step: PricedStep) -> Phase:
        host_s = decode.host_s(constants) * per_token
        return Phase(step, scales, per_token, {"host": host_s, POWER_LIMIT: decode.slowed_s(constants) * per_token})

    return pool._replace(phases=tuple(map(phase, steps.steps, priced)))


def join_pools(
    prefill: PrefillPool, prefill_workers: Number, decode: DecodePool, decode_workers: Number, users: Number
) -> JoinedPools:
    """The closed loop of `users`. No step is priced."""
    capacity, tokens = prefill.requests_per_s * prefill_workers, decode.later_tokens
    unqueued_s = prefill.latency_s + decode.transfer_s + prefill.opening_share * (users - 1) / 2 / capacity

    # By Little's law a decode worker holds the users that are past their first token, unless its cache or
    # the prefill pool allows fewer.
    unhindered = decode.curve.settle(
        lambda tpot_s: users / decode_workers / (1 + unqueued_s / (tokens * tpot_s)), decode.running
    )
    decoding = minimum(unhindered, _fed_batch(capacity, decode, decode_workers))
    tpot_s = decode.curve.tpot_s(decoding)

    most_per_s = minimum(capacity, decode.running * decode_workers / (tokens * decode.full_tpot_s))
    ttft_s = maximum(unqueued_s, users / most_per_s - tokens * tpot_s)
    requests_per_s = users / (ttft_s + tokens * tpot_s)
    gpus = prefill.gpus * prefill_workers + decode.gpus * decode_workers
    return JoinedPools(ttft_s, tpot_s, requests_per_s * decode.osl / gpus, gpus, decoding, requests_per_s / capacity)


class UserLimits(NamedTuple):
    saturating: Number
    """With more users than this, the prefill pool's queue only grows."""
    in_time: Number
    """With more than this, the TTFT exceeds its limit."""


def user_limits(
    prefill: PrefillPool, prefill_workers: Number, decode: DecodePool, decode_workers: Number, max_ttft_s: float
) -> UserLimits:
    """The two terms of `join_pools`' TTFT, solved for the users."""
    capacity, opening = prefill.requests_per_s * prefill_workers, prefill.opening_share / 2
    alone_s = prefill.latency_s + decode.transfer_s
    decoding_s = decode.later_tokens * decode.curve.tpot_s(_fed_batch(capacity, decode, decode_workers))
    return UserLimits(
        saturating=(capacity * (alone_s + decoding_s) - opening) / (1 - opening),
        in_time=minimum(1 + (max_ttft_s - alone_s) * capacity / opening, capacity * (max_ttft_s + decoding_s)),
    )


def users_for_batch(
    prefill: PrefillPool, capacity: Number, decode: DecodePool, decode_workers: Number, batch: Number, tpot_s: float
) -> Number:
    """`join_pools`' batch at this TPOT, solved for each decode worker's users. `capacity` must keep that batch up."""
    decoding_s, opening_s = decode.later_tokens * tpot_s, prefill.opening_share / 2 / capacity
    waiting_share = (prefill.latency_s + decode.transfer_s - opening_s) / decoding_s
    return batch * (1 + waiting_share) / (1 - batch * decode_workers * opening_s / decoding_s)


def _fed_batch(capacity: Number, decode: DecodePool, decode_workers: Number) -> Number:
    """The largest batch that a prefill pool of this many requests a second keeps up."""
    tokens_per_s = capacity * decode.later_tokens / decode_workers
    return decode.curve.settle(lambda tpot_s: tokens_per_s * tpot_s, decode.running)


def prefill_rates(prefill: Prefill, ranks: Number, gpus: Number, engine: Engine, handover: Handover) -> PrefillPool:
    times = prefill.times(engine)
    latency_s = prefill.latency_steps * times.step_s(1) + handover.routing_ms * 1e-3
    full_s = prefill.occupied_steps * times.step_s(prefill.most_prompts)
    requests_per_s = handover.prefill_duty * ranks * prefill.most_prompts / full_s
    return PrefillPool(latency_s, requests_per_s, gpus, handover.opening_share)


def decode_rates(steps: DecodeSteps, engine: Engine) -> DecodePool:
    curve = BatchCurve(steps.batches, tuple(each.step_s(engine) / each.tokens_per_step for each in steps.steps))
    return DecodePool(curve, steps.gpus, steps.running, steps.osl, steps.transfer_s)


def price_decode_worker(
    worker: Worker,
    workload: Workload,
    length_spread: float,
    speculation: Speculation = NO_SPECULATION,
    over_network: bool | None = None,
) -> tuple[DecodeSteps, tuple[PricedStep, ...]]:
    """The ladder is the same at every load, so a starved worker's TPOT doesn't depend on the length of the queue."""
    layout = worker.layout
    isl, osl = mean_lengths(workload, length_spread)
    running = admitted(worker, workload, length_spread)
    ladder = [batch * layout.attn_dp for batch in BATCH_LADDER]
    batches = tuple(ladder[: 1 + sum(batch < running for batch in ladder)])
    contexts = {batch: decode_context(worker, workload, length_spread, batch) for batch in batches}
    steps, priced = zip(*(price_decode(worker, *each, speculation) for each in contexts.items()), strict=True)
    leaves_domain = layout.gpus >= worker.device.domain_gpus if over_network is None else over_network
    return DecodeSteps(batches, steps, running, osl, transfer_s(worker, isl, leaves_domain), layout.gpus), priced


def transfer_s(worker: Worker, isl: float, over_network: bool) -> float:
    """Each GPU takes its own part of a prompt's cache over its own link."""
    return send(worker.device, worker.sequence_bytes(ceil(isl)), leaves_domain=over_network).seconds
