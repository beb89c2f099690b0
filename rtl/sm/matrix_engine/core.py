"""The matrix engine as a whole."""

from amaranth.hdl import Module
from amaranth.lib.wiring import In, Member, Out

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import Activity, Op
from ...toolkit.part import Part
from ...toolkit.pipeline import named, new_signal
from ...toolkit.routing import DelayQueue, first_set, join, wire
from ...toolkit.streams import Queue, Stream, sink, source, transfers
from ..barriers import EVENT
from ..layouts import COMMANDS, LINE
from ..shared_memory import SMEM_READ
from ..tensor_memory import PLACE, WORD, enables_per_word
from .arrays import Arrays
from .collector import Collector
from .ring import ring_shapes
from .rules import is_op, refused
from .stepper import Stepper

_COMMANDS_IN_FLIGHT = 8
WRITE_PORTS = ("write", "write_place", "write_enables", "results")
"""The ports by which results reach tensor memory, which has the same names for them."""


def link_members(parameters: SmParameters) -> dict[str, Member]:
    return {"to_partner": source(LINE), "from_partner": sink(LINE)} if parameters.pair else {}


class MatrixEngine(Part):
    """Runs matrix commands in order. `events` are its commits, and then its early commits."""

    def __init__(self, parameters: SmParameters) -> None:
        self.parameters = p = parameters
        members = {
            "i": sink(COMMANDS["matrix"]),
            "refused": Out(1),
            "state": Out(3),
            "is_second": In(1),
            "events": source(EVENT).array(2),
            "smem_read": source(SMEM_READ),
            "smem_data": In(LINE),
            "tmem_read": source(PLACE),
            "tmem_data": In(WORD).array(p.arrays),
            "read": Out(1),
            "read_place": Out(PLACE),
            "accumulators": In(WORD).array(p.arrays),
            "write": Out(1),
            "write_place": Out(PLACE),
            "write_enables": Out(enables_per_word(p)).array(p.arrays),
            "results": Out(WORD).array(p.arrays),
            **link_members(p),
        }
        super().__init__(members, key=p)

    def build(self, m: Module) -> None:
        p, command = self.parameters, COMMANDS["matrix"]
        # The memories answer in one cycle, so the rest of a read's latency is spent before it.
        m.submodules.issued = issued = DelayQueue(command, cycles=p.smem_cycles, depth=_COMMANDS_IN_FLIGHT)
        m.submodules.collector = collector = Collector(p)
        m.submodules.collecting = collecting = Queue(command, _COMMANDS_IN_FLIGHT)
        m.submodules.stepper = stepper = Stepper(p)
        m.submodules.arrays = arrays = Arrays(p)
        self._issue(m, issued.i)
        join(m, issued.o, collector.i)
        join(m, collector.o, collecting.i)
        join(m, collecting.o, stepper.i)
        join(m, collector.smem_read, self.smem_read)
        join(m, collector.tmem_read, self.tmem_read)
        if p.pair:
            join(m, collector.to_partner, self.to_partner)
            join(m, self.from_partner, collector.from_partner)

        rings = list(ring_shapes(p))
        wire(m, self, collector, "smem_data", "tmem_data")
        wire(m, self, stepper, "is_second")
        wire(m, stepper, collector, "steps", *(f"{name}_request" for name in rings))
        wire(m, collector, stepper, *(f"{name}_present" for name in rings))
        wire(m, collector, arrays, *rings)
        wire(m, stepper, arrays, "step", "steps")
        wire(m, arrays, stepper, "in_flight")
        wire(m, self, arrays, "accumulators")
        wire(m, arrays, self, *WRITE_PORTS)

        commits = _commits(m, "commits", stepper.committed, self.events[0], arrays.write_cycles + p.commit_cycles)
        releases = _commits(m, "releases", collector.released, self.events[1], p.commit_cycles)
        in_pipeline = issued.busy | collecting.o.valid | arrays.busy | commits.busy | releases.busy
        m.d.comb += [
            self.read.eq(stepper.steps),
            self.read_place.eq(stepper.step.target.place),
            self.state.eq(first_set([(stepper.state.any(), stepper.state), (in_pipeline, Activity.PIPELINE.value)])),
        ]

    def _issue(self, m: Module, issued: Stream) -> None:
        p, command = self.parameters, self.i.payload
        pause = new_signal(range(p.mma_issue_cycles + 1), "pause")
        may_issue = named(m, ~is_op(command, Op.MMA) | (pause == 0), "may_issue")
        m.d.comb += [
            self.refused.eq(refused(m, p, command, transfers(self.i))),
            issued.valid.eq(self.i.valid & may_issue),
            issued.payload.eq(command),
            self.i.ready.eq(issued.ready & may_issue),
        ]
        with m.If(transfers(self.i) & is_op(command, Op.MMA)):
            m.d.sync += pause.eq(p.mma_issue_cycles - 1)
        with m.Elif(pause != 0):
            m.d.sync += pause.eq(pause - 1)


def _commits(m: Module, name: str, commands: Stream, events: Stream, cycles: int) -> DelayQueue:
    m.submodules[name] = queue = DelayQueue(EVENT, cycles=cycles, depth=_COMMANDS_IN_FLIGHT)
    join(m, queue.o, events)
    m.d.comb += [
        queue.i.valid.eq(commands.valid),
        commands.ready.eq(queue.i.ready),
        *(queue.i.payload[field].eq(commands.payload[field]) for field in ("barrier", "arrivals")),
    ]
    return queue
