"""Random programs, which are free of races by construction. A job loads, works, and stores all that it has made."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import cycle
from random import Random

from .....common.parameters.sm import SmParameters
from .....common.parameters.tma import MAX_BOX
from .....common.profiles import Mode
from .....common.sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES, MAX_N, QUEUES, TMEM_WORD_COLUMNS
from .....common.vector_interface import Combine, Finish
from .....golden.sm.commands import Mma, Queues, Tile
from .....golden.sm.program import Program
from .....golden.sm.rules import CHUNK_COLUMNS, COLUMN_BYTES
from .....golden.tma import Copy
from ...matrix_stimulus import modes
from .author import Author, content_of_a, place, size
from .tensors import Boxes, Content, PlacedTensors, Tensor, Tensors
from .vectors import add_vectors, finishes_of

_USUAL_STEPS = 64
"""Most instructions keep the arrays busy for no more cycles than this."""
_CROWD_COMMANDS = 24
_CROWD_INSTRUCTIONS = 10
_ODD_BOXES = ((48, 2), (48, 1), (80, 1), (112, 1), (144, 1), (208, 1), (272, 1))
"""Rows and counts of them that pass, although their lengths don't divide a line."""

Job = Callable[[list[Author]], None]


def random_program(parameters: SmParameters, seed: int, jobs: int = 4) -> Program:
    """A program with its own memory, which uses any command and has no fault."""
    program = Program(parameters)
    writer = Writer(parameters, Random(seed), PlacedTensors(program))
    program.queues = writer.program(writer.jobs(jobs))
    return program


