"""How a part of the SM reports an error."""

from collections.abc import Sequence

from amaranth.hdl import Module, Value, ValueLike
from amaranth.lib.data import View

from ..toolkit.pipeline import new_signal
from ..toolkit.routing import first_set
from ..toolkit.streams import struct
from .layouts import INDEX_BITS

FAULT = struct(happens=1, error=3, queue=2, index=INDEX_BITS)
"""The other fields count only in the cycle in which the fault `happens`."""


def fault(m: Module, happens: Value, error: ValueLike, queue: ValueLike, index: Value, name: str) -> View:
    report = new_signal(FAULT, name)
    m.d.comb += [report.happens.eq(happens), report.error.eq(error), report.queue.eq(queue), report.index.eq(index)]
    return report


def first_fault(reports: Sequence[View]) -> Value:
    return first_set([(report.happens, report) for report in reports])
