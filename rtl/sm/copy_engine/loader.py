"""The read half of the AXI4 master."""

from amaranth.hdl import Module, Mux
from amaranth.lib.wiring import Out

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import QUEUES, SmError
from ...tma.layouts import DESCRIPTOR, FETCH
from ...toolkit.part import Part
from ...toolkit.pipeline import named
from ...toolkit.routing import join
from ...toolkit.streams import Queue, sink, source, struct, transfers
from ..barriers import EVENT
from ..faults import FAULT, fault
from ..layouts import AXI_REQUESTS, AXI_RESPONSES
from ..shared_memory import SMEM_WRITE
from ..tiles import GROUP_LOG2, LINE_LOG2
from .transfers import OWNER, SPAN, TRANSFER, address_queue, byte_mask, completion_queue, turned

_PENDING = struct(span=SPAN, owner=OWNER, is_descriptor=1)


class Loader(Part):
    """Reads a line for each descriptor and for each transfer with data, and writes transfers to shared memory."""

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = parameters
        members = {
            "i": sink(TRANSFER),
            "fetch": sink(FETCH),
            "descriptor": source(DESCRIPTOR),
            "descriptor_failed": Out(1),
            "ar": source(AXI_REQUESTS["ar"]),
            "r": sink(AXI_RESPONSES["r"]),
            "smem_write": source(SMEM_WRITE),
            "events": source(EVENT),
            "fault": Out(FAULT),
            "busy": Out(1),
        }
        super().__init__(members, key=(parameters.copies_in_flight, parameters.copy_cycles))

    def build(self, m: Module) -> None:
        m.submodules.pending = pending = Queue(_PENDING, self.parameters.copies_in_flight)
        m.submodules.responses = responses = Queue(AXI_RESPONSES["r"], 2)
        addresses = address_queue(m, self.ar)
        join(m, self.r, responses.i)

        transfer, fetching = self.i.payload, self.fetch.valid
        m.d.comb += [
            self.fetch.ready.eq(pending.i.ready & addresses.i.ready),
            self.i.ready.eq(self.fetch.ready & ~fetching),
            pending.i.valid.eq(transfers(self.fetch) | transfers(self.i)),
            pending.i.payload.span.eq(transfer.span),
            pending.i.payload.owner.eq(transfer.owner),
            pending.i.payload.is_descriptor.eq(fetching),
            addresses.i.valid.eq(pending.i.valid & (fetching | transfer.span.bytes.any())),
            addresses.i.payload.eq(Mux(fetching, self.fetch.payload.address[LINE_LOG2:], transfer.global_line)),
        ]

        oldest, response = pending.o.payload, responses.o.payload
        span = oldest.span
        completions = completion_queue(m, self.parameters, oldest.owner, transfers(self.smem_write), self.events)
        used_bus = named(m, oldest.is_descriptor | span.bytes.any(), "used_bus")
        answered = named(m, pending.o.valid & (~used_bus | responses.o.valid), "answered")
        failed = named(m, transfers(responses.o) & response.resp.any(), "failed")
        mask = byte_mask(m, span.first, span.bytes, "mask")
        bus_error = fault(
            m, failed & ~oldest.is_descriptor, SmError.BUS_ERROR.value, QUEUES.index("load"), oldest.owner.index, "why"
        )
        m.d.comb += [
            self.descriptor.valid.eq(answered & oldest.is_descriptor),
            self.descriptor.payload.eq(Mux(response.resp.any(), 0, response.data.as_value()[: DESCRIPTOR.size])),
            self.descriptor_failed.eq(failed & oldest.is_descriptor),
            self.smem_write.valid.eq(answered & ~oldest.is_descriptor & completions.i.ready),
            self.smem_write.payload.chunk.eq(span.smem_line.shift_left(GROUP_LOG2)),
            self.smem_write.payload.enables.eq(span.chunks),
            self.smem_write.payload.data.eq(turned(m, response.data, span.turn, mask, "turned")),
            pending.o.ready.eq(transfers(self.descriptor) | transfers(self.smem_write)),
            responses.o.ready.eq(pending.o.ready & used_bus),
            self.fault.eq(bus_error),
            self.busy.eq(pending.o.valid | completions.busy),
        ]
