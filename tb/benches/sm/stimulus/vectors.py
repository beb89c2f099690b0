"""Random `Vector` commands, with their operands and the stores that show their results."""

from dataclasses import replace
from random import Random

from .....common.parameters.sm import SmParameters
from .....common.sm_interface import GROUP_ROWS, TMEM_WORD_COLUMNS
from .....common.vector_interface import OFFSET_BITS, OUTPUTS, SEGMENT_COLUMNS, SOFTMAXES, Combine, Finish
from .....golden.sm.commands import Constant, PerRow, Vector
from .....golden.sm.program import round_up
from .....golden.sm.rules import CHUNK_COLUMNS, result_columns
from .....golden.sm.vector import overlap
from .author import Author, place, size
from .tensors import Content, random_float

_USUAL_COLUMNS = 40
"""A whole segment, and part of another."""


def finishes_of(parameters: SmParameters) -> list[Finish]:
    """Those that the build has, and has room for."""
    if not parameters.vector_lanes:
        return []
    has_room = parameters.tmem_columns >= SEGMENT_COLUMNS + TMEM_WORD_COLUMNS
    finishes = [finish for finish, output in OUTPUTS.items() if has_room or output.column_unit < SEGMENT_COLUMNS]
    return [finish for finish in finishes if finish != Finish.SPARSE_SOFTMAX or parameters.compressor]


def add_vectors(parameters: SmParameters, random: Random, author: Author, finish: Finish, combine: Combine) -> None:
    """One command, or for a softmax a few, whose rows go on from one to the next."""
    for _ in range(random.choice([1, 2, 2, 3]) if finish in SOFTMAXES else 1):
        while overlap(command := _random_command(parameters, random, finish, combine)):
            pass
        rows, content = command.rows, Content.FLOATS if random.random() < 0.9 else Content.NOISE
        if isinstance(command.b, int):
            author.to_tmem(command.b, rows, command.columns, content)
        elif isinstance(command.b, PerRow):
            author.to_tmem(command.b.column // CHUNK_COLUMNS * CHUNK_COLUMNS, rows, CHUNK_COLUMNS, content)
        author.to_tmem(command.a, rows, command.columns, content)
        if finish in SOFTMAXES and random.random() < 0.6:
            author.vector(replace(command, finish=Finish.MAXIMUM, d=None, ends_rows=False))
        elif finish in SOFTMAXES:
            author.to_tmem(command.row_d or 0, rows, CHUNK_COLUMNS, content)
        author.vector(command)
        for first, columns in ((command.d, result_columns(command)), (command.row_d, CHUNK_COLUMNS)):
            if first is not None:
                # The columns and lanes around a result show that it went no further.
                wider = round_up(columns + 1, CHUNK_COLUMNS)
                fits = first + wider <= parameters.tmem_columns and author.written_rows(first, wider) >= rows
                columns = wider if fits else columns
                author.show(first, author.written_rows(first, columns), columns)


def _random_command(parameters: SmParameters, random: Random, finish: Finish, combine: Combine) -> Vector:
    output, room = OUTPUTS[finish], parameters.tmem_columns
    most_columns = min(room, output.most_columns or room)
    columns = size(random, most_columns, output.column_unit, max(_USUAL_COLUMNS, 2 * output.column_unit))

    def start(count: int) -> int:
        return place(random, room - count, TMEM_WORD_COLUMNS)

    offset = random.getrandbits(random.randint(1, OFFSET_BITS)) if combine == Combine.MASK else 0
    code = offset + random.randint(0, columns) if combine == Combine.MASK else random_float(random)
    operands = [start(columns), start(columns), PerRow(place(random, room - 1, 1)), Constant(code)]
    command = Vector(
        rows=size(random, parameters.lanes, GROUP_ROWS),
        columns=columns,
        a=start(columns),
        combine=combine,
        b=None if combine == Combine.COPY else random.choice(operands + operands[-1:] * 3 * (combine == Combine.MASK)),
        finish=finish,
        row_d=start(CHUNK_COLUMNS) if output.per_row else None,
        offset=offset,
        ends_rows=finish in SOFTMAXES and random.random() < 0.3,
    )
    return replace(command, d=random.choice([command.a, start(result_columns(command))])) if output.element else command
