"""The all-gathers and all-to-alls among the GPUs that share a sequence."""

from math import log2

from ..constants.fitted_collectives import FusedAllReduce
from .collectives import collective
from .cost import Cost
from .device import Device, cached_cost
from .links import Algorithm, fastest, group_span


@cached_cost
def context_exchange(device: Device, op: str, size_bytes: float, gpus: int, stride: int) -> Cost:
    """NCCL's or, within a domain, an engine's own kernel that writes straight to its peers.

    No table times those kernels. They take the constants of the one-shot all-reduce, which writes in the same way.
    """
    nccl = collective(device, op, size_bytes, gpus, stride=stride)
    if group_span(device, gpus, stride).domains > 1:
        return nccl
    fused = device.fitted(FusedAllReduce)
    launch_s = (fused.launch_us + fused.doubling_us * log2(gpus / 2)) * 1e-6
    peak_s = size_bytes * (1 - 1 / gpus) / device.nvlink.bytes_per_s
    busy_s = peak_s * (1 + fused.half_rate_gpus / gpus) / fused.one_shot_share
    direct = fastest(device, [Algorithm("one-shot", launch_s, busy_s, peak_s, 1)])
    return min(nccl, direct, key=lambda cost: cost.seconds)
