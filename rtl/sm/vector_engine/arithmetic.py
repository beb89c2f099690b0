"""The `Vector` command as a whole. All of its timing is decided here, in both builds."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.data import View
from amaranth.lib.wiring import In, Out

from ....common.parameters.sm import SmParameters
from ....common.vector_interface import Finish
from ...toolkit.part import Part
from ...toolkit.pipeline import Pipeline, named, new_signal
from ...toolkit.routing import join, pick, wire
from ...toolkit.streams import counter, sink, source
from ..layouts import COMMANDS
from ..tensor_memory import PLACE, WORD, bands_for, side_write_layout
from .reader import OPERAND_SLOTS, Reader
from .slice import ISSUE, RESULT, Slice, timing_of
from .walk import JOB, SEGMENT_LOG2, Segments
from .writer import RESULT_SLOTS, Writer


class VectorArithmetic(Part):
    """Takes a command once its last result is in tensor memory.

    Tensor memory gives words of eight rows, and the units want rows. So a block of 8 rows by 32 columns passes through
    a buffer on each side, and between them goes through every slice as eight segments, one for each row.
    """

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = p = parameters
        members = {
            "i": sink(COMMANDS["vector"]),
            "tmem_read": source(PLACE),
            "tmem_data": In(WORD).array(p.arrays),
            "tmem_write": source(side_write_layout(p.arrays)),
            "results": Out(WORD).array(p.arrays),
        }
        super().__init__(members, key=p)

    def build(self, m: Module) -> None:
        p = self.parameters
        m.submodules.reader = reader = Reader()
        m.submodules.writer = writer = Writer(p.arrays)
        running = new_signal(1, "running")
        starts = named(m, self.i.valid & ~running, "starts")
        m.d.sync += running.eq(self.i.valid & ~self.i.ready)
        job = self._job(m, starts)
        join(m, reader.tmem_read, self.tmem_read)
        join(m, writer.tmem_write, self.tmem_write)

        issue, result = new_signal(ISSUE, "issue"), new_signal(RESULT, "result")
        issued = self._issue(m, job, reader.present & writer.room, issue)
        finished = self._finish(m, job, issue.valid, running, result)
        m.d.comb += [
            reader.job.eq(job),
            reader.starts.eq(starts),
            reader.used.eq(issued),
            writer.job.eq(job),
            writer.issued.eq(issued),
            writer.finished.eq(finished),
            self.i.ready.eq(writer.ends),
        ]
        for array in range(p.arrays if p.exact else 0):
            m.submodules[f"slice{array}"] = part = Slice(p)
            wire(m, reader, part, "fill")
            wire(m, writer, part, "drain")
            m.d.comb += [
                part.job.eq(job),
                part.running.eq(running),
                part.array.eq(array),
                part.issue.eq(issue),
                part.result.eq(result),
                part.operands.eq(self.tmem_data[array]),
                self.results[array].eq(part.results),
            ]

    def _job(self, m: Module, starts: Value) -> View:
        command, job = self.i.payload, new_signal(JOB, "next_job")
        m.d.comb += [
            *(job[name].eq(command[name]) for name in JOB.members if name in COMMANDS["vector"].members),
            job.last_segment.eq((command.columns - 1)[SEGMENT_LOG2:]),
            job.last_band.eq(bands_for(self.parameters, command.rows) - 1),
        ]
        return Pipeline(m, starts).reg(job, "job", reset=True)

    def _issue(self, m: Module, job: View, may_issue: Value, issue: View) -> Value:
        """Sends a segment as often as the slowest unit on its way can take one. Returns whether a block ends."""
        pauses = [timing_of(self.parameters, finish).interval_cycles - 1 for finish in Finish]
        pause = new_signal(range(max(pauses) + 2), "pause")
        m.d.sync += pause.eq(Mux(issue.valid, pick(job.finish, pauses), pause - pause.any()))
        at = Segments(m, job, issue.valid, "issued")
        slot, _ = counter(m, OPERAND_SLOTS, at.ends_block, "operand_slot")
        m.d.comb += [
            issue.valid.eq(may_issue & (pause == 0)),
            issue.slot.eq(slot),
            issue.band_slot.eq(at.band),
            issue.row.eq(at.row),
            issue.segment.eq(at.segment),
        ]
        return at.ends_block

    def _finish(self, m: Module, job: View, issues: Value, running: Value, result: View) -> Value:
        """Follows each segment through its unit. Returns whether a block's last result comes out."""
        latencies = [timing_of(self.parameters, finish).latency_cycles for finish in Finish]
        ages = new_signal(max(latencies), "ages")
        # The next command may look further along the line, and must not find this one's segments there.
        m.d.sync += ages.eq(Mux(running, Cat(issues, ages), 0))
        at = Segments(m, job, result.valid, "finished")
        slot, _ = counter(m, RESULT_SLOTS, at.ends_block, "result_slot")
        m.d.comb += [
            result.valid.eq(running & pick(job.finish, [ages[latency - 1] for latency in latencies])),
            result.slot.eq(slot),
            result.row.eq(at.row),
        ]
        return at.ends_block
