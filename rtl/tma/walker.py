"""The walk over a tile."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib.data import View

from ...common.parameters.tma import MAX_BOX, MAX_RANK
from ..arithmetic.adders import add
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named, new_signal
from ..toolkit.streams import pipeline_into, sink, source
from .layouts import ALIGNMENT_BITS, MAX_ROW_BYTES, TILE, request_layout
from .setup import clamp


class TileWalker(Part):
    """An odometer that gives a request every cycle, with no gap between rows or between tiles."""

    def __init__(self, request_bytes: int) -> None:
        self.request_bytes = request_bytes
        super().__init__({"i": sink(TILE), "o": source(request_layout(request_bytes))}, key=request_bytes)

    def build(self, m: Module) -> None:
        busy = new_signal(1, "busy")
        tile = new_signal(TILE, "tile", reset_less=True)
        pipe, request = pipeline_into(m, self.o, start=busy, latency=2)

        # The position counts bytes in dimension 0. Pointer d is the address with all lower dimensions at their start.
        limits = [MAX_ROW_BYTES] + [MAX_BOX] * (MAX_RANK - 1)
        position = [new_signal(range(limit), f"position{d}", reset_less=True) for d, limit in enumerate(limits)]
        pointer = [new_signal(64, f"pointer{d}", reset_less=True) for d in range(MAX_RANK)]
        at_end = [position[0] + self.request_bytes >= tile.row.bytes]
        at_end += [index == outer.last for index, outer in zip(position[1:], tile.outer, strict=True)]
        last = named(m, Cat(at_end).all() | tile.error.any(), "last")

        strides = [self.request_bytes] + [outer.stride_units << ALIGNMENT_BITS for outer in tile.outer]
        next_pointers = [add(m, pointer[d], stride, f"moved{d}", 64) for d, stride in enumerate(strides)]

        m.d.comb += self.i.ready.eq(pipe.advance & (~busy | last))
        with m.If(self.i.ready):
            m.d.sync += [busy.eq(self.i.valid), tile.eq(self.i.payload)]
            m.d.sync += [index.eq(0) for index in position] + [each.eq(self.i.payload.origin) for each in pointer]
        for d, moved in enumerate(next_pointers):
            with m.Elif(pipe.advance & ~at_end[d]):
                m.d.sync += position[d].eq(position[d] + (1 if d else self.request_bytes))
                m.d.sync += [index.eq(0) for index in position[:d]] + [each.eq(moved) for each in pointer[: d + 1]]

        m.d.comb += [
            request.last.eq(pipe.delay(last, 2, "last")),
            request.error.eq(pipe.delay(tile.error, 2, "error")),
        ]
        self._split(pipe, tile, position, pointer[0], request)

    def _split(self, pipe: Pipeline, tile: View, position: list[Signal], address: Value, request: View) -> None:
        """Divide the request's bytes into fill, data and fill."""
        column, *indices = position
        count = range(self.request_bytes + 1)
        within = [(index >= o.low) & (index < o.high) for index, o in zip(indices, tile.outer, strict=True)]
        row_exists = pipe.reg(Cat(within).all(), "row_exists")
        length, low, high = (
            pipe.reg(Mux(tile.error.any(), 0, clamp(tile.row[edge] - column, self.request_bytes)), edge, count)
            for edge in ("bytes", "low", "high")
        )
        end = named(pipe.m, Mux(high < length, high, length), "data_end")
        reads = named(pipe.m, row_exists & (low < end), "reads")
        fields = {
            "address": Mux(reads, add(pipe.m, pipe.reg(address, "piece_address"), low, "data_start", 64), 0),
            "fill_before": Mux(reads, low, length),
            "read_bytes": Mux(reads, end - low, 0),
            "fill_after": Mux(reads, length - end, 0),
        }
        for name, value in fields.items():
            pipe.m.d.comb += request[name].eq(pipe.reg(value, name, request[name].shape()))
