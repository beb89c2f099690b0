"""A GEMM's main loop, whose pace is set by the arrays, by SMEM, by the copy engine or by having too few stages."""

from math import ceil
from typing import NamedTuple

from ..sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES
from .figures import CopyEngine, MatrixEngine


class GemmTile(NamedTuple):
    """An output tile, whose operands arrive a K tile at a time."""

    mode: str
    rows: int
    """Those of A. In a pair, the total over both SMs."""
    columns: int
    row_bytes: int = LINE_BYTES
    """What a K tile holds of each row."""
    scale_bytes: float = 0
    """The block scales that go with that."""
    pair: bool = False

    @property
    def a_rows(self) -> int:
        """Those that one SM holds."""
        return self.rows // (1 + self.pair)

    @property
    def b_rows(self) -> int:
        return self.columns // (1 + self.pair)

    @property
    def scale_sets(self) -> int:
        return ceil(self.scale_bytes / CHUNK_BYTES)

    @property
    def stage_scale_bytes(self) -> int:
        return self.scale_sets * (self.a_rows + self.columns) * CHUNK_BYTES

    @property
    def stage_bytes(self) -> int:
        return (self.a_rows + self.b_rows) * self.row_bytes + self.stage_scale_bytes


class MainLoop(NamedTuple):
    """The cycles of one K tile."""

    step: float
    bound: str
    """What sets `step`: "tensor", "smem", "copy" or "stages"."""
    multiplying: float
    """In the matrix engine."""
    copying: float
    """In the copy engine."""
    loading_a: float
    loading_b: float
    """Each operand's copies, if nothing else is being copied."""
    latency: float
    """From the last instruction to whoever waits for its commit."""


def main_loop(matrix: MatrixEngine, copy: CopyEngine, tile: GemmTile, stages: int, miss_cycles: float = 0) -> MainLoop:
    """`miss_cycles` is what an operand's line takes beyond a hit in L2."""
    instruction, a_rows, b_rows, sets = matrix.instructions[tile.mode], tile.a_rows, tile.b_rows, tile.scale_sets
    bands, instructions = ceil(a_rows / matrix.lanes), tile.row_bytes / instruction.k_bytes

    b_reads = 1 if matrix.reuses_b and instruction.element_bytes <= 1 else bands
    reading = instructions * matrix.read_cycles(instruction, a_rows + b_reads * b_rows)
    reading += tile.stage_scale_bytes / matrix.smem_bytes_per_cycle
    band = max(matrix.multiply_cycles(instruction, a_rows / bands, tile.columns, pair=tile.pair), matrix.issue_cycles)
    arrays = instructions * max(bands * band, instruction.loop_cycles)
    multiplying = max(arrays, reading)

    # A row is copied as boxes of the widest pitch that divides it, and a narrow row takes as long as a line.
    pitch = min(tile.row_bytes & -tile.row_bytes, LINE_BYTES)
    boxes = tile.row_bytes // pitch
    loading_a = boxes * bands * copy.box_cycles(a_rows / bands) + sets * copy.box_cycles(a_rows / GROUP_ROWS)
    loading_b = boxes * copy.box_cycles(b_rows) + sets * copy.box_cycles(tile.columns / GROUP_ROWS)
    rows = boxes * (a_rows + b_rows) + tile.stage_scale_bytes / LINE_BYTES
    copying = rows / copy.rows_per_cycle
    copies = boxes * (bands + 1) + 2 * sets

    # A stage is filled, multiplied and freed, and only then filled again.
    latency = instruction.latency_cycles + tile.pair * matrix.link_cycles
    filling = max(copying, (copies - 1) * copy.issue_cycles + min(b_rows / copy.rows_per_cycle, copy.issue_cycles))
    # Of the K tiles that share a line, only the first misses, and each round of the stages waits for one miss at most.
    missing = miss_cycles * min(1, stages * tile.row_bytes / LINE_BYTES)
    turn = max(copy.round_trip_cycles + missing + filling, copy.arrival_cycles) + multiplying + latency
    if matrix.releases_a_early and not sets:
        turn -= max(0, min(loading_a, multiplying / instructions / bands) - copy.wait_cycles)

    limits = {
        "tensor": arrays,
        "smem": reading,
        "copy": max(copy.stream_cycles(copies, rows, missing), copies * copy.issue_cycles + copy.wait_cycles),
        "stages": turn / stages,
    }
    bound = max(limits, key=limits.__getitem__)
    return MainLoop(limits[bound], bound, multiplying, copying, loading_a, loading_b, latency)
