"""The write half of the AXI4 master."""

from amaranth.hdl import Module
from amaranth.lib.wiring import In, Out

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import QUEUES, SmError
from ...toolkit.part import Part
from ...toolkit.pipeline import Pipeline, named
from ...toolkit.routing import DelayQueue, join
from ...toolkit.streams import Queue, sink, source, struct, transfers
from ..barriers import EVENT
from ..faults import FAULT, fault
from ..layouts import AXI_REQUESTS, AXI_RESPONSES, LINE
from ..shared_memory import SMEM_READ
from ..tiles import GROUP_LOG2
from .transfers import OWNER, TRANSFER, address_queue, byte_mask, completion_queue, turned

_PENDING = struct(owner=OWNER, used_bus=1)


class Storer(Part):
    """Reads each transfer's data from shared memory and writes it to the bus. Fill is left out."""

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = parameters
        members = {
            "i": sink(TRANSFER),
            "smem_read": source(SMEM_READ),
            "smem_data": In(LINE),
            "aw": source(AXI_REQUESTS["aw"]),
            "w": source(AXI_REQUESTS["w"]),
            "b": sink(AXI_RESPONSES["b"]),
            "events": source(EVENT),
            "fault": Out(FAULT),
            "busy": Out(1),
        }
        super().__init__(members, key=(parameters.copies_in_flight, parameters.copy_cycles))

    def build(self, m: Module) -> None:
        m.submodules.pending = pending = Queue(_PENDING, self.parameters.copies_in_flight)
        m.submodules.lines = lines = DelayQueue(AXI_REQUESTS["w"], cycles=1, depth=4, by_reads=True)
        m.submodules.responses = responses = Queue(AXI_RESPONSES["b"], 2)
        addresses = address_queue(m, self.aw)
        join(m, lines.o, self.w)
        join(m, self.b, responses.i)

        transfer = self.i.payload
        has_data = named(m, transfer.span.bytes.any(), "has_data")
        room = named(m, pending.i.ready & addresses.i.ready & lines.spare, "room")
        m.d.comb += [
            self.smem_read.valid.eq(self.i.valid & room & has_data),
            self.smem_read.payload.chunk.eq(transfer.span.smem_line.shift_left(GROUP_LOG2)),
            self.i.ready.eq(room & self.smem_read.ready),
            pending.i.valid.eq(transfers(self.i)),
            pending.i.payload.owner.eq(transfer.owner),
            pending.i.payload.used_bus.eq(has_data),
            addresses.i.valid.eq(transfers(self.smem_read)),
            addresses.i.payload.eq(transfer.global_line),
        ]

        pipe = Pipeline(m, 1)
        span = pipe.reg(transfer.span, "span")
        mask = byte_mask(m, (span.first + span.turn)[:GROUP_LOG2], span.bytes, "mask")
        m.d.comb += [
            lines.i.valid.eq(pipe.reg(transfers(self.smem_read), "read", reset=True)),
            lines.i.payload.data.eq(
                turned(m, self.smem_data, named(m, -span.turn, "back", GROUP_LOG2), mask, "turned")
            ),
            lines.i.payload.strb.eq(mask),
            lines.i.payload.last.eq(1),
        ]

        oldest = pending.o.payload
        completions = completion_queue(m, self.parameters, oldest.owner, transfers(pending.o), self.events)
        failed = transfers(responses.o) & responses.o.payload.resp.any()
        m.d.comb += [
            pending.o.ready.eq(completions.i.ready & (~oldest.used_bus | responses.o.valid)),
            responses.o.ready.eq(transfers(pending.o) & oldest.used_bus),
            self.fault.eq(fault(m, failed, SmError.BUS_ERROR.value, QUEUES.index("store"), oldest.owner.index, "why")),
            self.busy.eq(pending.o.valid | completions.busy),
        ]
