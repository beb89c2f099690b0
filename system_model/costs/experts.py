"""One GPU's routed experts: sorting the tokens, two grouped matmuls, the activation, and the weighted sum."""

from dataclasses import dataclass

from ..calibration.constants import fitted
from ..dtypes import Dtype
from .device import Cost, Device, remembered
from .gemm import Stream
from .matmul import ACTIVATION_BYTES, TiledKernel, limit, overlapped, tiled_s
from .numbers import Number, whole
from .routing import expert_load

_TILES = ((16, 128, 1), (64, 128, 1), (128, 512, 2))
# FP4's block scales allow no fewer than 128 rows, unless the weights take the rows' place as in the low-latency kernel.
_OWN_TILES = {"nvfp4": ((128, 128, 1), (128, 512, 2))}
_NEAREST_KERNEL = {"mxfp8": "fp8_block", "int4_wo": "w4a16_mxfp4"}
LOW_LATENCY_KERNELS = {"nvfp4": "nvfp4_min_latency"}
"""The dtypes that have a second kernel, made for few tokens."""


@dataclass(frozen=True)
class ExpertKernel(TiledKernel):
    family = "experts"
    launch_us: float = fitted(20, 2, 200)
    """Of the whole chain of kernels."""
    row_passes: float = fitted(1.5, 0.05, 30)
    """Gathering, activating and summing this GPU's rows, over one read and write of each at the peak bandwidth."""
    token_passes: float = fitted(1, 0.05, 30)
    """The same for every token of the group, which is quantised and given an output wherever it is routed."""
    sort_cycles_per_pick: float = fitted(1, 0.01, 100)
    """Sorting the router's choices by expert, which does not spread over the SMs."""
    setup_cycles_per_expert: float = fitted(20, 0.1, 2000)
    """Finding each resident expert's rows and describing its matmuls, even if it gets no token."""


@remembered
def experts(
    device: Device, tokens: Number, hidden: Number, width: Number, count: Number, per_token: Number, ep: Number,
    dtype: Dtype, *, gated: bool = True, balanced: bool = False, low_latency: bool | None = None, alone: bool = False,
) -> Cost:  # fmt: skip
    """The busiest of `ep` GPUs that share `count` experts, each `width` wide here. `tokens` counts the whole group.

    `low_latency` picks one of a dtype's two kernels, as arrays must; by default the faster is taken.
    """
    touched, rows = expert_load(tokens, count, per_token, ep, balanced=balanced)
    stream, each, widened = device.tuned(Stream), rows / touched, (1 + gated) * width
    weights = hidden * (widened + width)
    row_bytes = (hidden + width) * dtype.input_bytes + (widened + hidden) * ACTIVATION_BYTES
    moved_bytes = touched * weights * dtype.element_bytes + rows * row_bytes
    token_bytes = hidden * (2 * ACTIVATION_BYTES)
    tiles = touched * whole(each, 128) * whole(widened + hidden, 128)

    def cost(variant: str) -> Cost:
        kernel, shapes = device.tuned(ExpertKernel, variant), _OWN_TILES.get(variant, _TILES)
        memory_s = moved_bytes / (device.peak_memory_bytes_per_s * kernel.memory_share) + stream.ramp_s(moved_bytes)
        up = tiled_s(device, kernel, shapes, dtype, each, hidden, widened, touched, ragged=not balanced)
        down = tiled_s(device, kernel, shapes, dtype, each, width, hidden, touched, ragged=not balanced)
        matmuls_s = overlapped(stream.throttled_s(up[0] + down[0]), memory_s)
        idle_s = 0.0
        if alone or not device.movement.tile_launch:
            idle_s = overlapped(stream.throttled_s(up[1] + down[1]), memory_s) - matmuls_s
        shuffled_bytes = kernel.row_passes * rows * row_bytes + kernel.token_passes * tokens * token_bytes
        serial_cycles = kernel.sort_cycles_per_pick * tokens * per_token + kernel.setup_cycles_per_expert * count / ep
        # Taken as two matmuls of the same size.
        stalls_s = 2 * device.movement.expert_descriptors_s(touched, tiles / 2, matmuls_s / 2)
        waits = (
            ("kernel_launch", 1e-6 * kernel.launch_us),
            *((name, 2 * seconds) for name, seconds in device.gemm_waits[1:]),
            ("idle_last_wave", idle_s),
            ("descriptor_stalls", stalls_s),
        )
        tensor_s = 2 * rows * weights / (device.peak_flops[dtype.mode] * kernel.tensor_share)
        busy_s = matmuls_s + shuffled_bytes / device.peak_memory_bytes_per_s + serial_cycles / device.clock_hz
        return Cost(busy_s, limit(tensor_s, memory_s), waits)

    usual, second = _NEAREST_KERNEL.get(dtype.name, dtype.name), LOW_LATENCY_KERNELS.get(dtype.name)
    if second is None or low_latency is not None:
        return cost(second if second and low_latency else usual)
    return min(cost(usual), cost(second), key=lambda option: option.seconds)
