"""Ready/valid plumbing."""

from typing import Any

from amaranth.hdl import Mux, Shape
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out, connect, flipped

from .part import Part
from .pipeline import Pipeline, new_signal


def struct(**fields: Any) -> Any:
    """A payload, lowest field first. A field with no bits in this configuration is left out."""
    return data.StructLayout({name: shape for name, shape in fields.items() if Shape.cast(shape).width})


def array(element: Any, *lengths: int) -> Any:
    """Row-major, with element 0 in the lowest bits."""
    for length in reversed(lengths):
        element = data.ArrayLayout(element, length)
    return element


def optional(view: Any, field: str, default: Any = 0) -> Any:
    """A field that `struct` may have left out."""
    return view[field] if field in view.shape().members else default


def sink(payload: Any) -> Any:
    return In(stream.Signature(payload))


def source(payload: Any) -> Any:
    return Out(stream.Signature(payload))


class SkidBuffer(Part):
    """Passes a stream on with no latency, and gives its sender a `ready` that comes from a register."""

    def __init__(self, payload: Any) -> None:
        super().__init__({"i": sink(payload), "o": source(payload)}, key=Shape.cast(payload).width)

    def build(self, m: Any) -> None:
        held = new_signal(self.i.payload.shape(), "held", reset_less=True)
        full = new_signal(1, "full")
        with m.If(~full):
            m.d.sync += held.eq(self.i.payload)
        m.d.sync += full.eq(self.o.valid & ~self.o.ready)
        m.d.comb += [
            self.i.ready.eq(~full),
            self.o.valid.eq(full | self.i.valid),
            self.o.payload.eq(Mux(full, held, self.i.payload)),
        ]


def pipeline_into(m: Any, output: Any, *, start: Any, latency: int) -> tuple[Pipeline, Any]:
    """A pipeline that feeds the stream `output`, and the payload that its last stage must drive.

    A result is offered `latency` advances after `start`. Backpressure stops all stages through a skid buffer,
    so no path leads from the receiver's `ready` to the pipeline's many clock enables.
    """
    m.submodules.skid = skid = SkidBuffer(output.payload.shape())
    pipe = Pipeline(m, skid.i.ready)
    m.d.comb += skid.i.valid.eq(pipe.delay(start, latency, "valid", reset=True))
    connect(m, skid.o, flipped(output))
    return pipe, skid.i.payload
