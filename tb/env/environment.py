"""The environment: an agent for each stream, the scoreboard, coverage and the watchdog."""

from typing import Any

import cocotb
from cocotb.task import Task
from cocotb.triggers import FallingEdge, RisingEdge
from pyuvm import uvm_env, uvm_sequencer

from ..sim.pins import StreamPins, WireError, current_cycle, hold_reset
from .agents import Backpressure, BeatSequence, Context, ReplySequence, StreamDriver, StreamMonitor
from .bench import Stimulus
from .coverage import Coverage
from .ledger import ENDURANCE_TESTS
from .scoreboard import Scoreboard
from .toggles import ToggleCounter

_LINGER_CYCLES = 32


class StreamEnv(uvm_env):
    def __init__(self, name: str, parent: Any, context: Context) -> None:
        super().__init__(name, parent)
        self.context = context
        self._sequences: list[Task[None]] = []
        self._started_cycle = 0
        self._longest_silence_cycles = 0
        self._replies: dict[str, ReplySequence] = {}

    def build_phase(self) -> None:
        context = self.context
        self.scoreboard = Scoreboard("scoreboard", self, context)
        self.coverage = Coverage("coverage", self, context)
        self.monitors, self.drivers, self.sequencers = {}, {}, {}
        for name, port in context.request.streams.items():
            try:
                pins = StreamPins(context.dut, port)
            except WireError as error:
                context.ledger.fail(str(error))
            self.monitors[name] = StreamMonitor(f"{name}_monitor", self, context, pins)
            if context.request.code_coverage:
                ToggleCounter(f"{name}_toggles", self, context, pins)
            if port.is_input:
                self.sequencers[name] = uvm_sequencer(f"{name}_sequencer", self)
                self.drivers[name] = StreamDriver(f"{name}_driver", self, context, pins)
            else:
                Backpressure(f"{name}_backpressure", self, context, pins)

    def connect_phase(self) -> None:
        for monitor in self.monitors.values():
            monitor.observed.connect(self.scoreboard.analysis_export)
            # Sampling would take much of a long test's time, and the short ones must hit every bin without it.
            if self.context.request.functional_coverage and self.context.spec not in ENDURANCE_TESTS:
                monitor.observed.connect(self.coverage.analysis_export)
        for name, driver in self.drivers.items():
            driver.seq_item_port.connect(self.sequencers[name].seq_item_export)

    def send(self, stimulus: Stimulus) -> None:
        self.context.ledger.sent += stimulus.results
        self._started_cycle = current_cycle()
        self._sequences = [
            cocotb.start_soon(BeatSequence(self.context, beats).start(self.sequencers[stream]))
            for stream, beats in stimulus.beats.items()
        ]

    @property
    def sending(self) -> bool:
        return not all(sequence.done() for sequence in self._sequences)

    @property
    def busy(self) -> bool:
        ledger = self.context.ledger
        replying = any(replies.pending for replies in self._replies.values())
        return self.sending or ledger.compared < ledger.sent or self.scoreboard.checker.outstanding > 0 or replying

    def _replies_on(self, stream: str) -> ReplySequence:
        if stream not in self._replies:
            self._replies[stream] = ReplySequence(self.context)
            cocotb.start_soon(self._replies[stream].start(self.sequencers[stream]))
        return self._replies[stream]

    async def step(self) -> None:
        """Wait for one cycle, under the watchdog."""
        ledger, bench, tolerance = self.context.ledger, self.context.request.bench, self.context.request.tolerance
        patience = bench.patience_cycles
        if tolerance:
            # A design may queue the whole of a long probe, and be silent until it has worked through it.
            patience = (patience + tolerance.latency_cycles) * self.context.spec.times
        if self.context.spec.backpressure == "long":
            patience += bench.fill_cycles
        await RisingEdge(self.context.dut.clk)
        for seen in self.scoreboard.settle():
            for reply in self._peer(seen):
                self._replies_on(reply.stream).add(seen.cycle + reply.delay_cycles, reply.beat)
        since = max(self._started_cycle, self.context.stalled_until_cycle)
        latest = max([since, *(cycles[-1] for cycles in ledger.handshakes.values() if cycles)])
        # A long probe's silence is its length and no latency, so `drain` need not wait for that again.
        if self.busy and tolerance and self.context.spec.times == 1:
            outputs = [
                ledger.handshakes[name] for name, port in self.context.request.streams.items() if not port.is_input
            ]
            answered = max([since, *(cycles[-1] for cycles in outputs if cycles)])
            self._longest_silence_cycles = max(self._longest_silence_cycles, current_cycle() - answered)
        if self.busy and current_cycle() - latest > patience:
            state = "the design takes no more input" if self.sending else "all input was taken"
            hint = " (if it is just slow, raise --max-latency)" if tolerance else ""
            ledger.fail(
                f"cycle {current_cycle()}: time-out after {patience} cycles with no handshake; "
                f"{state}, and {ledger.sent - ledger.compared} of {ledger.sent} results never came{hint}"
            )

    async def drain(self) -> None:
        """Wait for every result, and then for any that should not come: a user's design gets its latency more."""
        while self.busy:
            await self.step()
        for _ in range(_LINGER_CYCLES + self._longest_silence_cycles):
            await self.step()

    async def reset(self) -> None:
        """Whatever was on its way is abandoned, and must never appear."""
        context, clock = self.context, self.context.dut.clk
        if not context.in_reset:
            await FallingEdge(clock)
            context.in_reset, input_unsent = True, self.sending
            await self.step()
            self.coverage.sample_reset(input_unsent, self.scoreboard.checker.outstanding > 0)
        context.ledger.sent = context.ledger.compared
        self.scoreboard.reset()
        for replies in self._replies.values():
            replies.pending.clear()
        probe = context.spec.name if context.spec.kind == "probe" else None
        self._peer = context.request.bench.peer(context.random("peer"), probe)
        await hold_reset(context.dut)
        await FallingEdge(clock)
        context.in_reset = False
        await RisingEdge(clock)
