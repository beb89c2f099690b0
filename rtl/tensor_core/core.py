"""The tensor core as a stream: issue, decoding, skew and drain around the mesh."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.data import View

from ...common.formats import E4M3, LUT_ENTRIES, LUT_INDEX_BITS
from ...common.parameters.matrix import TensorCoreParameters
from ..arithmetic.chain import chain_latency, decode_row
from ..arithmetic.dot_block import ACCUMULATE_STAGES
from ..arithmetic.terms import TERM_STAGES
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named, new_signal
from ..toolkit.streams import StreamPipeline, array, optional, pipeline_into, sink, source, struct, transfers
from .cell import accumulator_loop_cycles, accumulator_slots, control_layout
from .lut_decoder import LutDecoder, columns_per_table, tables_along
from .mesh import Mesh


def core_latency_cycles(parameters: TensorCoreParameters) -> int:
    """A beat crosses the array to its far corner, and then passes that cell's chain."""
    return parameters.rows + parameters.cols - 1 + chain_latency(parameters.datapath)


class TensorCore(Part):
    """An output-stationary systolic array. A beat is one K step of one rows x cols tile of D = A x B^T + C.

    A tile is a packet: its beats share an `id`, come in ascending K, and end with `last`. The first takes `c`,
    and the last makes the tile leave as one beat, rows + cols + 2 + 6 x blocks cycles later.

    An accumulator cannot be read again for 6 x blocks + 1 cycles, so each cell holds one for every `id`.
    With that many tiles interleaved the core takes a beat every cycle; a beat that comes too soon just waits.

    The `*_format` fields index the lists of the family's `Arithmetic`. In a sparse build, a row with bad
    metadata gives NaNs and sets its bit of `error`. In a `lut3` build, `b` holds indices into `tables`.
    """

    def __init__(self, parameters: TensorCoreParameters) -> None:
        self.parameters = p = parameters
        self.datapath = datapath = p.datapath
        self.slots = accumulator_slots(datapath)
        self.latency_cycles = core_latency_cycles(p)
        arithmetic = datapath.arithmetic
        lut = arithmetic.looks_up_b
        tables = p.cols // columns_per_table(p.cols) if lut else 0
        step = struct(
            a=array(arithmetic.element_bits, p.rows, datapath.k),
            b=array(LUT_INDEX_BITS if lut else arithmetic.element_bits, p.cols, p.k),
            c=array(32, p.rows, p.cols),
            scales_a=array(8, p.rows, datapath.scales),
            scales_b=array(8, p.cols, datapath.scales),
            metadata=array(4, p.rows, p.metadata_nibbles),
            tables=array(E4M3.bits, tables, tables_along(p.k), LUT_ENTRIES),
            a_format=range(len(arithmetic.formats)),
            b_format=0 if lut else range(len(arithmetic.formats)),
            scale_format=range(len(arithmetic.scale_formats)),
            result_format=range(len(arithmetic.result_formats)),
            id=range(self.slots),
            last=1,
        )
        tile = struct(d=array(32, p.rows, p.cols), error=array(1, p.rows if p.sparse else 0), id=range(self.slots))
        super().__init__({"i": sink(step), "o": source(tile)}, key=(datapath, p.sparse, p.rows, p.cols))

    def build(self, m: Module) -> None:
        beat, latency = self.i.payload, self.latency_cycles
        issued = named(m, transfers(self.i), "issued")
        pipe, tile = pipeline_into(m, self.o, start=issued & beat.last, latency=latency)
        control = self._issue(pipe, issued)
        bad_metadata = self._multiply(pipe, control, tile.d)
        m.d.comb += tile.id.eq(pipe.delay(beat.id, latency, "id"))
        if self.parameters.sparse:
            errors = self._sticky_errors(m, bad_metadata, control.first, issued)
            m.d.comb += tile.error.eq(pipe.delay(errors, latency, "error"))

    def _multiply(self, pipe: StreamPipeline, control: View, d: View) -> Value:
        """The cells, with their decoders and skew. Returns the rows whose metadata is bad."""
        m, p, beat = pipe.m, self.parameters, self.i.payload
        widest_skew = p.rows + p.cols - 2
        m.submodules.mesh = mesh = Mesh(self.datapath, p.sparse, p.rows, p.cols)
        skewed = pipe.taps(control, p.rows - 1, "control", reset=True)
        m.d.comb += [
            mesh.advance.eq(pipe.advance),
            *(mesh.control[row].eq(skewed[row]) for row in range(p.rows)),
        ]
        longest_wait = max(p.rows, p.cols) - 1 + (len(self.datapath.blocks) - 1) * ACCUMULATE_STAGES
        valid = pipe.taps(control.valid, longest_wait - 1, "issued", reset=True)
        bad_metadata = [self._feed(pipe, "a", row, mesh.a[row], valid) for row in range(p.rows)]
        for col in range(p.cols):
            self._feed(pipe, "b", col, mesh.b[col], valid)

        # What a cell lags on the way in, it makes up on the way out, so a tile leaves in one piece.
        # Only a tile's first beat has a C and only its last a D, so these registers seldom load.
        opens = pipe.taps(control.valid & control.first, widest_skew + TERM_STAGES, "opens", reset=True)
        closes = pipe.started[1 + chain_latency(self.datapath) : -1]
        for row in range(p.rows):
            for col in range(p.cols):
                skew, where = row + col, f"{row}_{col}"
                m.d.comb += [
                    mesh.c[row][col].eq(pipe.carry(beat.c[row][col], opens[: skew + 1 + TERM_STAGES], f"c_{where}")),
                    d[row][col].eq(pipe.carry(mesh.d[row][col], closes[skew:], f"d_{where}")),
                ]
        return Cat(bad_metadata)

    def _issue(self, pipe: Pipeline, issued: Value) -> View:
        """Hold a beat back while its accumulator is in flight, and tell a tile's first beat from the rest."""
        m, beat = pipe.m, self.i.payload
        is_open = new_signal(self.slots, "is_open")
        with m.If(issued):
            m.d.sync += is_open.bit_select(beat.id, 1).eq(~beat.last)

        control = new_signal(control_layout(self.datapath), "control")
        m.d.comb += [
            control.valid.eq(issued),
            control.slot.eq(beat.id),
            control.first.eq(~is_open.bit_select(beat.id, 1)),
        ]
        if "result_format" in control.shape().members:
            m.d.comb += control.result_format.eq(beat.result_format)

        # A finished tile's accumulator is never read, so the next tile may take its id at once.
        in_flight = accumulator_loop_cycles(self.datapath) - 1
        unfinished = pipe.taps(issued & ~beat.last, in_flight, "unfinished", reset=True)[1:]
        ids = pipe.taps(beat.id, in_flight, "recent_id")[1:]
        too_soon = Cat(busy & (slot == beat.id) for busy, slot in zip(unfinished, ids, strict=True)).any()
        m.d.comb += self.i.ready.eq(pipe.advance & ~(self.i.valid & too_soon))
        return control

    def _feed(self, pipe: Pipeline, side: str, index: int, edge: View, valid: list[Value]) -> Value:
        """Decode a row of A or B and skew it by its index. Returns whether its metadata is bad."""
        beat = self.i.payload
        ports = {"codes": beat[side][index], "format": optional(beat, f"{side}_format")}
        if self.datapath.arithmetic.looks_up_b and side == "b":
            ports = {"codes": self._look_up(pipe.m, index), "format": self.datapath.arithmetic.formats.index(E4M3)}
        if self.datapath.scales:
            ports |= {"scales": beat[f"scales_{side}"][index], "scale_format": optional(beat, "scale_format")}
        if self.parameters.sparse and side == "a":
            ports["nibbles"] = beat.metadata[index]
        operands, bad_metadata = decode_row(
            pipe,
            self.datapath,
            side,
            f"{side}{index}",
            valid=valid,
            sparse=self.parameters.sparse,
            delay=index,
            **ports,
        )
        pipe.m.d.comb += edge.eq(Cat(operands))
        return bad_metadata

    def _look_up(self, m: Module, col: int) -> View:
        beat = self.i.payload
        m.submodules[f"b{col}_lut"] = decoder = LutDecoder(self.datapath.k)
        m.d.comb += [
            decoder.indices.eq(beat.b[col]),
            decoder.tables.eq(beat.tables[col // columns_per_table(self.parameters.cols)]),
        ]
        return decoder.codes

    def _sticky_errors(self, m: Module, bad_now: Value, first: Value, issued: Value) -> Value:
        """The rows that have had bad metadata in any beat of this tile."""
        so_far = new_signal(array(len(bad_now), self.slots), "bad_so_far", reset_less=True)
        errors = named(m, bad_now | Mux(first, 0, so_far[self.i.payload.id]), "bad_rows")
        with m.If(issued):
            m.d.sync += so_far[self.i.payload.id].eq(errors)
        return errors
