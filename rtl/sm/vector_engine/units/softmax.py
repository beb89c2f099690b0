"""The `softmax` block, and the `sparse_compressor` before it, as a unit of the vector engine."""

from amaranth.hdl import Cat, Const, Module, Mux, Value
from amaranth.lib.wiring import In

from .....common.exp_table import load_table
from .....common.formats import FP32
from .....common.parameters.attention import COMPRESSION_MODES, SparseParameters
from .....common.parameters.sm import SmParameters
from .....common.sm_interface import GROUP_ROWS
from .....common.vector_interface import SEGMENT_COLUMNS, SOFTMAXES, Finish
from ....softmax.core import Softmax, latency_cycles
from ....softmax.exponentials import passes as tile_cycles
from ....sparse_compressor import SparseCompressor, compressor_latency
from ....toolkit.pipeline import Pipeline, named, new_signal
from ....toolkit.routing import pick
from ....toolkit.streams import array, transfers
from ..walk import Segments, arrays_in, is_finish
from .unit import Timing, Unit, gathered, in_passes

_KEPT = SEGMENT_COLUMNS // 2
_METADATA_BITS = SEGMENT_COLUMNS
"""Four bits for each four scores."""


def _tiles(parameters: SmParameters, *, sparse: bool) -> int:
    """The softmax's beats for one segment."""
    return max(1, (_KEPT if sparse else SEGMENT_COLUMNS) // parameters.softmax.tile)


def _compression(unit: SparseParameters) -> Timing:
    passes = SEGMENT_COLUMNS // unit.lanes
    return Timing(passes, passes + compressor_latency(unit))


class RowSoftmax(Unit):
    """The block holds the state of each of this slice's lanes. Lanes beyond the job's rows are not shown to it."""

    FINISHES = SOFTMAXES

    def __init__(self, parameters: SmParameters) -> None:
        p = parameters
        key = (p.own_softmax, p.compressor, p.arrays, load_table(p.softmax.exp_unit.table))
        super().__init__(p, key=key, more={"floor": In(32), "array": In(4)})

    @staticmethod
    def timing(parameters: SmParameters, finish: Finish) -> Timing:
        unit = parameters.compressor if finish == Finish.SPARSE_SOFTMAX else None
        before = _compression(unit) if unit else Timing(1, 0)
        spacing, tiles = tile_cycles(parameters.softmax), _tiles(parameters, sparse=unit is not None)
        latency = before.latency_cycles + 1 + (tiles - 1) * spacing + latency_cycles(parameters.softmax) + 1
        return Timing(max(before.interval_cycles, tiles * spacing), latency)

    def build(self, m: Module) -> None:
        p, pipe = self.parameters, Pipeline(m, self.advance)
        m.submodules.softmax = block = Softmax(p.own_softmax, has_floor=True)
        load, scores, floor, metadata = self.load, self.x.as_value(), self.floor, Const(0, _METADATA_BITS)
        sparse = named(m, is_finish(self.job, Finish.SPARSE_SOFTMAX) if p.compressor else Const(0), "sparse")
        if p.compressor:
            kept, metadata = self._compress(pipe, p.compressor)
            stages = _compression(p.compressor).latency_cycles
            load = named(m, Mux(sparse, pipe.delay(load & sparse, stages, "compressed", reset=True), load), "loads")
            scores, floor = Mux(sparse, kept, scores), Mux(sparse, pipe.delay(floor, stages, "floor"), floor)

        # A bit for each of the segment's tiles, in the advance in which it goes in.
        tiles, spacing = _tiles(p, sparse=False), tile_cycles(p.softmax)
        turns = pipe.taps(load, 1 + (tiles - 1) * spacing, "turn", reset=True)[1::spacing]
        sparse_turns = turns[: _tiles(p, sparse=True)]
        enters = named(m, Mux(sparse, Cat(sparse_turns).any(), Cat(turns).any()), "enters")
        last_enters = named(m, Mux(sparse, sparse_turns[-1], turns[-1]), "last_enters")
        at, beat = Segments(m, self.job, last_enters, "fed"), block.i.payload
        m.d.comb += [
            block.i.valid.eq(enters & pick(self.array, list(arrays_in(self.job, at.band, p.arrays)))),
            beat.scores.eq(in_passes(pipe, load, scores, tiles, "scores", enters)),
            beat.floor.eq(in_passes(pipe, load, floor, 1, "floor")),
            beat.masked.eq(Mux(sparse, (1 << SEGMENT_COLUMNS) - (1 << _KEPT), 0)),
            beat.id.eq(Cat(at.row, at.band)),
            beat.last.eq(self.job.ends_rows & at.ends_row & last_enters),
            block.o.ready.eq(1),
        ]
        if p.compressor:
            padded = Cat(Mux(sparse, metadata, 0), Const(0, _METADATA_BITS))
            m.d.comb += beat.metadata.eq(in_passes(pipe, load, padded, tiles, "metadata", enters))
        self._collect(m, block, sparse)

    def _compress(self, pipe: Pipeline, parameters: SparseParameters) -> tuple[Value, Value]:
        m, passes = pipe.m, _compression(parameters).interval_cycles
        m.submodules.compressor = unit = SparseCompressor(parameters)
        m.d.comb += [
            unit.i.valid.eq(self.advance),
            unit.i.payload["values"].eq(in_passes(pipe, self.load, self.x, passes, "dense")),
            unit.i.payload.mode.eq(COMPRESSION_MODES.index("max")),
            unit.i.payload.last.eq(1),
            unit.o.ready.eq(1),
        ]
        kept, metadata = (gathered(pipe, unit.o.payload[n].as_value(), passes, n) for n in ("values", "metadata"))
        return kept, metadata

    def _collect(self, m: Module, block: Softmax, sparse: Value) -> None:
        """The results, in the advance after a segment's last tile."""
        p, tile, leaves = self.parameters, block.o.payload, named(m, transfers(block.o), "leaves")
        pipe, tiles = Pipeline(m, leaves), _tiles(self.parameters, sparse=False)
        weights = pipe.reg(gathered(pipe, tile.p.as_value(), tiles, "weights"), "weights")
        m.d.comb += self.z.eq(weights)
        if p.compressor:
            # Half as many tiles fill only the half that is filled last.
            metadata = pipe.reg(gathered(pipe, tile.metadata.as_value(), tiles, "nibbles"), "nibbles")
            with m.If(sparse):
                m.d.comb += self.z.eq(Cat(each.word_select(tiles > 1, len(each) // 2) for each in (weights, metadata)))

        # Only a row's first tile of a job can raise its maximum, so that tile's rescale is kept.
        row = tile.id[: (GROUP_ROWS - 1).bit_length()]
        begun, band = new_signal(GROUP_ROWS, "begun"), tile.id[len(row) :]
        same_band = pipe.reg(band, "band", reset=True) == band if len(band) else 1
        is_first = named(m, ~(same_band & begun.bit_select(row, 1)), "is_first")
        rescales = new_signal(array(len(tile.rescale), GROUP_ROWS), "rescales", reset_less=True)
        rescale = named(m, Mux(is_first, tile.rescale, rescales[row]), "rescale")
        with m.If(~self.advance):
            m.d.sync += begun.eq(0)
        with m.Elif(leaves):
            m.d.sync += [begun.eq(Mux(same_band, begun, 0) | 1 << row), rescales[row].eq(rescale)]
        factor = Mux(rescale < FP32.bias, (FP32.bias - rescale)[:9].shift_left(FP32.fraction_bits), 0)
        m.d.comb += self.row_z.eq(pipe.reg(Cat(factor, tile.reciprocal, tile.maximum, tile.sum), "state"))
