"""Shared memory."""

from collections.abc import Sequence

from amaranth.hdl import Module, Mux, Value, ValueLike
from amaranth.lib import stream
from amaranth.lib.data import View
from amaranth.lib.wiring import Out

from ...common.sm_interface import GROUP_ROWS, LINE_BYTES
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named, tree
from ..toolkit.routing import merge, pick
from ..toolkit.sram import Sram
from ..toolkit.streams import sink, struct
from .layouts import ADDRESS_BITS, CHUNK_BITS, LINE
from .tiles import CHUNK_LOG2, GROUP_LOG2

SMEM_READ = struct(chunk=ADDRESS_BITS - CHUNK_LOG2, pitch=2)
"""Eight chunks, 2 ** `pitch` chunks apart: a line, or one chunk from each row of a group."""
SMEM_WRITE = struct(chunk=ADDRESS_BITS - CHUNK_LOG2, pitch=2, enables=GROUP_ROWS, data=LINE)


class SharedMemory(Part):
    """Eight banks of 16 bytes, with one read and one write a cycle. Earlier ports come first.

    A chunk's bank is its place in its line, XORed with the line's low bits. This is the 128-byte swizzle, and it
    puts the eight chunks of an access into eight banks at every pitch. `data` follows a read by one cycle.
    """

    def __init__(self, size_bytes: int, *, readers: int, writers: int) -> None:
        self.lines = size_bytes // LINE_BYTES
        members = {
            "reads": sink(SMEM_READ).array(readers),
            "data": Out(LINE),
            "writes": sink(SMEM_WRITE).array(writers),
        }
        super().__init__(members, key=(size_bytes, readers, writers))

    def build(self, m: Module) -> None:
        read = stream.Signature(SMEM_READ).create(path=("read",))
        write = stream.Signature(SMEM_WRITE).create(path=("write",))
        merge(m, self.reads, read)
        merge(m, self.writes, write)
        m.d.comb += [read.ready.eq(1), write.ready.eq(1)]

        read_lines, read_banks = _places(m, read.payload, "read")
        write_lines, write_banks = _places(m, write.payload, "write")
        banks = [Sram(CHUNK_BITS, self.lines) for _ in range(GROUP_ROWS)]
        for number, bank in enumerate(banks):
            m.submodules[f"bank{number}"] = bank
            writer = named(m, _at_bank(number, write_banks, range(GROUP_ROWS)), f"writer{number}", GROUP_LOG2)
            m.d.comb += [
                bank.read_enable.eq(read.valid),
                bank.read_address.eq(_at_bank(number, read_banks, read_lines)),
                bank.write_enable.eq(write.valid & write.payload.enables.bit_select(writer, 1)),
                bank.write_address.eq(pick(writer, write_lines)),
                bank.write_data.eq(pick(writer, list(write.payload.data))),
            ]
        for position, bank_number in enumerate(read_banks):
            answering = Pipeline(m, read.valid).reg(bank_number, f"answering{position}")
            m.d.comb += self.data[position].eq(pick(answering, [bank.read_data for bank in banks]))


def _places(m: Module, access: View, name: str) -> tuple[list[Value], list[Value]]:
    """The line and the bank of each of an access's chunks."""
    lines, banks = [], []
    for position in range(GROUP_ROWS):
        chunk = named(m, access.chunk | (position << access.pitch), f"{name}_chunk{position}")
        lines.append(chunk[GROUP_LOG2:])
        banks.append(named(m, chunk[:GROUP_LOG2] ^ lines[-1][:GROUP_LOG2], f"{name}_bank{position}"))
    return lines, banks


def _at_bank(bank: int, banks: list[Value], values: Sequence[ValueLike]) -> Value:
    """The value of the one chunk that lies in this bank."""
    return tree(lambda x, y: x | y, [Mux(each == bank, value, 0) for each, value in zip(banks, values, strict=True)])
