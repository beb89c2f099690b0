"""What dense and grouped matmuls share: the choice of a tile, and its waves over the SMs."""

from dataclasses import dataclass

from ..calibration.constants import Fitted, fitted
from ..dtypes import BF16, Dtype
from .device import Device
from .numbers import Number, smaller

ACTIVATION_BYTES = BF16.element_bytes

Tiles = tuple[tuple[int, int, int], ...]
"""The rows and columns of each tile that a kernel may choose, and how many SMs share its operands and its work."""


@dataclass(frozen=True)
class TiledKernel(Fitted):
    tensor_share: float = fitted(0.75, 0.05, 1)
    """Of the tensor peak, for a tile whose operands are always there."""
    feed_bytes_per_cycle: float = fitted(100, 4, 1000)
    """How fast one SM takes in operands, in the type that it multiplies: this includes expanding narrow weights."""
    epilogue_cycles_per_output: float = fitted(0.03, 0.001, 2)
    """The part of scaling and storing a tile that the next tile does not hide."""
    idle_wave_share: float = fitted(0.6, 0.01, 1)
    """How much of a wave's empty places is lost; splitting K and the freed power win back the rest."""
    memory_share: float = fitted(0.85, 0.1, 1)


def overlapped(first_s: Number, second_s: Number) -> Number:
    """Two stages of a pipeline with finite buffers: the slower one counts, and 26% more when they are level."""
    return (first_s * first_s * first_s + second_s * second_s * second_s) ** (1 / 3)


def tiled_s(
    device: Device, kernel: TiledKernel, tiles: Tiles, dtype: Dtype,
    rows: Number, inputs: Number, outputs: Number, groups: Number, *, ragged: bool = False,
) -> tuple[Number, Number]:  # fmt: skip
    """The SMs' time with the best tile: if other work fills the last of several waves, and if it is left idle.

    The groups of a `ragged` matmul have `rows` on average.
    """
    mac_s = 2 * device.sms / (device.peak_flops[dtype.mode] * kernel.tensor_share)
    operand_s = dtype.input_bytes / (kernel.feed_bytes_per_cycle * device.operand_feed_factor * device.clock_hz)
    output_s, lost = kernel.epilogue_cycles_per_output / device.clock_hz, kernel.idle_wave_share
    filled_s = idle_s = float("inf")
    for height, width, cluster in tiles:
        area = height * width
        tile_s = (inputs * overlapped(area * mac_s, (height + width) * operand_s) + area * output_s) / cluster
        # A ragged group wastes half a tile when it is large, and takes one whole tile when it is small.
        down = rows / height + 0.5 + 0.5 / (1 + 2 * rows / height) if ragged else -(-rows // height)
        waves = groups * down * -(-outputs // width) * cluster / device.sms
        work_s, empty_s = tile_s * waves, tile_s * lost * (-waves % 1)
        least = min if type(work_s) is float else smaller  # the built-in is several times quicker
        filled_s, idle_s = least(filled_s, work_s + empty_s * (waves < 1)), least(idle_s, work_s + empty_s)
    return filled_s, idle_s


def limit(tensor_s: Number, memory_s: Number) -> str:
    """Which of the two bounds a single kernel; an array of kernels has no one answer."""
    is_tensor = tensor_s > memory_s
    return ("tensor" if is_tensor else "memory") if isinstance(is_tensor, bool) else ""
