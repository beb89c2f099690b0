"""One stage of a long delay line."""

from amaranth.hdl import Module, Signal
from amaranth.lib.wiring import In, Out

from .part import Part


class Register(Part):
    """A word that holds still unless `load` is high, so that one clock gate can stop all of it."""

    def __init__(self, width: int) -> None:
        super().__init__({"load": In(1), "d": In(width), "q": Out(width)}, key=width)

    def build(self, m: Module) -> None:
        word = Signal(len(self.d), name="word", reset_less=True)
        with m.If(self.load):
            m.d.sync += word.eq(self.d)
        m.d.comb += self.q.eq(word)
