"""Holds each program's status and bus traffic to the golden model."""

from collections import deque

import numpy as np

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import LINE_BYTES, QUEUES, SmError, stream_name
from ....golden.sm.commands import Load, Queues, Store
from ....golden.sm.errors import ProgramError, Status
from ....golden.sm.machine import GlobalMemory, run_queues
from ...env.checker import Checker, Mismatch, Observed
from .activity_checks import check_activity, check_clock, most_changes, start_cycle
from .bus_record import BusRecord, data_lines
from .decoding import command_of
from .memory_peer import AXI_CHANNELS, Image


class SmChecker(Checker):
    """A status delivers its program's commands as results."""

    def __init__(self, parameters: SmParameters, image: Image) -> None:
        self._parameters, self._image = parameters, image
        self._program = _Program(parameters, image, None)
        self._early: deque[Observed] = deque()
        """The commands of later programs that have entered the queues already."""

    @property
    def outstanding(self) -> int:
        return self._program.commands + len(self._early)

    def observe(self, seen: Observed) -> int:
        program = self._program
        if seen.stream in program.streams:
            self._take(seen)
        elif not program.commands:
            raise Mismatch("belongs to no program")
        elif seen.stream in AXI_CHANNELS:
            program.bus.observe(seen)
        elif seen.stream == "activity":
            program.add_activity(seen)
        else:
            program.check(seen)
            self._program = _Program(self._parameters, self._image, seen.cycle)
            for _ in range(len(self._early)):
                self._take(self._early.popleft())
            return program.commands
        return 0

    def _take(self, seen: Observed) -> None:
        if seen.stream in self._program.ended:
            self._early.append(seen)
        else:
            self._program.add_command(seen)


class _Program:
    """One program, as the wires show it. `image` stands in only for the lines that it did not get to read."""

    def __init__(self, parameters: SmParameters, image: Image, last_status_cycle: int | None) -> None:
        self._parameters, self._image, self._last_status_cycle = parameters, image, last_status_cycle
        self.streams = {stream_name(queue, sm): (sm, queue) for sm in range(parameters.sms) for queue in QUEUES}
        self.ended: set[str] = set()
        self.commands, self.bus = 0, BusRecord()
        self._queues: list[Queues] = [{queue: [] for queue in QUEUES} for _ in range(parameters.sms)]
        self._copies: list[Load | Store] = []
        self._activity: list[Observed] = []
        self._start_cycle = self._most_changes = 0

    def add_command(self, seen: Observed) -> None:
        sm, queue = self.streams[seen.stream]
        command = command_of(self._parameters.datapath.arithmetic, queue, seen.beat)
        if not self.commands:
            self._start_cycle = start_cycle(seen.cycle, self._last_status_cycle)
        self.commands += 1
        self._queues[sm][queue].append(command)
        self._most_changes += most_changes(self._parameters, command)
        if isinstance(command, Load | Store) and command.copy.descriptor_address % LINE_BYTES == 0:
            self._copies.append(command)
            self.bus.expect(sm, command)
        if seen.beat["last"]:
            self.ended.add(seen.stream)

    def add_activity(self, seen: Observed) -> None:
        self._activity.append(seen)
        if len(self._activity) > self._most_changes:
            raise Mismatch(f"is more changes than {self.commands} commands can cause")

    def check(self, status: Observed) -> None:
        if unfinished := self.streams.keys() - self.ended:
            raise Mismatch(f"comes before the last command of {min(unfinished)}")
        if self.bus.open_requests:
            raise Mismatch("comes while memory has requests to answer")
        memory, beat = self._memory(), status.beat
        expected, cause = self._run(memory)
        if (got := (beat["error"], beat["sm"], beat["queue"], beat["index"])) != expected:
            raise Mismatch(f"has the error, SM, queue and index {got}, not {tuple(map(int, expected))}{cause}")
        if expected.error == SmError.NONE:
            self._check_traffic(memory)
        check_clock(self._start_cycle, self._activity, status)
        check_activity(self._parameters, self._queues, self._activity, status)

    def _line(self, address: int) -> np.ndarray | None:
        if address in self.bus.refused:
            return None
        return self.bus.first_reads[address] if address in self.bus.first_reads else self._image(address)

    def _memory(self) -> GlobalMemory:
        """The lines that the program's copies can touch."""
        addresses = set()
        for command in self._copies:
            addresses.add(command.copy.descriptor_address)
            if (descriptor := self._line(command.copy.descriptor_address)) is not None:
                addresses.update(data_lines(command.copy, descriptor))
        lines = {address: line for address in sorted(addresses) if (line := self._line(address)) is not None}
        return GlobalMemory(np.array(list(lines.values()), np.uint8), list(lines))

    def _run(self, memory: GlobalMemory) -> tuple[Status, str]:
        try:
            run_queues(self._parameters, self._queues, memory)
        except ProgramError as error:
            if error.status is None:
                raise Mismatch(f"ends a program that the golden model refuses: {error}") from error
            return error.status, f": {error}"
        return Status(), ""

    def _check_traffic(self, memory: GlobalMemory) -> None:
        for reads, fetched in zip(self.bus.reads, memory.fetched, strict=True):
            if missing := fetched - reads:
                raise Mismatch(f"comes with no read of the line {min(missing):#x}")
        rows = {address: row for row, address in enumerate(memory.line_addresses.tolist())}
        data, stored = np.zeros_like(memory.lines), np.zeros_like(memory.stored)
        for address, write in (each for writes in self.bus.writes for each in writes):
            strobes = write["strb"].astype(bool)
            data[rows[address], strobes], stored[rows[address], strobes] = write["data"][strobes], True
        for row, byte in np.argwhere((stored != memory.stored) | (stored & (data != memory.lines)))[:1].tolist():
            got, wanted = (
                f"{values[row, byte]:#x}" if marks[row, byte] else "nothing"
                for values, marks in ((data, stored), (memory.lines, memory.stored))
            )
            raise Mismatch(f"comes with {got} stored at {int(memory.line_addresses[row]) + byte:#x}, expected {wanted}")
