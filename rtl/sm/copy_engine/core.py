"""The copy engine as a whole."""

from amaranth.hdl import Module
from amaranth.lib import stream
from amaranth.lib.wiring import In, Member, Out

from ....common.parameters.sm import SmParameters
from ...toolkit.part import Part
from ...toolkit.routing import add_with_reset, join, merge
from ...toolkit.streams import sink, source
from ..barriers import EVENT
from ..faults import FAULT, first_fault
from ..layouts import AXI_REQUESTS, AXI_RESPONSES, COMMANDS, INDEX_BITS, LINE
from ..shared_memory import SMEM_READ, SMEM_WRITE
from ..tiles import LINE_LOG2
from .cutter import COPY, Cutter
from .loader import Loader
from .storer import Storer

AXI_MEMBERS: dict[str, Member] = {
    **{channel: source(payload) for channel, payload in AXI_REQUESTS.items()},
    **{channel: sink(payload) for channel, payload in AXI_RESPONSES.items()},
}


class CopyEngine(Part):
    """Loads and stores, which share one `tma` and so one row a cycle. Each array has the loads' entry first.

    `flush` forgets the copies and descriptors that it holds, but lets every transaction on the bus end.
    """

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = parameters
        members = {
            "i": sink(COMMANDS["load"]).array(2),
            "index": In(INDEX_BITS).array(2),
            "refused": Out(1).array(2),
            "busy": Out(1).array(2),
            "events": source(EVENT).array(2),
            "flush": In(1),
            "fault": Out(FAULT),
            "smem_read": source(SMEM_READ),
            "smem_data": In(LINE),
            "smem_write": source(SMEM_WRITE),
            **AXI_MEMBERS,
        }
        super().__init__(members, key=parameters)

    def build(self, m: Module) -> None:
        cutter = add_with_reset(m, "cutter", Cutter(self.parameters), self.flush)
        m.submodules.loader = loader = Loader(self.parameters)
        m.submodules.storer = storer = Storer(self.parameters)

        copies = [stream.Signature(COPY).create(path=(name,)) for name in ("load", "store")]
        for is_store, (commands, copy) in enumerate(zip(self.i, copies, strict=True)):
            command = commands.payload
            m.d.comb += [
                self.refused[is_store].eq((command.smem | command.descriptor_address)[:LINE_LOG2].any()),
                copy.valid.eq(commands.valid),
                commands.ready.eq(copy.ready),
                copy.payload.command.eq(command),
                copy.payload.index.eq(self.index[is_store]),
                copy.payload.is_store.eq(is_store),
            ]
        merge(m, copies, cutter.i)

        for sender, receiver in [
            (cutter.fetch, loader.fetch),
            (loader.descriptor, cutter.descriptor),
            (cutter.loads, loader.i),
            (loader.ar, self.ar),
            (self.r, loader.r),
            (loader.smem_write, self.smem_write),
            (loader.events, self.events[0]),
            (cutter.stores, storer.i),
            (storer.smem_read, self.smem_read),
            (storer.aw, self.aw),
            (storer.w, self.w),
            (self.b, storer.b),
            (storer.events, self.events[1]),
        ]:
            join(m, sender, receiver)
        m.d.comb += [
            cutter.descriptor_failed.eq(loader.descriptor_failed),
            storer.smem_data.eq(self.smem_data),
            self.busy[0].eq(cutter.loading | loader.busy),
            self.busy[1].eq(cutter.storing | storer.busy),
            self.fault.eq(first_fault([loader.fault, storer.fault, cutter.fault])),
        ]
