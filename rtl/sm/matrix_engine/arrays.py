"""The `tensor_core` arrays, between the collector and tensor memory."""

from amaranth.hdl import Cat, Const, Module, Mux, Value
from amaranth.lib.data import View
from amaranth.lib.wiring import In, Out

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import CHUNK_BYTES, GROUP_ROWS, TMEM_WORD_COLUMNS
from ...tensor_core import TensorCore
from ...tensor_core.delay_core import DelayCore
from ...toolkit.part import Part
from ...toolkit.pipeline import Pipeline, named
from ...toolkit.routing import pick
from ...toolkit.streams import struct
from ..layouts import COMMANDS, LINE
from ..tensor_memory import PLACE, WORD, columns_per_enable, enables_per_word
from .ring import most_a_chunks, ring_shapes

MODE_FIELDS = ("a_format", "b_format", "scale_format", "result_format")
_TARGET = struct(place=PLACE, row_piece=3, col_piece=3)
STEP = struct(
    target=_TARGET,
    groups=6,
    accumulate=1,
    b_from_partner=1,
    scaled=1,
    **{name: COMMANDS["matrix"][name].shape for name in ("sparse", "scale_offset", *MODE_FIELDS)},
)
"""What all arrays do in one cycle: each updates one piece of its word at `target`, if its group is below `groups`."""
_FIRST_TWO = Const(0b0100, 4)
"""The metadata that picks the elements 0 and 1."""
_OWN_STAGES = 3
"""Reading the memories, the register before the arrays, and the one after them."""


