"""Choosing among values and streams, delaying a stream, and resetting a part by itself."""

from collections.abc import Iterable, Sequence
from operator import or_
from typing import TypeVar

from amaranth.hdl import (
    Cat,
    ClockDomain,
    ClockSignal,
    Const,
    DomainRenamer,
    Module,
    Mux,
    ResetSignal,
    Shape,
    ShapeLike,
    Value,
    ValueLike,
)
from amaranth.lib.wiring import Out

from .part import Part
from .pipeline import new_signal, tree
from .streams import Queue, Stream, sink, source, transfers

_SomePart = TypeVar("_SomePart", bound=Part)


def pick(index: Value, options: Sequence[ValueLike]) -> Value:
    """`options[index]`, as a tree of multiplexers. An index beyond the end gives one of the options."""
    values = [Value.cast(option) for option in options]
    for bit in range((len(values) - 1).bit_length()):
        pairs = [values[n : n + 2] for n in range(0, len(values), 2)]
        values = [Mux(index[bit], pair[1], pair[0]) if len(pair) == 2 else pair[0] for pair in pairs]
    return values[0]


def lowest_bit(bits: Value) -> Value:
    """The lowest set bit alone."""
    return Cat(bits[n] & ~bits[:n].any() for n in range(len(bits)))


def select(one_hot: Value, values: Iterable[ValueLike]) -> Value:
    """The value whose bit is set, or zero."""
    return tree(or_, [Mux(one_hot[n], value, 0) for n, value in enumerate(values)])


def first_set(options: Sequence[tuple[Value, ValueLike]], otherwise: ValueLike = 0) -> Value:
    """The value of the first option whose flag is set."""
    chosen = Value.cast(otherwise)
    for flag, value in reversed(options):
        chosen = Mux(flag, value, chosen)
    return chosen


def join(m: Module, sender: Stream, receiver: Stream) -> None:
    """Unlike `wiring.connect`, it takes a part's own ports as they are."""
    m.d.comb += [receiver.valid.eq(sender.valid), receiver.payload.eq(sender.payload), sender.ready.eq(receiver.ready)]


def wire(m: Module, sender: Part, receiver: Part, *ports: str) -> None:
    """Drive each of the receiver's ports, or arrays of ports, from the sender's of the same name."""
    for port in ports:
        driver, driven = getattr(sender, port), getattr(receiver, port)
        pairs = zip(driver, driven, strict=True) if isinstance(driver, list) else [(driver, driven)]
        m.d.comb += [end.eq(start) for start, end in pairs]


def merge(m: Module, senders: Sequence[Stream], receiver: Stream) -> None:
    """The first sender with a beat has the turn, even if another was already waiting."""
    others: Value = Const(0)
    for sender in senders:
        m.d.comb += sender.ready.eq(receiver.ready & ~others)
        others = others | sender.valid
    chosen = first_set([(sender.valid, sender.payload) for sender in senders[:-1]], senders[-1].payload)
    m.d.comb += [receiver.valid.eq(others), receiver.payload.eq(chosen)]


def add_with_reset(m: Module, name: str, part: _SomePart, reset: Value) -> _SomePart:
    """Add a part that is also held in reset while `reset` is high."""
    domain = f"{name}_domain"
    m.domains += ClockDomain(domain, local=True)
    m.d.comb += [ClockSignal(domain).eq(ClockSignal()), ResetSignal(domain).eq(ResetSignal() | reset)]
    m.submodules[name] = DomainRenamer(domain)(part)
    return part


class DelayQueue(Part):
    """A queue that offers each beat `cycles` after it took it, or later if earlier ones still wait.

    A queue that is filled `by_reads` has `spare`, which says that there is room for two beats: one that arrives now,
    and one that a read has yet to bring.
    """

    def __init__(self, payload: ShapeLike, *, cycles: int, depth: int, by_reads: bool = False) -> None:
        self.width, self.cycles, self.depth = Shape.cast(payload).width, cycles, depth
        members = {"i": sink(payload), "o": source(payload), "busy": Out(1)}
        self.by_reads = by_reads
        super().__init__(members | ({"spare": Out(1)} if by_reads else {}), key=(self.width, cycles, depth, by_reads))

    def build(self, m: Module) -> None:
        m.submodules.beats = beats = Queue(self.width, self.depth)
        held, ripe = (new_signal(range(self.depth + 1), name) for name in ("held", "ripe"))
        ripens = transfers(self.i)
        if self.cycles > 1:
            ages = new_signal(self.cycles - 1, "ages")
            m.d.sync += ages.eq(Cat(ripens, ages[:-1]))
            ripens = ages[-1]
        m.d.sync += [held.eq(held + transfers(self.i) - transfers(self.o)), ripe.eq(ripe + ripens - transfers(self.o))]
        join(m, self.i, beats.i)
        m.d.comb += [
            self.o.valid.eq(ripe != 0),
            self.o.payload.eq(beats.o.payload),
            beats.o.ready.eq(transfers(self.o)),
            self.busy.eq(held != 0),
        ]
        if self.by_reads:
            m.d.comb += self.spare.eq(held < self.depth - 1)
