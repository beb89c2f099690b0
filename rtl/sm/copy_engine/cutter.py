"""From copy commands to transfers."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.data import View
from amaranth.lib.wiring import In, Out

from ....common.parameters.sm import SmParameters
from ....common.parameters.tma import MAX_RANK, TmaError
from ....common.sm_interface import GROUP_ROWS, LINE_BYTES, QUEUES, SmError
from ...arithmetic.adders import add, increment, sum_exceeds
from ...tma import Tma
from ...tma.layouts import DESCRIPTOR, FETCH, INSTRUCTION
from ...toolkit.part import Part
from ...toolkit.pipeline import named, new_signal
from ...toolkit.routing import join
from ...toolkit.streams import Queue, sink, source, struct, transfers
from ..faults import FAULT, fault
from ..layouts import ADDRESS_BITS, COMMANDS, INDEX_BITS
from ..tiles import CHUNK_LOG2, LINE_LOG2
from .transfers import TRANSFER

COPY = struct(command=COMMANDS["load"], index=INDEX_BITS, is_store=1)
_JOB = struct(smem=ADDRESS_BITS, barrier=8, index=INDEX_BITS, is_store=1)
_TMA_STAGES = 12
"""The copies that `tma` can hold besides those that wait for descriptors, with room to spare."""


class Cutter(Part):
    """Runs each copy through `tma`, and turns each piece into one transfer, or two if it crosses a global line."""

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = parameters
        members = {
            "i": sink(COPY),
            "fetch": source(FETCH),
            "descriptor": sink(DESCRIPTOR),
            "descriptor_failed": In(1),
            "loads": source(TRANSFER),
            "stores": source(TRANSFER),
            "fault": Out(FAULT),
            "loading": Out(1),
            "storing": Out(1),
        }
        super().__init__(members, key=(parameters.copy_unit, parameters.smem_bytes))

    def build(self, m: Module) -> None:
        unit, copy = self.parameters.copy_unit, self.i.payload
        m.submodules.tma = tma = Tma(unit)
        m.submodules.jobs = jobs = Queue(_JOB, unit.lookahead + _TMA_STAGES)
        # Memory answers in order, so a descriptor that had to wait for `tma` would hold up the data behind it.
        m.submodules.descriptors = descriptors = Queue(DESCRIPTOR, unit.lookahead)
        join(m, tma.fetch, self.fetch)
        join(m, self.descriptor, descriptors.i)
        join(m, descriptors.o, tma.descriptor)
        m.d.comb += [
            self.i.ready.eq(tma.i.ready & jobs.i.ready),
            tma.i.valid.eq(self.i.valid & jobs.i.ready),
            *(tma.i.payload[name].eq(copy.command[name]) for name in INSTRUCTION.members),
            jobs.i.valid.eq(transfers(self.i)),
            *(jobs.i.payload[name].eq(copy.command[name]) for name in ("smem", "barrier")),
            *(jobs.i.payload[name].eq(copy[name]) for name in ("index", "is_store")),
        ]

        piece, job = tma.o.payload, jobs.o.payload
        done_bytes, second = new_signal(ADDRESS_BITS, "done_bytes"), new_signal(1, "second")
        length = named(m, piece.fill_before + piece.read_bytes + piece.fill_after, "length", range(LINE_BYTES + 1))
        # A copy starts at a line of SMEM, and a piece that crosses none ends in the line that it starts in.
        smem_bytes = self.parameters.smem_bytes
        lines = [each[LINE_LOG2 : smem_bytes.bit_length()] for each in (job.smem, done_bytes)]
        smem = named(m, Cat(done_bytes[:LINE_LOG2], add(m, lines[0], lines[1], "line", len(lines[0]))), "smem")
        beyond = sum_exceeds(m, lines[0], lines[1], smem_bytes // LINE_BYTES - 1, "beyond")
        beyond |= job.smem[smem_bytes.bit_length() :].any()
        bad = named(m, beyond | self._is_bad(piece, smem, length), "bad")
        transfer, ends_piece = self._cut(m, piece, smem, length, second)
        sent = named(m, transfers(self.loads) | transfers(self.stores), "sent")
        m.d.comb += [
            transfer.owner.index.eq(job.index),
            transfer.owner.barrier.eq(job.barrier),
            transfer.owner.last.eq(piece.last & ends_piece),
            transfer.owner.box_bytes.eq(add(m, done_bytes, length, "box_bytes", ADDRESS_BITS)),
            tma.o.ready.eq(sent & ends_piece),
            jobs.o.ready.eq(sent & transfer.owner.last),
        ]
        with m.If(sent):
            m.d.sync += second.eq(~ends_piece)
        with m.If(transfers(tma.o)):
            m.d.sync += done_bytes.eq(Mux(piece.last, 0, transfer.owner.box_bytes))

        for is_store, (output, busy) in enumerate([(self.loads, self.loading), (self.stores, self.storing)]):
            count = new_signal(range(jobs.depth + 1), f"jobs{is_store}")
            enters, leaves = (transfers(end) & (end.payload.is_store == is_store) for end in (jobs.i, jobs.o))
            m.d.sync += count.eq(count + enters - leaves)
            m.d.comb += [
                output.valid.eq(tma.o.valid & ~bad & (job.is_store == is_store)),
                output.payload.eq(transfer),
                busy.eq(count != 0),
            ]
        self._report(m, tma.o.valid & bad, piece, job)

    def _is_bad(self, piece: View, smem: Value, length: Value) -> Value:
        return (
            piece.error.any()
            | (length | piece.address | piece.fill_before)[:CHUNK_LOG2].any()
            | (length[CHUNK_LOG2:] > GROUP_ROWS - smem[CHUNK_LOG2:LINE_LOG2])
        )

    def _cut(self, m: Module, piece: View, smem: Value, length: Value, second: Value) -> tuple[View, Value]:
        """The piece's first or `second` transfer, and whether no other follows."""
        start = smem[:LINE_LOG2]
        data_start = named(m, start + piece.fill_before, "data_start")
        room = named(m, LINE_BYTES - piece.address[:LINE_LOG2], "room", range(LINE_BYTES + 1))
        ends = named(m, second | (piece.read_bytes <= room), "ends_piece")
        low = named(m, Mux(second, data_start + room, start), "low")[CHUNK_LOG2:LINE_LOG2]
        high = named(m, Mux(ends, start + length, data_start + room), "high")[CHUNK_LOG2 : LINE_LOG2 + 1]
        transfer = new_signal(TRANSFER, "transfer")
        m.d.comb += [
            transfer.global_line.eq(increment(m, piece.address[LINE_LOG2:], second, "global_line")),
            transfer.span.smem_line.eq(smem[LINE_LOG2:]),
            transfer.span.chunks.eq((1 << high) - (1 << low)),
            transfer.span.first.eq(Mux(second, low, data_start[CHUNK_LOG2:])),
            transfer.span.turn.eq(piece.address[CHUNK_LOG2:LINE_LOG2] - data_start[CHUNK_LOG2:]),
            transfer.span.bytes.eq(Mux(second, piece.read_bytes - room, Mux(ends, piece.read_bytes, room))),
        ]
        return transfer, ends

    def _report(self, m: Module, stopped: Value, piece: View, job: View) -> None:
        """A descriptor that the bus could not bring reaches `tma` as zeros, and comes back as a bad rank.

        Descriptors arrive in the order of their first use, so the first bad one is the one that stops a copy.
        """
        bus_failed, spoilt = new_signal(1, "bus_failed"), new_signal(1, "spoilt")
        rank = self.descriptor.payload.rank
        with m.If(transfers(self.descriptor) & ~spoilt & ((rank == 0) | (rank > MAX_RANK))):
            m.d.sync += [spoilt.eq(1), bus_failed.eq(self.descriptor_failed)]
        by_bus = bus_failed & (piece.error == TmaError.BAD_RANK.value)
        error = Mux(by_bus, SmError.BUS_ERROR.value, SmError.BAD_COPY.value)
        queue = Mux(job.is_store, QUEUES.index("store"), QUEUES.index("load"))
        m.d.comb += self.fault.eq(fault(m, stopped, error, queue, job.index, "why"))
