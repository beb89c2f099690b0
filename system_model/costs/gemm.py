"""Dense matmuls, and the kernels that only stream through memory."""

from ..constants.assumed_kernels import FP4_GEMM_TILES, GEMM_TILES
from ..constants.fitted_kernels import GemmKernel, Quantiser, Stream
from ..models.dtypes import ACTIVATION_BYTES, Dtype
from .device import LAUNCH, Cost, Device, cached_cost
from .kernel_names import gemm_kernel
from .matmul import bound_of, overlapped, streaming_s, throttled_s, tiled_s
from .numbers import Number


@cached_cost
def elementwise(device: Device, moved_bytes: Number) -> Cost:
    """Norms, activations, RoPE and the like. No table times them, so they stream as a BF16 matmul's weights do."""
    launch_s = 1e-6 * device.fitted(Stream).launch_us
    busy_s = streaming_s(device, moved_bytes, device.fitted(GemmKernel, "bf16").memory_share)
    return Cost(busy_s, "memory", ((LAUNCH, launch_s), *device.kernel_waits))


@cached_cost
def gemm(
    device: Device, rows: Number, inputs: Number, outputs: Number, dtype: Dtype, groups: Number = 1,
    *, quantise_input: bool = False, alone: bool = False,
) -> Cost:  # fmt: skip
    """`groups` products of [rows, inputs] x [inputs, outputs] in one kernel, each with its own weights.

    A kernel that runs `alone` has no consumer whose tiles could fill its last wave.
    """
    variant = gemm_kernel(dtype)
    stream, kernel = device.fitted(Stream), device.fitted(GemmKernel, variant)
    row_bytes = inputs * dtype.input_bytes + outputs * ACTIVATION_BYTES
    moved_bytes = groups * (inputs * outputs * dtype.element_bytes + rows * row_bytes)
    memory_s = streaming_s(device, moved_bytes, kernel.memory_share)
    tiles = FP4_GEMM_TILES if dtype.mode == "fp4" else GEMM_TILES
    filled_s, unfilled_s = tiled_s(device, kernel, tiles, dtype, rows, inputs, outputs, groups)
    busy_s = overlapped(throttled_s(stream, filled_s), memory_s)
    idle_s = 0.0
    if alone or not device.movement.tile_launch:
        idle_s = overlapped(throttled_s(stream, unfilled_s), memory_s) - busy_s

    launch_us = stream.launch_us
    if quantise_input and dtype.input_bytes < ACTIVATION_BYTES:
        quantiser, elements = device.fitted(Quantiser, variant), groups * rows * inputs
        launch_us += quantiser.launch_us
        busy_s = busy_s + elements * overlapped(
            quantiser.memory_passes * (ACTIVATION_BYTES + dtype.input_bytes) / device.peak_memory_bytes_per_s,
            quantiser.cycles_per_element / (device.sms * device.clock_hz),
        )
    tensor_s = 2 * groups * rows * inputs * outputs / (device.peak_flops[dtype.mode] * kernel.tensor_share)
    waits = ((LAUNCH, 1e-6 * launch_us), *device.gemm_waits, ("idle_last_wave", idle_s))
    return Cost(busy_s, bound_of(tensor_s, memory_s), waits)
