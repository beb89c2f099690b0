"""What runs one queue of commands."""

from amaranth.hdl import Module, Mux, Value
from amaranth.lib.wiring import In, Out

from ...common.parameters.sm import ARRIVAL_CYCLES, SmParameters
from ...common.sm_interface import QUEUES, Op, SmError
from ..toolkit.part import Part
from ..toolkit.pipeline import named, new_signal
from ..toolkit.routing import DelayQueue, join
from ..toolkit.streams import sink, source, transfers
from .barriers import EVENT
from .faults import FAULT, fault
from .layouts import COMMANDS, INDEX_BITS

_ENGINE_OPS = {
    "load": (Op.LOAD,),
    "matrix": (Op.MMA, Op.COMMIT, Op.SCALES),
    "vector": (Op.TO_SMEM, Op.TO_TMEM, Op.VECTOR),
    "store": (Op.STORE,),
}
_ARRIVALS_IN_FLIGHT = 8


class Sequencer(Part):
    """Runs one program's commands in order: it waits and arrives itself, and hands the rest to its engine.

    The engine raises `refused` while `work` holds a command that breaks its rules, and `holds_arrivals` while an
    arrival must wait for its work. With `abort`, commands are dropped up to the last.
    """

    def __init__(self, parameters: SmParameters, queue: str) -> None:
        self.parameters, self.queue = parameters, queue
        members = {
            "i": sink(COMMANDS[queue]),
            "work": source(COMMANDS[queue]),
            "index": Out(INDEX_BITS),
            "refused": In(1),
            "holds_arrivals": In(1),
            "events": source(EVENT),
            "phases": In(parameters.barriers),
            "abort": In(1),
            "fault": Out(FAULT),
            "waiting": Out(1),
            "finished": Out(1),
        }
        super().__init__(members, key=(parameters, queue))

    def build(self, m: Module) -> None:
        p, command = self.parameters, self.i.payload
        # A wait's own test takes `smem_cycles` of the hand-over, and the arrival's way takes the rest.
        way_cycles = p.barrier_cycles - p.smem_cycles - ARRIVAL_CYCLES
        m.submodules.arrivals = arrivals = DelayQueue(EVENT, cycles=way_cycles, depth=_ARRIVALS_IN_FLIGHT)
        join(m, arrivals.o, self.events)

        def is_op(*ops: Op) -> Value:
            return command.op.matches(*(op.value for op in ops))

        ended = new_signal(1, "ended")
        pause = new_signal(range(p.copy_issue_cycles + 1), "pause")
        is_work = named(m, is_op(*_ENGINE_OPS[self.queue]), "is_work")
        malformed = named(
            m,
            ~(is_work | is_op(Op.NOP, Op.WAIT, Op.ARRIVE))
            | (is_op(Op.WAIT, Op.ARRIVE, Op.COMMIT, Op.LOAD, Op.STORE) & (command.barrier >= p.barriers))
            | (is_op(Op.ARRIVE, Op.COMMIT) & (command.arrivals == 0)),
            "malformed",
        )
        # The engine's answer comes late, so only its own commands wait for it.
        bad = named(m, malformed | (is_work & self.refused), "bad")
        due = named(m, self.i.valid & ~ended & ~self.abort & (pause == 0), "due")
        runs = named(m, due & ~malformed, "runs")

        tested = new_signal(range(p.smem_cycles + 1), "tested")
        passed = (self.phases.bit_select(command.barrier, 1) != command.parity) | (tested != 0)
        wait_ends = named(m, self.waiting & passed & (tested == p.smem_cycles - 1), "wait_ends")
        with m.If(self.waiting & passed):
            m.d.sync += tested.eq(Mux(wait_ends, 0, tested + 1))

        done = (runs & is_op(Op.NOP)) | wait_ends | transfers(arrivals.i) | transfers(self.work)
        m.d.comb += [
            self.waiting.eq(runs & is_op(Op.WAIT)),
            self.work.valid.eq(runs & is_work & ~self.refused),
            self.work.payload.eq(command),
            arrivals.i.valid.eq(runs & is_op(Op.ARRIVE) & ~self.holds_arrivals),
            *(arrivals.i.payload[name].eq(command[name]) for name in EVENT.members),
            self.i.ready.eq(done | (self.abort & ~ended)),
            self.fault.eq(fault(m, due & bad, SmError.BAD_COMMAND.value, QUEUES.index(self.queue), self.index, "why")),
            self.finished.eq(ended & ~arrivals.busy),
        ]
        with m.If(transfers(self.i)):
            m.d.sync += [self.index.eq(self.index + 1), ended.eq(command.last)]
        with m.If(transfers(self.work) & is_op(Op.LOAD, Op.STORE)):
            m.d.sync += pause.eq(p.copy_issue_cycles - 1)
        with m.Elif(pause != 0):
            m.d.sync += pause.eq(pause - 1)
