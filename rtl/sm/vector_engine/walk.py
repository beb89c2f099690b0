"""The order in which the vector engine works through a command, and what a command's fields mean for that."""

from collections.abc import Callable

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.data import View

from ....common.sm_interface import GROUP_ROWS
from ....common.vector_interface import OUTPUTS, SEGMENT_COLUMNS, Combine, Finish, OperandKind, Output
from ...toolkit.pipeline import named, new_signal
from ...toolkit.routing import pick
from ...toolkit.streams import array, counter, struct
from ..layouts import COMMANDS
from ..tensor_memory import CHUNK_COLUMNS

SEGMENT = array(32, SEGMENT_COLUMNS)
SEGMENT_LOG2 = SEGMENT_COLUMNS.bit_length() - 1
SEGMENT_CHUNKS = SEGMENT_COLUMNS // CHUNK_COLUMNS
SEGMENT_WORDS = SEGMENT_CHUNKS // 2
CHUNK_COLUMNS_LOG2 = CHUNK_COLUMNS.bit_length() - 1
WORD_ORDER = (0, 2, 1, 3)
"""The arrays leave each bank of tensor memory free in turn, so both words of one bank go together."""
_FIELDS = COMMANDS["vector"]
JOB = struct(
    **{name: _FIELDS[name].shape for name in ("combine", "finish", "b", "b_kind", "offset", "ends_rows")},
    **{name: _FIELDS[name].shape for name in ("column", "columns", "rows", "d", "row_d")},
    last_segment=7,
    last_band=4,
)
"""The command that is running. It stays the same until its last result has been written."""


def is_finish(command: View, *finishes: Finish) -> Value:
    return command.finish.matches(*(finish.value for finish in finishes))


def by_finish(command: View, figure: Callable[[Output], int]) -> Value:
    return pick(command.finish, [int(figure(OUTPUTS[finish])) for finish in Finish])


def b_is(command: View, kind: OperandKind) -> Value:
    return (command.combine != Combine.COPY.value) & (command.b_kind == kind.value)


def result_chunks(command: View, chunks: Value) -> Value:
    """What the command's finish makes of that many chunks of FP32."""
    halvings = by_finish(command, lambda output: (32 // (output.bits or 32)).bit_length() - 1)
    return Mux(by_finish(command, lambda output: output.bits > 0), chunks >> halvings, 0)


class Blocks:
    """Counts a job's blocks: along each band of rows, a segment at a time. It wraps at the job's end.

    Every stage sees them in this order, so each keeps its own count, and nothing travels with the data.
    """

    def __init__(self, m: Module, job: View, step: Value, name: str) -> None:
        self.segment = new_signal(len(job.last_segment), f"{name}_segment")
        self.band = new_signal(len(job.last_band), f"{name}_band")
        self.begins_row = self.segment == 0
        self.ends_row = named(m, self.segment == job.last_segment, f"{name}_ends_row")
        self.is_last = self.ends_row & (self.band == job.last_band)
        with m.If(step):
            m.d.sync += self.segment.eq(Mux(self.ends_row, 0, self.segment + 1))
        with m.If(step & self.ends_row):
            m.d.sync += self.band.eq(Mux(self.is_last, 0, self.band + 1))
        tail = job.columns[CHUNK_COLUMNS_LOG2:SEGMENT_LOG2]
        self.chunks = Mux(self.ends_row & tail.any(), tail, SEGMENT_CHUNKS)
        """The chunks of each of this block's rows that lie inside the command's columns."""


class Segments(Blocks):
    """Counts a job's segments, which are the eight rows of each block in turn."""

    def __init__(self, m: Module, job: View, step: Value, name: str) -> None:
        self.row, last_row = counter(m, GROUP_ROWS, step, f"{name}_row")
        self.ends_block = named(m, step & last_row, f"{name}_ends_block")
        super().__init__(m, job, self.ends_block, name)


def arrays_in(job: View, band: Value, arrays: int) -> Value:
    """A bit for each array whose group of this band lies inside the job's rows."""
    return Cat((band * arrays + array) * GROUP_ROWS < job.rows for array in range(arrays))
