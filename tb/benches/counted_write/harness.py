"""Senders and a memory in hardware, so that the compiled driver can run the receiver in a closed loop."""

from typing import Any

from amaranth.hdl import Cat, Mux
from amaranth.lib import wiring

from ....rtl.counted_write import CountedWrite
from ....rtl.toolkit.part import Part
from ....rtl.toolkit.pipeline import new_signal
from ....rtl.toolkit.streams import sink, source, struct, transfers

DELAY_BITS = 7


class ClosedLoop(Part):
    """It has the receiver's streams, except that `commit` is an output and each write takes a beat of `delay`.

    A flit enters when its sender has a credit. Like a real link it ignores `ready`, so an overflow loses it.
    """

    def __init__(self, receiver: CountedWrite) -> None:
        self._receiver = receiver
        members = dict(receiver.signature.members)
        members |= {"commit": source(receiver.commit.payload.shape()), "delay": sink(struct(cycles=DELAY_BITS))}
        super().__init__(members, key=(type(receiver).__qualname__, receiver.key))

    def build(self, m: Any) -> None:
        m.submodules.receiver = receiver = self._receiver
        for name in ("wait", "credit", "reply", "wake"):
            wiring.connect(m, wiring.flipped(getattr(self, name)), getattr(receiver, name))
        self._senders(m, receiver)
        self._memory(m, receiver)

    def _senders(self, m: Any, receiver: CountedWrite) -> None:
        parameters, has_credit = receiver.parameters, []
        for n in range(parameters.senders):
            share = len(range(n, parameters.credits, parameters.senders))
            credits = new_signal(range(share + 1), f"credits{n}", init=share)
            spends, gains = (transfers(stream) & (stream.payload.sender == n) for stream in (self.flit, self.credit))
            m.d.sync += credits.eq(credits - spends + gains)
            has_credit.append(credits.any())
        m.d.comb += [
            self.flit.ready.eq(Cat(has_credit).bit_select(self.flit.payload.sender, 1)),
            receiver.flit.valid.eq(transfers(self.flit)),
            receiver.flit.payload.eq(self.flit.payload),
        ]

    def _memory(self, m: Any, receiver: CountedWrite) -> None:
        write, commit = receiver.write, self.commit
        m.d.comb += [
            self.write.valid.eq(write.valid & self.delay.valid),
            self.write.payload.eq(write.payload),
            write.ready.eq(self.write.ready & self.delay.valid),
            self.delay.ready.eq(self.write.ready & write.valid),
            receiver.commit.valid.eq(transfers(commit)),
            receiver.commit.payload.eq(commit.payload),
        ]
        held, ripe = new_signal(receiver.parameters.slots, "held"), []
        free = ~commit.valid | commit.ready
        for tag in range(len(held)):
            left = new_signal(DELAY_BITS, f"cycles_left{tag}")
            starts = transfers(write) & (write.payload.tag == tag)
            m.d.sync += left.eq(Mux(starts, self.delay.payload.cycles, left - left.any()))
            ripe.append(held[tag] & (left == 0))
        first: Any = 0
        for tag in reversed(range(len(held))):
            first = Mux(ripe[tag], tag, first)
        chosen = new_signal(commit.payload.tag.shape(), "chosen")
        m.d.comb += chosen.eq(first)
        m.d.sync += held.eq(held & ~((free & Cat(ripe).any()) << chosen) | (transfers(write) << write.payload.tag))
        with m.If(free):
            m.d.sync += [commit.valid.eq(Cat(ripe).any()), commit.payload.tag.eq(chosen)]
