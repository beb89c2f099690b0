"""Completing a layout, and refusing one that doesn't fit.

The choice looks at memory alone, so changing a rate or a latency never moves it.
"""

from dataclasses import replace
from itertools import product
from math import lcm

from ...common.errors import InputError
from ..constants.search import MAX_PLACED_GPUS
from ..costs.device import Device
from ..hardware.schema import System
from ..models.dtypes import Precision
from ..models.model import Model
from ..workloads.workload import Workload
from .layout import Layout, ParallelDegrees
from .settings import PLAIN_WORKER, WorkerSettings
from .worker import Worker


def place(
    model: Model, device: Device, precision: Precision, workload: Workload, degrees: ParallelDegrees,
    settings: WorkerSettings = PLAIN_WORKER,
) -> Worker:  # fmt: skip
    """Given any of tp, pp and attn_dp, the others are 1. Given none, the fewest GPUs that fit."""
    if degrees.fixes_gpus:
        worker = build_worker(model, device, precision, degrees, settings)
        if not worker.fits(workload):
            raise InputError(_shortfall(worker, workload))
        return worker

    legal: list[Worker] = []
    illegal: list[InputError] = []
    for candidate in _candidates(device, degrees.ep, degrees.cp or 1):
        try:
            worker = build_worker(model, device, precision, candidate, settings)
        except InputError as error:
            illegal.append(error)
            continue
        if worker.cut_scale_blocks:
            illegal.append(InputError(worker.cut_scale_blocks))
        elif worker.fits(workload):
            return worker
        else:
            legal.append(worker)
    if not legal:
        raise illegal[0]
    closest = max(legal, key=lambda worker: _spare_bytes(worker, workload))
    raise InputError(f"no default layout is large enough: {_shortfall(closest, workload)}")


def build_worker(
    model: Model,
    device: Device,
    precision: Precision,
    degrees: ParallelDegrees,
    settings: WorkerSettings = PLAIN_WORKER,
) -> Worker:
    """The worker need not fit in memory. With no `ep`, it takes the first that is legal and cuts no scale block."""
    tp, pp, attn_dp, cp = degrees.tp or 1, degrees.pp or 1, degrees.attn_dp or 1, degrees.cp or 1
    cutting: list[Worker] = []
    errors: list[InputError] = []
    for ep in [degrees.ep] if degrees.ep else _expert_splits(model, tp, attn_dp * cp):
        try:
            worker = Worker(model, device, precision, Layout(tp, pp, attn_dp, ep, cp), settings)
        except InputError as error:
            errors.append(error)
            continue
        if not worker.cut_scale_blocks:
            return worker
        cutting.append(worker)
    if not cutting:
        raise errors[-1]
    return cutting[0]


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


def _expert_splits(model: Model, tp: int, groups: int) -> list[int]:
    """The EP degrees, best first. As in engines, experts are sliced in one TP group, and whole in several."""
    if not model.has_experts:
        return [1]
    gpus = tp * groups
    return sorted((ep for ep in range(1, gpus + 1) if gpus % ep == 0), reverse=groups > 1)


def _candidates(device: Device, ep: int | None, cp: int) -> list[ParallelDegrees]:
    """The fewest GPUs come first, then collectives that stay on NVLink, then the most TP."""
    powers, least_gpus = [1 << exponent for exponent in range(MAX_PLACED_GPUS.bit_length())], lcm(ep or 1, cp)
    ranks = {}
    for scale, pp, tp in product(powers, repeat=3):
        stage_gpus = least_gpus * scale
        if stage_gpus % (tp * cp) == 0 and stage_gpus * pp <= max(MAX_PLACED_GPUS, least_gpus):
            attn_dp = stage_gpus // (tp * cp)
            ranks[ParallelDegrees(tp, pp, attn_dp, ep, cp)] = (
                stage_gpus * pp,
                stage_gpus > device.domain_gpus,
                pp,
                attn_dp,
            )
    return sorted(ranks, key=lambda degrees: ranks[degrees])


def _spare_bytes(worker: Worker, workload: Workload) -> float:
    return worker.filled_memory(workload.full_context).kv_cache - worker.memory(workload).kv_cache


def _shortfall(worker: Worker, workload: Workload) -> str:
    memory, device, context = worker.memory(workload), worker.device, workload.full_context
    most = int(max(worker.room(context), 0)) * worker.layout.attn_dp
    advice = f"a concurrency of at most {most}" if most else "a narrower dtype"
    if most and worker.room(workload.longest) < 1:
        advice = f"a lower max_length, since the longest request has {workload.longest:,} tokens"
    share = ", a larger memory_utilization" if sum(memory) <= device.memory_bytes else ""
    tokens = int(worker.room(context) * context)
    room = f", which leaves each rank room for {tokens:,} tokens of KV in {worker.precision.kv.name}"
    parts = ", ".join(
        f"{name.replace('kv_cache', 'KV cache')} {size / 1e9:,.1f}" for name, size in memory._asdict().items()
    )
    return (
        f"{worker.model.name} in {worker.precision.weights.name} does not fit in memory on {worker.layout}: "
        f"each {device.name} needs {sum(memory) / 1e9:,.1f} GB ({parts}), and {device.settings.engine} uses "
        f"{sum(worker.filled_memory(context)) / 1e9:,.1f} of its {device.memory_bytes / 1e9:,.1f}"
        f"{room if most else ''}; use more GPUs{share} or {advice}"
        f"{'. ' if worker.cut_scale_blocks else ''}{worker.cut_scale_blocks}"
    )
