"""The head's keys and values, banked so that a tensor core's whole B operand is one read."""

from amaranth.hdl import Module, Mux
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline
from ..toolkit.streams import array


class BankedRows(Part):
    """Rows are written one at a time. A read gives one slice of each of `banks` neighbouring rows, a cycle later.

    Rows from `length` on read as zero, so what an earlier head left there never reaches a multiplier.
    """

    def __init__(self, *, rows: int, banks: int, slices: int, slice_bits: int) -> None:
        self.banks, self.groups = banks, -(-rows // banks)
        members = {
            "length": In(range(rows + 1)),
            "append": In(1),
            "row": In(array(slice_bits, slices)),
            "read": In(1),
            "group": In(rows.bit_length() + 1),
            "slice": In(range(max(2, slices))),
            "data": Out(array(slice_bits, banks)),
        }
        super().__init__(members, key=(rows, banks, slices, slice_bits))

    def build(self, m: Module) -> None:
        pipe = Pipeline(m, self.read)
        which, bank_bits = pipe.reg(self.slice, "which"), (self.banks - 1).bit_length()
        for bank in range(self.banks):
            m.submodules[f"bank{bank}"] = memory = Memory(
                shape=self.row.shape().size, depth=max(2, self.groups), init=[]
            )
            write, read = memory.write_port(), memory.read_port(domain="comb")
            present = pipe.reg(self.group.shift_left(bank_bits) + bank < self.length, f"present{bank}")
            row = pipe.reg(read.data, f"row{bank}", self.row.shape())
            m.d.comb += [
                write.addr.eq(self.length[bank_bits:]),
                write.data.eq(self.row),
                write.en.eq(self.append & (self.length[:bank_bits] == bank)),
                read.addr.eq(self.group),
                self.data[bank].eq(Mux(present, row[which], 0)),
            ]
