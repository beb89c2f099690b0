"""Fused attention kernels, without their projections. docs/rack/attention.md explains the mechanisms."""

from dataclasses import dataclass
from typing import NamedTuple

from ..calibration.constants import Fitted, fitted
from ..dtypes import BF16, Dtype
from .device import Cost, Device, remembered
from .numbers import Number, larger, smaller, whole

_TILE = 128
"""The queries of a prefill tile, and the keys that it takes at a time."""
_NARROW_ROWS, _WIDE_ROWS = 16, 64
"""The query rows of a decode tile. The narrow kernel serves up to two tiles' worth."""
_LARGEST_GROUP = 32


@dataclass(frozen=True)
class ScoreLoop(Fitted):
    """The inner loop of both prefill kernels, by KV dtype."""

    family = "attention_loop"
    unit_efficiency: float = fitted(0.85, 0.3, 1)
    staging_cycles_per_element: float = fitted(0.012, 1e-4, 0.2)
    """What the units stand idle for each element of keys and values that passes through an SM."""


@dataclass(frozen=True)
class Prefill(Fitted):
    """What surrounds the loop, by kind of attention and KV dtype."""

    family = "attention_prefill"
    launch_us: float = fitted(12, 1, 40)
    tile_cycles: float = fitted(3000, 10, 50_000)
    """A tile's prologue and epilogue."""
    query_cycles_per_element: float = fitted(0.1, 1e-3, 2)
    """Rotating and converting queries, and writing the output."""
    cache_cycles_per_element: float = fitted(0.1, 1e-3, 2)
    """Rotating, converting and storing new keys and values."""
    tail_share: float = fitted(0.5, 0.01, 1)
    """Of the longest tile, for which the last wave runs on after the SMs begin to fall idle."""


@dataclass(frozen=True)
class Window(Fitted):
    family = "attention_window"
    masking_factor: float = fitted(1.2, 1, 4)
    """How much longer the loop takes in the kernel that masks both edges."""


@dataclass(frozen=True)
class Decode(Fitted):
    """By kind of attention and KV dtype."""

    family = "attention_decode"
    launch_us: float = fitted(9, 1, 40)
    memory_efficiency: float = fitted(0.88, 0.3, 1)
    narrow_bytes_per_cycle: float = fitted(25, 2, 256)
    """What one SM streams of the cache in the narrow kernel."""
    narrow_cycles_per_score: float = fitted(0.1, 1e-3, 10)
    tile_cycles: float = fitted(1000, 10, 50_000)
    query_cycles_per_element: float = fitted(0.2, 1e-3, 10)
    split_keys: float = fitted(256, 16, 8192)
    """The fewest keys that are worth an SM of their own."""
    first_wave_us: float = fitted(1, 0.01, 40)
    """Starting cold and merging split contexts, when there is a tile for every SM."""


@dataclass(frozen=True)
class DecodeLoop(Fitted):
    """What both kinds of attention share in decode, by KV dtype."""

    family = "attention_decode_loop"
    unit_efficiency: float = fitted(0.6, 0.3, 1)
    l2_resident_mb: float = fitted(60, 1, 256)
    """The size of cache that stays in L2 when one kernel is run again and again."""


@dataclass(frozen=True)
class HeadByHead(Fitted):
    """The decode kernel of groups too large for a tile, in which each query head reads the cache alone."""

    family = "attention_head_by_head"
    head_cycles: float = fitted(2000, 10, 50_000)
    cycles_per_element: float = fitted(0.05, 1e-3, 2)


class _Heads(NamedTuple):
    kind: str
    queries: Number
    kv: Number
    key_dim: Number
    value_dim: Number
    stored: Number
    """Elements that one KV head holds for a token."""


@remembered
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


