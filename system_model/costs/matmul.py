"""What dense and grouped matmuls share: the choice of a tile, its waves over the SMs, and what limits its rate."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from ..constants.assumed_kernels import Tile
from ..constants.fitted_kernels import Stream, TiledKernel
from ..models.dtypes import Dtype
from .device import Device
from .numbers import Number, ceil_div, minimum


class TiledTime(NamedTuple):
    """The SMs' time with the best tile."""

    filled_s: Number
    """If the next kernel's tiles fill the last of several waves."""
    unfilled_s: Number
    """If that wave's empty places stay idle."""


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


def tiled_s(
    device: Device, kernel: TiledKernel, tiles: Sequence[Tile], dtype: Dtype,
    rows: Number, inputs: Number, outputs: Number, groups: Number, *, ragged: bool = False,
) -> TiledTime:  # fmt: skip
    """The groups of a `ragged` matmul have `rows` on average."""
    mac_s = 2 * device.sms / (device.peak_flops[dtype.mode] * kernel.tensor_share)
    operand_s = dtype.input_bytes / (kernel.feed_bytes_per_cycle * device.operand_feed_factor * device.clock_hz)
    output_s = kernel.epilogue_cycles_per_output / device.clock_hz
    filled_s = unfilled_s = inf
    for height, width, cluster_sms in tiles:
        area = height * width
        tile_s = (inputs * overlapped(area * mac_s, (height + width) * operand_s) + area * output_s) / cluster_sms
        # A ragged group wastes half a tile when it is large, and takes one whole tile when it is small.
        row_tiles = rows / height + 0.5 + 0.5 / (1 + 2 * rows / height) if ragged else ceil_div(rows, height)
        waves = groups * row_tiles * ceil_div(outputs, width) * cluster_sms / device.sms
        work_s, empty_s = tile_s * waves, tile_s * kernel.idle_wave_share * (-waves % 1)
        # No consumer can start before a lone wave ends, so its empty places are always lost.
        filled_s = minimum(filled_s, work_s + empty_s * (waves < 1))
        unfilled_s = minimum(unfilled_s, work_s + empty_s)
    return TiledTime(filled_s, unfilled_s)


def bound_of(tensor_s: Number, memory_s: Number) -> str:
    """Which of the two bounds a single kernel; an array of kernels has no one answer."""
    is_tensor = tensor_s > memory_s
    if not isinstance(is_tensor, bool):
        return ""
    return "tensor" if is_tensor else "memory"
