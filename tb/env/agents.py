"""The components that touch wires: sequence, driver, backpressure, and the passive monitor."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from random import Random
from typing import Any

from cocotb.triggers import ClockCycles, Event, FallingEdge, First, RisingEdge
from pyuvm import uvm_analysis_port, uvm_component, uvm_driver, uvm_monitor, uvm_sequence, uvm_sequence_item

from ..sim.payload import Beat, pack_beat, unpack_beat
from ..sim.pins import StreamPins, UnsetWire, WireError, current_cycle, read_known
from .checker import Observed
from .endurance import STALL_CYCLES
from .ledger import Ledger, Request, TestSpec

_LONGEST_BURST_CYCLES = 20
_PAUSE_CHANCE = 0.4
_DRAINING_PAUSE_CHANCE = 0.2
_RARE_PAUSE_CHANCE = 0.02
_LATEST_STALLED_BEAT = 8
_AFTER_RESET_CYCLES = 8
_RESET_HINT = " (this is just after reset; if the design needs a longer one, raise --reset-cycles)"


@dataclass
class Context:
    """What all components of one test share."""

    dut: Any
    request: Request
    spec: TestSpec
    ledger: Ledger
    in_reset: bool = True
    """It changes on falling edges only, so every driver sees it at the same rising one."""
    holding: bool = False
    """No output is taken, whatever the test's pattern."""
    stalled_until_cycle: int = 0
    """The bench itself holds a stream still until then, so silence is no fault of the design."""

    async def stall(self) -> None:
        """Wait out one long stall, from a clock edge to a rising one."""
        cycles = self.request.bench.fill_cycles + STALL_CYCLES  # the far end of the block must wait as long
        self.stalled_until_cycle = current_cycle() + cycles
        await ClockCycles(self.dut.clk, cycles)

    def random(self, purpose: str) -> Random:
        """A generator of its own for each user, so that the order in which coroutines wake changes nothing."""
        return Random(f"{self.request.seed} {self.spec.name} {purpose}")


def pauses(pattern: str, random: Random, fill_cycles: int = 0) -> Iterator[bool]:
    """Whether to hold off, cycle by cycle."""
    while True:
        if pattern == "bursts":
            yield from [False] * random.randint(1, _LONGEST_BURST_CYCLES)
            yield from [True] * random.randint(1, _LONGEST_BURST_CYCLES)
        elif pattern == "long":
            yield from [True] * fill_cycles
            yield from [random.random() < _DRAINING_PAUSE_CHANCE for _ in range(random.randint(1, 3) * fill_cycles)]
        elif pattern == "rare":
            yield random.random() < _RARE_PAUSE_CHANCE
        else:
            yield pattern == "random" and random.random() < _PAUSE_CHANCE


class BeatItem(uvm_sequence_item):
    def __init__(self, beat: Beat) -> None:
        super().__init__("beat")
        self.beat = beat


class BeatSequence(uvm_sequence):
    """Sends its beats in order, and gives up the rest at a reset."""

    def __init__(self, context: Context, beats: list[Beat]) -> None:
        super().__init__("beats")
        self.context, self.beats = context, beats

    async def body(self) -> None:
        for beat in self.beats:
            if self.context.in_reset:
                return
            item = BeatItem(beat)
            await self.start_item(item)
            await self.finish_item(item)


class ReplySequence(uvm_sequence):
    """Sends a peer's replies on one stream, each no sooner than its cycle."""

    def __init__(self, context: Context) -> None:
        super().__init__("replies")
        self.context = context
        self.pending: list[tuple[int, int, Beat]] = []
        self._order = count()
        self._added = Event()

    def add(self, due_cycle: int, beat: Beat) -> None:
        heappush(self.pending, (due_cycle, next(self._order), beat))
        self._added.set()

    async def body(self) -> None:
        while True:
            # A beat driven after this rising edge is sampled in the next cycle.
            if self.pending and self.pending[0][0] <= current_cycle() + 1:
                item = BeatItem(heappop(self.pending)[2])
                await self.start_item(item)
                await self.finish_item(item)
            else:
                self._added.clear()
                await (
                    First(self._added.wait(), RisingEdge(self.context.dut.clk)) if self.pending else self._added.wait()
                )


