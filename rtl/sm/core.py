"""The SM, or a pair of them, with the ports that a user sees."""

from amaranth.hdl import Cat, Module, Value

from ...common.parameters.sm import SmParameters
from ...common.sm_interface import stream_name
from ..toolkit.part import Part
from ..toolkit.pipeline import named, new_signal
from ..toolkit.routing import join
from ..toolkit.streams import sink, source, transfers
from .layouts import AXI_REQUESTS, AXI_RESPONSES, COMMANDS, STATUS, activity_layout
from .processor import Processor


class Sm(Part):
    """A streaming multiprocessor. A program is one packet on each command queue, and is answered by one `status`.

    It reaches global memory through an AXI4 master, and `activity` reports what its engines are doing.
    """

    def __init__(self, parameters: SmParameters) -> None:
        parameters.require_buildable()
        self.parameters = parameters
        members = {}
        for sm in range(parameters.sms):
            members |= {stream_name(kind, sm): sink(payload) for kind, payload in (COMMANDS | AXI_RESPONSES).items()}
            members |= {stream_name(kind, sm): source(payload) for kind, payload in AXI_REQUESTS.items()}
        members |= {"status": source(STATUS), "activity": source(activity_layout(parameters.sms))}
        super().__init__(members, key=parameters)

    def build(self, m: Module) -> None:
        processors = [Processor(self.parameters) for _ in range(self.parameters.sms)]
        status = self.status.payload
        for sm, processor in enumerate(processors):
            m.submodules[f"sm{sm}"] = processor
            for kind in COMMANDS | AXI_RESPONSES:
                join(m, getattr(self, stream_name(kind, sm)), getattr(processor, kind))
            for kind in AXI_REQUESTS:
                join(m, getattr(processor, kind), getattr(self, stream_name(kind, sm)))
            if self.parameters.pair:
                join(m, processor.to_partner, processors[1 - sm].from_partner)
            m.d.comb += [processor.is_second.eq(sm), processor.abort.eq(status.error.any())]

        for sm, processor in reversed(list(enumerate(processors))):
            with m.If(processor.fault.happens & ~status.error.any()):
                m.d.sync += [
                    status.sm.eq(sm),
                    *(status[name].eq(processor.fault[name]) for name in ("error", "queue", "index")),
                ]

        finished = named(m, Cat(processor.finished for processor in processors).all(), "finished")
        started = status.cycles.any() | Cat(processor.has_command for processor in processors).any()
        with m.If(started & ~finished):
            m.d.sync += status.cycles.eq(status.cycles + 1)

        # The restart comes from a register, so no path leads from the receiver's `ready` to the parts' resets.
        restart = new_signal(1, "restart")
        all_reported = self._report_activity(m, processors)
        m.d.sync += restart.eq(transfers(self.status))
        m.d.comb += self.status.valid.eq(finished & all_reported & ~restart)
        m.d.comb += [processor.restart.eq(restart) for processor in processors]
        with m.If(restart):
            m.d.sync += status.eq(0)

    def _report_activity(self, m: Module, processors: list[Processor]) -> Value:
        """Returns whether the receiver has taken the present state."""
        beat = self.activity.payload
        state, barrier = (Cat(getattr(processor, name) for processor in processors) for name in ("state", "barrier"))
        changed = named(m, (state != beat.state.as_value()) | (barrier != beat.barrier.as_value()), "changed")
        with m.If(~self.activity.valid | self.activity.ready):
            m.d.sync += self.activity.valid.eq(changed)
            m.d.sync += [beat.cycle.eq(self.status.payload.cycles), beat.state.eq(state), beat.barrier.eq(barrier)]
        return ~self.activity.valid & ~changed
