"""Collectives within a group of GPUs: over NVLink inside a domain, and the network beyond it."""

from dataclasses import dataclass
from math import ceil, log2
from typing import ClassVar

from ..calibration.constants import Fitted, fitted
from .device import Cost, Device, remembered
from .expert_exchange import expert_combine, expert_dispatch
from .links import NO_LEG, STREAM_SHARE, Leg, Plan, Spread, quickest, send, spread
from .numbers import Number, smaller

__all__ = ["all_reduce", "collective", "expert_combine", "expert_dispatch", "send"]

_NOTHING = Cost(0.0, "nvlink")


@dataclass(frozen=True)
class Nccl(Fitted):
    """An eager protocol, whose flags ride with the data, and a bulk one that must first fill a pipeline.

    The variants are "all_reduce", "gather" (also reduce-scatter, its mirror image) and "alltoall".
    """

    family: ClassVar[str] = "nccl"
    launch_us: float = fitted(4, 0.1, 50)
    step_us: float = fitted(0.4, 0.01, 10)
    """A GPU's own time to pass a message on, or to address one more peer."""
    eager_share: float = fitted(0.35, 0.02, 1)
    bulk_share: float = fitted(0.8, 0.1, 1)
    bulk_start_us: float = fitted(10, 0.1, 100)
    bulk_step_us: float = fitted(2, 0.01, 30)
    half_rate_gpus: float = fitted(1, 0.01, 8)
    """A small group opens too few channels to fill the link; one of this size would get half the rate."""


@dataclass(frozen=True)
class SwitchReduction(Fitted):
    family: ClassVar[str] = "switch_reduction"
    launch_us: float = fitted(25, 1, 200)
    link_share: float = fitted(0.6, 0.1, 1)
    fill_per_gpu_us: float = fitted(5, 0.1, 30)


@dataclass(frozen=True)
class ScaleOut(Fitted):
    family: ClassVar[str] = "scale_out"
    rails: float = fitted(10, 8, 72)
    """How many of a domain's network ports one collective keeps busy."""
    bulk_step_us: float = fitted(1.6, 0.05, 30)
    eager_share: float = fitted(0.3, 0.05, STREAM_SHARE)


@dataclass(frozen=True)
class FusedAllReduce(Fitted):
    """A serving stack's own kernels, which write straight into their peers' memory."""

    family: ClassVar[str] = "fused_allreduce"
    launch_us: float = fitted(1, 0.02, 20)
    doubling_us: float = fitted(0.3, 0.01, 5)
    """Added each time the group doubles, since the slowest of more GPUs is later."""
    one_shot_share: float = fitted(0.7, 0.1, 1)
    half_rate_gpus: float = fitted(0.5, 0.01, 8)
    two_shot_launch_us: float = fitted(12, 0.1, 60)
    two_shot_share: float = fitted(0.55, 0.1, 1)


@remembered
def collective(device: Device, op: str, size_bytes: Number, gpus: int, *, stride: int = 1) -> Cost:
    """NCCL's all_reduce, all_gather, reduce_scatter or alltoall, on a buffer of this total size.

    The group's members are `stride` GPUs apart.
    """
    if gpus == 1:
        return _NOTHING
    group = spread(device, gpus, stride)
    leg = _between_domains(device, op, size_bytes, gpus, group) if group.domains > 1 else NO_LEG
    return quickest(device, _nccl_plans(device, op, size_bytes, group.local), leg)


@remembered
def all_reduce(device: Device, size_bytes: Number, gpus: int) -> Cost:
    """The best that a serving stack has: its own kernels within a domain, or NCCL's."""
    if gpus == 1 or gpus > device.domain_gpus:
        return collective(device, "all_reduce", size_bytes, gpus)
    fused = device.tuned(FusedAllReduce)
    buffer_s = size_bytes / device.nvlink.bytes_per_s
    skew_us = fused.doubling_us * log2(gpus / 2)
    one_shot_s = buffer_s * ((gpus - 1) * (1 + fused.half_rate_gpus / gpus) / fused.one_shot_share)
    two_shot_s = buffer_s * (2 * (gpus - 1) / gpus * (1 + fused.half_rate_gpus / gpus) / fused.two_shot_share)
    plans = [
        Plan("one-shot", (fused.launch_us + skew_us) * 1e-6, one_shot_s, 1),
        Plan("two-shot", (fused.two_shot_launch_us + 2 * skew_us) * 1e-6, two_shot_s, 2, phases=2),
    ]
    return quickest(device, plans + _nccl_plans(device, "all_reduce", size_bytes, gpus))


def _nccl_plans(device: Device, op: str, size_bytes: Number, gpus: int) -> list[Plan]:
    """Within one domain."""
    direct, passes = op == "alltoall", 2 if op == "all_reduce" else 1
    nccl = device.tuned(Nccl, op if direct or passes == 2 else "gather")
    buffer_s = size_bytes / device.nvlink.bytes_per_s
    steps = passes * (gpus - 1)
    launch_s = (nccl.launch_us + steps * nccl.step_us) * 1e-6
    name = "all-to-all" if direct else "ring"
    if gpus == 1:
        return [Plan(name, launch_s, 0 * buffer_s, 0, phases=0)]
    wire_s = buffer_s * (steps / gpus * (1 + nccl.half_rate_gpus / gpus))
    fill_s = (nccl.bulk_start_us + steps * nccl.bulk_step_us) * 1e-6
    busy_s = smaller(wire_s / nccl.eager_share, wire_s / nccl.bulk_share + fill_s)
    plans = [Plan(name, launch_s, busy_s, 1 if direct else steps)]
    if op == "all_reduce" and gpus > 2:
        # A GPU sends its buffer up once, and then the one slice of the sum that it owns.
        switch = device.tuned(SwitchReduction)
        wire_s = buffer_s * ((1 + 1 / gpus) / switch.link_share)
        busy_s = wire_s + smaller(wire_s, gpus * switch.fill_per_gpu_us * 1e-6)
        plans.append(Plan("in-switch", switch.launch_us * 1e-6, busy_s, 2, phases=2))
    return plans


def _between_domains(device: Device, op: str, size_bytes: Number, gpus: int, group: Spread) -> Leg:
    local, domains, network = group
    leaving_s = size_bytes * ((domains - 1) / domains / network.bytes_per_s)
    if op == "alltoall":
        return Leg(leaving_s / STREAM_SHARE, network.latency_s, 1)
    # A domain sends one copy of the buffer, shared out over its ports. Small messages go by a tree.
    scale_out, passes = device.tuned(ScaleOut), 2 if op == "all_reduce" else 1
    wire_s = leaving_s * (passes / min(local, scale_out.rails))
    fill_s = passes * (gpus - 1) * scale_out.bulk_step_us * 1e-6
    busy_s = smaller(wire_s / scale_out.eager_share, wire_s / STREAM_SHARE + fill_s)
    return Leg(busy_s, network.latency_s, passes * ceil(log2(domains)), "hierarchical")
