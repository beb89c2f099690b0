"""A whole GPU's matmul by the SM's formula: the fastest of a few tiles, in waves over the SMs. Nothing is fitted."""

from math import ceil, inf
from typing import NamedTuple

from ...common.kernel_time.gemm import GemmPhases, gemm_phases
from ...common.kernel_time.main_loop import GemmTile
from ...common.sm_interface import GROUP_ROWS, LINE_BYTES
from ..constants.assumed_kernels import FEW_ROWS_TILE_COLUMNS, MANY_ROWS_TILES, MOST_SPLITS
from ..models.dtypes import Dtype
from .device import Device, formula

_FEW_ROWS = 128


class Tiled(NamedTuple):
    """Seconds, in the order in which they pass."""

    gap_s: float
    descriptor_s: float
    weights_s: float
    first_load_s: float
    loop_s: float
    """As if the next kernel's tiles filled the last of several waves."""
    idle_s: float
    """What that wave's empty places add."""
    latency_s: float
    drain_s: float
    sm_share: float
    bound: str


@formula
def tiled(
    device: Device, dtype: Dtype, rows: float, inputs: float, outputs: float, groups: float, ragged: bool, fills: bool
) -> Tiled:
    """The groups of a `ragged` matmul have `rows` on average. With `fills`, a last wave is taken as filled."""
    sm, sms = device.figures.sm, device.sms
    k_tiles = ceil(inputs * sm.matrix.instructions[dtype.mode].element_bytes / LINE_BYTES)
    launch_cycles = sm.gaps.launch_cycles
    least_cycles, best = inf, None
    for tile, phases, ends in _candidates(device, dtype, _tile_rows(rows * (1 + ragged))):
        height = tile.rows
        # A ragged group wastes half a tile when it is large, and takes one whole tile when it is small.
        row_tiles = rows / height + 0.5 + 0.5 / (1 + 2 * rows / height) if ragged else ceil(rows / height)
        waves = groups * row_tiles * ceil(outputs / tile.columns) * (1 + tile.pair) / sms
        steps, joining, bound = k_tiles, 0, phases.k_tile.bound
        if waves <= 0.5 and k_tiles > 1:
            splits = min(int(1 / waves), MOST_SPLITS, k_tiles)
            # The parts' sums pass from one SM to another.
            steps, joining, waves = k_tiles / splits, sm.copy.round_trip_cycles + sm.handover_cycles, waves * splits
        weights, loop, idle = phases.weights(steps), phases.loop(steps), 0
        # No consumer can start before a lone wave ends, so its empty places are never filled.
        if waves > 1:
            period = phases.period(steps)
            if period < sms * launch_cycles:
                period, bound = sms * launch_cycles, "scheduler"
            elif period > 2 * steps * phases.k_tile.step:
                bound = "epilogue"
            loop, idle = loop + (waves - 1) * period, (-waves % 1) * period
        launching = min(waves, 1) * sms * launch_cycles
        cycles = launching + ends + joining + weights + loop + (0 if fills else idle)
        if cycles < least_cycles:
            least_cycles, best = cycles, (phases, launching, weights, loop, idle, joining, waves, bound)
    assert best
    (phases, launching, weights, loop, idle, joining, waves, bound), s = best, device.cycle_s
    return Tiled(
        (sm.gaps.start_cycles + launching) * s, phases.descriptor * s, weights * s, phases.first_load * s,
        loop * s, idle * s, phases.k_tile.latency * s, (phases.output.drain + joining) * s, 1 - -waves % 1, bound,
    )  # fmt: skip


def _tile_rows(rows: float) -> int:
    """The next power of two, up to the first that is too many for one tile."""
    return min(max(1 << (ceil(rows) - 1).bit_length(), GROUP_ROWS), 2 * _FEW_ROWS)


@formula
def _candidates(device: Device, dtype: Dtype, rows: int) -> list[tuple[GemmTile, GemmPhases, float]]:
    """The tiles that fit the SM, each with its phases and the cycles of those that are always the same."""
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
            candidates.append((tile, phases, phases.first_load + phases.k_tile.latency + phases.output.drain))
    return candidates
