"""Multi-query attention in which each query gathers its own keys."""

from ..constants.assumed_kernels import NARROW_DECODE_ROWS, WIDE_DECODE_ROWS
from ..constants.fitted_layers import SparseDecode, SparsePrefill
from ..models.dtypes import ACTIVATION_BYTES, Dtype
from .attention import attention_cost
from .attention_tiles import query_tile
from .cost import Cost
from .device import Device, cached_cost
from .engine_kernels import sparse_kernel
from .matmul import overlapped
from .numbers import Number, ceil_div, maximum, minimum
from .streaming import timed_memory_s


@cached_cost
def sparse_attention(
    device: Device, queries: Number, keys_each: Number, heads: Number, key_dim: Number, value_dim: Number,
    kv_dtype: Dtype, *, decode: bool, slots: Number = 0,
) -> Cost:  # fmt: skip
    """All heads share the keys, whose first `value_dim` elements are also the values.

    A query's list of keys has `slots` places, if that is more than it uses.
    """
    variant, dtype = sparse_kernel(device, kv_dtype, decode=decode)
    kernel, sms, cycle_s = device.fitted(SparseDecode if decode else SparsePrefill, variant), device.sms, device.cycle_s
    # A query's heads are the rows of its tiles. Conditions are multiplied in, since a fit passes arrays.
    tile_rows = WIDE_DECODE_ROWS - (heads <= NARROW_DECODE_ROWS) * (WIDE_DECODE_ROWS - NARROW_DECODE_ROWS)
    tile, tiles = query_tile(device, dtype.mode, tile_rows, key_dim, value_dim, True), ceil_div(heads, tile_rows)
    least_s = queries * tiles * keys_each * tile.key_s / sms

    # A prompt's queries choose much the same keys, and find them in L2. A draft's are taken to fetch their own.
    query_elements, key_bytes = queries * heads * (key_dim + value_dim), key_dim * kv_dtype.element_bytes
    moved_bytes = query_elements * ACTIVATION_BYTES + (queries if decode else 1) * keys_each * key_bytes

    visited_keys = keys_each + kernel.empty_slot_share * maximum(slots - keys_each, 0)
    gather_s = key_bytes / kernel.gather_bytes_per_cycle * cycle_s
    key_s = overlapped(tiles * tile.timed_key_s / kernel.loop_share, gather_s)
    part_keys = minimum(visited_keys, kernel.split_keys)
    sms_s = overlapped(queries * visited_keys * key_s / sms, part_keys * key_s / tiles)
    if isinstance(kernel, SparseDecode):
        parts = queries * tiles * maximum(visited_keys / kernel.split_keys, 1)
        around_s = 1e-6 * kernel.first_wave_us * minimum(parts / sms, 1)
    else:
        around_s = query_elements * kernel.query_cycles_per_element * cycle_s / sms
    busy_s = overlapped(sms_s, timed_memory_s(device, moved_bytes)) + around_s
    memory_s = moved_bytes / device.peak_memory_bytes_per_s
    return attention_cost(device, tile, dtype, least_s, memory_s, busy_s, kernel.software_us)


def mean_keys(new: Number, past: Number, chosen: Number) -> Number:
    """The keys that a sequence's new queries read on average. Early ones have fewer than `chosen` to choose from."""
    short = minimum(new, maximum(chosen - past, 0))
    return chosen - short * (chosen - past - (short + 1) / 2) / new
