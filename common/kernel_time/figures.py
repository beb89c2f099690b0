"""All that the formula knows of an SM. Durations are cycles, and rates are those of one SM."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from ..sm_interface import COMPLETIONS_IN_FLIGHT, GROUP_ROWS, LINE_BYTES


class Instruction(NamedTuple):
    """The matrix instruction of one mode, such as "fp8" or "16bit_sparse"."""

    k: int
    element_bytes: float
    macs_per_cycle: float
    loop_cycles: float
    """The least time between two instructions on one accumulator."""
    latency_cycles: float
    """What a lone instruction takes besides reading and multiplying, up to the end of the wait for its commit."""

    @property
    def k_bytes(self) -> float:
        return self.k * self.element_bytes


class MatrixEngine(NamedTuple):
    instructions: Mapping[str, Instruction]
    lanes: int
    arrays: int
    tmem_columns: int
    smem_bytes_per_cycle: float
    issue_cycles: float
    link_cycles: float
    """From one SM of a pair to the other."""
    reuses_b: bool
    """In 8 bits or fewer, a second band of rows does not read B again."""
    releases_a_early: bool

    def multiply_cycles(self, instruction: Instruction, rows: float, columns: float, *, pair: bool = False) -> float:
        """One SM alone runs all its lanes however few the rows are. In a pair it runs only those that they fill."""
        lanes = self.filled_rows(rows) if pair else self.lanes
        return lanes * columns * instruction.k / instruction.macs_per_cycle

    def read_cycles(self, instruction: Instruction, rows: float) -> float:
        return rows * instruction.k_bytes / self.smem_bytes_per_cycle

    def filled_rows(self, rows: float) -> int:
        """The arrays take a group of rows each, and all work in step."""
        together = GROUP_ROWS * self.arrays
        return ceil(rows / together) * together


class CopyEngine(NamedTuple):
    rows_per_cycle: float
    issue_cycles: float
    """The time for which a copy holds its queue."""
    wait_cycles: float
    """The same for a wait whose barrier is already complete."""
    round_trip_cycles: float
    """From issuing the copy of one row that L2 holds to the end of the wait for it."""
    arrival_cycles: float
    """The same for the arrival that tells the barrier to expect it. The wait ends once both are there."""
    descriptor_cycles: float
    """Fetching a descriptor that the cache lacks."""
    l2_cycles: float
    """The memory's part of each of those two."""
    rows_in_flight: int
    lookahead: int
    """The copies whose descriptors are fetched together."""

    def stream_cycles(self, copies: float, rows: float, miss_cycles: float) -> float:
        """The least time for a part of a long stream. Only so many rows can wait for memory, or copies for barriers."""
        row_cycles = max(1 / self.rows_per_cycle, (self.l2_cycles + miss_cycles) / self.rows_in_flight)
        completing = (self.round_trip_cycles - self.l2_cycles - self.wait_cycles) / COMPLETIONS_IN_FLIGHT
        return max(rows * row_cycles, copies * completing)

    def box_cycles(self, rows: float, row_bytes: float = LINE_BYTES) -> float:
        """A wide operand is several boxes, each at most a line wide."""
        return ceil(row_bytes / LINE_BYTES) * max(rows / self.rows_per_cycle, self.issue_cycles)


class VectorEngine(NamedTuple):
    """Its rates are values a cycle."""

    plain_rate: float
    convert_rate: float
    exp_rate: float
    reciprocal_rate: float
    softmax_rate: float
    sparse_softmax_rate: float | None
    """Scores before their compression. None without a compressor."""
    command_cycles: float
    """What a command takes besides its values."""
    softmax_cycles: float
    """What a softmax adds to that."""
    compressor_cycles: float


class LaunchGaps(NamedTuple):
    """From the end of what a tile waits for to its next command."""

    start_cycles: float
    """The tile is placed only then."""
    grid_release_cycles: float
    """It was placed early, and waits for the earlier kernels."""
    tile_release_cycles: float
    """It was placed early, and waits for its own producers."""
    launch_cycles: float
    """From one tile's launch to the next one's."""


class SmFigures(NamedTuple):
    matrix: MatrixEngine
    copy: CopyEngine
    vector: VectorEngine
    gaps: LaunchGaps
    smem_bytes: int
    handover_cycles: float
    """From one queue's arrival to the end of another's wait."""
