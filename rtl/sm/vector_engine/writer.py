"""The writes of a `Vector` command."""

from amaranth.hdl import Cat, Const, Module, Mux
from amaranth.lib.wiring import In, Out

from ....common.vector_interface import SEGMENT_COLUMNS
from ...toolkit.part import Part
from ...toolkit.pipeline import Pipeline, named, new_signal
from ...toolkit.routing import first_set, lowest_bit
from ...toolkit.streams import source, struct, transfers
from ..tensor_memory import CHUNK_COLUMNS, WORD_COLUMNS_LOG2, side_write_layout
from .walk import (
    CHUNK_COLUMNS_LOG2,
    JOB,
    SEGMENT_WORDS,
    WORD_ORDER,
    Blocks,
    arrays_in,
    by_finish,
    result_chunks,
)

RESULT_SLOTS = 16
"""The units cannot stall, so a block is issued only if it has a slot. This many cover the longest pipeline."""
DRAIN = struct(takes=1, slot=range(RESULT_SLOTS), buffer=range(SEGMENT_WORDS + 1))
"""`takes` reads a slot of the slices' buffers. `buffer` is the word being written, and after those the row's chunk."""


class Writer(Part):
    """Writes each finished block to tensor memory, a word a cycle. `ends` comes once the job's last is written."""

    def __init__(self, arrays: int) -> None:
        self.arrays = arrays
        members = {
            "job": In(JOB),
            "issued": In(1),
            "room": Out(1),
            "finished": In(1),
            "drain": Out(DRAIN),
            "tmem_write": source(side_write_layout(arrays)),
            "ends": Out(1),
        }
        super().__init__(members, key=arrays)

    def build(self, m: Module) -> None:
        job, write, takes = self.job, self.tmem_write.payload, self.drain.takes
        promised, whole, taken = (new_signal(range(2 * RESULT_SLOTS), name) for name in ("promised", "whole", "taken"))
        m.d.sync += [promised.eq(promised + self.issued), whole.eq(whole + self.finished), taken.eq(taken + takes)]

        at, pipe = Blocks(m, job, takes, "write"), Pipeline(m, takes)
        chunks = named(m, result_chunks(job, at.chunks), "chunks")
        chunks_before = result_chunks(job, at.segment * (SEGMENT_COLUMNS // CHUNK_COLUMNS))
        first = pipe.reg(job.d[CHUNK_COLUMNS_LOG2:] + chunks_before, "first_chunk")
        held_chunks, is_last = pipe.reg(chunks, "held_chunks"), pipe.reg(at.is_last, "is_last", reset=True)
        # For each write that a block can have: its buffer, whether it is needed, its word and its halves.
        writes = [
            (word, 2 * word < chunks, first[1:] + word, Mux(first[0], 2, Cat(1, 2 * word + 1 < held_chunks)))
            for word in WORD_ORDER
        ]
        has_row_result = at.ends_row & by_finish(job, lambda output: output.per_row)
        writes.append((SEGMENT_WORDS, has_row_result, job.row_d[WORD_COLUMNS_LOG2:], Const(1)))

        left = new_signal(len(writes), "left")
        then_left = named(m, left & ~Mux(transfers(self.tmem_write), lowest_bit(left), 0), "then_left")
        m.d.sync += left.eq(Mux(takes, Cat(needed for _, needed, _, _ in writes), then_left))
        buffer, word, halves = (first_set([(left[n], each[i]) for n, each in enumerate(writes)]) for i in (0, 2, 3))
        m.d.comb += [
            self.room.eq((promised ^ taken) != RESULT_SLOTS),
            takes.eq((whole != taken) & (then_left == 0)),
            self.drain.slot.eq(taken),
            self.drain.buffer.eq(buffer),
            self.tmem_write.valid.eq(left.any()),
            write.place.band.eq(pipe.reg(at.band, "band")),
            write.place.column_word.eq(word),
            write.arrays.eq(pipe.reg(arrays_in(job, at.band, self.arrays), "arrays")),
            write.halves.eq(halves),
            self.ends.eq(is_last & left.any() & (then_left == 0)),
        ]
