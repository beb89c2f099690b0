"""The 2:4 decompressor."""

from amaranth.hdl import Cat, Module, Mux

from ..common.formats import FORMATS
from ..common.parameters.attention import SparseParameters
from .sparse_compressor import lane_bits
from .toolkit.part import Part
from .toolkit.streams import array, pipeline_into, sink, source, struct


class SparseDecompressor(Part):
    """Puts kept values back in their places, with +0 between them, a beat every cycle and one cycle later.

    A nibble whose indices do not ascend gives four zeros, and sets `error` for its beat.
    """

    def __init__(self, parameters: SparseParameters) -> None:
        self.format = FORMATS[parameters.format]
        lanes, bits = parameters.lanes, lane_bits(parameters)
        sparse = struct(values=array(bits, lanes // 2), metadata=array(4, lanes // 4), last=1)
        dense = struct(values=array(bits, lanes), error=1, last=1)
        super().__init__({"i": sink(sparse), "o": source(dense)}, key=parameters)

    def build(self, m: Module) -> None:
        beat = self.i.payload
        stream, result = pipeline_into(m, self.o, start=self.i.valid, latency=1)
        pipe = stream.while_busy()
        ascending = [nibble[:2] < nibble[2:] for nibble in beat.metadata]
        for group, nibble in enumerate(beat.metadata):
            first, second = (beat["values"][2 * group + slot][: self.format.bits] for slot in range(2))
            for place in range(4):
                lane = 4 * group + place
                value = Mux(nibble[:2] == place, first, Mux(nibble[2:] == place, second, 0))
                m.d.comb += result["values"][lane].eq(pipe.reg(Mux(ascending[group], value, 0), f"value{lane}"))
        m.d.comb += [
            self.i.ready.eq(stream.advance),
            result.error.eq(pipe.reg(~Cat(ascending).all(), "error")),
            result.last.eq(pipe.reg(beat.last, "last")),
        ]
