"""What dense and grouped matmuls share: the formula's time beside memory's, and what real kernels add to it."""

from typing import NamedTuple

from ..constants.fitted_kernels import Stream, TiledKernel
from ..models.dtypes import ACTIVATION_BYTES, Dtype
from .cost import Waits
from .device import Device
from .numbers import Number, maximum, minimum
from .tiling import Tiled, tiled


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
    """A long kernel that is timed alone slows from its first rate as the power limit sets in."""
    return burst_s * (1 + (1 / stream.sustained_share - 1) * burst_s / (burst_s + 1e-6 * stream.burst_us))


class Product(NamedTuple):
    """`groups` products of [rows, inputs] x [inputs, outputs], each with its own weights, as the formula has them."""

    tiles: Tiled
    inputs: Number
    results: Number
    moved_bytes: Number
    roofline_s: Number
    alone: bool


def product(
    device: Device, dtype: Dtype, rows: Number, inputs: Number, outputs: Number, groups: Number,
    *, ragged: bool = False, alone: bool = False,
) -> Product:  # fmt: skip
    """A kernel that runs `alone` has no consumer whose tiles could fill its last wave."""
    results = groups * rows * outputs
    moved_bytes = (
        groups * inputs * (outputs * dtype.element_bytes + rows * dtype.input_bytes) + results * ACTIVATION_BYTES
    )
    memory_s, fills = moved_bytes / device.peak_memory_bytes_per_s, device.launcher.fills_waves and not alone
    tiles = tiled(device, dtype, rows, inputs, outputs, groups, memory_s, ragged, fills)
    roofline_s = maximum(memory_s, 2 * results * inputs / device.peak_flops[dtype.mode])
    return Product(tiles, inputs, results, moved_bytes, roofline_s, alone)


def clocked_share(device: Device, sms_s: Number, least_s: Number) -> Number:
    """For `Cost`, from the formula's time in the SMs and its whole time."""
    return minimum(maximum(sms_s / maximum(least_s, 1e-18), device.copying_share), 1.0)


def excess_s(device: Device, kernel: TiledKernel, of: Product) -> Number:
    """What a library's kernel takes beyond the formula's, besides its launch.

    It is built on the least times over all tiles, so that faster hardware never lengthens it by changing the tile.
    """
    tiles, cycle_s = of.tiles, device.cycle_s
    in_sms_s = tiles.in_sms_s / kernel.loop_share + of.results * (
        kernel.epilogue_cycles_per_output * cycle_s / device.sms
    )
    in_sms_s = overlapped(in_sms_s, of.inputs * (kernel.serial_cycles_per_input * cycle_s))
    in_memory_s = streaming_s(device, of.moved_bytes, kernel.memory_share)
    if of.alone:  # in a step, the power model lowers the clock of all kernels together
        in_sms_s = throttled_s(device.fitted(Stream), in_sms_s)
    timed_s = tiles.least_ends_s + overlapped(in_sms_s, in_memory_s)
    return maximum(timed_s - (tiles.first_load_s + tiles.busy_s + tiles.idle_s + tiles.latency_s + tiles.drain_s), 0.0)


def waits_of(device: Device, tiles: Tiled) -> Waits:
    return (
        *device.launcher.tiled_waits,
        ("tma_latency", tiles.first_load_s - device.launcher.miss_s),
        ("idle_last_wave", tiles.idle_s),
        ("tensor_core_latency", tiles.latency_s),
        ("drain", tiles.drain_s),
    )


def bound_of(in_sms: str, sms_s: Number, memory_s: Number) -> str:
    """Whether the SMs or memory bound a single kernel; an array of kernels has no one answer."""
    is_in_sms = sms_s > memory_s
    if not isinstance(is_in_sms, bool):
        return ""
    return in_sms if is_in_sms else "memory"
