"""One GPU's routed experts: sorting the tokens, two grouped matmuls, the activation, and the weighted sum."""

from ..constants.assumed_kernels import DESCRIPTOR_TILE, EXPERT_TILES, EXPERT_TILES_BY_KERNEL
from ..constants.fitted_kernels import ExpertKernel, Stream
from ..models.dtypes import ACTIVATION_BYTES, Dtype
from .device import LAUNCH, Cost, Device, cached_cost
from .kernel_names import expert_kernel
from .matmul import bound_of, overlapped, streaming_s, throttled_s, tiled_s
from .numbers import Number, ceil_div
from .routing import expert_load

LOW_LATENCY_KERNELS = {"nvfp4": "nvfp4_min_latency"}
"""The dtypes that have a second kernel, made for few tokens."""


@cached_cost
def experts(
    device: Device, tokens: Number, hidden: Number, width: Number, count: Number, per_token: Number, ep: Number,
    dtype: Dtype, *, gated: bool = True, balanced: bool = False, low_latency: bool | None = None, alone: bool = False,
) -> Cost:  # fmt: skip
    """The busiest of `ep` GPUs that share `count` experts, each `width` wide here. `tokens` counts the whole group.

    `low_latency` picks one of a dtype's two kernels, as arrays must; by default the faster is taken.
    """
    touched, rows = expert_load(tokens, count, per_token, ep, balanced=balanced)
    stream, rows_each = device.fitted(Stream), rows / touched
    up_width = 2 * width if gated else width
    weights = hidden * (up_width + width)
    row_bytes = (hidden + width) * dtype.input_bytes + (up_width + hidden) * ACTIVATION_BYTES
    moved_bytes = touched * weights * dtype.element_bytes + rows * row_bytes
    token_bytes = hidden * (2 * ACTIVATION_BYTES)
    tiles = touched * ceil_div(rows_each, DESCRIPTOR_TILE) * ceil_div(up_width + hidden, DESCRIPTOR_TILE)

    def cost(variant: str) -> Cost:
        kernel, shapes = device.fitted(ExpertKernel, variant), EXPERT_TILES_BY_KERNEL.get(variant, EXPERT_TILES)
        memory_s = streaming_s(device, moved_bytes, kernel.memory_share)
        up = tiled_s(device, kernel, shapes, dtype, rows_each, hidden, up_width, touched, ragged=not balanced)
        down = tiled_s(device, kernel, shapes, dtype, rows_each, width, hidden, touched, ragged=not balanced)
        matmuls_s = overlapped(throttled_s(stream, up.filled_s + down.filled_s), memory_s)
        idle_s = 0.0
        if alone or not device.movement.tile_launch:
            idle_s = overlapped(throttled_s(stream, up.unfilled_s + down.unfilled_s), memory_s) - matmuls_s
        shuffled_bytes = kernel.row_passes * rows * row_bytes + kernel.token_passes * tokens * token_bytes
        serial_cycles = kernel.sort_cycles_per_pick * tokens * per_token + kernel.setup_cycles_per_expert * count / ep
        # The stalls are those of two matmuls of the same size.
        stalls_s = 2 * device.movement.expert_descriptors_s(touched, tiles / 2, matmuls_s / 2)
        waits = (
            (LAUNCH, 1e-6 * kernel.launch_us),
            *((name, 2 * seconds) for name, seconds in device.gemm_waits),
            ("idle_last_wave", idle_s),
            ("descriptor_stalls", stalls_s),
        )
        tensor_s = 2 * rows * weights / (device.peak_flops[dtype.mode] * kernel.tensor_share)
        busy_s = matmuls_s + shuffled_bytes / device.peak_memory_bytes_per_s + serial_cycles / device.clock_hz
        return Cost(busy_s, bound_of(tensor_s, memory_s), waits)

    usual = expert_kernel(dtype)
    second = LOW_LATENCY_KERNELS.get(usual)
    if second is None or low_latency is not None:
        return cost(second if second and low_latency else usual)
    return min(cost(usual), cost(second), key=lambda option: option.seconds)
