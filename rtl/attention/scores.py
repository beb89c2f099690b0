"""From a block of queries to tiles of scaled, masked scores."""

from amaranth.hdl import Cat, Module, Mux, signed
from amaranth.lib import stream
from amaranth.lib.data import StructLayout
from amaranth.lib.wiring import In

from ...common.formats import FORMATS, FP32
from ...common.parameters.attention import AttentionParameters
from ..arithmetic.adders import subtract
from ..arithmetic.scalar import Multiplier, apply
from ..tensor_core import TensorCore
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named, new_signal
from ..toolkit.streams import Gather, Queue, array, counter, pipeline_into, sink, source, struct, transfers
from .cache import BankedRows

TILES_IN_FLIGHT = 16
"""Enough for the shortest tile to cover the latency from the first product to the second."""


def query_layout(p: AttentionParameters) -> StructLayout:
    return struct(q=array(FORMATS[p.format].bits, p.rows, p.head_dim), scale=32, position=signed(32), causal=1, last=1)


def _tile_index(p: AttentionParameters) -> range:
    return range(max(2, p.most_tiles))


def tile_note_layout(p: AttentionParameters) -> StructLayout:
    """What the value stage must know of each tile: which it is, and whether it ends the head."""
    return struct(index=_tile_index(p), closes_head=1)


class ScoreStage(Part):
    """Walks each block of queries over the key tiles that it can see, and gives a beat for each row of each tile.

    The queries stay on `q` until their last tile is issued, so they need no copy.
    """

    def __init__(self, parameters: AttentionParameters) -> None:
        self.parameters = p = parameters
        members = {
            "length": In(range(p.max_keys + 1)),
            "append": In(1),
            "key_row": In(array(FORMATS[p.format].bits, p.head_dim)),
            "q": sink(query_layout(p)),
            "notes": source(tile_note_layout(p)),
            "o": source(struct(scores=array(32, p.tile_keys), masked=array(1, p.tile_keys), last=1)),
        }
        super().__init__(members, key=p)

    def build(self, m: Module) -> None:
        p = self.parameters
        m.submodules.core = core = TensorCore(p.score_core)
        m.submodules.tiles = tiles = Queue(
            struct(index=_tile_index(p), scale=32, position=signed(32), causal=1, final=1), 4
        )
        self._issue(m, core, tiles.i)
        piece = struct(scores=array(32, p.rows, p.cols), masked=array(1, p.rows, p.cols), final=1)
        m.submodules.gather = gather = Gather(piece, p.tile_keys // p.cols)
        self._scale_and_mask(m, core.o, tiles.o, gather.i)

        row, last_row = counter(m, p.rows, transfers(self.o), "row")
        pieces = list(gather.o.payload)
        m.d.comb += [
            self.o.valid.eq(gather.o.valid),
            gather.o.ready.eq(self.o.ready & last_row),
            self.o.payload.scores.eq(Cat(piece.scores[row] for piece in pieces)),
            self.o.payload.masked.eq(Cat(piece.masked[row] for piece in pieces)),
            self.o.payload.last.eq(pieces[0].final),
        ]

    def _issue(self, m: Module, core: TensorCore, tiles: stream.Interface) -> None:
        p, query, beat = self.parameters, self.q.payload, core.i.payload
        step_bits, steps = p.score_core.k * FORMATS[p.format].bits, p.head_dim // p.score_core.k
        pieces = p.tile_keys // p.cols
        slots = min(core.slots, pieces)
        pipe = Pipeline(m, ~core.i.valid | core.i.ready)
        go = new_signal(1, "go")

        # From the inside out: the accumulators take turns, then K, then the rest of the tile, then tiles.
        slot, last_slot = counter(m, slots, go, "slot")
        step, last_step = counter(m, steps, go & last_slot, "step")
        group, last_group = counter(m, pieces // slots, go & last_slot & last_step, "group")
        index = new_signal(_tile_index(p), "index")
        starts_tile = (slot == 0) & (step == 0) & (group == 0)
        ends_tile = go & last_slot & last_step & last_group
        next_key = (index + 1) * p.tile_keys
        final = named(m, (next_key >= self.length) | (query.causal & (next_key - p.rows >= query.position)), "final")
        with m.If(ends_tile):
            m.d.sync += index.eq(Mux(final, 0, index + 1))

        m.submodules.keys = keys = BankedRows(rows=p.max_keys, banks=p.cols, slices=steps, slice_bits=step_bits)
        m.d.comb += [
            go.eq(self.q.valid & pipe.advance & (~starts_tile | (tiles.ready & self.notes.ready))),
            self.q.ready.eq(ends_tile & final),
            *(queue.valid.eq(go & starts_tile) for queue in (tiles, self.notes)),
            tiles.payload.eq(Cat(index, query.scale, query.position, query.causal, final)),
            self.notes.payload.eq(Cat(index, final & query.last)),
            keys.length.eq(self.length),
            keys.append.eq(self.append),
            keys.row.eq(self.key_row),
            keys.read.eq(pipe.advance),
            keys.group.eq(index * pieces + group * slots + slot),
            keys.slice.eq(step),
            core.i.valid.eq(pipe.reg(go, "issuing", reset=True)),
            beat.a.eq(pipe.reg(Cat(row.as_value().word_select(step, step_bits) for row in query.q), "queries")),
            beat.b.eq(keys.data),
            beat.id.eq(pipe.reg(slot, "issued_slot")),
            beat.last.eq(pipe.reg(last_step, "issued_last")),
        ]
        choice = p.score_core.datapath.arithmetic.formats.index(FORMATS[p.format])
        m.d.comb += [beat.a_format.eq(choice), beat.b_format.eq(choice)]

    def _scale_and_mask(
        self, m: Module, dots: stream.Interface, tiles: stream.Interface, output: stream.Interface
    ) -> None:
        p, tile = self.parameters, tiles.payload
        pipe, result = pipeline_into(m, output, start=dots.valid, latency=Multiplier.STAGES)
        piece, last_piece = counter(m, p.tile_keys // p.cols, transfers(dots), "piece")
        first_key = pipe.reg(tile.index * p.tile_keys + piece * p.cols, "first_key")
        ahead = subtract(m, first_key, pipe.reg(tile.position, "position"), "ahead", 33)
        ahead = pipe.reg(ahead.as_signed(), "keys_ahead")
        remaining = pipe.reg(self.length - first_key, "keys_remaining")
        causal = pipe.delay(tile.causal, 2, "causal")
        masked = Cat(
            (remaining <= col) | (causal & (ahead > row - col)) for row in range(p.rows) for col in range(p.cols)
        )
        m.d.comb += [
            dots.ready.eq(pipe.advance),
            tiles.ready.eq(transfers(dots) & last_piece),
            result.masked.eq(pipe.delay(masked, Multiplier.STAGES - 2, "masked")),
            result.final.eq(pipe.delay(tile.final, Multiplier.STAGES, "final_tile")),
        ]
        for row in range(p.rows):
            for col in range(p.cols):
                scaled = apply(pipe, Multiplier(FP32), f"scale_{row}_{col}", x=dots.payload.d[row][col], y=tile.scale)
                m.d.comb += result.scores[row][col].eq(scaled)
