"""One cost function for each kernel family. Arithmetic and memory traffic overlap; the slowest counts."""

from math import ceil, log, sqrt
from typing import NamedTuple

from ..dtypes import BF16, Dtype
from .device import Cost, Device, Waits

ACTIVATION_BYTES = BF16.element_bytes


def _roofline(device: Device, busy_s: dict[str, float], moved_bytes: float, waits: Waits) -> Cost:
    """Of equally slow units, the first is named."""
    busy_s = {"memory": moved_bytes / device.memory_bytes_per_s} | busy_s
    bound = max(busy_s, key=busy_s.__getitem__)
    return Cost(busy_s[bound], bound, waits)


def _padded(size: float, tile: int) -> int:
    return ceil(size / tile) * tile


def elementwise(device: Device, moved_bytes: float) -> Cost:
    """Norms, activations, RoPE and the like, which only stream through memory."""
    return Cost(moved_bytes / device.memory_bytes_per_s, "memory", device.kernel_waits)


def gemm(
    device: Device, rows: float, inputs: int, outputs: int, dtype: Dtype, groups: float = 1, *, routed: bool = False
) -> Cost:
    """`groups` products of [rows, inputs] x [inputs, outputs] in one kernel, each with its own weights.

    `routed` groups are experts, whose weights lie apart and are chosen at run time.
    """
    constants = device.constants
    macs = _padded(rows, constants.tile_rows) * _padded(outputs, constants.tile_columns) * inputs
    tensor_s = 2 * groups * macs / (device.peak_flops[dtype.mode] * constants.gemm_efficiency)
    row_bytes = inputs * dtype.input_bytes + outputs * ACTIVATION_BYTES
    moved_bytes = groups * (inputs * outputs * dtype.element_bytes + rows * row_bytes)
    busy_s, bound, waits = _roofline(device, {"tensor": tensor_s}, moved_bytes, device.gemm_waits)

    tiles = groups * ceil(rows / constants.sm_tile_side) * ceil(outputs / constants.sm_tile_side)
    waits += (("idle_last_wave", max(0.0, tensor_s * (1 + device.movement.idle_share(tiles)) - busy_s)),)
    if routed:
        waits += (("descriptor_stalls", device.movement.expert_descriptors_s(groups, tiles, busy_s)),)
    return Cost(busy_s, bound, waits)


class Heads(NamedTuple):
    """The shape of an attention kernel."""

    query_heads: int
    kv_heads: int
    key_dim: int
    value_dim: int
    read_per_token: int
    """Elements of keys and values fetched for each token of the context."""


def attention(device: Device, heads: Heads, sequences: int, new: float, past: float, kv: Dtype) -> Cost:
    """Fused causal attention of `new` tokens a sequence, over themselves and `past` cached ones."""
    constants = device.constants
    # The queries that share a KV head form the rows of one matmul.
    rows = heads.kv_heads * _padded(new * heads.query_heads / heads.kv_heads, constants.tile_rows)
    width = heads.key_dim + heads.value_dim
    keys = sequences * (past + (new + 1) / 2)
    scores, padded_scores = new * heads.query_heads * keys, rows * keys
    at_peak_s = device.attention_path.busy_s(
        scores, padded_scores * heads.key_dim, padded_scores * heads.value_dim, kv.mode
    )
    busy_s = {unit: seconds / constants.attention_efficiency for unit, seconds in at_peak_s.items()}
    kv_bytes = (past + new) * heads.read_per_token * kv.element_bytes
    query_bytes = new * heads.query_heads * width * ACTIVATION_BYTES
    return _roofline(device, busy_s, sequences * (kv_bytes + query_bytes), device.attention_waits)


def expert_load(tokens: float, experts: int, per_token: int, resident: int, ep: int) -> tuple[float, float]:
    """Under uniform routing, the busiest GPU's experts that get any token, and the rows of each.

    The largest of `ep` binomial counts lies about sqrt(2 ln ep) deviations above their mean.
    """
    deviations = sqrt(2 * log(ep))

    def busiest(trials: float, chance: float) -> float:
        return min(trials, trials * chance + deviations * sqrt(trials * chance * (1 - chance)))

    rows = min(busiest(tokens * per_token, resident / experts), tokens * resident)
    touched = min(busiest(resident, 1 - (1 - per_token / experts) ** tokens), rows)
    return touched, rows / touched
