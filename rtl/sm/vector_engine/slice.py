"""The data path of the vector engine beside one array."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import GROUP_ROWS, TMEM_WORD_COLUMNS
from ....common.vector_interface import SEGMENT_COLUMNS, SOFTMAXES, Finish, OperandKind
from ...toolkit.part import Part
from ...toolkit.pipeline import Pipeline, named
from ...toolkit.routing import first_set, pick, wire
from ...toolkit.sram import Sram
from ...toolkit.streams import struct
from ..layouts import CHUNK_BITS
from ..tensor_memory import WORD, WORD_COLUMNS_LOG2
from .reader import FILL, OPERAND_SLOTS, SLOT
from .units.combiner import Combiner
from .units.functions import Exponentials, Reciprocals
from .units.packer import Packer
from .units.reducer import Reducer
from .units.softmax import RowSoftmax
from .units.unit import Timing, Unit
from .walk import JOB, SEGMENT_WORDS, b_is, is_finish
from .writer import DRAIN, RESULT_SLOTS

ISSUE = struct(valid=1, slot=SLOT, band_slot=SLOT, row=range(GROUP_ROWS), segment=JOB["last_segment"].shape)
RESULT = struct(valid=1, slot=range(RESULT_SLOTS), row=range(GROUP_ROWS))
_UNITS: tuple[type[Unit], ...] = (Reducer, Exponentials, Reciprocals, Packer, RowSoftmax)
_BUFFER_STAGES = 1
_ROW_BITS = 32 * TMEM_WORD_COLUMNS


def timing_of(parameters: SmParameters, finish: Finish) -> Timing:
    """From a segment's issue to its result."""
    steps = [
        Combiner.timing(parameters),
        *(unit.timing(parameters, finish) for unit in _UNITS if finish in unit.FINISHES),
    ]
    return Timing(
        max(step.interval_cycles for step in steps), _BUFFER_STAGES + sum(step.latency_cycles for step in steps)
    )


class Slice(Part):
    """The buffers and the units of one array's lanes. It does as it is told, and never stalls."""

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = p = parameters
        members = {
            "job": In(JOB),
            "running": In(1),
            "array": In(4),
            "fill": In(FILL),
            "operands": In(WORD),
            "issue": In(ISSUE),
            "result": In(RESULT),
            "drain": In(DRAIN),
            "results": Out(WORD),
        }
        self.units = [unit(p) for unit in _UNITS]
        super().__init__(members, key=(p.vector_lanes, *(unit.key for unit in self.units)))

    def build(self, m: Module) -> None:
        job, fill, issue = self.job, self.fill, self.issue
        issued = Pipeline(m, 1).reg(issue, "issued", reset=True)

        def buffered(name: str, data: Value, fills: Value, slots: tuple[Value, Value]) -> Value:
            """The issued row's share of a word that has all eight rows."""
            m.submodules[name] = sram = Sram(len(data), OPERAND_SLOTS)
            m.d.comb += [
                sram.write_enable.eq(fills),
                sram.write_address.eq(slots[0]),
                sram.write_data.eq(data),
                sram.read_enable.eq(issue.valid & (issue.row == 0)),
                sram.read_address.eq(slots[1]),
            ]
            return pick(issued.row, _by_row(sram.read_data))

        word, slots, band_slots = self.operands, (fill.slot, issue.slot), (fill.band_slot, issue.band_slot)
        a, b = (
            Cat(buffered(f"{name}{n}", word.as_value(), fill[name][n], slots) for n in range(SEGMENT_WORDS))
            for name in "ab"
        )
        column = Cat(pick(job.b[:WORD_COLUMNS_LOG2], list(lane)) for lane in word)
        per_row = buffered("per_row", column, fill.per_row, band_slots)
        floor = buffered("floor", Cat(lane[0] for lane in word), fill.floor, band_slots)
        scalar = named(m, Mux(b_is(job, OperandKind.PER_ROW), per_row, job.b), "scalar")

        m.submodules.combiner = combiner = Combiner(self.parameters)
        m.d.comb += [
            combiner.advance.eq(self.running),
            combiner.combine.eq(job.combine),
            combiner.load.eq(issued.valid),
            combiner.first_column.eq(job.offset + issued.segment * SEGMENT_COLUMNS),
            combiner.a.eq(a),
            combiner.b.eq(Mux(b_is(job, OperandKind.COLUMNS), b, scalar.replicate(SEGMENT_COLUMNS))),
        ]
        self._finish(m, combiner, floor)

    def _finish(self, m: Module, combiner: Combiner, floor: Value) -> None:
        """A unit's registers stand still unless the job is its own."""
        chosen = []
        for unit in self.units:
            name = type(unit).__name__.lower()
            m.submodules[name] = unit
            chosen.append(named(m, self.running & is_finish(self.job, *unit.FINISHES), f"is_for_{name}"))
            wire(m, self, unit, "job")
            m.d.comb += [unit.advance.eq(chosen[-1]), unit.load.eq(combiner.done & chosen[-1]), unit.x.eq(combiner.z)]
            if isinstance(unit, RowSoftmax):
                pipe = Pipeline(m, is_finish(self.job, *SOFTMAXES))
                later = pipe.delay(floor, Combiner.timing(self.parameters).latency_cycles, "floor")
                m.d.comb += [unit.floor.eq(later), unit.array.eq(self.array)]
        results = [(flag, unit) for flag, unit in zip(chosen, self.units, strict=True)]
        segment = named(m, first_set([(flag, unit.z) for flag, unit in results], combiner.z), "segment")
        self._keep(m, segment, first_set([(flag, unit.row_z) for flag, unit in results], 0))

    def _keep(self, m: Module, segment: Value, row_result: Value) -> None:
        rows = [*(segment.word_select(n, _ROW_BITS) for n in range(SEGMENT_WORDS)), row_result[:CHUNK_BITS]]
        words = []
        for n, row in enumerate(rows):
            m.submodules[f"result{n}"] = sram = Sram(len(row) * GROUP_ROWS, RESULT_SLOTS, GROUP_ROWS)
            m.d.comb += [
                sram.write_enable.eq(self.result.valid << self.result.row),
                sram.write_address.eq(self.result.slot),
                sram.write_data.eq(named(m, row, f"row{n}").replicate(GROUP_ROWS)),
                sram.read_enable.eq(self.drain.takes),
                sram.read_address.eq(self.drain.slot),
            ]
            words.append(Cat(lane.replicate(_ROW_BITS // len(row)) for lane in _by_row(sram.read_data)))
        m.d.comb += self.results.eq(pick(self.drain.buffer, words))


def _by_row(word: Value) -> list[Value]:
    return [word.word_select(row, len(word) // GROUP_ROWS) for row in range(GROUP_ROWS)]
