"""A tile of attention by the SM's formula, in seconds of one SM. Nothing is fitted."""

from typing import NamedTuple

from ...common.errors import InputError
from ...common.kernel_time.attention import TILE_KEYS, AttentionTile, attention_phases
from ..constants.assumed_kernels import ATTENTION_TILE, NARROW_DECODE_ROWS
from .cost import Waits
from .device import Device, formula
from .numbers import maximum


class QueryTile(NamedTuple):
    key_s: float
    """For each key that it meets."""
    timed_key_s: float
    """The same in the libraries' kernels, which overlap the softmax with the products only if the GPU has TMEM."""
    next_tile_s: float
    first_load_s: float
    fill_s: float
    drain_s: float
    bound: str


@formula
def query_tile(device: Device, mode: str, rows: int, key_dim: float, value_dim: float, in_keys: bool) -> QueryTile:
    """With `in_keys`, the values are a part of the keys.

    A prefill tile is the RTL's kernel. Decode has kernels that the RTL lacks, which the formula is assumed to hold for.
    """
    sm, sparse, swapped = device.figures.sm, device.settings.sparse_attention, rows <= NARROW_DECODE_ROWS
    for needed in (mode, f"{mode}_sparse") if sparse else (mode,):
        if needed not in sm.matrix.instructions:
            raise InputError(f"{device.name}'s tensor_core has no {needed}_macs_per_cycle rate")
    decodes = rows < ATTENTION_TILE
    tile = AttentionTile(
        mode, rows, key_dim, value_dim, sparse=sparse, values_in_keys=in_keys, swapped=swapped,
        pair=decodes, sliced=decodes,
    )  # fmt: skip
    phases = attention_phases(sm, tile, device.movement.miss_cycles)
    units = device.figures.units
    bound = phases.bound if phases.bound != "softmax" else units.slowest_sparse if sparse else units.slowest
    timed_step = phases.step if device.has_tensor_memory else max(phases.step, phases.in_turn)
    s = device.cycle_s
    return QueryTile(
        key_s=phases.step / TILE_KEYS * s,
        timed_key_s=timed_step / TILE_KEYS * s,
        next_tile_s=phases.next_tile * s,
        first_load_s=(phases.prologue - sm.copy.descriptor_cycles + phases.first_load) * s,
        fill_s=(phases.fill + phases.refill) * s,
        drain_s=phases.drain * s,
        bound=bound,
    )


def attention_waits(device: Device, tile: QueryTile, mode: str) -> Waits:
    """A streaming kernel rotates the queries and the new keys and writes the cache. Then the tiles run."""
    sm, cycle_s = device.figures.sm, device.cycle_s
    miss_s, exp_s = device.launcher.miss_s, device.figures.units.exp_cycles * cycle_s
    latencies = [
        ("tensor_core_latency", 2 * sm.matrix.instructions[mode].latency_cycles * cycle_s),
        ("exp_unit_latency", exp_s),
        ("softmax_latency", sm.vector.softmax_cycles * cycle_s - exp_s),
    ]
    if device.settings.sparse_attention:
        latencies.append(("sparse_compressor_latency", sm.vector.compressor_cycles * cycle_s))
    return (
        *device.launcher.streaming_waits,
        *device.launcher.tiled_waits,
        ("tma_latency", tile.first_load_s - miss_s),
        *latencies,
        ("drain", maximum(tile.fill_s - sum(seconds for _, seconds in latencies), 0) + tile.drain_s),
    )
