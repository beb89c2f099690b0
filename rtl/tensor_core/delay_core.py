"""The tensor core of the SM's timing build."""

from amaranth.hdl import Const, Mux, Value
from amaranth.lib.data import View

from ..toolkit.sram import Sram
from ..toolkit.streams import StreamPipeline, counter
from .core import TensorCore


class DelayCore(TensorCore):
    """A tensor core whose cells are one delay line. It has the same ports and handshakes, and its `d` is its `c`."""

    def _multiply(self, pipe: StreamPipeline, control: View, d: View) -> Value:
        m, c = pipe.m, self.i.payload.c
        # A ring moves one word a cycle where a chain of registers would move them all, so it simulates faster.
        m.submodules.ring = ring = Sram(c.shape().size, self.latency_cycles)
        newest, at_end = counter(m, self.latency_cycles, Value.cast(pipe.advance), "newest")
        m.d.comb += [
            ring.write_enable.eq(pipe.advance),
            ring.write_address.eq(newest),
            ring.write_data.eq(c),
            ring.read_enable.eq(pipe.advance),
            ring.read_address.eq(Mux(at_end, 0, newest + 1)),
            d.eq(ring.read_data),
        ]
        return Const(0, self.parameters.rows)