class StreamDriver(uvm_driver):
    def __init__(self, name: str, parent: Any, context: Context, pins: StreamPins) -> None:
        super().__init__(name, parent)
        self.context, self.pins = context, pins

    async def run_phase(self) -> None:
        context, pins, clock = self.context, self.pins, self.context.dut.clk
        junk = None if context.request.code_coverage else context.random(f"{pins.port.name} junk")
        gaps = pauses(context.spec.idle, context.random(f"{pins.port.name} gaps"))
        padding = junk and context.random(f"{pins.port.name} padding")
        stalled_beat = context.random(f"{pins.port.name} stall").randint(1, _LATEST_STALLED_BEAT)
        for number in count():
            pins.idle(junk)
            item: Any = await self.seq_item_port.get_next_item()
            if context.spec.kind == "input_stall" and number == stalled_beat:
                await context.stall()
            while not context.in_reset and next(gaps):
                await RisingEdge(clock)
                pins.idle(junk)
            if not context.in_reset:
                pins.offer(pack_beat(pins.port, item.beat), padding)
            taken = False
            while not (taken or context.in_reset):
                await FallingEdge(clock)
                taken = str(pins.ready.value) == "1"  # the monitor reports an X
                await RisingEdge(clock)
            self.seq_item_port.item_done()


class Backpressure(uvm_component):
    """Drives an output's `ready`. `after_valid` catches a design whose `valid` waits for `ready`."""

    def __init__(self, name: str, parent: Any, context: Context, pins: StreamPins) -> None:
        super().__init__(name, parent)
        self.context, self.pins = context, pins

    async def run_phase(self) -> None:
        pattern, pins, clock = self.context.spec.backpressure, self.pins, self.context.dut.clk
        stalls = pauses(
            pattern, self.context.random(f"{pins.port.name} stalls"), self.context.request.bench.fill_cycles
        )
        ready = False
        if self.context.spec.kind == "output_stall":
            await self._stall_first_offer()
        while True:
            pins.ready.value = ready and not self.context.holding
            if pattern == "after_valid":
                await FallingEdge(clock)
                ready = str(pins.valid.value) == "1" and not ready
            else:
                ready = not next(stalls)
            await RisingEdge(clock)

    async def _stall_first_offer(self) -> None:
        """Each output stalls by itself, since one may have nothing to offer until another has moved."""
        self.pins.ready.value = 0
        while self.context.in_reset or str(self.pins.valid.value) != "1":
            await FallingEdge(self.context.dut.clk)
        await self.context.stall()


class ProtocolChecker:
    """AXI4-Stream's rules: an offer stands, unchanged, until it is taken, and reset withdraws it."""

    def __init__(self, pins: StreamPins) -> None:
        self.pins = pins
        self.standing_offer: bytes | None = None
        self._just_reset = True

    def reset(self) -> None:
        self.standing_offer, self._just_reset = None, True

    def sample(self) -> bytes | None:
        """The beat that the next rising edge transfers, if there is one."""
        port = self.pins.port
        valid, ready = read_known(self.pins.valid), read_known(self.pins.ready)
        offer = self.pins.read() if valid else None
        if valid and self._just_reset:
            raise UnsetWire(f"{port.valid} is high straight after reset")
        if self.standing_offer not in (None, offer):
            change = f"the payload of {port.prefix} changed" if valid else f"{port.valid} fell"
            raise WireError(f"{change} before {port.ready} took the beat")
        self.standing_offer, self._just_reset = None if ready else offer, False
        return offer if ready else None


class StreamMonitor(uvm_monitor):
    """The monitor is passive, so all that the scoreboard and the coverage know comes from the wires."""

    def __init__(self, name: str, parent: Any, context: Context, pins: StreamPins) -> None:
        super().__init__(name, parent)
        self.context, self.pins = context, pins
        self.observed = uvm_analysis_port("observed", self)

    async def run_phase(self) -> None:
        dut, ledger, port = self.context.dut, self.context.ledger, self.pins.port
        checker = ProtocolChecker(self.pins)
        handshakes = ledger.handshakes.setdefault(port.name, [])
        offered_cycle = reset_cycle = 0
        await RisingEdge(dut.clk)
        while True:
            await FallingEdge(dut.clk)
            if dut.rst.value:
                checker.reset()
                reset_cycle = current_cycle()
                continue
            cycle = current_cycle()
            if checker.standing_offer is None:
                offered_cycle = cycle
            try:
                record = checker.sample()
            except WireError as error:
                is_users, is_early = self.context.request.tolerance, cycle - reset_cycle <= _AFTER_RESET_CYCLES
                hint = _RESET_HINT if is_users and is_early and isinstance(error, UnsetWire) else ""
                ledger.fail(f"cycle {cycle}: {error}{hint}")
            if record is not None:
                back_to_back = handshakes[-1:] == [cycle - 1]
                handshakes.append(cycle)
                beat = unpack_beat(port, record)
                self.observed.write(Observed(port.name, port.is_input, beat, cycle, offered_cycle, back_to_back))