class Arrays(Part):
    """Takes a step whenever `steps` is high, and never stalls. Operands and accumulators come a cycle later.

    Each step is a whole tile to an array, which starts from the accumulator's value and writes it back
    `write_cycles` later. Until then `in_flight` is high for a step with the same target.
    """

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = p = parameters
        self.cores = [(TensorCore if p.exact else DelayCore)(p.tensor_core) for _ in range(p.arrays)]
        self.write_cycles = self.cores[0].latency_cycles + _OWN_STAGES
        members = {
            "step": In(STEP),
            "steps": In(1),
            "in_flight": Out(1),
            "busy": Out(1),
            "accumulators": In(WORD).array(p.arrays),
            "write": Out(1),
            "write_place": Out(PLACE),
            "write_enables": Out(enables_per_word(p)).array(p.arrays),
            "results": Out(WORD).array(p.arrays),
            **{name: In(LINE).array(shape.parts) for name, shape in ring_shapes(p).items()},
        }
        super().__init__(members, key=(p.tensor_core, p.exact, p.arrays, p.pair))

    def build(self, m: Module) -> None:
        pipe = Pipeline(m, 1)
        valid = pipe.taps(self.steps, self.write_cycles, "valid", reset=True)
        targets = pipe.taps(self.step.target, self.write_cycles, "target")
        same = [busy & (target == self.step.target) for busy, target in zip(valid[1:], targets[1:], strict=True)]
        m.d.comb += [self.in_flight.eq(Cat(same).any()), self.busy.eq(Cat(valid[1:]).any())]
        for number, core in enumerate(self.cores):
            m.submodules[f"array{number}"] = core
            m.d.comb += [core.i.valid.eq(valid[2]), core.i.payload.last.eq(1), core.o.ready.eq(1)]
        self._feed(pipe, pipe.reg(self.step, "read_step"))
        self._write_back(pipe, targets[-1], pipe.delay(self.step.groups, self.write_cycles, "groups"))

    def _feed(self, pipe: Pipeline, step: View) -> None:
        m, p = pipe.m, self.parameters
        rows, cols, target = p.tensor_core.rows, p.tensor_core.cols, step.target
        b = list(self.b)[: p.k_chunks]
        if p.pair:
            b = [
                named(m, Mux(step.b_from_partner, other, own), f"b_chunk{n}", LINE)
                for n, (own, other) in enumerate(zip(b, self.partner_b, strict=True))
            ]
        shared = {name: step[name] for name in MODE_FIELDS} | {"b": _rows(b, cols, target.col_piece)}
        if p.tensor_core.sparse:
            dense = _spread_out(named(m, shared["b"], "dense_b"))
            shared["b"] = Mux(step.sparse, _rows(list(self.b), cols, target.col_piece), dense)
        if p.datapath.scales:
            shared["scales_b"] = self._scales(m, self.b_scales[0], cols, target.col_piece, step)
        fields = self.cores[0].i.payload.shape().members
        shared = {name: pipe.reg(value, name) for name, value in shared.items() if name in fields}

        for number, core in enumerate(self.cores):
            word = self.accumulators[number]
            pieces = [
                [Cat(lane[left : left + cols] for lane in word[top : top + rows]) for left in _starts(cols)]
                for top in _starts(rows)
            ]
            c = pick(target.row_piece, [pick(target.col_piece, row) for row in pieces])
            a = self.a[number * most_a_chunks(p) : (number + 1) * most_a_chunks(p)]
            own = {"a": _rows(a[: p.k_chunks], rows, target.row_piece), "c": Mux(step.accumulate, c, 0)}
            if p.tensor_core.sparse:
                own["metadata"] = self._metadata(a[-1], step)
            if p.datapath.scales:
                own["scales_a"] = self._scales(m, self.a_scales[number], rows, target.row_piece, step)
            own = {name: pipe.reg(value, f"{name}{number}") for name, value in own.items()}
            m.d.comb += [core.i.payload[name].eq(value) for name, value in (shared | own).items()]

    def _metadata(self, group: View, step: View) -> Value:
        core = self.parameters.tensor_core
        chunks = _rows([group], core.rows, step.target.row_piece)
        given = Cat(chunks.word_select(row, 8 * CHUNK_BYTES)[: 4 * core.metadata_nibbles] for row in range(core.rows))
        return Mux(step.sparse, given, _FIRST_TWO.replicate(core.rows * core.metadata_nibbles))

    def _scales(self, m: Module, group: View, count: int, piece: Value, step: View) -> Value:
        """The instruction's own scale bytes, from `count` rows of a group."""
        chunks = named(m, Mux(step.scaled, _rows([group], count, piece), 0), "scale_rows")
        rows = (chunks.word_select(row, 8 * CHUNK_BYTES) for row in range(count))
        return Cat((row >> step.scale_offset.shift_left(3))[: 8 * self.parameters.datapath.scales] for row in rows)

    def _write_back(self, pipe: Pipeline, target: View, groups: Value) -> None:
        m, p = pipe.m, self.parameters
        rows, cols = p.tensor_core.rows, p.tensor_core.cols
        in_piece = Cat(
            (target.row_piece == lane // rows) & (target.col_piece == column // cols)
            for lane in range(GROUP_ROWS)
            for column in range(0, TMEM_WORD_COLUMNS, columns_per_enable(p))
        )
        in_piece = named(m, in_piece, "in_piece")
        m.d.comb += [
            self.write.eq(pipe.reg(self.cores[0].o.valid, "done", reset=True)),
            self.write_place.eq(target.place),
        ]
        for number, core in enumerate(self.cores):
            d = pipe.reg(core.o.payload.d, f"d{number}")
            everywhere = Cat(row.as_value().replicate(TMEM_WORD_COLUMNS // cols) for row in d)
            m.d.comb += [
                self.results[number].eq(everywhere.replicate(GROUP_ROWS // rows)),
                self.write_enables[number].eq(Mux(target.place.band * p.arrays + number < groups, in_piece, 0)),
            ]


def _spread_out(b: Value) -> Value:
    """A dense B for a sparse array: each two elements become the first two of four."""
    return Cat(Cat(b.word_select(pair, 32), Const(0, 32)) for pair in range(len(b) // 32))


def _starts(count: int) -> range:
    """Where the pieces of a word's eight rows, or of its eight columns, begin."""
    return range(0, GROUP_ROWS, count)


def _rows(chunks: list[View], count: int, piece: Value) -> Value:
    """`count` whole rows of a group, which is given as its first chunks, its second chunks and so on."""
    pieces = [Cat(chunk[row] for row in range(top, top + count) for chunk in chunks) for top in _starts(count)]
    return pick(piece, pieces)
