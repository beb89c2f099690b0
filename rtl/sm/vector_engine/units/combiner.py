"""The FP32 lanes, which combine A with B."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from .....common.formats import FP32
from .....common.parameters.sm import SmParameters
from .....common.vector_interface import OFFSET_BITS, SEGMENT_COLUMNS, Combine
from ....arithmetic.fp32 import MINUS_INFINITY, Adder
from ....arithmetic.scalar import Multiplier, apply
from ....toolkit.part import Part
from ....toolkit.pipeline import Pipeline, named, new_signal
from ..walk import JOB, SEGMENT, SEGMENT_LOG2
from .unit import Timing, gathered, in_passes

_COLUMN_BITS = OFFSET_BITS + 1


class Lane(Part):
    """z = a combined with b, `STAGES` advances later. `column` is the element's number for a mask."""

    STAGES = 1 + Adder.STAGES

    def __init__(self) -> None:
        members = {"advance": In(1), "combine": In(JOB["combine"].shape), "column": In(_COLUMN_BITS)}
        super().__init__(members | {"a": In(32), "b": In(32), "z": Out(32)}, key=())

    def build(self, m: Module) -> None:
        def does(*combines: Combine) -> Value:
            return self.combine.matches(*(combine.value for combine in combines))

        pipe = Pipeline(m, self.advance)
        hidden = does(Combine.MASK) & (self.b[31] | (self.column >= self.b[:31]))
        total = apply(
            pipe,
            Adder(),
            "adder",
            x=pipe.reg(Mux(hidden, MINUS_INFINITY, self.a), "x"),
            y=pipe.reg(Cat(self.b[:31], self.b[31] ^ does(Combine.SUBTRACT)), "y"),
            takes_larger=does(Combine.MAXIMUM),
            takes_x=does(Combine.COPY, Combine.MASK),
        )
        product = apply(pipe, Multiplier(FP32), "times", x=self.a, y=self.b)
        product = pipe.delay(product, self.STAGES - Multiplier.STAGES, "product")
        m.d.comb += self.z.eq(Mux(does(Combine.MULTIPLY), product, total))


class Combiner(Part):
    """Takes a segment of A and one of B on `load`, and gives `z` with `done`."""

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = parameters
        members = {
            "advance": In(1),
            "combine": In(JOB["combine"].shape),
            "load": In(1),
            "first_column": In(_COLUMN_BITS),
            "a": In(SEGMENT),
            "b": In(SEGMENT),
            "z": Out(SEGMENT.size),
            "done": Out(1),
        }
        super().__init__(members, key=parameters.vector_lanes)

    @staticmethod
    def timing(parameters: SmParameters) -> Timing:
        passes = SEGMENT_COLUMNS // parameters.vector_lanes
        return Timing(passes, passes + Lane.STAGES + 1)

    def build(self, m: Module) -> None:
        pipe, lanes = Pipeline(m, self.advance), self.parameters.vector_lanes
        passes, latency = self.timing(self.parameters)
        a, b = (in_passes(pipe, self.load, getattr(self, name), passes, name) for name in "ab")
        first, within = in_passes(pipe, self.load, self.first_column, 1, "first"), new_signal(SEGMENT_LOG2, "within")
        with m.If(self.advance):
            m.d.sync += within.eq(Mux(self.load, 0, within + lanes))
        results = []
        for n in range(lanes):
            operands = {"a": a.word_select(n, 32), "b": b.word_select(n, 32)}
            column = named(m, first + (within | n), f"column{n}")
            results.append(apply(pipe, Lane(), f"lane{n}", combine=self.combine, column=column, **operands))
        m.d.comb += [
            self.z.eq(pipe.reg(gathered(pipe, Cat(results), passes, "z"), "segment")),
            self.done.eq(pipe.delay(self.load, latency, "done", reset=True)),
        ]