@remembered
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
    loop, tuned = device.tuned(ScoreLoop, kv.name), device.tuned(Prefill, f"{heads.kind}.{kv.name}")
    width = heads.key_dim + heads.value_dim
    tiles_per_head = whole(new, _TILE)
    rows = tiles_per_head * _TILE
    # Tiles on the diagonal are computed whole.
    mean_keys, longest_keys, slowdown = past + (rows + _TILE) / 2, rows, 1
    if window:
        still_growing = smaller(rows, larger(window - past, 0))
        mean_keys = _TILE + window - still_growing * (window - past - (still_growing - _TILE) / 2) / rows
        past, longest_keys = smaller(past, window), smaller(rows, window + _TILE)
        slowdown = 1 + (device.tuned(Window, kv.name).masking_factor - 1) * (1 - still_growing / rows)

    score_s, bound = path.pace(heads.key_dim, heads.value_dim, kv.mode)
    # From here on, times are those of the whole GPU: one SM alone takes `sms` times as long.
    staging_s = width * loop.staging_cycles_per_element * path.cycle_s
    key_s = (_TILE * score_s / loop.unit_efficiency + staging_s) * slowdown
    fixed_s = tuned.tile_cycles * path.cycle_s
    waves_s = sequences * heads.queries * tiles_per_head * (fixed_s + mean_keys * key_s)
    longest_s = device.sms * (fixed_s + longest_keys * key_s)
    tiles_s = larger(waves_s + tuned.tail_share * longest_s, longest_s)

    query_elements, kv_elements = sequences * new * heads.queries * width, sequences * heads.kv * heads.stored
    around_s = path.cycle_s * (
        query_elements * tuned.query_cycles_per_element + new * kv_elements * tuned.cache_cycles_per_element
    )
    moved_bytes = query_elements * BF16.element_bytes + (past + new) * kv_elements * kv.element_bytes
    return _cost(device, tiles_s + around_s, bound, moved_bytes / device.peak_memory_bytes_per_s, 0, tuned.launch_us)


def _decode(
    device: Device, heads: _Heads, sequences: Number, new: Number, past: Number, kv: Dtype, window: int, repeated: bool
) -> Cost:
    path, tuned = device.attention_path, device.tuned(Decode, f"{heads.kind}.{kv.name}")
    loop = device.tuned(DecodeLoop, kv.name)
    keys = smaller(past, window - 1) + new if window else past + new
    key_bytes = heads.stored * kv.element_bytes
    # The queries that share a KV head are the rows of one matmul, padded to whole tiles.
    group, contexts = heads.queries / heads.kv, sequences * heads.kv
    rows = new * group
    narrow = rows <= 2 * _NARROW_ROWS
    tile_rows = _WIDE_ROWS - narrow * (_WIDE_ROWS - _NARROW_ROWS)
    tiles = contexts * whole(rows, tile_rows)

    score_s, bound = path.pace(heads.key_dim, heads.value_dim, kv.mode)
    units_s = tile_rows * score_s / loop.unit_efficiency
    stream_cycles = key_bytes / tuned.narrow_bytes_per_cycle + smaller(rows, tile_rows) * tuned.narrow_cycles_per_score
    key_s = larger(units_s, narrow * stream_cycles * path.cycle_s)
    cache_bytes = contexts * keys * key_bytes
    memory_s = cache_bytes / (device.peak_memory_bytes_per_s * tuned.memory_efficiency)
    if repeated:
        # L2 saves no more than the launch lasts, so the whole kernel stays above the roofline.
        resident_share = 1 / (1 + (cache_bytes / (1e6 * loop.l2_resident_mb)) ** 4)
        memory_s -= resident_share * smaller(memory_s, 1e-6 * tuned.launch_us)
    sms_s = tiles * keys * key_s
    if heads.kind == "grouped":
        alone = device.tuned(HeadByHead, kv.name)
        head_s = path.cycle_s * (alone.head_cycles + keys * heads.stored * alone.cycles_per_element)
        sms_s = larger(sms_s, (group > _LARGEST_GROUP) * contexts * rows * head_s)
    if isinstance(sms_s, float) and sms_s > tiles * keys * units_s:
        bound = "memory"  # the SMs cannot take the cache in any faster

    first_part_s = smaller(keys, tuned.split_keys) * key_s * device.sms
    first_wave_s = 1e-6 * tuned.first_wave_us * smaller(tiles / device.sms, 1)
    query_s = larger(tuned.query_cycles_per_element * path.cycle_s, BF16.element_bytes / device.peak_memory_bytes_per_s)
    around_s = tiles * tuned.tile_cycles * path.cycle_s + contexts * rows * (heads.key_dim + heads.value_dim) * query_s
    return _cost(device, sms_s, bound, memory_s, first_part_s + first_wave_s + around_s, tuned.launch_us)


def _cost(device: Device, sms_s: Number, bound: str, memory_s: Number, serial_s: Number, launch_us: float) -> Cost:
    if isinstance(sms_s, float) and memory_s >= sms_s:
        bound = "memory"
    waits = (("kernel_launch", launch_us * 1e-6), *device.attention_waits[1:])
    return Cost(larger(sms_s, memory_s) + serial_s, bound, waits)
