"""Sums and maxima of rows."""

from amaranth.hdl import Cat, Module, Mux, Value

from .....common.parameters.sm import SmParameters
from .....common.sm_interface import GROUP_ROWS
from .....common.vector_interface import SEGMENT_COLUMNS, Finish
from ....arithmetic.fp32 import MINUS_INFINITY, Adder
from ....arithmetic.scalar import apply
from ....toolkit.pipeline import Pipeline, named, new_signal
from ....toolkit.streams import array
from ...tensor_memory import CHUNK_COLUMNS
from ..walk import SEGMENT_LOG2, Segments, is_finish
from .unit import Timing, Unit, through_lanes


def _levels(parameters: SmParameters) -> list[tuple[int, int]]:
    """The adders and the passes of each level of the tree, which just keeps up with the FP32 lanes."""
    sums = [SEGMENT_COLUMNS >> level + 1 for level in range(SEGMENT_LOG2)]
    adders = [max(1, count * parameters.vector_lanes // SEGMENT_COLUMNS) for count in sums]
    return [(each, count // each) for count, each in zip(sums, adders, strict=True)]


class Reducer(Unit):
    """A tree over each segment, and an accumulator for each row.

    A row's next segment comes no sooner than eight advances later, just as its accumulator is ready again.
    """

    FINISHES = (Finish.SUM, Finish.MAXIMUM)

    def __init__(self, parameters: SmParameters) -> None:
        super().__init__(parameters, key=parameters.vector_lanes)

    @staticmethod
    def timing(parameters: SmParameters, finish: Finish) -> Timing:
        passes = [passes for _, passes in _levels(parameters)]
        return Timing(max(passes), sum(passes) + (len(passes) + 1) * Adder.STAGES)

    def build(self, m: Module) -> None:
        pipe, load = Pipeline(m, self.advance), self.load
        takes_larger = named(m, is_finish(self.job, Finish.MAXIMUM), "takes_larger")
        identity = named(m, Mux(takes_larger, MINUS_INFINITY, 0), "identity")

        def add(name: str, x: Value, y: Value) -> Value:
            return apply(pipe, Adder(), name, x=x, y=y, takes_larger=takes_larger, takes_x=0)

        chunks = named(m, Segments(m, self.job, load, "taken").chunks, "chunks")
        values = Cat(Mux(column // CHUNK_COLUMNS < chunks, x, identity) for column, x in enumerate(self.x))
        for level, (adders, passes) in enumerate(_levels(self.parameters)):
            name = f"level{level}"

            def lane(n: int, pair: Value, name: str = name) -> Value:
                return add(f"{name}_adder{n}", pair[:32], pair[32:])

            values = through_lanes(pipe, load, values, lanes=adders, passes=passes, lane=lane, name=name)
            load = pipe.delay(load, passes + Adder.STAGES, f"{name}_done", reset=True)

        at, totals = Segments(m, self.job, load, "summed"), new_signal(array(32, GROUP_ROWS), "totals", reset_less=True)
        total = add("accumulator", values, Mux(at.begins_row, identity, totals[at.row]))
        row = pipe.delay(at.row, Adder.STAGES, "row")
        with m.If(pipe.delay(load, Adder.STAGES, "added", reset=True)):
            m.d.sync += totals[row].eq(total)
        m.d.comb += self.row_z.eq(total.replicate(CHUNK_COLUMNS))
