"""The stream toolkit never loses, repeats or changes a beat."""

from collections.abc import Callable
from functools import partial
from typing import Any

from amaranth.hdl import Mux, Value

from ...rtl.toolkit.part import Part
from ...rtl.toolkit.pipeline import new_signal
from ...rtl.toolkit.streams import Gather, Queue, SkidBuffer, pipeline_into, sink, source, transfers
from ..env.proof import Proof, Properties

_BITS = 2
_COUNT_BITS = 4


class DelayLine(Part):
    """`pipeline_into` around nothing but registers, as every datapath uses it."""

    def __init__(self, latency: int) -> None:
        self.latency = latency
        super().__init__({"i": sink(_BITS), "o": source(_BITS)}, key=latency)

    def build(self, m: Any) -> None:
        pipe, result = pipeline_into(m, self.o, start=self.i.valid, latency=self.latency)
        m.d.comb += [self.i.ready.eq(pipe.advance), result.eq(pipe.delay(self.i.payload, self.latency, "data"))]


def keeps_every_beat(make: Callable[[], Part], capacity: int, latency: int, m: Any, properties: Properties) -> None:
    """The solver marks any one beat that it likes, so what holds for that beat holds for all."""
    m.submodules.part = part = make()
    properties.send_anything(part.i, "i")
    properties.receive_anyhow(part.o, "o")
    output = Value.cast(part.o.payload)
    per_output = len(output) // _BITS
    entering, leaving = transfers(part.i), Mux(transfers(part.o), per_output, 0)

    inside = new_signal(_COUNT_BITS, "inside")
    m.d.sync += inside.eq(inside + entering - leaving)
    available = inside + part.i.valid if latency == 0 else inside
    properties.prove("never_repeats", ~part.o.valid | (available >= per_output))
    properties.prove("never_overfills", inside <= capacity)

    marked, stored, ahead = new_signal(1, "marked"), new_signal(_BITS, "stored"), new_signal(_COUNT_BITS, "ahead")
    marking = properties.free(1, "mark") & entering & ~marked
    value, position = Mux(marked, stored, part.i.payload), Mux(marked, ahead, inside)
    leaves = (marked | marking) & (position < leaving)
    m.d.sync += [marked.eq((marked | marking) & ~leaves), stored.eq(value), ahead.eq(position - leaving)]
    properties.prove("never_changes", ~leaves | (output.word_select(position[:2], _BITS) == value))

    overdue = new_signal(_COUNT_BITS, "overdue")
    m.d.sync += overdue.eq(Mux((inside >= per_output) & ~part.o.valid, overdue + 1, 0))
    properties.prove("never_loses", overdue <= latency)

    properties.cover("fills_up", inside == capacity)
    properties.cover("a_marked_beat_leaves_after_waiting", leaves & marked)
    properties.cover("takes_and_gives_at_once", entering & transfers(part.o))


def _proof(name: str, make: Callable[[], Part], *, capacity: int, latency: int) -> Proof:
    return Proof(name, partial(keeps_every_beat, make, capacity, latency), depth=10)


PROOFS = [
    _proof("skid_buffer", partial(SkidBuffer, _BITS), capacity=1, latency=0),
    _proof("pipeline", partial(DelayLine, 3), capacity=4, latency=3),
    _proof("queue", partial(Queue, _BITS, 3), capacity=3, latency=1),
    _proof("gather", partial(Gather, _BITS, 3), capacity=3, latency=1),
]
