"""Dense matmuls, and the kernels that only stream through memory."""

from ...common.kernel_time.streaming import sigmoid_cycles, value_cycles
from ..constants.fitted_kernels import GemmKernel, Quantiser, Stream
from ..models.dtypes import ACTIVATION_BYTES, Dtype
from .cost import LAUNCH, Cost
from .device import Device, cached_cost
from .kernel_names import gemm_kernel
from .matmul import bound_of, matmul, overlapped, streaming_s
from .numbers import Number
from .tiling import tiled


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
    excess_s = busy_s - max(memory_s, vector_s)
    return Cost(busy_s, bound_of("vector", vector_s, memory_s), waits, excess_s, launcher.streaming_hidden)


@cached_cost
def gemm(
    device: Device, rows: Number, inputs: Number, outputs: Number, dtype: Dtype, groups: Number = 1,
    *, quantise_input: bool = False, alone: bool = False,
) -> Cost:  # fmt: skip
    """`groups` products of [rows, inputs] x [inputs, outputs] in one kernel, each with its own weights.

    A kernel that runs `alone` has no consumer whose tiles could fill its last wave.
    """
    variant, fills = gemm_kernel(dtype), device.launcher.fills_waves and not alone
    weights, all_rows = groups * inputs * outputs, groups * rows
    moved_bytes = weights * dtype.element_bytes + all_rows * (inputs * dtype.input_bytes + outputs * ACTIVATION_BYTES)
    tiles = tiled(device, dtype, rows, inputs, outputs, groups, False, fills)
    kernel = device.fitted(GemmKernel, variant)
    cost = matmul(device, kernel, tiles, moved_bytes, inputs, all_rows * outputs, fills=fills)

    launch_us, quantising_s = device.fitted(Stream).software_us, 0.0
    if quantise_input and dtype.input_bytes < ACTIVATION_BYTES:
        quantiser = device.fitted(Quantiser, variant)
        launch_us += quantiser.launch_us
        element_s = overlapped(
            quantiser.memory_passes * (ACTIVATION_BYTES + dtype.input_bytes) / device.peak_memory_bytes_per_s,
            quantiser.cycles_per_element * device.cycle_s / device.sms,
        )
        quantising_s = all_rows * inputs * element_s
    busy_s, bound, waits, excess_s, hidden, sm_share = cost
    waits = ((LAUNCH, 1e-6 * launch_us), *waits)
    return Cost(busy_s + quantising_s, bound, waits, excess_s + quantising_s, hidden, sm_share)
