"""Fused attention kernels, without their projections. docs/rack/attention.md explains the mechanisms."""

from typing import NamedTuple

from ..constants.assumed_kernels import (
    ATTENTION_TILE,
    L2_EDGE_EXPONENT,
    LARGEST_HEAD_GROUP,
    NARROW_DECODE_ROWS,
    WIDE_DECODE_ROWS,
)
from ..constants.fitted_kernels import DecodeKernel, DecodeLoop, HeadByHead, PrefillKernel, ScoreLoop, WindowMask
from ..models.dtypes import BF16, Dtype
from .device import LAUNCH, Cost, Device, cached_cost
from .numbers import Number, ceil_div, maximum, minimum


class _Heads(NamedTuple):
    kind: str
    queries: Number
    kv: Number
    key_dim: Number
    value_dim: Number
    stored: Number
    """Elements that one KV head holds for a token."""


@cached_cost
def grouped_attention(
    device: Device, sequences: Number, new: Number, past: Number, query_heads: Number, kv_heads: Number,
    head_dim: Number, kv: Dtype, *, window: int = 0, decode: bool, repeated: bool = False,
) -> Cost:  # fmt: skip
    """Causal attention of `new` tokens a sequence over themselves and `past` cached ones, or the last `window`.

    It includes RoPE and the cache write. `repeated` is for a benchmark that runs it on the same cache again and again.
    """
    heads = _Heads("grouped", query_heads, kv_heads, head_dim, head_dim, 2 * head_dim)
    if decode:
        return _decode(device, heads, sequences, new, past, kv, window, repeated)
    return _prefill(device, heads, sequences, new, past, kv, window)


@cached_cost
def latent_attention(
    device: Device, sequences: Number, new: Number, past: Number, heads: Number, kv: Dtype, *,
    kv_rank: int = 512, rope_dim: int = 64, nope_dim: int = 128, value_dim: int = 128, decode: bool,
    repeated: bool = False,
) -> Cost:  # fmt: skip
    """Decode attends to the latents. Prefill needs them expanded, cached ones too: that GEMM is the caller's."""
    if decode:
        latent = kv_rank + rope_dim
        absorbed = _Heads("latent", heads, 1, latent, kv_rank, latent)
        return _decode(device, absorbed, sequences, new, past, kv, 0, repeated)
    key_dim = nope_dim + rope_dim
    expanded = _Heads("latent", heads, heads, key_dim, value_dim, key_dim + value_dim)
    return _prefill(device, expanded, sequences, new, past, kv, 0)


def _prefill(
    device: Device, heads: _Heads, sequences: Number, new: Number, past: Number, kv: Dtype, window: int
) -> Cost:
    path = device.attention_path
    loop, kernel = device.fitted(ScoreLoop, kv.name), device.fitted(PrefillKernel, f"{heads.kind}.{kv.name}")
    width = heads.key_dim + heads.value_dim
    tiles_per_head = ceil_div(new, ATTENTION_TILE)
    rows = tiles_per_head * ATTENTION_TILE
    # Tiles on the diagonal are computed whole.
    mean_keys, longest_keys, slowdown = past + (rows + ATTENTION_TILE) / 2, rows, 1
    if window:
        still_growing = minimum(rows, maximum(window - past, 0))
        mean_keys = (
            ATTENTION_TILE + window - still_growing * (window - past - (still_growing - ATTENTION_TILE) / 2) / rows
        )
        past, longest_keys = minimum(past, window), minimum(rows, window + ATTENTION_TILE)
        slowdown = 1 + (device.fitted(WindowMask, kv.name).masking_factor - 1) * (1 - still_growing / rows)

    score_s, bound = path.score_time(heads.key_dim, heads.value_dim, kv.mode)
    # From here on, times are those of the whole GPU: one SM alone takes `sms` times as long.
    staging_s = width * loop.staging_cycles_per_element * path.cycle_s
    key_s = (ATTENTION_TILE * score_s / loop.unit_efficiency + staging_s) * slowdown
    fixed_s = kernel.tile_cycles * path.cycle_s
    waves_s = sequences * heads.queries * tiles_per_head * (fixed_s + mean_keys * key_s)
    longest_s = device.sms * (fixed_s + longest_keys * key_s)
    tiles_s = maximum(waves_s + kernel.tail_share * longest_s, longest_s)

    query_elements, kv_elements = sequences * new * heads.queries * width, sequences * heads.kv * heads.stored
    around_s = path.cycle_s * (
        query_elements * kernel.query_cycles_per_element + new * kv_elements * kernel.cache_cycles_per_element
    )
    moved_bytes = query_elements * BF16.element_bytes + (past + new) * kv_elements * kv.element_bytes
    return _cost(device, tiles_s + around_s, bound, moved_bytes / device.peak_memory_bytes_per_s, 0, kernel.launch_us)


