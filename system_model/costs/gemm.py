"""Dense matmuls, and the kernels that only stream through memory."""

from ...common.kernel_time.streaming import sigmoid_cycles, value_cycles
from ..constants.assumed_kernels import SM_FILLING_TILE
from ..constants.fitted_kernels import GemmKernel, Quantiser, Stream
from ..models.dtypes import ACTIVATION_BYTES, Dtype
from .cost import LAUNCH, Cost
from .device import Device, cached_cost
from .kernel_names import gemm_kernel
from .matmul import bound_of, clocked_share, excess_s, overlapped, product, streaming_s, waits_of
from .numbers import Number, ceil_div, minimum


@cached_cost
def elementwise(device: Device, moved_bytes: float, sigmoids: float = 0) -> Cost:
    """Norms, activations, RoPE and the like. No table times them, so they stream as a BF16 matmul's weights do."""
    vector, launcher = device.figures.sm.vector, device.launcher
    # Each result is written, and at least one value is read for it.
    results = moved_bytes / (2 * ACTIVATION_BYTES)
    vector_s = (results * value_cycles(vector) + sigmoids * sigmoid_cycles(vector)) * device.cycle_s / device.sms
    memory_s = moved_bytes / device.peak_memory_bytes_per_s
    busy_s = max(streaming_s(device, moved_bytes, device.fitted(GemmKernel, "bf16").memory_share), vector_s)
    waits = ((LAUNCH, 1e-6 * device.fitted(Stream).software_us), *launcher.streaming_waits)
    least_s = max(memory_s, vector_s)
    bound, clocked = bound_of("vector", vector_s, memory_s), clocked_share(device, vector_s, least_s)
    return Cost(busy_s, bound, waits, busy_s - least_s, least_s, launcher.streaming_saved, clocked_share=clocked)


@cached_cost
def gemm(
    device: Device, rows: Number, inputs: Number, outputs: Number, dtype: Dtype, groups: Number = 1,
    *, quantise_input: bool = False, alone: bool = False,
) -> Cost:  # fmt: skip
    """`groups` products of [rows, inputs] x [inputs, outputs] in one kernel, each with its own weights.

    A kernel that runs `alone` has no consumer whose tiles could fill its last wave.
    """
    variant = gemm_kernel(dtype)
    work = product(device, dtype, rows, inputs, outputs, groups, alone=alone)
    extra_s = excess_s(device, device.fitted(GemmKernel, variant), work)

    launch_us = device.fitted(Stream).software_us
    if quantise_input and dtype.input_bytes < ACTIVATION_BYTES:
        quantiser = device.fitted(Quantiser, variant)
        launch_us += quantiser.launch_us
        element_s = overlapped(
            quantiser.memory_passes * (ACTIVATION_BYTES + dtype.input_bytes) / device.peak_memory_bytes_per_s,
            quantiser.cycles_per_element * device.cycle_s / device.sms,
        )
        extra_s = extra_s + groups * rows * inputs * element_s
    waits = ((LAUNCH, 1e-6 * launch_us), *waits_of(device, work.tiles))
    sm_share = minimum(groups * ceil_div(rows, SM_FILLING_TILE) * ceil_div(outputs, SM_FILLING_TILE) / device.sms, 1.0)
    tiles, saved = work.tiles, device.launcher.matmul_saved
    clocked = clocked_share(device, tiles.in_sms_s, tiles.busy_s)
    return Cost(tiles.busy_s + extra_s, tiles.bound, waits, extra_s, work.roofline_s, saved, sm_share, 0, clocked)
