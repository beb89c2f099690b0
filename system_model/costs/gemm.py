"""Dense matmuls, and the kernels that only stream through memory."""

from dataclasses import dataclass

from ..calibration.constants import Fitted, fitted
from ..dtypes import Dtype
from .device import Cost, Device, remembered
from .matmul import ACTIVATION_BYTES, TiledKernel, limit, overlapped, tiled_s
from .numbers import Number

_TILES = ((32, 64, 1), (128, 128, 2), (256, 256, 4), (256, 512, 4))
# The layout of FP4's block scales allows no tile below 128 x 128.
_FP4_TILES = ((128, 128, 1), (256, 512, 4))
_NEAREST_KERNEL = {"mxfp8": "fp8_block", "w4a8_mxfp4_mxfp8": "fp8_block", "w4a16_mxfp4": "bf16", "int4_wo": "bf16"}


@dataclass(frozen=True)
class Stream(Fitted):
    """What holds for a dense kernel of any dtype."""

    family = "stream"
    launch_us: float = fitted(2, 0.2, 10)
    ramp_us: float = fitted(2, 0.01, 20)
    """What a long stream loses while memory's queues fill and drain."""
    ramp_mb: float = fitted(20, 1, 500)
    """A stream of this size loses half of that; shorter ones mostly stay in the cache."""
    burst_us: float = fitted(500, 20, 5000)
    """How long the tensor cores run before the power limit lowers the clock."""
    sustained_share: float = fitted(0.9, 0.5, 1)
    """Their rate after that, over their rate in a burst."""

    def ramp_s(self, moved_bytes: Number) -> Number:
        return 1e-6 * self.ramp_us * moved_bytes / (moved_bytes + 1e6 * self.ramp_mb)

    def throttled_s(self, tensor_s: Number) -> Number:
        return tensor_s * (1 + (1 / self.sustained_share - 1) * tensor_s / (tensor_s + 1e-6 * self.burst_us))


@dataclass(frozen=True)
class GemmKernel(TiledKernel):
    family = "gemm"


@dataclass(frozen=True)
class Quantiser(Fitted):
    """The kernels that turn a BF16 input into a matmul's type, and find its scales."""

    family = "quantise"
    launch_us: float = fitted(3, 0.2, 30)
    memory_passes: float = fitted(1.5, 1, 10)
    """Their traffic over one read and one write at the peak bandwidth."""
    cycles_per_element: float = fitted(0.05, 0.001, 2)
    """On one SM."""


@remembered
def elementwise(device: Device, moved_bytes: Number) -> Cost:
    """Norms, activations, RoPE and the like. No table times them, so they stream as a BF16 matmul's weights do."""
    stream, share = device.tuned(Stream), device.tuned(GemmKernel, "bf16").memory_share
    busy_s = moved_bytes / (device.peak_memory_bytes_per_s * share) + stream.ramp_s(moved_bytes)
    return Cost(busy_s, "memory", (("kernel_launch", 1e-6 * stream.launch_us), *device.kernel_waits[1:]))


@remembered
def gemm(
    device: Device, rows: Number, inputs: Number, outputs: Number, dtype: Dtype, groups: Number = 1,
    *, quantise_input: bool = False, alone: bool = False,
) -> Cost:  # fmt: skip
    """`groups` products of [rows, inputs] x [inputs, outputs] in one kernel, each with its own weights.

    A kernel that runs `alone` has no consumer whose tiles could fill its last wave.
    """
    variant = _NEAREST_KERNEL.get(dtype.name, dtype.name)
    stream, kernel = device.tuned(Stream), device.tuned(GemmKernel, variant)
    row_bytes = inputs * dtype.input_bytes + outputs * ACTIVATION_BYTES
    moved_bytes = groups * (inputs * outputs * dtype.element_bytes + rows * row_bytes)
    memory_s = moved_bytes / (device.peak_memory_bytes_per_s * kernel.memory_share) + stream.ramp_s(moved_bytes)
    tiles = _FP4_TILES if dtype.mode == "fp4" else _TILES
    filled_s, unfilled_s = tiled_s(device, kernel, tiles, dtype, rows, inputs, outputs, groups)
    busy_s = overlapped(stream.throttled_s(filled_s), memory_s)
    idle_s = 0.0
    if alone or not device.movement.tile_launch:
        idle_s = overlapped(stream.throttled_s(unfilled_s), memory_s) - busy_s

    launch_us = stream.launch_us
    if quantise_input and dtype.input_bytes < ACTIVATION_BYTES:
        quantiser, elements = device.tuned(Quantiser, variant), groups * rows * inputs
        launch_us += quantiser.launch_us
        busy_s = busy_s + elements * overlapped(
            quantiser.memory_passes * (ACTIVATION_BYTES + dtype.input_bytes) / device.peak_memory_bytes_per_s,
            quantiser.cycles_per_element / (device.sms * device.clock_hz),
        )
    tensor_s = 2 * groups * rows * inputs * outputs / (device.peak_flops[dtype.mode] * kernel.tensor_share)
    waits = (("kernel_launch", 1e-6 * launch_us), *device.gemm_waits[1:], ("idle_last_wave", idle_s))
    return Cost(busy_s, limit(tensor_s, memory_s), waits)
