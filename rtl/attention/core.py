"""The attention block."""

from amaranth.hdl import Module, ValueLike
from amaranth.lib import stream
from amaranth.lib.wiring import connect, flipped

from ...common.exp_table import load_table
from ...common.formats import FORMATS
from ...common.parameters.attention import COMPRESSION_MODES, AttentionParameters, SparseParameters
from ..softmax import Softmax
from ..sparse_compressor import SparseCompressor
from ..toolkit.part import Part
from ..toolkit.pipeline import named, new_signal
from ..toolkit.streams import Gather, Queue, array, counter, sink, source, struct, transfers
from .scores import TILES_IN_FLIGHT, ScoreStage, query_layout, tile_note_layout
from .values import ValueStage, output_layout, weights_layout


def _forward(m: Module, sender: stream.Interface, receiver: stream.Interface, **fields: ValueLike) -> None:
    """Join two streams whose payloads differ."""
    m.d.comb += [receiver.valid.eq(sender.valid), sender.ready.eq(receiver.ready)]
    m.d.comb += [receiver.payload[name].eq(value) for name, value in fields.items()]


class Attention(Part):
    """One head: Q x K, scale and mask, optional 2:4 compression, softmax, and the product with V.

    `kv` loads the head's keys and values, a row of each a beat, up to `last`. `q` then takes blocks of `rows`
    queries, and each gives head_dim / cols beats on `o`. The `last` block frees the cache for the next head.
    Keys beyond `max_keys` are dropped, and set `overflow` on every result of that head.

    All stages overlap. A tile of keys takes tile_keys / cols x head_dim / K cycles in the first product.
    """

    def __init__(self, parameters: AttentionParameters) -> None:
        self.parameters = p = parameters
        members = {
            "kv": sink(struct(k=array(FORMATS[p.format].bits, p.head_dim), v=array(16, p.head_dim), last=1)),
            "q": sink(query_layout(p)),
            "o": source(output_layout(p)),
        }
        super().__init__(members, key=(p, load_table(p.softmax.exp_unit.table)))

    def build(self, m: Module) -> None:
        p = self.parameters
        m.submodules.scores = scores = ScoreStage(p)
        m.submodules.notes = notes = Queue(tile_note_layout(p), TILES_IN_FLIGHT)
        m.submodules.softmax = softmax = Softmax(p.own_softmax)
        m.submodules.gather = gather = Gather(weights_layout(p), p.rows)
        m.submodules.weights = weights = Queue(array(weights_layout(p), p.rows), 2)
        m.submodules.values = values = ValueStage(p)
        self._load(m, scores, values)

        row = scores.o.payload
        if p.sparse:
            m.submodules.compressor = compressor = SparseCompressor(SparseParameters(lanes=p.tile_keys, format="fp32"))
            mode, kept = COMPRESSION_MODES.index("max"), compressor.o.payload
            _forward(m, scores.o, compressor.i, values=row.scores, masked=row.masked, mode=mode, last=row.last)
            _forward(
                m,
                compressor.o,
                softmax.i,
                scores=kept.values,
                masked=kept.masked,
                metadata=kept.metadata,
                last=kept.last,
            )
            m.d.comb += gather.i.payload.metadata.eq(softmax.o.payload.metadata)
        else:
            _forward(m, scores.o, softmax.i, scores=row.scores, masked=row.masked, last=row.last)
        if p.rows > 1:
            m.d.comb += softmax.i.payload.id.eq(counter(m, p.rows, transfers(softmax.i), "row")[0])

        tile = softmax.o.payload
        _forward(m, softmax.o, gather.i, p=tile.p, rescale=tile.rescale, reciprocal=tile.reciprocal, final=tile.last)
        connect(m, gather.o, weights.i)
        connect(m, weights.o, values.i)
        connect(m, scores.notes, notes.i)
        connect(m, notes.o, values.notes)
        connect(m, values.o, flipped(self.o))

    def _load(self, m: Module, scores: ScoreStage, values: ValueStage) -> None:
        """The cache is filled, then queried, then drained: the last queries still need V after `q` has let go."""
        length = new_signal(range(self.parameters.max_keys + 1), "length")
        overflow, loaded, closing = (new_signal(1, name) for name in ("overflow", "loaded", "closing"))
        append = named(m, transfers(self.kv) & (length < self.parameters.max_keys), "append")
        with m.If(transfers(self.kv)):
            m.d.sync += [length.eq(length + append), overflow.eq(~append), loaded.eq(self.kv.payload.last)]
        with m.If(transfers(self.q) & self.q.payload.last):
            m.d.sync += closing.eq(1)
        with m.If(values.released):
            m.d.sync += [signal.eq(0) for signal in (length, overflow, loaded, closing)]
        m.d.comb += [
            self.kv.ready.eq(~loaded),
            scores.q.valid.eq(self.q.valid & loaded & ~closing),
            scores.q.payload.eq(self.q.payload),
            self.q.ready.eq(scores.q.ready),
            scores.key_row.eq(self.kv.payload.k),
            values.value_row.eq(self.kv.payload.v),
            values.overflow.eq(overflow),
            *(stage.length.eq(length) for stage in (scores, values)),
            *(stage.append.eq(append) for stage in (scores, values)),
        ]
