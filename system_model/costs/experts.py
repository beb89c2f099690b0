"""One GPU's routed experts: sorting the tokens, two grouped matmuls, the activation, and the weighted sum."""

from ..constants.assumed_kernels import DESCRIPTOR_TILE
from ..constants.fitted_kernels import ExpertKernel
from ..models.dtypes import ACTIVATION_BYTES, Dtype
from .cost import LAUNCH, Cost
from .device import Device, cached_cost
from .kernel_names import expert_kernel
from .matmul import clocked_share, excess_s, product, waits_of
from .numbers import Number, ceil_div
from .routing import expert_load, independent_load

LOW_LATENCY_KERNELS = {"nvfp4": "nvfp4_min_latency"}
"""The dtypes that have a second kernel, made for few tokens."""


@cached_cost
def experts(
    device: Device, tokens: Number, hidden: Number, width: Number, count: Number, per_token: Number, ep: Number,
    dtype: Dtype, *, gated: bool = True, balanced: bool = False, low_latency: bool | None = None, alone: bool = False,
    slots: int = 0,
) -> Cost:  # fmt: skip
    """The busiest of `ep` GPUs that share `count` experts, each `width` wide here. `tokens` counts the whole group.

    `low_latency` picks one of a dtype's two kernels, as arrays must; by default the faster is taken. A kernel that is
    timed `alone` is dealt its tokens by a power law, where real tokens choose independently. A GPU with
    `slots` for more than its share of the experts holds copies of the busiest.
    """
    if alone or balanced:
        touched, rows = expert_load(tokens, count, per_token, ep, balanced=balanced)
    else:
        touched, rows = independent_load(
            tokens, count, per_token, ep, slots or ceil_div(count, ep), balancer=device.settings.load_balancing
        )
    launcher, rows_each = device.launcher, rows / touched
    up_width = 2 * width if gated else width
    up = product(device, dtype, rows_each, hidden, up_width, touched, ragged=not balanced, alone=alone)
    down = product(device, dtype, rows_each, width, hidden, touched, ragged=not balanced, alone=alone)
    least_s, roofline_s = up.tiles.busy_s + down.tiles.busy_s, up.roofline_s + down.roofline_s
    tensor_s = 2 * rows * hidden * (up_width + width) / device.peak_flops[dtype.mode]
    row_bytes = (hidden + width) * dtype.input_bytes + (up_width + hidden) * ACTIVATION_BYTES
    token_bytes = hidden * (2 * ACTIVATION_BYTES)
    visited_tiles = touched * ceil_div(rows_each, DESCRIPTOR_TILE) * ceil_div(up_width + hidden, DESCRIPTOR_TILE)
    # The stalls are those of two matmuls of the same size.
    stalls_s = 2 * device.movement.expert_descriptors_s(touched, visited_tiles / 2, least_s / 2)
    # The leanest chain in use has one kernel that routes the tokens, and one that sums the results.
    waits = (
        *launcher.streaming_waits,
        *waits_of(device, up.tiles),
        *waits_of(device, down.tiles),
        ("descriptor_stalls", stalls_s),
        *launcher.streaming_waits,
    )
    # Neither matmul can fetch weights before the routing is known, nor the second get an SM before the first ends.
    saved = (*launcher.streaming_saved, *launcher.tiled_saved, *launcher.streaming_saved)
    clocked = clocked_share(device, up.tiles.in_sms_s + down.tiles.in_sms_s, least_s)

    def cost(variant: str) -> Cost:
        kernel = device.fitted(ExpertKernel, variant)
        shuffled_bytes = kernel.row_passes * rows * row_bytes + kernel.token_passes * tokens * token_bytes
        serial_cycles = kernel.sort_cycles_per_pick * tokens * per_token + kernel.setup_cycles_per_expert * count / ep
        around_s = shuffled_bytes / device.peak_memory_bytes_per_s + serial_cycles * device.cycle_s
        extra_s = excess_s(device, kernel, up) + excess_s(device, kernel, down) + around_s
        launch = (LAUNCH, 1e-6 * kernel.software_us)
        return Cost(
            least_s + extra_s, up.tiles.bound, (launch, *waits), extra_s, roofline_s, saved, 0, tensor_s, clocked
        )

    usual = expert_kernel(dtype)
    second = LOW_LATENCY_KERNELS.get(usual)
    if second is None or low_latency is not None:
        return cost(second if second and low_latency else usual)
    return min(cost(usual), cost(second), key=lambda option: option.seconds)
