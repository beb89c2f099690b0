"""Holds each program's status and bus traffic to the golden model."""

from collections import deque
from collections.abc import Iterator

import numpy as np

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import LINE_BYTES, QUEUES, SmError, stream_name
from ....golden.sm.commands import Command, Load, Queues, Store
from ....golden.sm.descriptors import descriptor_in
from ....golden.sm.errors import ProgramError, Status
from ....golden.sm.machine import GlobalMemory, run_queues
from ....golden.tma import requests
from ...env.checker import Checker, Mismatch, Observed
from .activity_checks import check_activity, check_clock, start_cycle
from .bus_record import BusRecord
from .decoding import command_of
from .memory_peer import AXI_CHANNELS, Image


class SmChecker(Checker):
    """A status delivers its program's commands as results.

    Memory is what the wires showed. `image` stands in only for the lines that a program did not get to read.
    """

    def __init__(self, parameters: SmParameters, image: Image) -> None:
        self._parameters, self._image = parameters, image
        self._arithmetic = parameters.datapath.arithmetic
        self._commands: dict[str, deque[Observed]] = {
            stream_name(queue, sm): deque() for sm in range(parameters.sms) for queue in QUEUES
        }
        self._bus = BusRecord()
        self._activity: list[Observed] = []
        self._status_cycle: int | None = None
        """When the status of the program before was taken."""

    @property
    def outstanding(self) -> int:
        return sum(map(len, self._commands.values())) + self._bus.open_requests

    def observe(self, seen: Observed) -> int:
        if seen.stream in self._commands:
            self._commands[seen.stream].append(seen)
        elif not any(self._commands.values()):
            raise Mismatch("belongs to no program")
        elif seen.stream in AXI_CHANNELS:
            self._bus.observe(seen)
        elif seen.stream == "activity":
            self._activity.append(seen)
        return self._finish(seen) if seen.stream == "status" else 0

    def _finish(self, status: Observed) -> int:
        if self._bus.open_requests:
            raise Mismatch("comes while memory has requests to answer")
        first_cycle = min(taken[0].cycle for taken in self._commands.values() if taken)
        queues = [{queue: self._packet(queue, sm) for queue in QUEUES} for sm in range(self._parameters.sms)]
        readable = [self._lines_of(each, Load) for each in queues]
        writable = [self._lines_of(each, Store) for each in queues]
        memory = self._memory(set().union(*readable, *writable))
        expected, cause = self._run(queues, memory)
        beat = status.beat
        if (got := (beat["error"], beat["sm"], beat["queue"], beat["index"])) != expected:
            raise Mismatch(f"has the error, SM, queue and index {got}, not {tuple(map(int, expected))}{cause}")
        for sm, (reads, writes) in enumerate(zip(readable, writable, strict=True)):
            descriptors = {copy.copy.descriptor_address for copy in _copies(queues[sm], (Load, Store))}
            _require_within("a read", set(self._bus.reads[sm]), reads | descriptors)
            _require_within("a write", {address for address, _ in self._bus.writes[sm]}, writes - descriptors)
        if expected.error == SmError.NONE:
            self._check_traffic(memory)
        check_clock(start_cycle(first_cycle, self._status_cycle), self._activity, status)
        check_activity(self._parameters, queues, self._activity, status)
        self._bus, self._activity, self._status_cycle = BusRecord(), [], status.cycle
        return sum(len(commands) for each in queues for commands in each.values())

    def _packet(self, queue: str, sm: int) -> list[Command]:
        taken, commands = self._commands[stream_name(queue, sm)], []
        while taken:
            beat = taken.popleft().beat
            commands.append(command_of(self._arithmetic, queue, beat))
            if beat["last"]:
                return commands
        raise Mismatch(f"comes before the last command of {stream_name(queue, sm)}")

    def _line(self, address: int) -> np.ndarray | None:
        if address in self._bus.refused:
            return None
        if address in self._bus.first_reads:
            return self._bus.first_reads[address]
        return self._image(address)

    def _lines_of(self, queues: Queues, kind: type[Load | Store]) -> set[int]:
        """The lines of these copies' descriptors and data, even if the copies are bad."""
        lines = set()
        for command in _copies(queues, (kind,)):
            lines.add(address := command.copy.descriptor_address)
            if (line := self._line(address)) is not None:
                for piece in requests(command.copy, descriptor_in(line.tobytes()), LINE_BYTES):
                    ends = (piece.address, piece.address + piece.read_bytes - 1) if piece.read_bytes else ()
                    lines.update(end % 2**64 // LINE_BYTES * LINE_BYTES for end in ends)
        return lines

    def _memory(self, addresses: set[int]) -> GlobalMemory:
        lines = {address: line for address in sorted(addresses) if (line := self._line(address)) is not None}
        return GlobalMemory(np.array(list(lines.values()), np.uint8), list(lines))

    def _run(self, queues: list[Queues], memory: GlobalMemory) -> tuple[Status, str]:
        try:
            run_queues(self._parameters, queues, memory)
        except ProgramError as error:
            if error.status is None:
                raise Mismatch(f"ends a program that the golden model refuses: {error}") from error
            return error.status, f": {error}"
        return Status(), ""

    def _check_traffic(self, memory: GlobalMemory) -> None:
        for reads, fetched in zip(self._bus.reads, memory.fetched, strict=True):
            if missing := fetched.difference(reads):
                raise Mismatch(f"comes with no read of the line {min(missing):#x}")
        rows = {address: row for row, address in enumerate(memory.line_addresses.tolist())}
        data, stored = np.zeros_like(memory.lines), np.zeros_like(memory.stored)
        for address, write in (each for writes in self._bus.writes for each in writes):
            strobes = write["strb"].astype(bool)
            data[rows[address], strobes], stored[rows[address], strobes] = write["data"][strobes], True
        for row, byte in np.argwhere((stored != memory.stored) | (stored & (data != memory.lines)))[:1].tolist():
            got, wanted = (
                f"{values[row, byte]:#x}" if marks[row, byte] else "nothing"
                for values, marks in ((data, stored), (memory.lines, memory.stored))
            )
            raise Mismatch(f"comes with {got} stored at {int(memory.line_addresses[row]) + byte:#x}, expected {wanted}")


def _copies(queues: Queues, kinds: tuple[type[Load | Store], ...]) -> Iterator[Load | Store]:
    """Those whose descriptor starts a line, since the others must not reach the bus."""
    commands = (*queues["load"], *queues["store"])
    return (each for each in commands if isinstance(each, kinds) and each.copy.descriptor_address % LINE_BYTES == 0)


def _require_within(what: str, lines: set[int], allowed: set[int]) -> None:
    if stray := lines - allowed:
        raise Mismatch(f"follows {what} of the line {min(stray):#x}, which no copy asks for")
