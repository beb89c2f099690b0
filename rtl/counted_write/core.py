"""The receiver of remote writes."""

from dataclasses import replace

from amaranth.hdl import Module, Mux, Value
from amaranth.lib.memory import Memory

from ...common.parameters.counted_write import CountedWriteParameters
from ..toolkit.part import Part
from ..toolkit.pipeline import named, new_signal
from ..toolkit.streams import array, sink, source, struct, transfers
from .admission import Admission, effect_layout
from .counters import Counters, Waiters


class CountedWrite(Part):
    """Writes flits to memory, counts their bytes once memory has committed them, and wakes waiters.

    Each flit takes a slot in a ring, whose number tags its write. Memory commits in any order and the ring
    retires in order, so a barrier or a flag is just a slot with no write. A lone flit wakes its waiter after
    7 cycles plus the memory's latency.
    """

    def __init__(self, parameters: CountedWriteParameters) -> None:
        self.parameters = p = parameters
        data, sender, tag, waiter = array(32, p.flit_bytes // 4), range(p.senders), range(p.slots), range(p.waiters)
        members = {
            "flit": sink(
                struct(data=data, offset=32, counter_offset=32, size=16, index=12, kind=2, add=1, sender=sender)
            ),
            "wait": sink(struct(expected=p.counter_bits, counter=range(p.counters), waiter=waiter)),
            "commit": sink(struct(tag=tag)),
            "credit": source(struct(sender=sender)),
            "write": source(struct(data=data, address=32, size=8, add=1, tag=tag)),
            "reply": source(struct(offset=32, status=2, sender=sender)),
            "wake": source(struct(waiter=waiter)),
        }
        super().__init__(members, key=replace(parameters, counted=True))

    def build(self, m: Module) -> None:
        parameters = self.parameters
        self.admission = Admission(m, parameters, self.flit, self.credit, self.write.payload)
        # One bit more than a tag, to tell a full ring from an empty one.
        self.head, self.tail = (new_signal(range(2 * parameters.slots), name) for name in ("head", "tail"))
        self.uncommitted = new_signal(parameters.slots, "uncommitted")
        m.submodules.ring = self.ring = Memory(shape=effect_layout(parameters), depth=parameters.slots, init=[])
        self._dispatch(m)
        self._retire(m)
        self.waiters = Waiters(m, parameters, self.counters, self.wait, self.wake)

    def is_committed(self, tag: Value) -> Value:
        return ~self.uncommitted.bit_select(tag, 1)

    def _dispatch(self, m: Module) -> None:
        checked, tag = self.admission, self.tail[:-1]
        may_go = named(m, checked.valid & ((self.head ^ self.tail) != self.parameters.slots), "may_go")
        port = self.ring.write_port()
        m.d.comb += [
            self.write.valid.eq(may_go & checked.writes),
            self.write.payload.tag.eq(tag),
            checked.taken.eq(may_go & (~checked.writes | self.write.ready)),
            port.en.eq(checked.taken),
            port.addr.eq(tag),
            port.data.eq(checked.effect),
            self.commit.ready.eq(1),
        ]
        issued = Mux(transfers(self.write), 1 << tag, 0)
        committed = Mux(self.commit.valid, 1 << self.commit.payload.tag, 0)
        m.d.sync += [
            self.tail.eq(self.tail + checked.taken),
            self.uncommitted.eq((self.uncommitted | issued) & ~committed),
        ]

    def _retire(self, m: Module) -> None:
        port, reply = self.ring.read_port(domain="comb"), self.reply
        m.d.comb += port.addr.eq(self.head[:-1])
        effect = port.data
        blocked = effect.replies & reply.valid & ~reply.ready
        retires = named(m, (self.head != self.tail) & self.is_committed(port.addr) & ~blocked, "retires")
        m.d.sync += self.head.eq(self.head + retires)
        with m.If(retires & effect.replies):
            m.d.sync += [
                reply.valid.eq(1),
                reply.payload.offset.eq(effect.value),
                reply.payload.status.eq(effect.status),
                reply.payload.sender.eq(effect.sender),
            ]
        with m.Elif(reply.ready):
            m.d.sync += reply.valid.eq(0)
        self.counters = Counters(m, self.parameters, retires & effect.counts, effect.counter, effect.value)
