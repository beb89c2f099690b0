"""Runs a program, and reports one whose result would depend on timing.

Each queue runs until it must wait, and a command takes effect at once. That is one of many possible orders. The checks
look only at clocks, so they find a race whichever order is taken, and without a race every order gives the same result.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ...common.errors import InputError
from ...common.parameters.sm import SmParameters
from ...common.sm_interface import QUEUES, SmError
from ..tensor_core import compute
from .barriers import Phases
from .clocks import START, Clock, Track, joined, through
from .commands import Arrive, Commit, Load, Mma, Move, Queues, Scales, Store, Vector, Wait
from .copies import CopyEngine
from .errors import Listing, Place, ProgramError, Status
from .fields import misfit
from .hazards import Access
from .matrix import MatrixEngine, Multiply
from .memories import GlobalMemory, SharedMemory, TensorMemory
from .program import Program
from .rules import Rules
from .vector import VectorEngine

__all__ = ["GlobalMemory", "ProgramError", "run_program", "run_queues"]


def run_program(program: Program, *, multiply: Multiply = compute) -> np.ndarray:
    """Global memory after the program. `multiply` may be `golden.fast.compute_fast`. Raises `ProgramError`."""
    memory = GlobalMemory(program.memory)
    run_queues(program.parameters, program.queues, memory, barrier_names=program.barrier_names, multiply=multiply)
    return memory.lines.reshape(-1)


def run_queues(
    parameters: SmParameters,
    queues: Sequence[Queues],
    memory: GlobalMemory,
    *,
    barrier_names: Sequence[str] = (),
    multiply: Multiply = compute,
) -> None:
    """Run each SM's commands, which change `memory`."""
    parameters.require_buildable()
    if len(queues) != parameters.sms:
        raise InputError(f"these parameters need the queues of {parameters.sms} SMs, not of {len(queues)}")
    _Machine(parameters, queues, memory, multiply, Listing(queues, barrier_names)).run()


class _Sm:
    def __init__(self, parameters: SmParameters, multiply: Multiply, listing: Listing) -> None:
        self.rules = Rules(parameters)
        self.smem, self.tmem = SharedMemory(parameters, listing), TensorMemory(parameters, listing)
        self.matrix = MatrixEngine(parameters, self.smem, self.tmem, multiply, listing)
        self.vector = VectorEngine(parameters, self.smem, self.tmem, listing)
        self.barriers = [Phases(listing) for _ in range(parameters.barriers)]
        self.offers: list[tuple[Place, Mma, np.ndarray | None]] = []
        """Its instructions with `pair`, and its half of B, that the other SM has not taken yet."""


class _Machine:
    def __init__(
        self,
        parameters: SmParameters,
        queues: Sequence[Queues],
        memory: GlobalMemory,
        multiply: Multiply,
        listing: Listing,
    ) -> None:
        self._queues, self._listing = queues, listing
        self._sms = [_Sm(parameters, multiply, listing) for _ in queues]
        self._copies = CopyEngine(parameters, memory, listing)

    def run(self) -> None:
        running = [self._queue(sm, queue) for sm in range(len(self._sms)) for queue in QUEUES]
        held: list[Place | None] = []
        while (now := [next(queue, None) for queue in running]) != held:
            held = now
        if stuck := [place for place in held if place]:
            raise self._standstill(stuck)
        for sm in self._sms:
            if error := sm.smem.hazards.unwritten_read or sm.tmem.hazards.unwritten_read:
                raise error

    def _queue(self, number: int, queue: str) -> Iterator[Place]:
        """Runs a queue, and yields its place whenever it cannot go on."""
        sm, track, seen = self._sms[number], QUEUES.index(queue), START
        for position, command in enumerate(self._queues[number].get(queue, ())):
            place, clock = Place(number, queue, position), through(seen, position, track)
            if problem := misfit(command):
                raise self._listing.error(problem, place)
            if breach := sm.rules.breach(queue, command):
                raise self._listing.fault(SmError.BAD_COMMAND, breach, place)
            match command:
                case Wait():
                    while (end := sm.barriers[command.barrier].wait(place, command.parity, seen)) is None:
                        yield place
                    seen = joined(seen, end)
                case Arrive() | Commit():
                    # If the bytes that a full phase lacks come later, this is a race and not a sure overrun.
                    while sm.barriers[command.barrier].full:
                        yield place
                    sm.barriers[command.barrier].arrive(place, _landing(place, clock, command), command)
                case Load() | Store():
                    self._copy(sm, place, clock, command)
                case Scales():
                    sm.matrix.load_scales(place, clock, command)
                case Mma():
                    yield from self._mma(sm, place, clock, command)
                case Move():
                    sm.vector.move(Access(place, Track.VECTOR_QUEUE, clock), command)
                case Vector():
                    sm.vector.run(Access(place, Track.VECTOR_QUEUE, clock), command)

    def _copy(self, sm: _Sm, place: Place, clock: Clock, command: Load | Store) -> None:
        track = Track.LOADED if isinstance(command, Load) else Track.STORED
        access = Access(place, track, through(clock, place.position, track))
        if isinstance(command, Load):
            copied_bytes = self._copies.load(access, command, sm.smem)
        else:
            copied_bytes = self._copies.store(access, command, sm.smem)
        sm.barriers[command.barrier].count(place, access.clock, copied_bytes)

    def _mma(self, sm: _Sm, place: Place, clock: Clock, mma: Mma) -> Iterator[Place]:
        b = sm.matrix.read_b(place, clock, mma)
        if mma.pair:
            sm.offers.append((place, mma, b))
            offers = self._sms[1 - place.sm].offers
            while not offers:
                yield place
            other_place, other, half = offers.pop(0)
            if other.n != mma.n or (half is None) != (b is None):
                raise self._listing.error(
                    "a pair's instructions differ in n or in their reuse of B", place, other_place
                )
            if b is not None and half is not None:
                b = np.concatenate([half, b] if place.sm else [b, half])
        sm.matrix.run(place, clock, mma, b)

    def _standstill(self, stuck: list[Place]) -> ProgramError:
        lines = ["deadlock:"]
        for place in stuck:
            command = self._queues[place.sm][place.queue][place.position]
            if isinstance(command, Wait | Arrive | Commit):
                reason = self._sms[place.sm].barriers[command.barrier].progress
                if not isinstance(command, Wait):
                    status = Status(SmError.BARRIER_OVERRUN, place.sm, 0, command.barrier)
                    return self._listing.error(f"{status.error.name}, because {reason}", place, status=status)
            else:
                reason = "the other SM gives no Mma to match it"
            lines.append(f"{self._listing.command(place)} waits, and {reason}")
        return ProgramError("\n  ".join(lines), stuck)


def _landing(place: Place, clock: Clock, command: Arrive | Commit) -> Clock:
    if isinstance(command, Arrive):
        return through(clock, place.position, Track.LOAD_ARRIVED + QUEUES.index(place.queue))
    return through(clock, place.position, Track.A_READ, Track.RELEASED if command.early else Track.MATRIX_DONE)
