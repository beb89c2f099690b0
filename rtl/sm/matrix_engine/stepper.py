"""The order in which the arrays work through an instruction, and what they wait for."""

from amaranth.hdl import Cat, Const, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import GROUP_ROWS, TMEM_WORD_COLUMNS, Activity, Op
from ...toolkit.part import Part
from ...toolkit.pipeline import named, new_signal
from ...toolkit.routing import first_set
from ...toolkit.streams import counter, sink, source, transfers
from ..layouts import COMMANDS
from ..tensor_memory import WORD_COLUMNS_LOG2, bands_for, bands_of
from ..tiles import GROUP_LOG2
from .arrays import MODE_FIELDS, STEP
from .ring import REQUEST, ring_shapes
from .rules import b_groups, is_op, is_scaled


class Stepper(Part):
    """Holds A and streams B: it takes B's groups in turn, and runs each past every band of A, a step a cycle.

    On one SM it runs all bands however small M is, as a B200 does. A pair runs only those that M fills.
    A commit goes on to `committed` once all steps before it have started.
    """

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = parameters
        members = {
            "i": sink(COMMANDS["matrix"]),
            "committed": source(COMMANDS["matrix"]),
            "is_second": In(1),
            "step": Out(STEP),
            "steps": Out(1),
            "in_flight": In(1),
            "state": Out(3),
        }
        for name in ring_shapes(parameters):
            members |= {f"{name}_request": Out(REQUEST), f"{name}_present": In(1)}
        super().__init__(members, key=parameters)

    def build(self, m: Module) -> None:
        p, command, step = self.parameters, self.i.payload, self.step
        mma = named(m, self.i.valid & is_op(command, Op.MMA), "mma")
        scales = named(m, self.i.valid & is_op(command, Op.SCALES), "scales")
        begun = new_signal(1, "begun")
        m.d.sync += begun.eq(self.i.valid & ~self.i.ready)

        a_bands = named(m, bands_for(p, command.m), "a_bands")
        group, band, ends = self._count(m, Mux(command.pair, a_bands, bands_of(p)))
        own_groups = named(m, b_groups(command), "own_groups")
        in_second_half = named(m, group >= own_groups, "in_second_half")
        within_half = named(m, Mux(in_second_half, group - own_groups, group), "within_half")
        has_a, scaled = named(m, band < a_bands, "has_a"), named(m, is_scaled(p, command), "scaled")
        new_a, new_b = mma & ~begun, mma & ~begun & ~command.reuse_b
        # For each ring: when its operand is replaced, the new one's words, the word to read, and whether it is needed.
        uses = {
            "a": (new_a, a_bands, band, has_a),
            "b": (new_b, own_groups, Mux(step.b_from_partner, 0, within_half), 1),
            "partner_b": (new_b & command.pair, own_groups, Mux(step.b_from_partner, within_half, 0), command.pair),
            "a_scales": (scales, a_bands, band + Mux(command.scale_block, bands_of(p), 0), scaled & has_a),
            "b_scales": (scales, command.n[GROUP_LOG2:], group, scaled),
        }
        missing: dict[str, Value] = {"partner_b": Const(0)}
        for name in ring_shapes(p):
            request, (replace, words, index, needed) = getattr(self, f"{name}_request"), uses[name]
            m.d.comb += [request.replace.eq(replace), request.words.eq(words), request.index.eq(index)]
            missing[name] = named(m, needed & ~getattr(self, f"{name}_present"), f"no_{name}")

        word_bits = (p.tmem_columns // TMEM_WORD_COLUMNS - 1).bit_length()
        no_partner = missing.pop("partner_b")
        causes = [
            (~mma, Activity.IDLE),
            (Cat(missing.values()).any(), Activity.OPERANDS),
            (no_partner, Activity.PARTNER),
            (command.accumulate & self.in_flight, Activity.ACCUMULATOR),
        ]
        m.d.comb += [
            self.state.eq(first_set([(flag, state.value) for flag, state in causes], Activity.BUSY.value)),
            self.steps.eq(self.state == Activity.BUSY.value),
            step.target.place.band.eq(band),
            step.target.place.column_word.eq((command.d[WORD_COLUMNS_LOG2:] + group)[:word_bits]),
            step.groups.eq(command.m[GROUP_LOG2:]),
            step.b_from_partner.eq(command.pair & (in_second_half != self.is_second) if p.pair else 0),
            step.scaled.eq(scaled),
            *(step[name].eq(command[name]) for name in ("accumulate", "sparse", "scale_offset", *MODE_FIELDS)),
            self.committed.valid.eq(self.i.valid & is_op(command, Op.COMMIT)),
            self.committed.payload.eq(command),
            self.i.ready.eq(scales | transfers(self.committed) | ends),
        ]

    def _count(self, m: Module, bands: Value) -> tuple[Value, Value, Value]:
        """The group of B, the band of A, and whether the instruction ends. A narrow array takes a word in pieces."""
        core, target = self.parameters.tensor_core, self.step.target
        col_piece, last_col = counter(m, TMEM_WORD_COLUMNS // core.cols, self.steps, "col_piece")
        row_piece, last_row = counter(m, GROUP_ROWS // core.rows, self.steps & last_col, "row_piece")
        m.d.comb += [target.col_piece.eq(col_piece), target.row_piece.eq(row_piece)]

        groups = self.i.payload.n[GROUP_LOG2:]
        band, group = new_signal(len(target.place.band), "band"), new_signal(len(groups), "group")
        ends_word = named(m, self.steps & last_col & last_row, "ends_word")
        last_band, last_group = band + 1 == bands, group + 1 == groups
        with m.If(ends_word):
            m.d.sync += band.eq(Mux(last_band, 0, band + 1))
        with m.If(ends_word & last_band):
            m.d.sync += group.eq(Mux(last_group, 0, group + 1))
        return group, band, ends_word & last_band & last_group
