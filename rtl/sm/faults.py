"""How a part of the SM reports an error."""

from collections.abc import Sequence

from amaranth.hdl import Module, Mux, Value, ValueLike
from amaranth.lib.data import View

from ..toolkit.pipeline import new_signal
from ..toolkit.routing import first_set
from ..toolkit.streams import struct
from .layouts import INDEX_BITS

FAULT = struct(error=3, queue=2, index=INDEX_BITS)
"""An `error` other than 0 reports the fault, in that cycle alone."""


def fault(m: Module, happens: Value, error: ValueLike, queue: ValueLike, index: Value, name: str) -> View:
    report = new_signal(FAULT, name)
    m.d.comb += [report.error.eq(Mux(happens, error, 0)), report.queue.eq(queue), report.index.eq(index)]
    return report


def first_fault(reports: Sequence[View]) -> Value:
    return first_set([(report.error.any(), report) for report in reports])
