"""The input buffer, its credits, and the check of each flit."""

from amaranth.hdl import Module, Mux, Value
from amaranth.lib import stream
from amaranth.lib.data import StructLayout, View
from amaranth.lib.fifo import SyncFIFO

from ...common.parameters.counted_write import (
    COUNTER_STRIDE_BYTES,
    GRANULE_BYTES,
    CountedWriteParameters,
    Kind,
    Status,
)
from ..arithmetic.adders import add, subtract, sum_exceeds
from ..toolkit.pipeline import named, new_signal
from ..toolkit.streams import struct

_GRANULE_BITS = GRANULE_BYTES.bit_length() - 1
_STRIDE_BITS = COUNTER_STRIDE_BYTES.bit_length() - 1


def effect_layout(parameters: CountedWriteParameters) -> StructLayout:
    """What a flit does when it retires. `value` is the amount if it `counts`, and the offset if it `replies`."""
    return struct(
        counts=1,
        replies=1,
        counter=range(parameters.counters),
        status=2,
        sender=range(parameters.senders),
        value=max(32, parameters.counter_bits),
    )


class Admission:
    """Holds one checked flit, until `taken`: its `effect`, and if it `writes`, the payload of the write."""

    def __init__(
        self,
        m: Module,
        parameters: CountedWriteParameters,
        flits: stream.Interface,
        credit: stream.Interface,
        write: View,
    ) -> None:
        self.valid, self.taken = new_signal(1, "checked"), new_signal(1, "dispatched")
        self.writes = new_signal(1, "writes", reset_less=True)
        self.effect = new_signal(effect_layout(parameters), "effect", reset_less=True)

        layout = flits.payload.shape()
        m.submodules.buffer = self.buffer = buffer = SyncFIFO(width=layout.size, depth=parameters.credits)
        advance = named(m, buffer.r_rdy & (~self.valid | self.taken) & (~credit.valid | credit.ready), "admitted")
        m.d.comb += [
            buffer.w_data.eq(flits.payload),
            buffer.w_en.eq(flits.valid),
            flits.ready.eq(buffer.w_rdy),
            buffer.r_en.eq(advance),
        ]
        m.d.sync += [
            self.valid.eq(advance | (self.valid & ~self.taken)),
            credit.valid.eq(advance | (credit.valid & ~credit.ready)),
        ]
        self.next_flit = layout(buffer.r_data)
        self._check(m, parameters, self.next_flit, advance, credit, write)

    def _check(
        self,
        m: Module,
        parameters: CountedWriteParameters,
        flit: View,
        advance: Value,
        credit: stream.Interface,
        write: View,
    ) -> None:
        has_data = (flit.kind == Kind.COUNTED) | (flit.kind == Kind.PLAIN)
        has_counter = (flit.kind == Kind.COUNTED) | (flit.kind == Kind.FLAG)
        skipped = flit.index.shift_left(parameters.flit_bytes.bit_length() - 1)
        stray = named(m, skipped >= flit.size, "stray")
        remaining = subtract(m, flit.size, skipped, "remaining", len(flit.size))
        size = Mux(remaining < parameters.flit_bytes, remaining, parameters.flit_bytes)

        misaligned = has_data & (flit.offset | flit.size)[:_GRANULE_BITS].any()
        misaligned |= has_counter & flit.counter_offset[:_STRIDE_BITS].any()
        outside = has_data & (stray | sum_exceeds(m, flit.offset, flit.size, parameters.region_bytes, "end"))
        outside |= has_counter & (flit.counter_offset >= parameters.data_start)
        overlaps = has_data & (flit.offset < parameters.data_start)
        refused = named(m, misaligned | outside | overlaps, "refused")
        status = Mux(misaligned, Status.MISALIGNED, Mux(outside, Status.OUT_OF_RANGE, Mux(overlaps, Status.OVERLAP, 0)))
        replies = (flit.kind == Kind.BARRIER) | (refused & (~has_data | stray | (flit.index == 0)))
        amount = Mux(has_data, size, Value.cast(flit.data)[: parameters.counter_bits])

        with m.If(advance):
            m.d.sync += [
                credit.payload.sender.eq(flit.sender),
                self.writes.eq(has_data & ~refused),
                self.effect.counts.eq(has_counter & ~refused),
                self.effect.replies.eq(replies),
                self.effect.counter.eq(flit.counter_offset[_STRIDE_BITS:]),
                self.effect.status.eq(status),
                self.effect.sender.eq(flit.sender),
                self.effect.value.eq(Mux(replies, flit.offset, amount)),
            ]
        address = add(m, flit.offset, skipped, "address", 32)
        for name, value in {"data": flit.data, "address": address, "size": size, "add": flit.add}.items():
            held = new_signal(len(Value.cast(write[name])), f"write_{name}", reset_less=True)
            with m.If(advance):
                m.d.sync += held.eq(value)
            m.d.comb += write[name].eq(held)
