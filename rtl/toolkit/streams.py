"""Ready/valid plumbing."""

from typing import Annotated

from amaranth.hdl import Cat, Module, Mux, Shape, ShapeLike, Signal, Value, ValueLike
from amaranth.lib import stream
from amaranth.lib.data import ArrayLayout, StructLayout, View
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Member, Out

from ...common.arguments import Accepts
from .part import Part
from .pipeline import Pipeline, new_signal

Stream = Annotated[stream.Interface, Accepts("a stream", lambda value: hasattr(value, "payload"))]
"""A flipped stream is no instance of `Interface`."""


def struct(**fields: ShapeLike) -> StructLayout:
    """A payload, lowest field first. A field with no bits in this configuration is left out."""
    return StructLayout({name: shape for name, shape in fields.items() if Shape.cast(shape).width})


def array(element: ShapeLike, length: int, *inner_lengths: int) -> ArrayLayout:
    """Row-major, with element 0 in the lowest bits."""
    return ArrayLayout(array(element, *inner_lengths) if inner_lengths else element, length)


def optional(view: View, field: str, default: int = 0) -> Value | int:
    """A field that `struct` may have left out."""
    return view[field] if field in view.shape().members else default


def sink(payload: ShapeLike) -> Member:
    return In(stream.Signature(payload))


def source(payload: ShapeLike) -> Member:
    return Out(stream.Signature(payload))


class SkidBuffer(Part):
    """Passes a stream on with no latency, and gives its sender a `ready` that comes from a register."""

    def __init__(self, payload: ShapeLike) -> None:
        super().__init__({"i": sink(payload), "o": source(payload)}, key=Shape.cast(payload).width)

    def build(self, m: Module) -> None:
        held = new_signal(self.i.payload.shape(), "held", reset_less=True)
        full = new_signal(1, "full")
        with m.If(~full & self.i.valid):
            m.d.sync += held.eq(self.i.payload)
        m.d.sync += full.eq(self.o.valid & ~self.o.ready)
        m.d.comb += [
            self.i.ready.eq(~full),
            self.o.valid.eq(full | self.i.valid),
            self.o.payload.eq(Mux(full, held, self.i.payload)),
        ]


class StreamPipeline(Pipeline):
    """A pipeline that knows which of its stages hold a result."""

    def __init__(self, m: Module, advance: Value, start: Value, latency: int) -> None:
        super().__init__(m, advance)
        self.started = self.taps(start, latency, "valid", reset=True)
        """`start` as it was 0, 1, ... `latency` advances ago."""

    def while_busy(self) -> Pipeline:
        """The same pipeline, standing still while it is empty."""
        return self.only_while(self.started[:-1], "busy")


def pipeline_into(m: Module, output: Stream, *, start: ValueLike, latency: int) -> tuple[StreamPipeline, View]:
    """A pipeline that feeds the stream `output`, and the payload that its last stage must drive.

    A result is offered `latency` advances after `start`. Backpressure stops all stages through a skid buffer,
    so no path leads from the receiver's `ready` to the pipeline's many clock enables.
    """
    m.submodules.skid = skid = SkidBuffer(output.payload.shape())
    pipe = StreamPipeline(m, skid.i.ready, Value.cast(start), latency)
    m.d.comb += skid.i.valid.eq(pipe.started[-1])
    m.d.comb += [output.valid.eq(skid.o.valid), output.payload.eq(skid.o.payload), skid.o.ready.eq(output.ready)]
    return pipe, skid.i.payload


def transfers(interface: Stream) -> Value:
    return interface.valid & interface.ready


def counter(m: Module, length: int, step: Value, name: str) -> tuple[Signal, Value]:
    """A count from 0 to `length` - 1 that moves on each `step` and wraps, and whether it is at its end."""
    count = new_signal(range(max(2, length)), name)
    at_end = count == length - 1
    with m.If(step):
        m.d.sync += count.eq(Mux(at_end, 0, count + 1))
    return count, at_end


class Queue(Part):
    """A first-in, first-out stream buffer with a latency of one cycle."""

    def __init__(self, payload: ShapeLike, depth: int) -> None:
        self.width, self.depth = Shape.cast(payload).width, depth
        super().__init__({"i": sink(payload), "o": source(payload)}, key=(self.width, depth))

    def build(self, m: Module) -> None:
        m.submodules.fifo = fifo = SyncFIFO(width=self.width, depth=self.depth)
        m.d.comb += [
            fifo.w_data.eq(self.i.payload),
            fifo.w_en.eq(self.i.valid),
            self.i.ready.eq(fifo.w_rdy),
            self.o.payload.eq(fifo.r_data),
            self.o.valid.eq(fifo.r_rdy),
            fifo.r_en.eq(self.o.ready),
        ]


class Gather(Part):
    """Joins every `count` beats into one array, the first in element 0."""

    def __init__(self, payload: ShapeLike, count: int) -> None:
        self.width, self.count = Shape.cast(payload).width, count
        super().__init__({"i": sink(payload), "o": source(array(payload, count))}, key=(self.width, count))

    def build(self, m: Module) -> None:
        held = new_signal(self.width * self.count, "held", reset_less=True)
        _, completes = counter(m, self.count, transfers(self.i), "filled")
        with m.If(transfers(self.i)):
            m.d.sync += held.eq(Cat(held[self.width :], self.i.payload))
        m.d.sync += self.o.valid.eq((transfers(self.i) & completes) | (self.o.valid & ~self.o.ready))
        m.d.comb += [self.i.ready.eq(~self.o.valid | self.o.ready), self.o.payload.eq(held)]
