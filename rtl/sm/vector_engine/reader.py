"""The reads of a `Vector` command."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from ....common.vector_interface import SOFTMAXES, OperandKind
from ...toolkit.part import Part
from ...toolkit.pipeline import Pipeline, named, new_signal
from ...toolkit.routing import first_set, lowest_bit
from ...toolkit.streams import array, source, struct, transfers
from ..tensor_memory import PLACE, WORD_COLUMNS_LOG2
from .walk import JOB, SEGMENT_WORDS, WORD_ORDER, Blocks, b_is, is_finish

OPERAND_SLOTS = 4
"""The blocks that may have been read and not yet issued."""
SLOT = range(OPERAND_SLOTS)
FILL = struct(a=array(1, SEGMENT_WORDS), b=array(1, SEGMENT_WORDS), per_row=1, floor=1, slot=SLOT, band_slot=SLOT)
"""Which buffer takes the word that tensor memory gives in this cycle. A row's values have a slot for each band."""


class Reader(Part):
    """Reads each block's operands into the slices' buffers, a word a cycle, as long as they have a free slot."""

    def __init__(self) -> None:
        members = {
            "job": In(JOB),
            "starts": In(1),
            "tmem_read": source(PLACE),
            "fill": Out(FILL),
            "present": Out(1),
            "used": In(1),
        }
        super().__init__(members, key=())

    def build(self, m: Module) -> None:
        job, pipe = self.job, Pipeline(m, 1)
        reading, ends_block = new_signal(1, "reading"), new_signal(1, "ends_block")
        at = Blocks(m, job, ends_block, "read")
        with m.If(self.starts | (ends_block & at.is_last)):
            m.d.sync += reading.eq(self.starts)

        # For each read that a block can have: the buffer that it fills, whether it is needed, and its word.
        fill = new_signal(FILL, "next_fill")
        reads: list[tuple[Value, Value, Value]] = [
            (fill.floor, at.begins_row & is_finish(job, *SOFTMAXES), job.row_d[WORD_COLUMNS_LOG2:]),
            (fill.per_row, at.begins_row & b_is(job, OperandKind.PER_ROW), job.b[WORD_COLUMNS_LOG2 : len(job.d)]),
        ]
        operands = [(fill.a, 1, job.column), (fill.b, b_is(job, OperandKind.COLUMNS), job.b[: len(job.d)])]
        for words in (WORD_ORDER[:2], WORD_ORDER[2:]):
            for buffers, is_read, column in operands:
                first = column[WORD_COLUMNS_LOG2:] + at.segment * SEGMENT_WORDS
                reads += [(buffers[word], is_read & (2 * word < at.chunks), first + word) for word in words]

        done = new_signal(len(reads), "done")
        left = named(m, Cat(needed for _, needed, _ in reads) & ~done, "left")
        chosen = named(m, lowest_bit(left), "chosen")
        begun, whole, freed = (new_signal(range(2 * OPERAND_SLOTS), name) for name in ("begun", "whole", "freed"))
        taken = transfers(self.tmem_read)
        m.d.comb += [
            self.tmem_read.valid.eq(reading & ((begun ^ freed) != OPERAND_SLOTS)),
            self.tmem_read.payload.band.eq(at.band),
            self.tmem_read.payload.column_word.eq(first_set([(left[n], read[2]) for n, read in enumerate(reads)])),
            ends_block.eq(taken & (left == chosen)),
            *(buffer.eq(taken & chosen[n]) for n, (buffer, _, _) in enumerate(reads)),
            fill.slot.eq(begun),
            fill.band_slot.eq(at.band),
            self.fill.eq(pipe.reg(fill, "filling", reset=True)),
            self.present.eq(whole != freed),
        ]
        m.d.sync += [begun.eq(begun + ends_block), whole.eq(begun), freed.eq(freed + self.used)]
        with m.If(taken):
            m.d.sync += done.eq(Mux(ends_block, 0, done | chosen))
