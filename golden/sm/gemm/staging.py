"""C on its way into tensor memory, and D on its way out, a slice at a time through shared memory."""

from collections.abc import Iterator

import numpy as np

from ...tma import Copy
from ..commands import Load, Move, Store
from ..program import Program
from ..rules import COLUMN_BYTES
from .plan import STAGING_BUFFERS, GemmPlan
from .ring import Ring


class Staging:
    """A matrix in global memory, and the buffers through which its slices pass in one direction."""

    def __init__(self, program: Program, plan: GemmPlan, name: str, matrix: np.ndarray) -> None:
        self.program, self.plan = program, plan
        pitch = plan.slice_pitch
        self.columns = pitch // COLUMN_BYTES
        self.tensor = program.tensor(matrix.astype(f"<u{COLUMN_BYTES}"), (plan.instruction_m, self.columns))
        self.tiles = [program.tile(plan.instruction_m, pitch, pitch) for _ in range(STAGING_BUFFERS)]
        self.full = Ring(program, f"{name}_full", STAGING_BUFFERS)
        self.empty = Ring(program, f"{name}_empty", STAGING_BUFFERS)
        self.turns = [0] * plan.parameters.sms

    def load(self, sm: int, row: int, column: int, accumulator: int) -> None:
        """Slices beyond the matrix are loaded too, as zeros, since the instructions accumulate onto them."""
        for box, tmem_column in self._slices(sm, row, column, accumulator):
            turn, move = self._next_turn(sm, tmem_column, to_tmem=True)
            full = self.full.barrier(turn)
            expect, load = full.arrive(self.tensor.box_bytes), Load(box, move.tile.address, full.index)
            self.program.add("load", self.empty.wait_for_last_use(turn), expect, load, sm=sm)
            self.program.add("vector", self.full.wait(turn), move, self.empty.barrier(turn).arrive(), sm=sm)

    def store(self, sm: int, row: int, column: int, accumulator: int) -> None:
        for box, tmem_column in self._slices(sm, row, column, accumulator):
            if any(start >= size for start, size in zip(box.start, self.tensor.descriptor.sizes, strict=False)):
                continue
            turn, move = self._next_turn(sm, tmem_column, to_tmem=False)
            empty = self.empty.barrier(turn)
            expect, store = empty.arrive(self.tensor.box_bytes), Store(box, move.tile.address, empty.index)
            moved = self.full.barrier(turn).arrive()
            self.program.add("vector", self.empty.wait_for_last_use(turn), move, moved, sm=sm)
            self.program.add("store", self.full.wait(turn), expect, store, sm=sm)

    def _slices(self, sm: int, row: int, column: int, accumulator: int) -> Iterator[tuple[Copy, int]]:
        """The box and the column of tensor memory of each slice of one SM's part of an output tile."""
        plan = self.plan
        for band in range(plan.bands):
            first_row = row + sm * plan.a_rows + band * plan.instruction_m
            for offset in range(0, plan.tile_n, self.columns):
                yield self.tensor.box_at(first_row, column + offset), accumulator + band * plan.tile_n + offset

    def _next_turn(self, sm: int, tmem_column: int, *, to_tmem: bool) -> tuple[int, Move]:
        turn = self.turns[sm]
        self.turns[sm] += 1
        tile, rows = self.tiles[turn % STAGING_BUFFERS], self.plan.instruction_m
        return turn, Move(to_tmem=to_tmem, column=tmem_column, tile=tile, rows=rows, columns=self.columns)
