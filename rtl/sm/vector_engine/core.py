"""The vector engine as a whole."""

from amaranth.hdl import Module, Mux
from amaranth.lib.wiring import In, Out

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import Op
from ...toolkit.part import Part
from ...toolkit.pipeline import named
from ...toolkit.routing import DelayQueue, join, merge, wire
from ...toolkit.streams import sink, source
from ..layouts import COMMANDS, LINE
from ..shared_memory import SMEM_READ, SMEM_WRITE
from ..tensor_memory import PLACE, WORD, side_write_layout
from .arithmetic import VectorArithmetic
from .mover import Mover
from .rules import refused


class VectorEngine(Part):
    """Runs moves and arithmetic, one command at a time. A command's way here overlaps the one before it.

    Its writes to shared memory cannot wait, so they must have the first port.
    """

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = p = parameters
        members = {
            "i": sink(COMMANDS["vector"]),
            "refused": Out(1),
            "busy": Out(1),
            "smem_read": source(SMEM_READ),
            "smem_data": In(LINE),
            "smem_write": source(SMEM_WRITE),
            "tmem_read": source(PLACE),
            "tmem_data": In(WORD).array(p.arrays),
            "tmem_write": source(side_write_layout(p.arrays)),
            "side_words": Out(WORD).array(p.arrays),
        }
        super().__init__(members, key=p)

    def build(self, m: Module) -> None:
        p = self.parameters
        m.submodules.issued = issued = DelayQueue(COMMANDS["vector"], cycles=p.tmem_cycles, depth=2)
        m.submodules.mover = mover = Mover(p)
        units: list[Part] = [mover]
        join(m, self.i, issued.i)
        join(m, mover.smem_read, self.smem_read)
        join(m, mover.smem_write, self.smem_write)
        wire(m, self, mover, "smem_data")

        is_move = named(m, issued.o.payload.op != Op.VECTOR.value, "is_move")
        due = named(m, issued.o.valid & ~mover.draining, "due")
        m.d.comb += [
            self.refused.eq(refused(m, p, self.i.payload)),
            self.busy.eq(issued.busy | mover.draining),
            mover.i.valid.eq(due & is_move),
            issued.o.ready.eq(mover.i.ready),
            *(word.eq(mover.word) for word in self.side_words),
        ]
        if p.vector_lanes:
            m.submodules.arithmetic = arithmetic = VectorArithmetic(p)
            units.append(arithmetic)
            m.d.comb += [
                arithmetic.i.valid.eq(due & ~is_move),
                issued.o.ready.eq(mover.i.ready | arithmetic.i.ready),
                *(
                    word.eq(Mux(mover.tmem_write.valid, mover.word, result))
                    for word, result in zip(self.side_words, arithmetic.results, strict=True)
                ),
            ]
        for unit in units:
            wire(m, self, unit, "tmem_data")
            m.d.comb += unit.i.payload.eq(issued.o.payload)
        merge(m, [unit.tmem_read for unit in units], self.tmem_read)
        merge(m, [unit.tmem_write for unit in units], self.tmem_write)
