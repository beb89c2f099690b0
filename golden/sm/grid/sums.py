"""The kernel that ends an all-reduce or a combine: it adds FP32 matrices on the vector engine."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ....common.errors import InputError, require_range
from ....common.parameters.sm import SmParameters
from ....common.sm_interface import GROUP_ROWS, LINE_BYTES
from ....common.vector_interface import Combine
from ..commands import Vector, constant
from ..gemm.packing import Packed
from ..host_memory import HostMemory, Matrix, round_up
from ..kernels.kernel import Kernel, shared_out
from ..kernels.output import Output, column_unit, require_fp32
from ..program import Program
from ..rules import COLUMN_BYTES
from ..staging import STAGING_BUFFERS, Staging

_INPUT_BUFFERS = 8
"""Enough for all terms of a usual sum to be on their way at once."""
_SLICE_LINES = (8, 4, 2, 1)


class Sum(NamedTuple):
    """`out` gets each term times its weight, added in order."""

    terms: Sequence[tuple[Matrix, float]]
    out: Matrix


def weighted_sums(
    parameters: SmParameters, memory: HostMemory, sums: Sequence[Sum], *, programs: int = 1, name: str = "sum"
) -> Kernel:
    """All matrices have the shape of the first `out`, and all results have its format."""
    require_range("programs", programs, 1)
    like = sums[0].out
    for terms, out in sums:
        if not terms or (out.shape, out.dtype) != (like.shape, like.dtype):
            raise InputError(f"each sum needs a term, and a result of {like.dtype} in the shape {like.shape}")
        for term, _ in terms:
            require_fp32("each term", term, like.shape)
    rows = min(parameters.lanes, round_up(like.rows, GROUP_ROWS))
    first_rows = range(0, like.rows, rows)
    width = _slice_columns(parameters, rows, like.columns * len(sums) * len(first_rows) // programs)
    width = min(width, round_up(like.columns, column_unit(Packed.of(like))))
    tiles = [(each, row, column) for each in sums for row in first_rows for column in range(0, like.columns, width)]
    built = [_program(Program(parameters, memory), share, rows, width) for share in shared_out(tiles, programs)]
    return Kernel(name, built)


def _slice_columns(parameters: SmParameters, rows: int, share_columns: int) -> int:
    """As wide as fits the SM, and no wider than one program's share."""
    room_columns = parameters.smem_bytes // ((_INPUT_BUFFERS + STAGING_BUFFERS) * rows * COLUMN_BYTES)
    most = min(room_columns, parameters.tmem_columns // 2, share_columns)
    widths = [lines * LINE_BYTES // COLUMN_BYTES for lines in _SLICE_LINES]
    return next((width for width in widths if width <= most), widths[-1])


def _program(program: Program, tiles: Sequence[tuple[Sum, int, int]], rows: int, width: int) -> Program:
    row_bytes = round_up(width * COLUMN_BYTES, LINE_BYTES)
    inputs = Staging(program, "term", rows, row_bytes, buffers=_INPUT_BUFFERS)
    output = Output(program, Packed.of(tiles[0][0].out), Staging(program, "sum", rows, row_bytes))
    total, addend = program.columns(width), program.columns(width)
    step = Vector(rows=rows, columns=width, a=total, d=total)
    for (terms, out), row, column in tiles:
        for number, (term, weight) in enumerate(terms):
            at = addend if number else total
            inputs.load(term, row, column, at, width)
            if weight != 1:
                program.add("vector", replace(step, a=at, d=at, combine=Combine.MULTIPLY, b=constant(weight)))
            if 0 < number < len(terms) - 1:
                program.add("vector", replace(step, combine=Combine.ADD, b=addend))
        # The last addition takes the conversion too.
        last = replace(step, combine=Combine.ADD, b=addend) if len(terms) > 1 else step
        output.write(Packed.of(out), row, column, last)
    return program
