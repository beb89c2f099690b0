"""What a GEMM does to an output tile between its accumulator and global memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import e, log2

from ....common.arguments import checked_fields
from ....common.errors import InputError
from ....common.sm_interface import LINE_BYTES
from ....common.vector_interface import Combine, Finish
from ..commands import Vector, constant
from ..gemm.packing import Packed
from ..gemm.plan import GemmPlan
from ..host_memory import Locate, Matrix, round_up
from ..program import Program
from ..rules import CHUNK_COLUMNS, COLUMN_BYTES
from ..staging import STAGING_BUFFERS, Staging
from .output import Output, column_unit, require_fp32, scale_columns

_ADDEND_COLUMNS = 64
"""The tensor memory through which a bias or a residual passes."""
_WIDE_SLICES_BYTES = (8 * LINE_BYTES, 4 * LINE_BYTES, 2 * LINE_BYTES)
_WIDEST_SLICE_BYTES = 16 * 1024
"""Over all of its rows. A larger slice would only make its store start later."""


@checked_fields
@dataclass(frozen=True, kw_only=True)
class Epilogue:
    """What a GEMM does to its sums before it stores them. The steps come in this order, each in FP32."""

    scale: float = 1.0
    bias: Matrix | None = None
    """One row, with a value for each row of B."""
    swiglu: bool = False
    """B is the gate's rows and then as many of the up projection, and the result is silu(gate) x up."""
    residual: Matrix | None = None
    """It may be D itself."""
    output_scale: float = 1.0
    """For the tensor's scale of a narrow format."""

    @property
    def parts(self) -> int:
        """The columns of the accumulator that make one of D."""
        return 2 if self.swiglu else 1

    @property
    def has_addends(self) -> bool:
        return bool(self.bias or self.residual)

    def scratch_columns(self, d: Packed) -> int:
        return _ADDEND_COLUMNS * self.has_addends + scale_columns(d)

    def require_fits(self, d: Packed) -> None:
        if self.bias:
            require_fp32("the bias", self.bias, (1, self.parts * d.columns))
        if self.bias and self.swiglu and d.columns % CHUNK_COLUMNS:
            raise InputError(f"SwiGLU with a bias needs a multiple of {CHUNK_COLUMNS} columns, not {d.columns}")
        if self.residual:
            require_fp32("the residual", self.residual, d.shape)


NO_EPILOGUE = Epilogue()


def swiglu_commands(rows: int, columns: int, gate: int, up: int) -> list[Vector]:
    """gate x up / (1 + e^-gate), in the columns of `gate`. It needs no others, as it overwrites `up`."""
    step = Vector(rows=rows, columns=columns, a=gate, combine=Combine.MULTIPLY, d=gate)
    return [
        replace(step, a=up, b=gate, d=up),
        replace(step, b=constant(-log2(e)), finish=Finish.EXP2),
        replace(step, combine=Combine.ADD, b=constant(1.0), finish=Finish.RECIPROCAL),
        replace(step, b=up),
    ]


class EpilogueWriter:
    """Adds the epilogues of one program, whose results all have the format of `d`."""

    def __init__(self, program: Program, plan: GemmPlan, d: Packed, locate: Locate) -> None:
        self._program, self._plan, self._rows = program, plan, plan.instruction_m
        slice_bytes = _slice_bytes(plan)
        self._output = Output(program, d, Staging(program, "d", self._rows, slice_bytes, locate=locate))
        whole_slices = round_up(slice_bytes * 8 // d.element_bits, column_unit(d))
        self._slice_columns = column_unit(d) if d.scales else whole_slices
        if plan.loads_c:
            addend_bytes = min(slice_bytes, _ADDEND_COLUMNS * COLUMN_BYTES)
            self._addends = Staging(program, "addend", self._rows, addend_bytes, locate=locate)
            self._addend_column = program.columns(_ADDEND_COLUMNS)

    def slices(self, epilogue: Epilogue, d: Packed, row: int, column: int, accumulator: int) -> Iterator[None]:
        """The epilogue of one output tile. It yields after each slice."""
        plan, width = self._plan, self._plan.tile_n // epilogue.parts
        needed = min(width, round_up(d.columns - column, column_unit(d)))
        for sm in range(plan.parameters.sms):
            for first_row, band in plan.bands_of(row, accumulator, sm):
                for at in range(0, needed if first_row < d.rows else 0, self._slice_columns):
                    kept = Vector(rows=self._rows, columns=min(self._slice_columns, needed - at), a=band + at)
                    self._slice(epilogue, d, first_row, column + at, kept, sm)
                    yield

    def _slice(self, epilogue: Epilogue, d: Packed, row: int, column: int, kept: Vector, sm: int) -> None:
        """`kept` copies the slice. Each step is held back, in case it is the last and can take the conversion."""
        held: list[Vector] = []

        def then(*steps: Vector) -> None:
            self._program.add("vector", *held, *steps[:-1], sm=sm)
            held[:] = steps[-1:]

        def multiply(first: int, factor: float) -> None:
            if factor != 1:
                then(replace(kept, a=first, combine=Combine.MULTIPLY, b=constant(factor), d=first))

        def add(first: int, addend: Matrix) -> None:
            for at in range(0, kept.columns, _ADDEND_COLUMNS):
                columns, a = min(_ADDEND_COLUMNS, kept.columns - at), first + at
                then()
                self._addends.load(addend, row, column + at, self._addend_column, columns, sm=sm)
                then(replace(kept, columns=columns, a=a, combine=Combine.ADD, b=self._addend_column, d=a))

        firsts = [kept.a + part * self._plan.tile_n // epilogue.parts for part in range(epilogue.parts)]
        for part, first in enumerate(firsts):
            multiply(first, epilogue.scale)
            if epilogue.bias:
                add(first, epilogue.bias[:, part * d.columns : (part + 1) * d.columns].repeated(d.rows))
        if epilogue.swiglu:
            then(*swiglu_commands(kept.rows, kept.columns, *firsts))
        if epilogue.residual:
            add(kept.a, epilogue.residual)
        multiply(kept.a, epilogue.output_scale)
        if not held or held[0].columns != kept.columns:
            then(kept)
        self._output.write(d, row, column, held[0], sm=sm)


def _slice_bytes(plan: GemmPlan) -> int:
    """A tile of few rows takes wide slices, as each one costs a round trip to memory however small it is."""
    room_bytes = plan.parameters.smem_bytes - round_up(plan.stages * plan.stage_bytes, 8 * LINE_BYTES)
    most_bytes = min(_WIDEST_SLICE_BYTES, room_bytes // (STAGING_BUFFERS * (1 + plan.loads_c)))
    return next((each for each in _WIDE_SLICES_BYTES if each * plan.instruction_m <= most_bytes), plan.slice_pitch)
