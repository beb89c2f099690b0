"""The one kind of large memory, so that a user can put an SRAM macro in its place."""

from amaranth.hdl import Module
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from .part import Part


class Sram(Part):
    """One read port and one write port, whose enables each cover an equal share of a word.

    `read_data` follows `read_enable` by a cycle and then holds. A word that is being written reads as it was.
    """

    def __init__(self, width: int, depth: int, enables: int = 1) -> None:
        self.width, self.depth, self.enables = width, max(2, depth), enables
        members = {
            "read_enable": In(1),
            "read_address": In(range(self.depth)),
            "read_data": Out(width),
            "write_enable": In(enables),
            "write_address": In(range(self.depth)),
            "write_data": In(width),
        }
        super().__init__(members, key=(width, self.depth, enables))

    def build(self, m: Module) -> None:
        m.submodules.words = words = Memory(shape=self.width, depth=self.depth, init=[])
        read, write = words.read_port(), words.write_port(granularity=self.width // self.enables)
        m.d.comb += [
            read.en.eq(self.read_enable),
            read.addr.eq(self.read_address),
            self.read_data.eq(read.data),
            write.en.eq(self.write_enable),
            write.addr.eq(self.write_address),
            write.data.eq(self.write_data),
        ]
