"""The cost of a kernel that streams through memory, once its formula and its fitted time are known."""

from ..constants.fitted_kernels import GemmKernel
from .cost import LAUNCH, Cost, times
from .device import Device
from .matmul import bound_of, clocked_share, streaming_s
from .numbers import Number, maximum


def timed_memory_s(device: Device, moved_bytes: Number) -> Number:
    """Memory's time at the share of its peak that a BF16 matmul's weights get."""
    return streaming_s(device, moved_bytes, device.fitted(GemmKernel, "bf16").memory_share)


def streaming_cost(
    device: Device, bound: str, sms_s: Number, moved_bytes: Number, timed_s: Number, software_us: float,
    kernels: int = 1,
) -> Cost:  # fmt: skip
    """`sms_s` and `moved_bytes` are the formula's, and `bound` is the unit that sets `sms_s`."""
    memory_s, launcher = moved_bytes / device.peak_memory_bytes_per_s, device.launcher
    least_s = maximum(sms_s, memory_s)
    busy_s = maximum(timed_s, least_s)
    waits = ((LAUNCH, 1e-6 * software_us), *times(kernels, launcher.streaming_waits))
    saved = times(kernels, launcher.streaming_saved)
    bound, clocked = bound_of(bound, sms_s, memory_s), clocked_share(device, sms_s, least_s)
    return Cost(busy_s, bound, waits, busy_s - least_s, least_s, saved, clocked_share=clocked)
