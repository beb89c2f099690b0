"""What dense and grouped matmuls share: the formula's time beside memory's, and what real kernels add to it."""

from ..constants.fitted_kernels import Stream, TiledKernel
from .cost import GAP, PROLOGUE, Cost
from .device import Device
from .numbers import Number, maximum
from .tiling import Tiled


def overlapped(first_s: Number, second_s: Number) -> Number:
    """Two stages of a pipeline with finite buffers take the cube root of the sum of their cubes.

    That is nearly the slower one's time, and 26% more when they are level.
    """
    return (first_s * first_s * first_s + second_s * second_s * second_s) ** (1 / 3)


def streaming_s(device: Device, moved_bytes: Number, memory_share: float) -> Number:
    """Memory's time at a share of its peak, with what a stream loses while the queues fill and drain."""
    stream = device.fitted(Stream)
    ramp_s = 1e-6 * stream.ramp_us * moved_bytes / (moved_bytes + 1e6 * stream.ramp_mb)
    return moved_bytes / (device.peak_memory_bytes_per_s * memory_share) + ramp_s


def throttled_s(stream: Stream, burst_s: Number) -> Number:
    """A long kernel slows from the burst rate to the one that the power limit allows."""
    return burst_s * (1 + (1 / stream.sustained_share - 1) * burst_s / (burst_s + 1e-6 * stream.burst_us))


def matmul(
    device: Device, kernel: TiledKernel, tiles: Tiled, moved_bytes: Number, inputs: Number, results: Number,
    *, fills: bool,
) -> Cost:  # fmt: skip
    """One kernel, without what software adds to its launch. `inputs` is its K, and `results` counts its outputs."""
    memory_s = moved_bytes / device.peak_memory_bytes_per_s
    # Memory works all the while, so the SMs' prologue and their idle wave count only where they stick out beyond it.
    unfilled_s = tiles.loop_s if fills else tiles.loop_s + tiles.idle_s
    least_s, with_idle_s = maximum(tiles.loop_s, memory_s), maximum(unfilled_s, memory_s)
    whole_s = maximum(unfilled_s + tiles.weights_s, memory_s)

    each_sm_s = device.cycle_s / device.sms
    in_sms_s = unfilled_s / kernel.loop_share + results * kernel.epilogue_cycles_per_output * each_sm_s
    in_sms_s = overlapped(in_sms_s, inputs * kernel.serial_cycles_per_input * device.cycle_s)
    in_sms_s = throttled_s(device.fitted(Stream), in_sms_s) + tiles.weights_s
    excess_s = overlapped(in_sms_s, streaming_s(device, moved_bytes, kernel.memory_share)) - whole_s

    miss_s, prefetch_s = device.movement.miss_cycles * device.cycle_s, whole_s - with_idle_s
    waits = (
        (GAP, tiles.gap_s),
        (PROLOGUE, tiles.descriptor_s + prefetch_s),
        ("memory_latency", miss_s),
        ("tma_latency", tiles.first_load_s - miss_s),
        ("idle_last_wave", with_idle_s - least_s),
        ("tensor_core_latency", tiles.latency_s),
        ("drain", tiles.drain_s),
    )
    hidden = ((GAP, device.launcher.tiled_gain_s), (PROLOGUE, prefetch_s))
    bound = bound_of(tiles.bound, tiles.loop_s, memory_s)
    return Cost(least_s + excess_s, bound, waits, excess_s, hidden, tiles.sm_share)


def bound_of(in_sms: str, sms_s: Number, memory_s: Number) -> str:
    """Whether the SMs or memory bound a single kernel; an array of kernels has no one answer."""
    is_in_sms = sms_s > memory_s
    if not isinstance(is_in_sms, bool):
        return ""
    return in_sms if is_in_sms else "memory"
