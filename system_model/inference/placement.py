"""Completing a layout, and refusing one that doesn't fit.

The choice looks at memory alone, so changing a rate or a latency never moves it.
"""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import product

from ...common.errors import InputError, require_counts
from ..costs.device import Device
from ..dtypes import Precision
from ..hardware.schema import System
from ..models.layers import Model
from .worker import Layout, Worker, Workload

MAX_CHOSEN_GPUS = 64
_MAX_WAYS = 1024


def checked_ways(
    tp: int | None, pp: int | None, attn_dp: int | None, ep: int | None, *, prefix: str = ""
) -> dict[str, int | None]:
    """The arguments of `place` that shape a worker. An error names the option with its `prefix`."""
    ways = {"tp": tp, "pp": pp, "attn_dp": attn_dp, "ep": ep}
    require_counts(_MAX_WAYS, **{prefix + name: count for name, count in ways.items()})
    return ways


def place(
    model: Model,
    device: Device,
    precision: Precision,
    workload: Workload,
    *,
    tp: int | None = None,
    pp: int | None = None,
    attn_dp: int | None = None,
    ep: int | None = None,
) -> Worker:
    """Given any of tp, pp and attn_dp, the others are 1. Given none, the fewest GPUs that fit."""
    if tp or pp or attn_dp:
        worker = build_worker(model, device, precision, tp or 1, pp or 1, attn_dp or 1, ep)
        if not worker.fits(workload):
            raise InputError(_shortfall(worker, workload))
        return worker

    legal: list[Worker] = []
    illegal: list[InputError] = []
    for shape in _shapes(device, ep or 1):
        try:
            legal.append(build_worker(model, device, precision, *shape, ep))
        except InputError as error:
            illegal.append(error)
            continue
        if legal[-1].fits(workload):
            return legal[-1]
    if not legal:
        raise illegal[0]
    closest = min(legal, key=lambda worker: sum(worker.memory(workload)))
    raise InputError(f"no default layout is large enough: {_shortfall(closest, workload)}")


def build_worker(
    model: Model, device: Device, precision: Precision, tp: int, pp: int, attn_dp: int, ep: int | None
) -> Worker:
    """Whether it fits or not. With no `ep`, the first legal one in order of preference."""
    choices = [ep] if ep else _expert_splits(model, tp, attn_dp)
    for choice in choices[:-1]:
        with suppress(InputError):
            return Worker(model, device, precision, Layout(tp, pp, attn_dp, choice))
    return Worker(model, device, precision, Layout(tp, pp, attn_dp, choices[-1]))


def prefill_system(system: System) -> System:
    """The system as a prefill pool sees it. GPUs built for prefill have no NVLink, and reach each other over PCIe."""
    parts = system.parts
    if parts.prefill_gpu is None:
        return system
    figures = parts.prefill_gpu.model_dump()
    network_gb_per_s = min(figures.pop("pcie_gb_per_s"), parts.gpu.network_gb_per_s)
    gpu = parts.gpu.model_copy(update=figures | {"network_gb_per_s": network_gb_per_s})
    rack = parts.rack.model_copy(update={"nvlink_domain_gpus": 1})
    return replace(system, parts=parts.model_copy(update={"gpu": gpu, "rack": rack}))


def _expert_splits(model: Model, tp: int, attn_dp: int) -> list[int]:
    """In order of preference: as in serving engines, experts are sliced under TP and whole under DP."""
    if not model.has_experts:
        return [1]
    gpus = tp * attn_dp
    return sorted((ep for ep in range(1, gpus + 1) if gpus % ep == 0), reverse=attn_dp > 1)


def _shapes(device: Device, ep: int) -> Iterator[tuple[int, int, int]]:
    """(tp, pp, attn_dp): fewest GPUs first, then collectives that stay on NVLink, then the most TP."""
    powers = [1 << exponent for exponent in range(MAX_CHOSEN_GPUS.bit_length())]
    ranked = sorted(
        (ep * scale * pp, ep * scale > device.domain_gpus, pp, ep * scale // tp, tp)
        for scale, pp, tp in product(powers, repeat=3)
        if ep * scale % tp == 0 and ep * scale * pp <= max(MAX_CHOSEN_GPUS, ep)
    )
    return ((tp, pp, attn_dp) for _, _, pp, attn_dp, tp in ranked)


def _shortfall(worker: Worker, workload: Workload) -> str:
    def overflows(concurrency: int) -> bool:
        return not worker.fits(replace(workload, concurrency=concurrency))

    memory, device = worker.memory(workload), worker.device
    most = bisect_left(range(1, workload.concurrency), True, key=overflows)
    advice = f"a concurrency of at most {most}" if most else "a narrower dtype"
    return (
        f"{worker.model.name} in {worker.precision.weights.name} does not fit in memory on {worker.layout}: "
        f"each {device.name} needs {sum(memory) / 1e9:,.1f} GB (weights {memory.weights / 1e9:,.1f}, "
        f"KV cache {memory.kv_cache / 1e9:,.1f}) and has {device.usable_memory_bytes / 1e9:,.1f} GB usable; "
        f"use more GPUs or {advice}"
    )
