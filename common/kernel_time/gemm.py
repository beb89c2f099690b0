"""The phases of a pipelined GEMM on one SM: prologue, first load, main loop, epilogue and drain."""

from math import ceil
from typing import NamedTuple

from ..sm_interface import CHUNK_BYTES, LINE_BYTES
from .figures import SmFigures
from .main_loop import GemmTile, MainLoop, main_loop
from .output import Output, output_of

MOST_STAGES = 8
_STAGING_SHARE = 1 / 8


class GemmPhases(NamedTuple):
    stages: int
    descriptor: float
    lookahead: int
    first_load: float
    k_tile: MainLoop
    output: Output
    overlaps_epilogue: bool
    """TMEM holds two accumulators, so a tile is stored while the next one is computed."""

    def weights(self, k_tiles: float) -> float:
        """The prologue copies B into every stage, since that needs nothing of the kernel before."""
        copies = min(k_tiles, self.stages)
        # Behind more copies than the engine looks ahead, A's descriptor is fetched only after B's.
        return max(copies * self.k_tile.loading_b, self.descriptor * (copies >= self.lookahead))

    def loop(self, k_tiles: float) -> float:
        """The first output tile's, whose first stages wait only for A."""
        step, first_step = self.k_tile.step, max(self.k_tile.multiplying, self.k_tile.loading_a)
        return k_tiles * step - min(k_tiles, self.stages) * (step - first_step)

    def period(self, k_tiles: float) -> float:
        """What each further output tile adds. Its loads share the copy engine with the stores of the one before."""
        k_tile, output = self.k_tile, self.output
        if not self.overlaps_epilogue:
            return self.loop(k_tiles) + k_tile.latency + output.period
        return max(k_tiles * k_tile.step, k_tiles * k_tile.copying + output.copying, output.period)

    def cycles(self, k_tiles: float, tiles: int = 1) -> float:
        """One SM's program, from its first command to its last store."""
        first = self.descriptor + self.weights(k_tiles) + self.first_load + self.loop(k_tiles)
        return first + (tiles - 1) * self.period(k_tiles) + self.k_tile.latency + self.output.drain


def gemm_phases(sm: SmFigures, tile: GemmTile, stages: int | None = None, miss_cycles: float = 0) -> GemmPhases:
    """By default there are as many stages as leave the epilogue its share of SMEM."""
    stages = stages or max(1, min(MOST_STAGES, int(sm.smem_bytes * (1 - _STAGING_SHARE) // tile.stage_bytes)))
    k_tile, bands = main_loop(sm.matrix, sm.copy, tile, stages, miss_cycles), ceil(tile.a_rows / sm.matrix.lanes)
    a_rows = tile.a_rows * (tile.row_bytes + tile.scale_sets * CHUNK_BYTES) / LINE_BYTES
    return GemmPhases(
        stages=stages,
        descriptor=sm.copy.descriptor_cycles,
        lookahead=sm.copy.lookahead,
        first_load=sm.copy.round_trip_cycles + miss_cycles + a_rows / sm.copy.rows_per_cycle,
        k_tile=k_tile,
        output=output_of(sm, tile.a_rows / bands, tile.columns, sm.smem_bytes - stages * tile.stage_bytes, bands),
        overlaps_epilogue=2 * bands * tile.columns <= sm.matrix.tmem_columns,
    )
