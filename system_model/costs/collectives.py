"""Collectives within a group of GPUs: over NVLink inside a domain, and the network beyond it."""

from math import ceil, log2

from ..constants.assumed_kernels import STREAM_SHARE
from ..constants.fitted_collectives import FusedAllReduce, Nccl, ScaleOut, SwitchReduction
from .cost import Cost
from .device import Device, cached_cost
from .links import NO_NETWORK, Algorithm, GroupSpan, NetworkTransfer, fastest, group_span
from .numbers import Number, minimum

_NOTHING = Cost(0.0, "nvlink")


@cached_cost
def collective(device: Device, op: str, size_bytes: Number, gpus: int, *, stride: int = 1) -> Cost:
    """NCCL's all_reduce, all_gather, reduce_scatter or alltoall, on a buffer of this total size.

    The group's members are `stride` GPUs apart.
    """
    if gpus == 1:
        return _NOTHING
    group = group_span(device, gpus, stride)
    network = _between_domains(device, op, size_bytes, gpus, group) if group.domains > 1 else NO_NETWORK
    return fastest(device, _nccl_algorithms(device, op, size_bytes, group.local), network)


@cached_cost
def all_reduce(device: Device, size_bytes: Number, gpus: int) -> Cost:
    """The best that a serving stack has: its own kernels within a domain, or NCCL's."""
    if gpus == 1 or gpus > device.domain_gpus:
        return collective(device, "all_reduce", size_bytes, gpus)
    fused = device.fitted(FusedAllReduce)
    buffer_s = size_bytes / device.nvlink.bytes_per_s
    skew_us = fused.doubling_us * log2(gpus / 2)
    once_s, twice_s = buffer_s * (gpus - 1), buffer_s * (2 * (gpus - 1) / gpus)
    few_channels = 1 + fused.half_rate_gpus / gpus
    one_shot_s, two_shot_s = (
        once_s * (few_channels / fused.one_shot_share),
        twice_s * (few_channels / fused.two_shot_share),
    )
    algorithms = [
        Algorithm("one-shot", (fused.launch_us + skew_us) * 1e-6, one_shot_s, once_s, 1),
        Algorithm("two-shot", (fused.two_shot_launch_us + 2 * skew_us) * 1e-6, two_shot_s, twice_s, 2, phases=2),
    ]
    return fastest(device, algorithms + _nccl_algorithms(device, "all_reduce", size_bytes, gpus))


def _nccl_algorithms(device: Device, op: str, size_bytes: Number, gpus: int) -> list[Algorithm]:
    """The algorithms that NCCL chooses among within one domain."""
    direct = op == "alltoall"
    passes = 2 if op == "all_reduce" else 1
    nccl = device.fitted(Nccl, op if op in ("alltoall", "all_reduce") else "gather")
    buffer_s = size_bytes / device.nvlink.bytes_per_s
    steps = passes * (gpus - 1)
    launch_s = (nccl.launch_us + steps * nccl.step_us) * 1e-6
    name = "all-to-all" if direct else "ring"
    if gpus == 1:
        return [Algorithm(name, launch_s, 0 * buffer_s, 0, 0, phases=0)]
    peak_s = buffer_s * (steps / gpus)
    wire_s = peak_s * (1 + nccl.half_rate_gpus / gpus)
    fill_s = (nccl.bulk_start_us + steps * nccl.bulk_step_us) * 1e-6
    busy_s = minimum(wire_s / nccl.eager_share, wire_s / nccl.bulk_share + fill_s)
    algorithms = [Algorithm(name, launch_s, busy_s, peak_s, 1 if direct else steps)]
    if op == "all_reduce" and gpus > 2:
        # A GPU sends its buffer up once, and then the one slice of the sum that it owns.
        switch = device.fitted(SwitchReduction)
        peak_s = buffer_s * (1 + 1 / gpus)
        wire_s = peak_s / switch.link_share
        busy_s = wire_s + minimum(wire_s, gpus * switch.fill_per_gpu_us * 1e-6)
        algorithms.append(Algorithm("in-switch", switch.launch_us * 1e-6, busy_s, peak_s, 2, phases=2))
    return algorithms


def _between_domains(device: Device, op: str, size_bytes: Number, gpus: int, group: GroupSpan) -> NetworkTransfer:
    local, domains, network = group
    leaving_s = size_bytes * ((domains - 1) / domains / network.bytes_per_s)
    if op == "alltoall":
        return NetworkTransfer(leaving_s / STREAM_SHARE, leaving_s, network.latency_s, 1)
    # A domain sends one copy of the buffer, shared out over its ports. Small messages go by a tree.
    scale_out, passes = device.fitted(ScaleOut), 2 if op == "all_reduce" else 1
    wire_s = leaving_s * (passes / min(local, scale_out.rails))
    fill_s = passes * (gpus - 1) * scale_out.bulk_step_us * 1e-6
    busy_s = minimum(wire_s / scale_out.eager_share, wire_s / STREAM_SHARE + fill_s)
    peak_s = leaving_s * (passes / local)
    return NetworkTransfer(busy_s, peak_s, network.latency_s, passes * ceil(log2(domains)), "hierarchical")