def _decode(
    device: Device, heads: _Heads, sequences: Number, new: Number, past: Number, kv: Dtype, window: int, repeated: bool
) -> Cost:
    path, kernel = device.attention_path, device.fitted(DecodeKernel, f"{heads.kind}.{kv.name}")
    loop = device.fitted(DecodeLoop, kv.name)
    keys = minimum(past, window - 1) + new if window else past + new
    key_bytes = heads.stored * kv.element_bytes
    # The queries that share a KV head are the rows of one matmul, padded to whole tiles.
    group, contexts = heads.queries / heads.kv, sequences * heads.kv
    rows = new * group
    # Conditions are multiplied in, since a fit passes whole arrays of kernels.
    narrow = rows <= 2 * NARROW_DECODE_ROWS
    tile_rows = WIDE_DECODE_ROWS - narrow * (WIDE_DECODE_ROWS - NARROW_DECODE_ROWS)
    tiles = contexts * ceil_div(rows, tile_rows)

    score_s, bound = path.score_time(heads.key_dim, heads.value_dim, kv.mode)
    units_s = tile_rows * score_s / loop.unit_efficiency
    stream_cycles = (
        key_bytes / kernel.narrow_bytes_per_cycle + minimum(rows, tile_rows) * kernel.narrow_cycles_per_score
    )
    key_s = maximum(units_s, narrow * stream_cycles * path.cycle_s)
    cache_bytes = contexts * keys * key_bytes
    memory_s = cache_bytes / (device.peak_memory_bytes_per_s * kernel.memory_efficiency)
    if repeated:
        # L2 saves no more than the launch lasts, so the whole kernel stays above the roofline.
        resident_share = 1 / (1 + (cache_bytes / (1e6 * loop.l2_resident_mb)) ** L2_EDGE_EXPONENT)
        memory_s -= resident_share * minimum(memory_s, 1e-6 * kernel.launch_us)
    sms_s = tiles * keys * key_s
    if heads.kind == "grouped":
        alone = device.fitted(HeadByHead, kv.name)
        head_s = path.cycle_s * (alone.head_cycles + keys * heads.stored * alone.cycles_per_element)
        sms_s = maximum(sms_s, (group > LARGEST_HEAD_GROUP) * contexts * rows * head_s)
    if isinstance(sms_s, float) and sms_s > tiles * keys * units_s:
        bound = "memory"  # the SMs cannot take the cache in any faster

    first_part_s = minimum(keys, kernel.split_keys) * key_s * device.sms
    first_wave_s = 1e-6 * kernel.first_wave_us * minimum(tiles / device.sms, 1)
    query_s = maximum(
        kernel.query_cycles_per_element * path.cycle_s, BF16.element_bytes / device.peak_memory_bytes_per_s
    )
    around_s = tiles * kernel.tile_cycles * path.cycle_s + contexts * rows * (heads.key_dim + heads.value_dim) * query_s
    return _cost(device, sms_s, bound, memory_s, first_part_s + first_wave_s + around_s, kernel.launch_us)


def _cost(device: Device, sms_s: Number, bound: str, memory_s: Number, serial_s: Number, launch_us: float) -> Cost:
    if isinstance(sms_s, float) and memory_s >= sms_s:
        bound = "memory"
    waits = ((LAUNCH, launch_us * 1e-6), *device.attention_waits)
    return Cost(maximum(sms_s, memory_s) + serial_s, bound, waits)
