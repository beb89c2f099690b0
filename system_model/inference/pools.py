"""Disaggregated serving: a pool of prefill workers hands each request's KV cache to a pool of decode workers."""

from math import ceil, inf
from typing import NamedTuple

from ..constants.assumed_serving import LIGHT_BATCH_SHARE
from ..constants.fitted_engines import Engine, Handover
from ..costs.links import send
from ..costs.numbers import Number, maximum, minimum
from ..forward.worker import Worker
from ..workloads.workload import Workload
from .phases import (
    NO_SPECULATION,
    Decode,
    Phase,
    Prefill,
    Speculation,
    admitted,
    mean_lengths,
    price_decode,
    price_prefill,
)
from .step_time import PricedStep, decode_scales, prefill_scales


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

    tpot_s: Number
    """The TPOT with `running` requests."""
    tokens_per_s: Number
    gpus: Number
    concurrency: Number
    running: Number
    """How many of `concurrency` the KV cache holds."""
    osl: Number
    tpot_per_request_s: Number
    """What the TPOT falls by with each request fewer."""
    transfer_s: Number
    """Receiving one request's KV cache."""
    phase: Phase | None = None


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

    full: Decode
    light: Decode
    running: Number
    light_running: Number
    concurrency: Number
    osl: Number
    transfer_s: Number
    gpus: Number


def prefill_pool(worker: Worker, isl: float, engine: str) -> PrefillPool:
    calibration, layout = worker.device.calibration, worker.layout
    constants, handover = calibration.get(Engine, engine), calibration.get(Handover, engine)
    prefill, step = price_prefill(worker, isl, layout.attn_dp, inf)
    pool = prefill_rates(prefill, layout.attn_dp, layout.gpus, constants, handover)
    waits = {"host": prefill.latency_steps * prefill.times(constants).idle_s(1), "routing": handover.routing_ms * 1e-3}
    return pool._replace(phase=Phase(step, prefill_scales(constants), prefill.latency_steps, waits))


def decode_pool(
    worker: Worker,
    workload: Workload,
    engine: str,
    *,
    length_spread: float = 0.0,
    speculation: Speculation = NO_SPECULATION,
    over_network: bool | None = None,
) -> DecodePool:
    """`workload.concurrency` is this one worker's. Left out, `over_network` is whether it fills an NVLink domain."""
    constants = worker.device.calibration.get(Engine, engine)
    steps, step = price_decode_worker(worker, workload, engine, length_spread, speculation, over_network)
    per_token = 1 / steps.full.tokens_per_step
    phase = Phase(step, decode_scales(constants), per_token, {"host": steps.full.host_s(constants) * per_token})
    return decode_rates(steps, constants)._replace(phase=phase)


def join_pools(
    prefill: PrefillPool, prefill_workers: Number, decode: DecodePool, decode_workers: Number, users: Number = None
) -> JoinedPools:
    """The closed loop of `users`, by default `decode.concurrency` for each decode worker. No step is priced."""
    users = decode.concurrency * decode_workers if users is None else users
    capacity = prefill.requests_per_s * prefill_workers
    tokens = maximum(decode.osl - 1, 1e-9)
    unqueued_s = prefill.latency_s + decode.transfer_s + prefill.opening_share * (users - 1) / 2 / capacity

    # By Little's law a decode worker holds the users that are past their first token, unless its cache or
    # the prefill pool allows fewer. Its TPOT is a straight line in that number.
    slope, empty_s = decode.tpot_per_request_s, decode.tpot_s - decode.tpot_per_request_s * decode.running
    unhindered = users / decode_workers / (1 + unqueued_s / (tokens * decode.tpot_s))
    fed_tokens_per_s = capacity * tokens / decode_workers
    fed = fed_tokens_per_s * empty_s / maximum(1 - fed_tokens_per_s * slope, 1e-9)
    decoding = minimum(minimum(unhindered, fed), decode.running)
    tpot_s = empty_s + slope * maximum(decoding, 1)

    most_per_s = minimum(capacity, decode.running * decode_workers / (tokens * decode.tpot_s))
    ttft_s = maximum(unqueued_s, users / most_per_s - tokens * tpot_s)
    requests_per_s = users / (ttft_s + tokens * tpot_s)
    gpus = prefill.gpus * prefill_workers + decode.gpus * decode_workers
    return JoinedPools(ttft_s, tpot_s, requests_per_s * decode.osl / gpus, gpus, decoding, requests_per_s / capacity)


def prefill_rates(prefill: Prefill, ranks: Number, gpus: Number, engine: Engine, handover: Handover) -> PrefillPool:
    times = prefill.times(engine)
    latency_s = prefill.latency_steps * times.step_s(1) + handover.routing_ms * 1e-3
    full_s = prefill.occupied_steps * times.step_s(prefill.most_prompts)
    requests_per_s = handover.prefill_duty * ranks * prefill.most_prompts / full_s
    return PrefillPool(latency_s, requests_per_s, gpus, handover.opening_share)


def decode_rates(steps: DecodeSteps, engine: Engine) -> DecodePool:
    full_s, light_s = (each.step_s(engine) / each.tokens_per_step for each in (steps.full, steps.light))
    slope = maximum(full_s - light_s, 0) / maximum(steps.running - steps.light_running, 1)
    slope = minimum(slope, full_s / (steps.running + 1))
    tokens_per_s = steps.running / full_s
    return DecodePool(
        full_s, tokens_per_s, steps.gpus, steps.concurrency, steps.running, steps.osl, slope, steps.transfer_s
    )


def price_decode_worker(
    worker: Worker,
    workload: Workload,
    engine: str,
    length_spread: float,
    speculation: Speculation = NO_SPECULATION,
    over_network: bool | None = None,
) -> tuple[DecodeSteps, PricedStep]:
    device, layout = worker.device, worker.layout
    isl, osl = mean_lengths(workload, length_spread)
    running, context = admitted(worker, isl, osl, workload.concurrency, engine), isl + osl / 2 - 1
    full, step = price_decode(worker, running, context, speculation)
    light_running = ceil(running * LIGHT_BATCH_SHARE)
    light, _ = price_decode(worker, light_running, context, speculation)
    # Each GPU takes its own part of the cache over its own link.
    cache_bytes = worker.memory(Workload(ceil(isl), 0, 1)).kv_cache
    leaves_domain = layout.gpus >= device.domain_gpus if over_network is None else over_network
    transfer_s = send(device, cache_bytes, leaves_domain=leaves_domain).seconds
    steps = DecodeSteps(full, light, running, light_running, workload.concurrency, osl, transfer_s, layout.gpus)
    return steps, step
