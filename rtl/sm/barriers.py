"""The mbarriers, at which the engines meet."""

from amaranth.hdl import Module, Mux, signed
from amaranth.lib import stream
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import Out

from ..arithmetic.adders import add
from ..toolkit.part import Part
from ..toolkit.pipeline import named, new_signal
from ..toolkit.routing import merge
from ..toolkit.streams import sink, struct
from .layouts import ADDRESS_BITS

EVENT = struct(barrier=8, arrivals=8, bytes=signed(ADDRESS_BITS + 1))
"""An arrival says how many its phase needs, and adds bytes. A copy has `arrivals` 0, and takes its bytes away."""
STATE = struct(arrived=8, all_arrived=1, bytes=signed(ADDRESS_BITS + 9))
"""A phase so far. Its `bytes` are those that arrivals expect, less those that copies have counted."""


class Barriers(Part):
    """Takes one event a cycle, and flips a barrier's bit of `phases` once it has all its arrivals and bytes.

    An arrival at a phase that already has them all changes nothing, and raises `overrun` in its cycle.
    """

    def __init__(self, count: int, sources: int) -> None:
        self.count = count
        members = {"i": sink(EVENT).array(sources), "phases": Out(count), "overrun": Out(1), "overrun_barrier": Out(8)}
        super().__init__(members, key=(count, sources))

    def build(self, m: Module) -> None:
        chosen = stream.Signature(EVENT).create(path=("event",))
        merge(m, self.i, chosen)
        event = chosen.payload
        m.submodules.states = self.states = Memory(shape=STATE.size, depth=self.count, init=[])
        read, write = self.states.read_port(domain="comb"), self.states.write_port()
        # A memory has no reset, so one bit for each barrier says whether its entry means anything.
        self.begun = begun = new_signal(self.count, "begun")
        selected = named(m, 1 << event.barrier[: len(read.addr)], "selected", self.count)
        old = named(m, Mux((begun & selected).any(), read.data, 0), "old", STATE)

        arrives = named(m, event.arrivals != 0, "arrives")
        new = new_signal(STATE, "new")
        owed, change = old.bytes.as_unsigned(), named(m, event.bytes, "change", len(old.bytes))
        # A sum is zero exactly if each bit gets the carry that the bits below would give, so no adder is waited for.
        settled = named(m, (owed ^ change) == (owed | change).shift_left(1)[: len(owed)], "settled")
        m.d.comb += [
            new.arrived.eq(old.arrived + arrives),
            new.all_arrived.eq(old.all_arrived | (arrives & (old.arrived + 1 == event.arrivals))),
            new.bytes.eq(add(m, owed, change, "owed", len(owed))),
            chosen.ready.eq(1),
            self.overrun.eq(chosen.valid & arrives & old.all_arrived),
            self.overrun_barrier.eq(event.barrier),
            read.addr.eq(event.barrier),
            write.addr.eq(event.barrier),
            write.data.eq(new),
            write.en.eq(chosen.valid & ~self.overrun),
        ]
        with m.If(write.en & new.all_arrived & settled):
            m.d.sync += [self.phases.eq(self.phases ^ selected), begun.eq(begun & ~selected)]
        with m.Elif(write.en):
            m.d.sync += begun.eq(begun | selected)