class Writer:
    """Writes one program after another, for one SM or for a pair."""

    def __init__(self, parameters: SmParameters, random: Random, tensors: Tensors) -> None:
        self._parameters, self._random, self._tensors = parameters, random, tensors
        self._known: list[dict[Boxes, Tensor]] = [{} for _ in range(parameters.sms)]
        self._modes = modes(parameters.datapath.arithmetic)
        self._finishes = finishes_of(parameters)
        # They are drawn without replacement, so that a short run tries many and a long run all.
        self._next_finishes = cycle(random.sample(self._finishes, len(self._finishes)))

    def program(self, jobs: Iterable[Job]) -> list[Queues]:
        authors = [Author(self._parameters, self._random, self._tensors, known) for known in self._known]
        for job in jobs:
            job(authors)
        return [author.schedule.finish() for author in authors]

    def jobs(self, count: int) -> list[Job]:
        """In a pair, some are for one SM alone."""
        vectors = [self.vectors] * 2 if self._finishes else []

        def job(authors: list[Author]) -> None:
            work = self._random.choice([self.copies, self.moves, self.products, self.products, *vectors])
            if self._random.random() < 0.03:
                work = self._random.choice([self.crowd, self.long_products])
            work(authors if self._random.random() < 0.7 else [self._random.choice(authors)])

        return [job] * count

    def copies(self, authors: list[Author]) -> None:
        random = self._random
        for author in authors * random.randint(1, 3):
            usual = random.choice([16, 32, 64, 128, 128, 256, 384]), random.choice([1, 2, 3, 4, 5])
            boxes = Boxes(*random.choice([usual, usual, random.choice(_ODD_BOXES)]), Content.NOISE)
            last = self._parameters.smem_bytes - boxes.rows * boxes.row_bytes
            address = place(random, last, LINE_BYTES)
            author.load(address, boxes._replace(ragged=random.random() < 0.6))
            stored = author.store(address, boxes._replace(ragged=random.random() < 0.7))
            if random.random() < 0.3:
                author.load(address := place(random, last, LINE_BYTES), boxes, stored)
                author.store(address, boxes)

    def crowd(self, authors: list[Author]) -> None:
        """More small copies than the copy engine holds. Some lie outside their tensors, and need no bus."""
        random, lines = self._random, self._parameters.smem_bytes // LINE_BYTES
        for author in authors:
            addresses = [LINE_BYTES * random.randrange(lines) for _ in range(_CROWD_COMMANDS)]
            boxes = Boxes(*random.choice([(16, 3), (32, 3)]), Content.NOISE, ragged=random.random() < 0.5)
            # The second half of the loads runs beside the stores of the first.
            for half in (addresses[: len(addresses) // 2], addresses[len(addresses) // 2 :]):
                for address in half:
                    author.load(address, boxes, self._in_or_outside(author, boxes))
                for address in half:
                    author.store(address, boxes, self._in_or_outside(author, boxes))
            author.schedule.add_burst(random.sample(QUEUES, random.randint(1, len(QUEUES))), random.randint(9, 40))

    def _in_or_outside(self, author: Author, boxes: Boxes) -> tuple[Copy, int]:
        copy, base = author.copy(boxes)
        if copy.shape is None and self._random.random() < 0.45:
            copy = replace(copy, start=(-MAX_BOX, *copy.start[1:]))
        return copy, base

    def moves(self, authors: list[Author]) -> None:
        random, parameters = self._random, self._parameters
        for author in authors:
            rows = size(random, parameters.lanes, GROUP_ROWS)
            columns = size(random, parameters.tmem_columns, CHUNK_COLUMNS, usual=16)
            column = place(random, parameters.tmem_columns - columns, CHUNK_COLUMNS)
            author.to_tmem(column, rows, columns, Content.NOISE)
            if random.random() < 0.5:
                inner = size(random, columns, CHUNK_COLUMNS)
                first = column + place(random, columns - inner, CHUNK_COLUMNS)
                author.to_tmem(first, size(random, rows, GROUP_ROWS), inner, Content.NOISE)
            author.show(column, rows, columns)

    def vectors(self, authors: list[Author], finish: Finish | None = None) -> None:
        """A finish hides much of what the lanes before it did, so half of the commands have none."""
        random = self._random
        for author in authors:
            combine = random.choice([Combine.COPY, Combine.COPY, random.choice(list(Combine))])
            add_vectors(
                self._parameters, random, author, next(self._next_finishes) if finish is None else finish, combine
            )
            if finish is None:
                add_vectors(self._parameters, random, author, Finish.FP32, random.choice(list(Combine)[1:]))

    def products(self, authors: list[Author], mode: Mode | None = None, count: int = 0) -> None:
        """A few instructions back to back, whose accumulators are the same, overlap or lie apart.

        A given `count` of them is followed by more commits than the matrix engine holds.
        """
        random, mode = self._random, mode or self._random.choice(self._modes)
        shapes = self._shapes(count or random.randint(1, 4), mode, pair=len(authors) > 1)
        for author in authors:
            instructions: list[Mma] = []
            for shape in shapes:
                instructions.append(self._instruction(author, shape, instructions[-1] if instructions else None))
            for mma in instructions:
                self._prepare(author, mma, add_to_data=random.random() < 0.15)
            scales_loaded = False
            for mma in instructions:
                if mode.scale and (not scales_loaded or random.random() < 0.2):
                    rows_a = max(each.scale_block * self._parameters.lanes + each.m for each in instructions)
                    author.scales(rows_a, max(each.n for each in instructions), mode.scale)
                    scales_loaded = True
                accumulate = author.written_rows(mma.d, mma.n) >= mma.m and random.random() < 0.9
                author.mma(replace(mma, accumulate=accumulate))
                if random.random() < 0.15 and isinstance(mma.a, Tile):  # This load must wait for A, and only for A.
                    author.load(mma.a.address // LINE_BYTES * LINE_BYTES, Boxes(LINE_BYTES, 1, Content.OPERANDS))
                if random.random() < (0.2 if count else 0.04):  # These meet the arrays at the banks of TMEM.
                    random.choice([self.moves, self.vectors] if self._finishes else [self.moves])([author])
            if count:
                author.schedule.add_burst(["matrix"], _CROWD_COMMANDS)
            for d, n in dict.fromkeys((mma.d, mma.n) for mma in instructions):
                author.show(d, author.written_rows(d, n), n)

    def long_products(self, authors: list[Author]) -> None:
        """More instructions than the collector has room for."""
        self.products(authors, count=_CROWD_INSTRUCTIONS)

    def _shapes(self, count: int, mode: Mode, *, pair: bool) -> list[Mma]:
        """What the two SMs of a pair must agree on: `n`, `pair`, and whether `b` is None."""
        random, parameters, shapes = self._random, self._parameters, []
        most_n = self._most_rows(parameters.max_n, parameters.k_bytes)
        for _ in range(count):
            if shapes and random.random() < 0.6:
                reuse = parameters.reuses_b and random.random() < 0.4
                shapes.append(replace(shapes[-1], b=None if reuse else Tile(0, 0)))
                continue
            paired = pair and most_n > GROUP_ROWS and random.random() < 0.8
            usual_n = _USUAL_STEPS * parameters.dot_products_per_cycle // parameters.lanes
            n = size(random, most_n, GROUP_ROWS * (1 + paired), usual_n)
            sparse = parameters.tensor_core.sparse and not paired and random.random() < 0.5
            n = min(n, self._most_rows(parameters.max_n, parameters.b_bytes(sparse=sparse)))
            shapes.append(Mma(m=0, n=n, a=0, b=Tile(0, 0), d=0, mode=mode, pair=paired, sparse=sparse))
        return shapes

    def _instruction(self, author: Author, shape: Mma, before: Mma | None) -> Mma:
        random, parameters, n = self._random, self._parameters, shape.n
        a_bytes, b_bytes = parameters.a_bytes(sparse=shape.sparse), parameters.b_bytes(sparse=shape.sparse)
        a_columns = a_bytes // COLUMN_BYTES
        m = size(random, self._most_rows(parameters.lanes, a_bytes), GROUP_ROWS)
        d = place(random, parameters.tmem_columns - n, TMEM_WORD_COLUMNS)
        if before and random.random() < 0.7:
            m, shift = random.choice([m, before.m]), TMEM_WORD_COLUMNS * random.choice([0, 0, 0, -1, 1])
            d = min(max(before.d + shift, 0), parameters.tmem_columns - n)
        columns = range(0, parameters.tmem_columns - a_columns + 1, TMEM_WORD_COLUMNS)
        apart = [column for column in columns if column >= d + n or column + a_columns <= d]
        a = random.choice(apart) if apart and random.random() < 0.25 else author.tile(m, a_bytes, content_of_a(shape))
        if parameters.transposes_b and not shape.pair and random.random() < 0.4:
            spare_rows = self._most_rows(MAX_N, 2 * n) - b_bytes // 2
            rows = b_bytes // 2 + size(random, spare_rows + GROUP_ROWS, GROUP_ROWS, usual=32) - GROUP_ROWS
            shape, b = replace(shape, transposed_rows=rows), author.tile(rows, 2 * n, Content.OPERANDS)
        else:
            b = shape.b and author.tile(n // (1 + shape.pair), b_bytes, Content.OPERANDS)
        formats = random.choice([shape.mode, random.choice(self._modes)])
        mma = replace(shape, m=m, a=a, b=b, d=d, mode=replace(shape.mode, a=formats.a, b=formats.b))
        if scale := mma.mode.scale:
            offset = place(random, CHUNK_BYTES - parameters.datapath.k // scale.elements_per_scale, 1)
            second_block_fits = 2 * parameters.lanes * CHUNK_BYTES <= parameters.smem_bytes
            mma = replace(mma, scale_offset=offset, scale_block=random.randint(0, second_block_fits))
        author.fill_operands(mma)
        return mma

    def _prepare(self, author: Author, mma: Mma, *, add_to_data: bool) -> None:
        if add_to_data:
            author.to_tmem(mma.d, self._random.choice([mma.m, self._parameters.lanes]), mma.n, Content.OPERANDS)
        if not isinstance(mma.a, Tile):
            author.to_tmem(mma.a, mma.m, self._parameters.a_bytes(sparse=mma.sparse) // COLUMN_BYTES, content_of_a(mma))

    def _most_rows(self, limit: int, row_bytes: int) -> int:
        """Of an operand that must fit SMEM."""
        return min(limit, self._parameters.smem_bytes // row_bytes // GROUP_ROWS * GROUP_ROWS)
