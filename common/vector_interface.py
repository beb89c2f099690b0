"""The constants of the SM's `Vector` command, which docs/reference/sm/vector.md describes."""

from enum import IntEnum
from typing import NamedTuple

from .formats import BF16, E2M1, E4M3, FP16, FP32, UE4M3, UE8M0, Format
from .sm_interface import CHUNK_BYTES

SEGMENT_COLUMNS = 32
"""A slice of the engine takes this many columns of one row at a time."""
OFFSET_BITS = 24


class Combine(IntEnum):
    """How a `Vector` command combines each element of A with its B."""

    COPY = 0
    ADD = 1
    SUBTRACT = 2
    MULTIPLY = 3
    MAXIMUM = 4
    MASK = 5


class Finish(IntEnum):
    """What a `Vector` command does with the combined values: a reduction, a function or a conversion."""

    FP32 = 0
    SUM = 1
    MAXIMUM = 2
    EXP2 = 3
    RECIPROCAL = 4
    RSQRT = 5
    BF16 = 6
    FP16 = 7
    E4M3 = 8
    MXFP8 = 9
    MXFP4 = 10
    NVFP4 = 11
    SOFTMAX = 12
    SPARSE_SOFTMAX = 13


class OperandKind(IntEnum):
    """What the field `b` of a beat holds."""

    COLUMNS = 0
    PER_ROW = 1
    CONSTANT = 2


class SoftmaxColumn(IntEnum):
    """What a softmax leaves in each column from `row_d` on."""

    RESCALE = 0
    RECIPROCAL = 1
    MAXIMUM = 2
    SUM = 3


class Output(NamedTuple):
    """What a finish writes."""

    element: Format | None
    """The format at `d`, if it writes there."""
    scale: Format | None = None
    per_row: bool = False
    """Whether it writes at `row_d`."""

    @property
    def bits(self) -> int:
        return self.element.bits if self.element else 0

    @property
    def column_unit(self) -> int:
        """A command's `columns` is a multiple of this."""
        if self.element and self.per_row:
            return SEGMENT_COLUMNS
        return 8 * CHUNK_BYTES // (self.bits or FP32.bits)

    @property
    def most_columns(self) -> int | None:
        """A row's scales must fit one chunk."""
        return CHUNK_BYTES * self.scale.elements_per_scale if self.scale else None


SOFTMAXES = (Finish.SOFTMAX, Finish.SPARSE_SOFTMAX)
OUTPUTS = {
    **dict.fromkeys((Finish.FP32, Finish.EXP2, Finish.RECIPROCAL, Finish.RSQRT), Output(FP32)),
    **dict.fromkeys((Finish.SUM, Finish.MAXIMUM), Output(None, per_row=True)),
    Finish.BF16: Output(BF16),
    Finish.FP16: Output(FP16),
    Finish.E4M3: Output(E4M3),
    Finish.MXFP8: Output(E4M3, UE8M0, per_row=True),
    Finish.MXFP4: Output(E2M1, UE8M0, per_row=True),
    Finish.NVFP4: Output(E2M1, UE4M3, per_row=True),
    **dict.fromkeys(SOFTMAXES, Output(BF16, per_row=True)),
}
