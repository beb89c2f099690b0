"""The decoder that stands in front of the FP8 core's B inputs, and turns indices into weights."""

from math import ceil, gcd

from amaranth.hdl import Module
from amaranth.lib.wiring import In, Out

from ...common.formats import E4M3, LUT_ENTRIES, LUT_INDEX_BITS, LUT_TILE_K, LUT_TILE_ROWS
from ..toolkit.part import Part
from ..toolkit.streams import array


def columns_per_table(cols: int) -> int:
    """A table serves eight columns. An array whose width is no multiple of eight takes it in smaller runs."""
    return gcd(cols, LUT_TILE_ROWS)


def tables_along(k: int) -> int:
    """A table serves 64 of K. A shorter beat brings the table that it lies under."""
    return ceil(k / LUT_TILE_K)


class LutDecoder(Part):
    """The E4M3 codes of one column of B: each index picks from the table for its 64 of K. Combinational.

    It sits at the array's edge, so the cells are those of the FP8 core, and its cost grows with cols alone.
    """

    def __init__(self, k: int) -> None:
        members = {
            "indices": In(array(LUT_INDEX_BITS, k)),
            "tables": In(array(E4M3.bits, tables_along(k), LUT_ENTRIES)),
            "codes": Out(array(E4M3.bits, k)),
        }
        super().__init__(members, key=k)

    def build(self, m: Module) -> None:
        for position, index in enumerate(self.indices):
            m.d.comb += self.codes[position].eq(self.tables[position // LUT_TILE_K][index])
