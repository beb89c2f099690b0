"""The cocotb test module: the same pyuvm tests for every block, on either simulator."""

from functools import partial
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import FallingEdge
from pyuvm import ConfigDB, uvm_root, uvm_test

from ..sim.cocotb_run import read_request
from ..sim.heartbeat import preparing
from ..sim.pins import current_cycle, start_clock
from .agents import Context
from .bench import Stimulus, repeats_to_fill
from .endurance import RUN_BEATS, RUN_RESULTS, STALL_BEATS, STALL_CYCLES, lengthened
from .environment import StreamEnv
from .ledger import Ledger, Request, TestSpec


class StreamTest(uvm_test):
    def build_phase(self) -> None:
        self.context: Context = ConfigDB().get(self, "", "context")  # pyright: ignore[reportAttributeAccessIssue]
        self.env = StreamEnv("env", self, self.context)
        self.bench = self.context.request.bench
        self.rng = np.random.default_rng(self.context.random("stimulus").getrandbits(128))

    def stimulus(self) -> Stimulus:
        return self.bench.random(self.rng, self.context.request.transactions)

    async def disturb(self) -> None:
        """Anything that is to happen before the stimulus that must come out whole."""

    async def follow_up(self) -> None:
        """Anything that is to happen after it."""

    async def run_phase(self) -> None:
        self.raise_objection()
        start_clock(self.context.dut)
        await self.env.reset()
        await self.disturb()
        with preparing(current_cycle()):
            stimulus = self.stimulus()
        self.env.send(stimulus)
        await self.env.drain()
        await self.follow_up()
        self.context.ledger.finished = True
        self.drop_objection()

    def final_phase(self) -> None:
        self.context.ledger.save()


class RandomTest(StreamTest):
    async def follow_up(self) -> None:
        """A user's pipeline may be too deep for the stimulus to fill, and would then never be stalled while full."""
        if self.context.request.tolerance and (repeats := repeats_to_fill(self.context.ledger.handshakes)) > 1:
            self.env.send(Stimulus.joined([self.stimulus() for _ in range(repeats)]))
            await self.env.drain()


class DirectedTest(StreamTest):
    def stimulus(self) -> Stimulus:
        return self.bench.directed()


class FloodTest(RandomTest):
    def stimulus(self) -> Stimulus:
        return self.bench.flood(self.rng, self.context.request.transactions)


class LongRunTest(StreamTest):
    def stimulus(self) -> Stimulus:
        draw = partial(self.bench.random, self.rng)
        request = self.context.request
        # A stimulus counts the results of all outputs together, and each of them needs thousands.
        outputs = sum(not port.is_input for port in request.streams.values())
        return lengthened(draw, request.transactions, RUN_BEATS, RUN_RESULTS if outputs == 1 else outputs * RUN_BEATS)


class StallTest(StreamTest):
    def stimulus(self) -> Stimulus:
        """A user's buffers may have any depth, so their design is offered work throughout the stall."""
        request = self.context.request
        ours = self.bench.is_built_in() and request.tolerance is None
        beats = STALL_BEATS if ours else STALL_BEATS + self.bench.fill_cycles + STALL_CYCLES
        return lengthened(partial(self.bench.flood, self.rng), request.transactions, beats)


class ProbeTest(StreamTest):
    def stimulus(self) -> Stimulus:
        spec = self.context.spec
        if spec.times > 1:
            return self.bench.long_probe(self.rng, spec.name, spec.times)
        return self.bench.probes(self.rng)[spec.name]


class ResetTest(StreamTest):
    """Resets with input half sent, with results half out, and with every buffer full."""

    async def disturb(self) -> None:
        ledger = self.context.ledger
        for mid_output in (False, True):
            stimulus = self.stimulus()
            stream, beats = next(iter(stimulus.beats.items()))
            inputs = len(ledger.handshakes[stream]) + int(self.rng.integers(1, max(2, len(beats))))
            results = ledger.compared + int(self.rng.integers(1, max(2, stimulus.results)))
            self.env.send(stimulus)
            while ledger.compared < results if mid_output else len(ledger.handshakes[stream]) < inputs:
                await self.env.step()
            await self.env.reset()
        compared = ledger.compared
        self.env.send(self.bench.flood(self.rng, self.context.request.transactions))
        while ledger.compared == compared:
            await self.env.step()
        await self._hold(True)
        for _ in range(self.bench.fill_cycles):
            await self.env.step()
        await self.env.reset()
        await self._hold(False)

    async def _hold(self, holding: bool) -> None:
        await FallingEdge(self.context.dut.clk)  # so that every receiver sees it at the same rising edge
        self.context.holding = holding
        await self.env.step()


_CLASSES = {
    "directed": DirectedTest,
    "random": RandomTest,
    "flood": FloodTest,
    "reset": ResetTest,
    "long_run": LongRunTest,
    "input_stall": StallTest,
    "output_stall": StallTest,
    "probe": ProbeTest,
}


def _register(request: Request, spec: TestSpec) -> None:
    async def run(dut: Any) -> None:
        ConfigDB().clear()
        ConfigDB().set(None, "*", "context", Context(dut, request, spec, Ledger(spec.name)))
        await uvm_root().run_test(_CLASSES[spec.kind], keep_set={ConfigDB})

    globals()[spec.name] = cocotb.test(name=spec.name)(run)


if cocotb.is_simulation:
    _request = read_request()
    for _spec in _request.tests:
        _register(_request, _spec)
