"""The special functions: the exponential, the reciprocal and the inverse square root."""

from amaranth.hdl import Module, Mux, Value

from .....common.exp_table import load_table
from .....common.parameters.attention import EXP_FORMATS
from .....common.parameters.sm import SmParameters
from .....common.vector_interface import SEGMENT_COLUMNS, Finish
from ....arithmetic.fp32 import Reciprocal, SquareRoot
from ....arithmetic.scalar import apply
from ....exp_unit import EXP_STAGES, ExpUnit
from ....toolkit.pipeline import Pipeline
from ..walk import is_finish
from .unit import Timing, Unit, gathered, in_passes, through_lanes


class Exponentials(Unit):
    """An `exp_unit`, in FP32."""

    FINISHES = (Finish.EXP2,)

    def __init__(self, parameters: SmParameters) -> None:
        unit = parameters.softmax.exp_unit
        super().__init__(parameters, key=(unit, load_table(unit.table)))

    @staticmethod
    def timing(parameters: SmParameters, finish: Finish) -> Timing:
        passes = SEGMENT_COLUMNS // parameters.softmax.exp_unit.lanes
        return Timing(passes, passes + EXP_STAGES)

    def build(self, m: Module) -> None:
        pipe, passes = Pipeline(m, self.advance), self.timing(self.parameters, Finish.EXP2).interval_cycles
        m.submodules.exp_unit = unit = ExpUnit(self.parameters.softmax.exp_unit)
        m.d.comb += [
            unit.i.valid.eq(self.advance),
            unit.i.payload.x.eq(in_passes(pipe, self.load, self.x, passes, "x")),
            unit.i.payload["format"].eq(EXP_FORMATS.index("fp32")),
            unit.o.ready.eq(1),
            self.z.eq(gathered(pipe, unit.o.payload.y.as_value(), passes, "z")),
        ]


class Reciprocals(Unit):
    """Lanes that give 1 / x, and for an inverse square root first take the root."""

    FINISHES = (Finish.RECIPROCAL, Finish.RSQRT)

    def __init__(self, parameters: SmParameters) -> None:
        super().__init__(parameters, key=parameters.reciprocal_lanes)

    @staticmethod
    def timing(parameters: SmParameters, finish: Finish) -> Timing:
        passes = SEGMENT_COLUMNS // parameters.reciprocal_lanes
        return Timing(passes, passes + Reciprocal.STAGES + SquareRoot.STAGES * (finish == Finish.RSQRT))

    def build(self, m: Module) -> None:
        pipe, lanes = Pipeline(m, self.advance), self.parameters.reciprocal_lanes

        def lane(n: int, x: Value) -> Value:
            root = apply(pipe, SquareRoot(), f"square_root{n}", x=x)
            return apply(pipe, Reciprocal(), f"reciprocal{n}", x=Mux(is_finish(self.job, Finish.RSQRT), root, x))

        passes = SEGMENT_COLUMNS // lanes
        m.d.comb += self.z.eq(through_lanes(pipe, self.load, self.x, lanes=lanes, passes=passes, lane=lane, name="x"))
