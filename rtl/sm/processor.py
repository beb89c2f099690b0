"""One SM: its queues, engines, memories and barriers."""

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from ...common.parameters.sm import SmParameters
from ...common.sm_interface import QUEUES, Activity, SmError
from ..toolkit.part import Part
from ..toolkit.pipeline import named
from ..toolkit.routing import add_with_reset, first_set, join, wire
from ..toolkit.streams import Queue, array, sink
from .barriers import Barriers
from .copy_engine.core import AXI_MEMBERS, CopyEngine
from .faults import FAULT, fault, first_fault
from .layouts import AXI_REQUESTS, AXI_RESPONSES, COMMANDS
from .matrix_engine.core import WRITE_PORTS, MatrixEngine, link_members
from .sequencer import Sequencer
from .shared_memory import SharedMemory
from .tensor_memory import TensorMemory
from .vector_engine.core import VectorEngine


class Processor(Part):
    """Runs one program, and is then `finished` until `restart`. With `abort` it drops what is left of the program."""

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = parameters
        members = {
            **{queue: sink(payload) for queue, payload in COMMANDS.items()},
            **AXI_MEMBERS,
            **link_members(parameters),
            "is_second": In(1),
            "abort": In(1),
            "restart": In(1),
            "has_command": Out(1),
            "finished": Out(1),
            "fault": Out(FAULT),
            "state": Out(array(3, len(QUEUES))),
            "barrier": Out(array(8, len(QUEUES))),
        }
        super().__init__(members, key=parameters)

    def build(self, m: Module) -> None:
        p = self.parameters
        flush = named(m, self.abort | self.restart, "flush")
        m.submodules.copy_engine = copy = CopyEngine(p)
        matrix = add_with_reset(m, "matrix_engine", MatrixEngine(p), flush)
        vector = add_with_reset(m, "vector_engine", VectorEngine(p), flush)
        self._add_memories(m, copy, matrix, vector)
        m.d.comb += copy.flush.eq(flush)
        wire(m, self, matrix, "is_second")
        for channel in AXI_REQUESTS:
            join(m, getattr(copy, channel), getattr(self, channel))
        for channel in AXI_RESPONSES:
            join(m, getattr(self, channel), getattr(copy, channel))
        if p.pair:
            join(m, matrix.to_partner, self.to_partner)
            join(m, self.from_partner, matrix.from_partner)

        sequencers = {
            queue: add_with_reset(m, f"{queue}_sequencer", Sequencer(p, queue), self.restart) for queue in QUEUES
        }
        sources = [*copy.events, *matrix.events, *(sequencer.events for sequencer in sequencers.values())]
        barriers = add_with_reset(m, "barriers", Barriers(p.barriers, len(sources)), self.restart)
        for sender, receiver in zip(sources, barriers.i, strict=True):
            join(m, sender, receiver)

        engines = {
            "load": (copy.i[0], copy.refused[0], copy.busy[0]),
            "matrix": (matrix.i, matrix.refused, matrix.state),
            "vector": (vector.i, vector.refused, vector.busy),
            "store": (copy.i[1], copy.refused[1], copy.busy[1]),
        }
        for number, (queue, sequencer) in enumerate(sequencers.items()):
            work, refused, engine_state = engines[queue]
            # The next program's first commands may already be here, so a restart leaves this queue alone.
            m.submodules[f"{queue}_queue"] = commands = Queue(COMMANDS[queue], 2)
            join(m, getattr(self, queue), commands.i)
            join(m, commands.o, sequencer.i)
            join(m, sequencer.work, work)
            wire(m, barriers, sequencer, "phases")
            wire(m, self, sequencer, "abort")
            m.d.comb += sequencer.refused.eq(refused)
            self._show(m, number, engine_state, sequencer)

        overrun = fault(m, barriers.overrun, SmError.BARRIER_OVERRUN.value, 0, barriers.overrun_barrier, "overrun")
        m.d.comb += [
            sequencers["vector"].holds_arrivals.eq(vector.busy),
            copy.index[0].eq(sequencers["load"].index),
            copy.index[1].eq(sequencers["store"].index),
            self.fault.eq(first_fault([copy.fault, overrun, *(each.fault for each in sequencers.values())])),
            self.has_command.eq(Cat(each.i.valid for each in sequencers.values()).any()),
            self.finished.eq(Cat(each.finished for each in sequencers.values()).all() & ~self.state.as_value().any()),
        ]

    def _add_memories(self, m: Module, copy: CopyEngine, matrix: MatrixEngine, vector: VectorEngine) -> None:
        """The matrix engine reads shared memory last, or a kernel that fills the port would starve its own epilogue."""
        readers, writers, side_readers = [copy, vector, matrix], [vector, copy], [matrix, vector]
        m.submodules.smem = smem = SharedMemory(self.parameters.smem_bytes, readers=len(readers), writers=len(writers))
        m.submodules.tmem = tmem = TensorMemory(self.parameters, side_readers=len(side_readers))
        for engine, port in zip(readers, smem.reads, strict=True):
            join(m, engine.smem_read, port)
            m.d.comb += engine.smem_data.eq(smem.data)
        for engine, port in zip(writers, smem.writes, strict=True):
            join(m, engine.smem_write, port)
        for engine, port in zip(side_readers, tmem.side_reads, strict=True):
            join(m, engine.tmem_read, port)
            m.d.comb += [word.eq(data) for word, data in zip(engine.tmem_data, tmem.side_data, strict=True)]
        join(m, vector.tmem_write, tmem.side_write)
        wire(m, vector, tmem, "side_words")
        wire(m, matrix, tmem, "read", "read_place", *WRITE_PORTS)
        wire(m, tmem, matrix, "accumulators")

    def _show(self, m: Module, number: int, engine_state: Value, sequencer: Sequencer) -> None:
        """An engine that has only a `busy` bit is in the state `BUSY` when that is set."""
        state = first_set([(engine_state.any(), engine_state), (sequencer.waiting, Activity.BARRIER.value)])
        m.d.comb += [
            self.state[number].eq(state),
            self.barrier[number].eq(Mux(sequencer.waiting & ~engine_state.any(), sequencer.i.payload.barrier, 0)),
        ]
