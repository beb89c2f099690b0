"""Writes one SM's commands, and first loads or moves whatever they read."""

from collections.abc import Iterator
from math import gcd
from random import Random

import numpy as np

from .....common.formats import Format
from .....common.parameters.sm import SmParameters
from .....common.parameters.tma import MAX_BOX
from .....common.sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES, PITCHES
from .....golden.sm.commands import Load, Mma, Move, PerRow, Scales, Store, Tile, Vector
from .....golden.sm.memories import tile_chunks
from .....golden.sm.program import round_up
from .....golden.sm.rules import CHUNK_COLUMNS, COLUMN_BYTES, result_columns
from .....golden.tma import Copy
from .schedule import Schedule, Use
from .tensors import Boxes, Content, Tensor, Tensors

_UNWRITTEN = 0
_USUAL_ROWS = 16
"""A copy takes a cycle a row, so most have no more rows than this."""


def extent(tile: Tile, rows: int, row_bytes: int) -> range:
    """The bytes of SMEM in the blocks that the tile touches."""
    offset = tile.address % tile.pitch
    return range(tile.address - offset, tile.address - offset + rows * round_up(offset + row_bytes, tile.pitch))


def place(random: Random, last: int, unit: int) -> int:
    """A multiple of `unit` up to `last`, and often the first or the last, where the rules have their edges."""
    return unit * random.choice([0, last // unit, *(random.randint(0, last // unit) for _ in range(4))])


def size(random: Random, most: int, unit: int, usual: int | None = None) -> int:
    """A multiple of `unit` up to `most`, and mostly up to `usual`. Powers of two show each bit alone."""
    if random.random() < 0.05:
        return unit << random.randrange((most // unit).bit_length())
    if usual is not None:
        doublings = random.randint(1, (most // unit).bit_length()) if random.random() < 0.1 else 0
        most = min(most, max(usual, unit) << doublings)
    return unit * random.randint(1, most // unit)


def content_of_a(mma: Mma) -> Content:
    return Content.SPARSE_ROWS if mma.sparse else Content.OPERANDS


class Author:
    """`known` holds the tensors of earlier programs too, so that descriptors come again."""

    def __init__(self, parameters: SmParameters, random: Random, tensors: Tensors, known: dict[Boxes, Tensor]) -> None:
        self._parameters, self._random, self._tensors, self._known = parameters, random, tensors, known
        self.schedule = Schedule(parameters, random)
        self._smem = np.full(parameters.smem_bytes // CHUNK_BYTES, _UNWRITTEN)
        self._tmem_rows = np.zeros(parameters.tmem_columns, int)
        """How many lanes of each column have been written."""

    def copy(self, boxes: Boxes) -> tuple[Copy, int]:
        """A copy, and the base of the tensor that it touches."""
        if boxes not in self._known or self._random.random() < 0.2:
            self._known[boxes] = self._tensors.new(self._random, boxes)
        copy = self._tensors.copy(self._random, self._known[boxes], boxes)
        return copy, self._known[boxes].descriptor.base if copy.base is None else copy.base

    def load(self, address: int, boxes: Boxes, source: tuple[Copy, int] | None = None) -> None:
        (copy, base), cells = source or self.copy(boxes), range(address, address + boxes.rows * boxes.row_bytes)
        uses = Use("smem", cells, writes=True), Use("global", range(base, base + 1))
        self.schedule.add_copy(Load(copy, address, 0), len(cells), *uses)
        self._contents(cells)[:] = boxes.content

    def store(self, address: int, boxes: Boxes, target: tuple[Copy, int] | None = None) -> tuple[Copy, int]:
        (copy, base), cells = target or self.copy(boxes), range(address, address + boxes.rows * boxes.row_bytes)
        uses = Use("smem", cells), Use("global", range(base, base + 1), writes=True)
        self.schedule.add_copy(Store(copy, address, 0), len(cells), *uses)
        return copy, base

    def fill(self, cells: range, content: Content) -> None:
        """Load whole lines, unless they hold such content already."""
        if (self._contents(cells) != content).any():
            for address, boxes in self._cut(cells, content):
                self.load(address, boxes)

    def tile(self, rows: int, row_bytes: int, content: Content | None = None) -> Tile:
        """Anywhere in SMEM, but if it can be, mostly where there is such content already."""
        random, tiles = self._random, []
        while len(tiles) < (8 if content else 1):
            pitch = random.choice(PITCHES)
            offset = random.choice([0, random.randrange(0, pitch, CHUNK_BYTES)])
            if (spare := self._parameters.smem_bytes - len(extent(Tile(offset, pitch), rows, row_bytes))) >= 0:
                tiles.append(Tile(place(random, spare, GROUP_ROWS * pitch) + offset, pitch))
        filled = (tile for tile in tiles if (self._contents(extent(tile, rows, row_bytes)) == content).all())
        return next(filled, tiles[0]) if random.random() < 0.8 else tiles[0]

    def to_tmem(self, column: int, rows: int, columns: int, content: Content) -> None:
        for first, count in self._movable(column, rows, columns):
            tile = self.tile(rows, count * COLUMN_BYTES, content)
            self.fill(cells := extent(tile, rows, count * COLUMN_BYTES), content)
            move = Move(to_tmem=True, column=first, tile=tile, rows=rows, columns=count)
            self.schedule.add(move, Use("smem", cells), self._write_tmem(first, rows, count))

    def show(self, column: int, rows: int, columns: int) -> None:
        """Move columns to SMEM and store them with the bytes around them, so that the checker sees both."""
        for first, count in self._movable(column, rows, columns):
            tile = self.tile(rows, count * COLUMN_BYTES)
            cells, chunks = extent(tile, rows, count * COLUMN_BYTES), tile_chunks(tile, rows, count * COLUMN_BYTES)
            self._smem[chunks] = Content.NOISE
            if (self._contents(cells) == _UNWRITTEN).any():
                self.fill(cells, Content.NOISE)
            move = Move(to_tmem=False, column=first, tile=tile, rows=rows, columns=count)
            self.schedule.add(move, Use("tmem", range(first, first + count)), Use("smem", cells, writes=True))
            for address, boxes in self._cut(cells, Content.NOISE):
                self.store(address, boxes)

    def written_rows(self, column: int, columns: int) -> int:
        """How many lanes have been written in all of these columns."""
        return int(self._tmem_rows[column : column + columns].min())

    def scales(self, m: int, n: int, scale_format: Format) -> None:
        content = Content.FLOAT_SCALES if scale_format.fraction_bits else Content.POWER_SCALES
        a, b = (self._dense_rows(rows, content) for rows in (m, n))
        for cells in (a, b):
            self.fill(cells, content)
        self.schedule.add(Scales(m=m, n=n, a=a.start, b=b.start), Use("smem", a), Use("smem", b))

    def fill_operands(self, mma: Mma) -> list[Use]:
        uses, parameters = [], self._parameters
        if mma.b and mma.transposed_rows:
            uses.append(Use("smem", extent(mma.b, mma.transposed_rows, 2 * mma.n)))
        elif mma.b:
            uses.append(Use("smem", extent(mma.b, mma.n // (1 + mma.pair), parameters.b_bytes(sparse=mma.sparse))))
        if isinstance(mma.a, Tile):
            uses.append(Use("smem", extent(mma.a, mma.m, parameters.a_bytes(sparse=mma.sparse)), is_a=True))
        for use in uses:
            self.fill(use.cells, content_of_a(mma) if use.is_a else Content.OPERANDS)
        return uses

    def mma(self, mma: Mma) -> None:
        """An A in TMEM, and a D that is added to, must have been written."""
        uses, a_columns = self.fill_operands(mma), self._parameters.a_bytes(sparse=mma.sparse) // COLUMN_BYTES
        if not isinstance(mma.a, Tile):
            uses.append(Use("tmem", range(mma.a, mma.a + a_columns), is_a=True))
        self.schedule.add(mma, *uses, self._write_tmem(mma.d, mma.m, mma.n))

    def vector(self, command: Vector) -> None:
        """Its operands must have been written."""
        uses = [Use("tmem", range(at, at + command.columns)) for at in (command.a, command.b) if isinstance(at, int)]
        if isinstance(command.b, PerRow):
            uses.append(Use("tmem", range(command.b.column, command.b.column + 1)))
        for first, columns in ((command.d, result_columns(command)), (command.row_d, CHUNK_COLUMNS)):
            if first is not None:
                uses.append(self._write_tmem(first, command.rows, columns))
        self.schedule.add(command, *uses)

    def _dense_rows(self, rows: int, content: Content) -> range:
        length = rows * CHUNK_BYTES
        starts = [place(self._random, self._parameters.smem_bytes - length, LINE_BYTES) for _ in range(4)]
        choices = [range(start, start + length) for start in starts]
        return next((cells for cells in choices if (self._contents(cells) == content).all()), choices[0])

    def _contents(self, cells: range) -> np.ndarray:
        return self._smem[cells.start // CHUNK_BYTES : cells.stop // CHUNK_BYTES]

    def _write_tmem(self, column: int, rows: int, columns: int) -> Use:
        written = self._tmem_rows[column : column + columns]
        written[:] = np.maximum(written, rows)
        return Use("tmem", range(column, column + columns), writes=True)

    def _movable(self, column: int, rows: int, columns: int) -> Iterator[tuple[int, int]]:
        """The columns in runs that fit SMEM."""
        most = self._parameters.smem_bytes // (rows * CHUNK_BYTES) * CHUNK_COLUMNS
        return ((first, min(most, column + columns - first)) for first in range(column, column + columns, most))

    def _cut(self, cells: range, content: Content) -> Iterator[tuple[int, Boxes]]:
        """Boxes that cover whole lines."""
        random, address = self._random, cells.start
        while address < cells.stop:
            cut_bytes = min(cells.stop - address, MAX_BOX * LINE_BYTES)
            if random.random() < 0.15:
                cut_bytes = LINE_BYTES * random.randint(1, cut_bytes // LINE_BYTES)
            lengths = [gcd(cut_bytes, length) for length in (*PITCHES, 256, 384, 2048)]
            most_rows = max(cut_bytes // LINE_BYTES, _USUAL_ROWS if random.random() < 0.9 else MAX_BOX // 4)
            row_bytes = random.choice([length for length in lengths if cut_bytes // length <= most_rows])
            yield address, Boxes(row_bytes, cut_bytes // row_bytes, content, ragged=random.random() < 0.05)
            address += cut_bytes
