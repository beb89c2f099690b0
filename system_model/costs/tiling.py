"""A whole GPU's matmul by the SM's formula: the fastest of a few tiles, in waves over the SMs. Nothing is fitted."""

from math import ceil, inf
from typing import NamedTuple

from ...common.kernel_time.gemm import GemmPhases, gemm_phases
from ...common.kernel_time.main_loop import GemmTile
from ...common.sm_interface import GROUP_ROWS, LINE_BYTES
from ..constants.assumed_kernels import FEW_ROWS_TILE_COLUMNS, K_SPLITS, MANY_ROWS_TILES
from ..models.dtypes import Dtype
from .device import Device, formula

_FEW_ROWS = 128


class Tiled(NamedTuple):
    """The seconds of the fastest tile, between the kernel's descriptor and its end."""

    first_load_s: float
    busy_s: float
    """The SMs' work or memory's, whichever is longer, if the next kernel's tiles fill the last of several waves."""
    idle_s: float
    """What that wave's empty places add if they do not."""
    latency_s: float
    drain_s: float
    bound: str
    least_ends_s: float
    """The shortest first load, latency and drain of any tile."""
    in_sms_s: float
    """The least time beyond those if memory took none."""


@formula
def tiled(
    device: Device, dtype: Dtype, rows: float, inputs: float, outputs: float, groups: float, memory_s: float,
    ragged: bool, fills: bool,
) -> Tiled:  # fmt: skip
    """The groups of a `ragged` matmul have `rows` on average. With `fills`, a last wave is taken as filled."""
    sm, sms, cycle_s = device.figures.sm, device.sms, device.cycle_s
    k_tiles = ceil(inputs * sm.matrix.instructions[dtype.mode].element_bytes / LINE_BYTES)
    memory, launch = memory_s / cycle_s, sm.gaps.launch_cycles
    # The parts of a split K pass their sums from one SM to another.
    joining = sm.copy.round_trip_cycles + sm.handover_cycles
    least = least_in_sms = least_ends = inf
    best = None
    for height, width, tile_sms, phases, ends in _candidates(device, dtype, _tile_rows(rows * (1 + ragged))):
        # A ragged group wastes half a tile when it is large, and takes one whole tile when it is small.
        row_tiles = rows / height + 0.5 + 0.5 / (1 + 2 * rows / height) if ragged else ceil(rows / height)
        tiles = groups * row_tiles * ceil(outputs / width) * tile_sms
        least_ends = min(least_ends, ends)
        for splits in K_SPLITS:
            if splits > 1 and (tiles * splits > sms or splits > k_tiles):
                break
            steps, waves, launching = k_tiles / splits, tiles * splits / sms, tiles * splits * launch
            first = phases.weights(steps) + phases.loop(steps)
            filled = unfilled = first + launching
            # No consumer can start before a lone wave ends, so its empty places are never filled.
            if waves > 1:
                period = phases.period(steps)
                filled = first + max(launching, (waves - 1) * period)
                unfilled = filled if fills else first + max(launching, (ceil(waves) - 1) * period)
            fixed = ends + (splits > 1) * joining
            least_in_sms = min(least_in_sms, fixed + unfilled)
            if (cycles := fixed + max(unfilled, memory)) < least:
                least, best = cycles, (phases, steps, waves, launching, filled, unfilled, fixed - ends)
    assert best
    phases, steps, waves, launching, filled, unfilled, joined = best
    busy = max(filled, memory)
    return Tiled(
        first_load_s=phases.first_load * cycle_s,
        busy_s=busy * cycle_s,
        idle_s=(max(unfilled, memory) - busy) * cycle_s,
        latency_s=phases.k_tile.latency * cycle_s,
        drain_s=(phases.output.drain + joined) * cycle_s,
        bound="memory" if memory >= filled else "scheduler" if 2 * launching > filled else _bound(phases, steps, waves),
        least_ends_s=least_ends * cycle_s,
        in_sms_s=(least_in_sms - least_ends) * cycle_s,
    )


def _bound(phases: GemmPhases, steps: float, waves: float) -> str:
    return "epilogue" if waves > 1 and phases.period(steps) > 2 * steps * phases.k_tile.step else phases.k_tile.bound


def _tile_rows(rows: float) -> int:
    """The next power of two, up to the first that is too many for one tile."""
    return min(max(1 << (ceil(rows) - 1).bit_length(), GROUP_ROWS), 2 * _FEW_ROWS)


class _Candidate(NamedTuple):
    rows: int
    columns: int
    sms: int
    phases: GemmPhases
    ends_cycles: float
    """Its first load, latency and drain."""


@formula
def _candidates(device: Device, dtype: Dtype, rows: int) -> list[_Candidate]:
    """The tiles that fit the SM."""
    sm, miss_cycles = device.figures.sm, device.movement.miss_cycles
    # Weights that are narrower than the inputs are taken to be expanded before they reach SMEM.
    scale_bytes = LINE_BYTES * (dtype.input_bytes / sm.matrix.instructions[dtype.mode].element_bytes - 1)
    shapes = [(min(rows, _FEW_ROWS), columns, False) for columns in FEW_ROWS_TILE_COLUMNS]
    if rows > _FEW_ROWS:
        shapes = [shapes[0], *MANY_ROWS_TILES]
    candidates = []
    for height, width, pair in shapes:
        tile = GemmTile(dtype.mode, height, width, scale_bytes=scale_bytes, pair=pair)
        fits = (
            ceil(tile.a_rows / sm.matrix.lanes) * width <= sm.matrix.tmem_columns and tile.stage_bytes < sm.smem_bytes
        )
        if fits or not candidates:
            phases = gemm_phases(sm, tile, miss_cycles=miss_cycles)
            ends = phases.first_load + phases.k_tile.latency + phases.output.drain
            candidates.append(_Candidate(height, width, 1 + pair, phases, ends))
    return candidates
