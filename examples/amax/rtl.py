"""The hardware."""

from amaranth.hdl import Module, Mux, Signal

from amax.parameters import AmaxParameters
from bit2rack.block import Part, array, pipeline_into, sink, source, struct, transfers

MAGNITUDE_BITS = 15


class Amax(Part):
    """Takes a beat of a row every cycle, and gives the row's largest magnitude one cycle after its `last` beat."""

    def __init__(self, parameters: AmaxParameters) -> None:
        row = struct(x=array(16, parameters.lanes), last=1)
        super().__init__({"i": sink(row), "o": source(struct(amax=16))}, key=parameters)

    def build(self, m: Module) -> None:
        beat = self.i.payload
        pipe, result = pipeline_into(m, self.o, start=self.i.valid & beat.last, latency=1)

        # Without their signs, floating-point codes are in the same order as their values.
        so_far = Signal(MAGNITUDE_BITS)
        candidates = [*(code[:MAGNITUDE_BITS] for code in beat.x), so_far]
        while len(candidates) > 1:
            a, b, *others = candidates
            larger = Signal(MAGNITUDE_BITS, name=f"larger{len(others)}")
            m.d.comb += larger.eq(Mux(a > b, a, b))
            candidates = [*others, larger]
        (largest,) = candidates

        with m.If(transfers(self.i)):
            m.d.sync += so_far.eq(Mux(beat.last, 0, largest))
        m.d.comb += [self.i.ready.eq(pipe.advance), result.amax.eq(pipe.reg(largest, "largest"))]
