"""From tiles of probabilities to the normalised output."""

from amaranth.hdl import Cat, Module
from amaranth.lib import stream
from amaranth.lib.data import StructLayout
from amaranth.lib.memory import Memory, ReadPort, WritePort
from amaranth.lib.wiring import In, Out

from ...common.formats import BF16, FP32
from ...common.parameters.attention import AttentionParameters
from ..arithmetic.scalar import Multiplier, apply, scale_down
from ..tensor_core import TensorCore
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, new_signal
from ..toolkit.streams import Queue, array, counter, pipeline_into, sink, source, struct, transfers
from .cache import BankedRows
from .scores import tile_note_layout


def weights_layout(p: AttentionParameters) -> StructLayout:
    """Of one row."""
    tile = p.own_softmax.tile
    metadata = array(4, tile // 2 if p.sparse else 0)
    return struct(p=array(16, tile), metadata=metadata, rescale=8, reciprocal=32, final=1)


def output_layout(p: AttentionParameters) -> StructLayout:
    return struct(o=array(32, p.rows, p.cols), overflow=1, last=1)


class ValueStage(Part):
    """O = O x 2^-rescale + P x V for each tile, `cols` dimensions at a time; after the last, O x reciprocal leaves.

    O lives here and not in the tensor core's accumulators, because it must be rescaled between instructions.
    """

    def __init__(self, parameters: AttentionParameters) -> None:
        self.parameters = p = parameters
        self.chunks = p.head_dim // p.cols
        members = {
            "length": In(range(p.max_keys + 1)),
            "overflow": In(1),
            "append": In(1),
            "value_row": In(array(16, p.head_dim)),
            "released": Out(1),
            "notes": sink(tile_note_layout(p)),
            "i": sink(array(weights_layout(p), p.rows)),
            "o": source(output_layout(p)),
        }
        super().__init__(members, key=p)

    def build(self, m: Module) -> None:
        p = self.parameters
        m.submodules.core = core = TensorCore(p.value_core)
        m.submodules.accumulators = accumulators = Memory(shape=array(32, p.rows, p.cols), depth=self.chunks, init=[])
        m.submodules.tiles = tiles = Queue(struct(reciprocals=array(32, p.rows), final=1, overflow=1), 2)
        self._issue(m, core, accumulators.read_port(domain="comb"), tiles.i)
        self._retire(m, core.o, accumulators.write_port(), tiles.o)

    def _issue(self, m: Module, core: TensorCore, read: ReadPort, tiles: stream.Interface) -> None:
        p, rows, beat = self.parameters, list(self.i.payload), core.i.payload
        pipe = Pipeline(m, ~core.i.valid | core.i.ready)
        go = new_signal(1, "go")
        chunk, last_chunk = counter(m, self.chunks, go, "chunk")
        # Results return in order, so with fewer than `chunks` under way this chunk's last one is home.
        under_way = new_signal(range(self.chunks + 1), "under_way")
        m.d.sync += under_way.eq(under_way + go - transfers(core.o))

        m.submodules.values = values = BankedRows(
            rows=p.max_keys, banks=p.tile_keys, slices=self.chunks, slice_bits=16 * p.cols
        )
        carried = Cat(scale_down(x, row.rescale) for row, sums in zip(rows, read.data, strict=True) for x in sums)
        choice = p.value_core.datapath.arithmetic.formats.index(BF16)
        m.d.comb += [
            go.eq(self.i.valid & pipe.advance & (under_way < self.chunks) & ((chunk != 0) | tiles.ready)),
            *(queue.ready.eq(go & last_chunk) for queue in (self.i, self.notes)),
            self.released.eq(go & last_chunk & self.notes.payload.closes_head),
            tiles.valid.eq(go & (chunk == 0)),
            tiles.payload.eq(Cat(*(row.reciprocal for row in rows), rows[0].final, self.overflow)),
            read.addr.eq(chunk),
            values.length.eq(self.length),
            values.append.eq(self.append),
            values.row.eq(self.value_row),
            values.read.eq(pipe.advance),
            values.group.eq(self.notes.payload.index),
            values.slice.eq(chunk),
            core.i.valid.eq(pipe.reg(go, "issuing", reset=True)),
            beat.a.eq(pipe.reg(Cat(row.p for row in rows), "weights")),
            beat.b.eq(Cat(key.word_select(col, 16) for col in range(p.cols) for key in values.data)),
            beat.c.eq(pipe.reg(carried, "carried")),
            beat.a_format.eq(choice),
            beat.b_format.eq(choice),
            beat.last.eq(1),
        ]
        if p.sparse:
            m.d.comb += beat.metadata.eq(pipe.reg(Cat(row.metadata for row in rows), "metadata"))

    def _retire(self, m: Module, sums: stream.Interface, write: WritePort, tiles: stream.Interface) -> None:
        p, tile = self.parameters, tiles.payload
        pipe, result = pipeline_into(m, self.o, start=sums.valid & tile.final, latency=Multiplier.STAGES)
        chunk, last_chunk = counter(m, self.chunks, transfers(sums), "retired_chunk")
        m.d.comb += [
            sums.ready.eq(pipe.advance),
            tiles.ready.eq(transfers(sums) & last_chunk),
            write.addr.eq(chunk),
            write.data.eq(sums.payload.d),
            write.en.eq(transfers(sums)),
            result.overflow.eq(pipe.delay(tile.overflow, Multiplier.STAGES, "overflow")),
            result.last.eq(pipe.delay(last_chunk, Multiplier.STAGES, "last")),
        ]
        for row in range(p.rows):
            for col in range(p.cols):
                x, y = sums.payload.d[row][col], tile.reciprocals[row]
                m.d.comb += result.o[row][col].eq(apply(pipe, Multiplier(FP32), f"normalise_{row}_{col}", x=x, y=y))
