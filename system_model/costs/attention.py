"""Fused attention kernels, without their projections. docs/architecture/rack/attention.md explains the mechanisms."""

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
from .attention_tiles import QueryTile, attention_waits, query_tile
from .cost import LAUNCH, Cost
from .device import Device, cached_cost
from .matmul import bound_of, clocked_share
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

    tile = query_tile(device, kv.mode, ATTENTION_TILE, heads.key_dim, heads.value_dim, False)
    cycle_s, tiles_each = device.cycle_s, sequences * heads.queries * tiles_per_head / device.sms
    least_s = maximum(tiles_each * (tile.next_tile_s + mean_keys * tile.key_s), longest_keys * tile.key_s)

    key_s = (tile.timed_key_s + width * loop.lost_cycles_per_element * cycle_s) * slowdown
    fixed_s = tile.next_tile_s + kernel.tile_cycles * cycle_s
    longest_s = fixed_s + longest_keys * key_s
    tiles_s = maximum(tiles_each * (fixed_s + mean_keys * key_s) + kernel.tail_share * longest_s, longest_s)

    query_elements, kv_elements = sequences * new * heads.queries * width, sequences * heads.kv * heads.stored
    around_cycles = (
        query_elements * kernel.query_cycles_per_element + new * kv_elements * kernel.cache_cycles_per_element
    )
    moved_bytes = query_elements * BF16.element_bytes + (past + new) * kv_elements * kv.element_bytes
    memory_s = moved_bytes / device.peak_memory_bytes_per_s
    busy_s = maximum(tiles_s + around_cycles * cycle_s / device.sms, memory_s)
    return attention_cost(device, tile, kv, least_s, memory_s, busy_s, kernel.software_us)


def _decode(
    device: Device, heads: _Heads, sequences: Number, new: Number, past: Number, kv: Dtype, window: int, repeated: bool
) -> Cost:
    kernel, loop = device.fitted(DecodeKernel, f"{heads.kind}.{kv.name}"), device.fitted(DecodeLoop, kv.name)
    keys = minimum(past, window - 1) + new if window else past + new
    key_bytes, sms, shared_cycle_s = heads.stored * kv.element_bytes, device.sms, device.cycle_s / device.sms
    # The queries that share a KV head are the rows of one matmul, padded to whole tiles.
    group, contexts = heads.queries / heads.kv, sequences * heads.kv
    rows = new * group
    # Conditions are multiplied in, since a fit passes whole arrays of kernels.
    narrow = rows <= 2 * NARROW_DECODE_ROWS
    tile_rows = WIDE_DECODE_ROWS - narrow * (WIDE_DECODE_ROWS - NARROW_DECODE_ROWS)
    tiles = contexts * ceil_div(rows, tile_rows)
    tile = query_tile(device, kv.mode, tile_rows, heads.key_dim, heads.value_dim, heads.kind == "latent")
    # Contexts are split evenly over the SMs.
    least_s = tiles * keys * tile.key_s / sms

    stream_cycles = (
        key_bytes / kernel.narrow_bytes_per_cycle + minimum(rows, tile_rows) * kernel.narrow_cycles_per_score
    )
    key_s = (
        narrow * maximum(tile.key_s, stream_cycles * device.cycle_s) + (1 - narrow) * tile.timed_key_s / loop.loop_share
    )
    cache_bytes = contexts * keys * key_bytes
    least_memory_s = cache_bytes / device.peak_memory_bytes_per_s
    memory_s = least_memory_s / kernel.memory_efficiency
    if repeated:
        # L2 saves no more than software adds, so the whole kernel stays above the roofline.
        resident_share = 1 / (
            1 + (cache_bytes / (device.figures.l2_bytes * loop.l2_resident_share)) ** L2_EDGE_EXPONENT
        )
        memory_s = memory_s - resident_share * minimum(memory_s, 1e-6 * kernel.software_us)
    sms_s = tiles * keys * key_s / sms
    if heads.kind == "grouped":
        alone = device.fitted(HeadByHead, kv.name)
        head_s = shared_cycle_s * (alone.head_cycles + keys * heads.stored * alone.cycles_per_element)
        sms_s = maximum(sms_s, (group > LARGEST_HEAD_GROUP) * contexts * rows * head_s)

    first_part_s = minimum(keys, kernel.split_keys) * key_s
    first_wave_s = 1e-6 * kernel.first_wave_us * minimum(tiles / sms, 1)
    query_s = maximum(
        kernel.query_cycles_per_element * shared_cycle_s, BF16.element_bytes / device.peak_memory_bytes_per_s
    )
    around_s = (
        tiles * kernel.tile_cycles * shared_cycle_s + contexts * rows * (heads.key_dim + heads.value_dim) * query_s
    )
    busy_s = maximum(sms_s, memory_s) + first_part_s + first_wave_s + around_s
    return attention_cost(device, tile, kv, least_s, least_memory_s, busy_s, kernel.software_us)


def attention_cost(
    device: Device, tile: QueryTile, kv: Dtype, sms_s: Number, memory_s: Number, busy_s: Number, software_us: float
) -> Cost:
    """`sms_s` and `memory_s` are the formula's."""
    waits = ((LAUNCH, software_us * 1e-6), *attention_waits(device, tile, kv.mode))
    saved = (*device.launcher.streaming_saved, *device.launcher.tiled_saved)
    least_s = minimum(maximum(sms_s, memory_s), busy_s)
    bound, clocked = bound_of(tile.bound, sms_s, memory_s), clocked_share(device, sms_s, least_s)
    return Cost(busy_s, bound, waits, busy_s - least_s, least_s, saved, clocked_share=clocked)
