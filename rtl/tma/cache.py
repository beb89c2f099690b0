"""The descriptor cache."""

from amaranth.hdl import Cat, Module, Mux
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory

from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named, new_signal, tree
from ..toolkit.streams import Queue, counter, sink, source, struct, transfers
from .layouts import DESCRIBED, DESCRIPTOR, FETCH, INSTRUCTION


class DescriptorCache(Part):
    """Joins each instruction to its descriptor, in order, with up to `lookahead` fetches under way.

    Tags change as an instruction joins the queue, and data as it leaves. Both see the same order, so an entry
    can be given away while earlier instructions still wait to read it.
    """

    def __init__(self, entries: int, lookahead: int) -> None:
        self.entries, self.lookahead = entries, lookahead
        members = {
            "i": sink(INSTRUCTION),
            "fetch": source(FETCH),
            "descriptor": sink(DESCRIPTOR),
            "o": source(DESCRIBED),
        }
        super().__init__(members, key=(entries, lookahead))

    def build(self, m: Module) -> None:
        looked_up = struct(instruction=INSTRUCTION, entry=range(max(2, self.entries)), missed=1)
        m.submodules.waiting = waiting = Queue(looked_up, self.lookahead)
        m.submodules.fetches = fetches = Queue(FETCH, 2)
        m.submodules.arrivals = arrivals = Queue(DESCRIPTOR, 2)
        wiring.connect(m, fetches.o, wiring.flipped(self.fetch))
        wiring.connect(m, wiring.flipped(self.descriptor), arrivals.i)
        self._look_up(m, waiting.i, fetches.i)
        self._read(m, waiting.o, arrivals.o)

    def _look_up(self, m: Module, waiting: stream.Interface, fetches: stream.Interface) -> None:
        pipe = Pipeline(m, self.i.ready)
        valid, instruction = pipe.reg(self.i.valid, "valid", reset=True), pipe.reg(self.i.payload, "instruction")
        address = instruction.descriptor_address
        tags = [new_signal(64, f"tag{entry}", reset_less=True) for entry in range(self.entries)]
        filled = new_signal(self.entries, "filled")
        matches = named(m, filled & Cat(tag == address for tag in tags), "matches")
        hit = named(m, matches.any(), "hit")
        found = tree(lambda x, y: x | y, [Mux(match, entry, 0) for entry, match in enumerate(matches)])
        victim, _ = counter(m, self.entries, transfers(fetches), "victim")
        m.d.comb += [
            waiting.valid.eq(valid & (hit | fetches.ready)),
            waiting.payload.instruction.eq(instruction),
            waiting.payload.entry.eq(Mux(hit, found, victim)),
            waiting.payload.missed.eq(~hit),
            fetches.valid.eq(valid & ~hit & waiting.ready),
            fetches.payload.address.eq(address),
            self.i.ready.eq(~valid | transfers(waiting)),
        ]
        for entry, tag in enumerate(tags):
            with m.If(transfers(fetches) & (victim == entry)):
                m.d.sync += [tag.eq(address), filled[entry].eq(1)]
        with m.If(transfers(self.i) & self.i.payload.invalidate):
            m.d.sync += filled.eq(0)

    def _read(self, m: Module, waiting: stream.Interface, arrivals: stream.Interface) -> None:
        m.submodules.descriptors = descriptors = Memory(shape=DESCRIPTOR.size, depth=max(2, self.entries), init=[])
        write, read = descriptors.write_port(), descriptors.read_port(domain="comb")
        head = waiting.payload
        pipe = Pipeline(m, named(m, ~self.o.valid | self.o.ready, "advance"))
        complete = named(m, waiting.valid & (~head.missed | arrivals.valid), "complete")
        m.d.comb += [
            waiting.ready.eq(complete & pipe.advance),
            arrivals.ready.eq(waiting.ready & head.missed),
            write.en.eq(arrivals.ready),
            write.addr.eq(head.entry),
            write.data.eq(arrivals.payload),
            read.addr.eq(head.entry),
            self.o.valid.eq(pipe.reg(complete, "described", reset=True)),
            self.o.payload.instruction.eq(pipe.reg(head.instruction, "described_instruction")),
            self.o.payload.descriptor.eq(pipe.reg(Mux(head.missed, arrivals.payload, read.data), "descriptor_bits")),
        ]
