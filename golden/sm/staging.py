"""Tiles on their way between a matrix in global memory and tensor memory, a slice at a time through shared memory."""

from collections.abc import Iterator
from math import gcd

from ...common.errors import InputError
from ...common.sm_interface import CHUNK_BYTES, LINE_BYTES
from ..tma import Copy
from .commands import Load, Move, Store, Tile
from .host_memory import Locate, Matrix, round_up
from .program import Program
from .ring import Ring
from .rules import COLUMN_BYTES

STAGING_BUFFERS = 2
"""One slice is moved while the one before it is copied."""


def pitch_for(row_bytes: int) -> int:
    """The widest pitch whose blocks such a row fills."""
    return gcd(row_bytes, LINE_BYTES)


class Staging:
    """Buffers of `rows` x `row_bytes`, which serve either loads or stores, of any matrices.

    A tile is `rows` rows from `row` on and `columns` elements from `column` on. Its bytes lie in tensor memory from
    `tmem_column` on, unconverted. The vector queue does the moves, so they are in order with its arithmetic.
    """

    def __init__(
        self,
        program: Program,
        name: str,
        rows: int,
        row_bytes: int = LINE_BYTES,
        *,
        buffers: int = STAGING_BUFFERS,
        locate: Locate | None = None,
    ) -> None:
        self._program, self._rows, self._row_bytes = program, rows, row_bytes
        self._locate = locate or program.host.locate
        self._buffers = [program.tile(rows, row_bytes, pitch_for(row_bytes)) for _ in range(buffers)]
        self._full = Ring(program, f"{name}_full", buffers)
        self._empty = Ring(program, f"{name}_empty", buffers)
        self._turns = [0] * program.parameters.sms

    def load(self, matrix: Matrix, row: int, column: int, tmem_column: int, columns: int, *, sm: int = 0) -> None:
        """What lies beyond the matrix arrives as zeros."""
        for offset_bytes, slice_bytes in self._slices(matrix, columns):
            turn, move = self._next_turn(sm, tmem_column, offset_bytes, slice_bytes, to_tmem=True)
            full = self._full.barrier(turn)
            loads = [Load(box, smem, full.index) for box, smem in self._boxes(matrix, row, column, offset_bytes, move)]
            expect = full.arrive(self._rows * slice_bytes)
            self._program.add("load", self._empty.wait_for_last_use(turn), expect, *loads, sm=sm)
            self._program.add("vector", self._full.wait(turn), move, self._empty.barrier(turn).arrive(), sm=sm)

    def store(self, matrix: Matrix, row: int, column: int, tmem_column: int, columns: int, *, sm: int = 0) -> None:
        """What lies beyond the matrix is left out."""
        for offset_bytes, slice_bytes in self._slices(matrix, columns):
            if row >= matrix.rows or column * matrix.dtype.itemsize + offset_bytes >= matrix.row_bytes:
                return
            turn, move = self._next_turn(sm, tmem_column, offset_bytes, slice_bytes, to_tmem=False)
            empty, moved = self._empty.barrier(turn), self._full.barrier(turn).arrive()
            boxes = self._boxes(matrix, row, column, offset_bytes, move)
            stores = [Store(box, smem, empty.index) for box, smem in boxes]
            self._program.add("vector", self._empty.wait_for_last_use(turn), move, moved, sm=sm)
            self._program.add("store", self._full.wait(turn), empty.arrive(self._rows * slice_bytes), *stores, sm=sm)

    def _slices(self, matrix: Matrix, columns: int) -> Iterator[tuple[int, int]]:
        """Where each slice begins in the tile's row, and its bytes. Whole lines go first, as they copy fastest."""
        offset_bytes, end = 0, columns * matrix.dtype.itemsize
        if end != round_up(end, CHUNK_BYTES):
            raise InputError(f"a staged row must be a multiple of {CHUNK_BYTES} bytes long, not {end}")
        while offset_bytes < end:
            slice_bytes = min(self._row_bytes, end - offset_bytes)
            slice_bytes -= slice_bytes % LINE_BYTES if slice_bytes > LINE_BYTES else 0
            yield offset_bytes, slice_bytes
            offset_bytes += slice_bytes

    def _next_turn(
        self, sm: int, tmem_column: int, offset_bytes: int, slice_bytes: int, *, to_tmem: bool
    ) -> tuple[int, Move]:
        turn = self._turns[sm]
        self._turns[sm] += 1
        buffer = self._buffers[turn % len(self._buffers)]
        return turn, Move(
            to_tmem=to_tmem,
            column=tmem_column + offset_bytes // COLUMN_BYTES,
            tile=Tile(buffer.address, gcd(slice_bytes, buffer.pitch)),
            rows=self._rows,
            columns=slice_bytes // COLUMN_BYTES,
        )

    def _boxes(self, matrix: Matrix, row: int, column: int, offset_bytes: int, move: Move) -> list[tuple[Copy, int]]:
        """The box and the address in shared memory of each block of a slice."""
        tile, size = move.tile, matrix.dtype.itemsize
        box = (self._rows, tile.pitch // size)
        return [
            (self._locate(matrix, box, row, column + (offset_bytes + at) // size), tile.at(at, self._rows).address)
            for at in range(0, move.columns * COLUMN_BYTES, tile.pitch)
        ]
