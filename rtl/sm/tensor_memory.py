"""Tensor memory."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import stream
from amaranth.lib.data import StructLayout, View
from amaranth.lib.wiring import In, Out

from ...common.parameters.sm import SmParameters
from ...common.sm_interface import GROUP_ROWS, TMEM_WORD_COLUMNS
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named
from ..toolkit.routing import merge
from ..toolkit.sram import Sram
from ..toolkit.streams import array, sink, struct

WORD = array(32, GROUP_ROWS, TMEM_WORD_COLUMNS)
"""Eight columns of a group of lanes. Groups are dealt to the arrays in turn, and one round is a band."""
PLACE = struct(band=4, column_word=9)
"""One word of each array."""
CHUNK_COLUMNS = TMEM_WORD_COLUMNS // 2
WORD_COLUMNS_LOG2 = TMEM_WORD_COLUMNS.bit_length() - 1


def side_write_layout(arrays: int) -> StructLayout:
    """Which arrays' words are written, and which of their two chunks of columns."""
    return struct(place=PLACE, arrays=arrays, halves=2)


def columns_are_bad(parameters: SmParameters, first: Value, count: Value) -> Value:
    """Operands and results start at a word, and end inside the memory."""
    return (first & (TMEM_WORD_COLUMNS - 1)).any() | (first + count > parameters.tmem_columns)


def bands_of(parameters: SmParameters) -> int:
    return parameters.lanes // (GROUP_ROWS * parameters.arrays)


def bands_for(parameters: SmParameters, rows: Value) -> Value:
    """The bands that these many rows reach into."""
    band_rows = GROUP_ROWS * parameters.arrays
    return (rows + band_rows - 1).shift_right(band_rows.bit_length() - 1)


def columns_per_enable(parameters: SmParameters) -> int:
    """The narrowest write is a row of an array's result, or a chunk."""
    return min(parameters.tensor_core.cols, CHUNK_COLUMNS)


def enables_per_word(parameters: SmParameters) -> int:
    return GROUP_ROWS * TMEM_WORD_COLUMNS // columns_per_enable(parameters)


def half_of(word: View, half: int) -> Value:
    """One chunk from each lane of a word."""
    return Cat(lane[half * CHUNK_COLUMNS : (half + 1) * CHUNK_COLUMNS] for lane in word)


class TensorMemory(Part):
    """Two banks for each array, which hold the even and the odd words of columns.

    The arrays read and write their accumulators without waiting. Operand reads and the vector engine use the side
    ports, which get whichever bank the arrays leave free. Data follows a read by one cycle.
    """

    def __init__(self, parameters: SmParameters, *, side_readers: int) -> None:
        self.parameters = p = parameters
        members = {
            "read": In(1),
            "read_place": In(PLACE),
            "accumulators": Out(WORD).array(p.arrays),
            "write": In(1),
            "write_place": In(PLACE),
            "write_enables": In(enables_per_word(p)).array(p.arrays),
            "results": In(WORD).array(p.arrays),
            "side_reads": sink(PLACE).array(side_readers),
            "side_data": Out(WORD).array(p.arrays),
            "side_write": sink(side_write_layout(p.arrays)),
            "side_words": In(WORD).array(p.arrays),
        }
        super().__init__(members, key=(p.arrays, p.lanes, p.tmem_columns, columns_per_enable(p), side_readers))

    def build(self, m: Module) -> None:
        p, moved = self.parameters, self.side_write.payload
        side_read = stream.Signature(PLACE).create(path=("side_read",))
        merge(m, self.side_reads, side_read)
        read_bank, side_bank = self.read_place.column_word[0], side_read.payload.column_word[0]
        write_bank, moved_bank = self.write_place.column_word[0], moved.place.column_word[0]
        m.d.comb += [
            side_read.ready.eq(~self.read | (read_bank != side_bank)),
            self.side_write.ready.eq(~self.write | (write_bank != moved_bank)),
        ]
        pipe = Pipeline(m, 1)
        read_from, side_from = pipe.reg(read_bank, "read_from"), pipe.reg(side_bank, "side_from")
        per_chunk = CHUNK_COLUMNS // columns_per_enable(p)
        moved_enables = Cat(half.replicate(per_chunk) for half in moved.halves).replicate(GROUP_ROWS)

        bands = bands_of(p)
        band_bits, depth = bands.bit_length() - 1, bands * p.tmem_columns // (2 * TMEM_WORD_COLUMNS)
        banks = [[Sram(WORD.size, depth, enables_per_word(p)) for _ in range(2)] for _ in range(p.arrays)]
        for odd in range(2):
            reads = named(m, self.read & (read_bank == odd), f"reads{odd}")
            writes = named(m, self.write & (write_bank == odd), f"writes{odd}")
            read_at = named(m, Mux(reads, self.read_place, side_read.payload), f"read_at{odd}", PLACE)
            write_at = named(m, Mux(writes, self.write_place, moved.place), f"write_at{odd}", PLACE)
            for number in range(p.arrays):
                m.submodules[f"array{number}_bank{odd}"] = bank = banks[number][odd]
                moves = self.side_write.valid & (moved_bank == odd) & moved.arrays[number]
                m.d.comb += [
                    bank.read_enable.eq(reads | (side_read.valid & (side_bank == odd))),
                    bank.read_address.eq(Cat(read_at.band[:band_bits], read_at.column_word[1:])),
                    bank.write_enable.eq(Mux(writes, self.write_enables[number], Mux(moves, moved_enables, 0))),
                    bank.write_address.eq(Cat(write_at.band[:band_bits], write_at.column_word[1:])),
                    bank.write_data.eq(Mux(writes, self.results[number], self.side_words[number])),
                ]
        for number, (even, odd) in enumerate(banks):
            m.d.comb += [
                self.accumulators[number].eq(Mux(read_from, odd.read_data, even.read_data)),
                self.side_data[number].eq(Mux(side_from, odd.read_data, even.read_data)),
            ]
