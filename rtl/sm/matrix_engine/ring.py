"""The buffers of the operand collector."""

from typing import NamedTuple

from amaranth.hdl import Module, Mux
from amaranth.lib.wiring import In, Out

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import CHUNK_BYTES, GROUP_ROWS
from ...toolkit.part import Part
from ...toolkit.pipeline import Pipeline, named, new_signal
from ...toolkit.sram import Sram
from ...toolkit.streams import struct
from ..layouts import LINE
from ..tensor_memory import bands_of

REQUEST = struct(replace=1, words=6, index=6)
"""`replace` lets go of the operand in use, and goes on to the next, which has `words` words."""
_A_SLOTS = 4
"""A pair's short instructions need this many operands in hand to cover the link's latency."""


class RingShape(NamedTuple):
    parts: int
    """The groups of chunks that make a word."""
    words: int


def most_a_chunks(p: SmParameters) -> int:
    return p.a_bytes(sparse=p.tensor_core.sparse) // CHUNK_BYTES


def ring_shapes(p: SmParameters) -> dict[str, RingShape]:
    """A word of A or of its scales holds a band, and one of B or of its scales a group.

    Each ring has room for two of its largest operands, so the next can arrive while one is in use.
    """
    most_groups = 1 << (p.max_n // GROUP_ROWS - 1).bit_length()
    shapes = {
        "a": RingShape(p.arrays * most_a_chunks(p), _A_SLOTS * bands_of(p)),
        "b": RingShape(p.b_bytes(sparse=p.tensor_core.sparse) // CHUNK_BYTES, 2 * most_groups),
    }
    if p.pair:
        shapes["partner_b"] = RingShape(p.k_chunks, most_groups)
    if p.datapath.scales:
        shapes["a_scales"] = RingShape(p.arrays, 4 * bands_of(p))
        shapes["b_scales"] = RingShape(1, 2 * most_groups)
    return shapes


class OperandRing(Part):
    """A ring of operands, whose words can be read in any order, and again, as soon as each is whole.

    `fill` names parts of the next word while there is `room`, and their `fill_data` comes a cycle later.
    `data` follows a read by one cycle.
    """

    def __init__(self, shape: RingShape) -> None:
        self.shape = shape
        members = {
            "fill": In(shape.parts),
            "ends_word": In(1),
            "fill_data": In(LINE).array(shape.parts),
            "room": Out(1),
            "request": In(REQUEST),
            "present": Out(1),
            "read": In(1),
            "data": Out(LINE).array(shape.parts),
        }
        super().__init__(members, key=shape)

    def build(self, m: Module) -> None:
        # Pointers count to twice the size, which tells a full ring from an empty one.
        bits, request = self.shape.words.bit_length(), self.request
        tail, base, following = (new_signal(bits, name) for name in ("tail", "base", "following"))
        pipe = Pipeline(m, 1)
        filling, filled_at = pipe.reg(self.fill, "filling", reset=True), pipe.reg(tail, "filled_at")
        whole = pipe.reg(tail, "whole", reset=True)
        start = named(m, Mux(request.replace, following, base), "start")
        m.d.sync += [tail.eq(tail + (self.fill.any() & self.ends_word)), base.eq(start)]
        with m.If(request.replace):
            m.d.sync += following.eq(following + request.words)
        m.d.comb += [
            self.room.eq((tail - base)[:bits] < self.shape.words),
            self.present.eq((whole - start)[:bits] > request.index),
        ]
        for part in range(self.shape.parts):
            m.submodules[f"part{part}"] = sram = Sram(LINE.size, self.shape.words)
            m.d.comb += [
                sram.write_enable.eq(filling[part]),
                sram.write_address.eq(filled_at),
                sram.write_data.eq(self.fill_data[part]),
                sram.read_enable.eq(self.read),
                sram.read_address.eq(start + request.index),
                self.data[part].eq(sram.read_data),
            ]
