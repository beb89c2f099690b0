"""Puts commands into one SM's queues, with the barriers that make them act as if they ran one after another.

A command waits for just the earlier ones that it conflicts with. Each barrier serves one phase between two meetings of
all queues, and the queues meet when no barrier is left. So no phase can be lapped, or be reached early.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import NamedTuple

from .....common.parameters.sm import SmParameters
from .....common.sm_interface import QUEUES
from .....golden.sm.commands import Arrive, Commit, Load, Mma, Move, Nop, Queues, Scales, Store, Vector, Wait
from .....golden.sm.rules import MAX_ARRIVALS

_MOST_BARRIERS = 8


class Use(NamedTuple):
    """A command's use of bytes of SMEM, of columns of TMEM, or of the tensor at one base."""

    memory: str
    cells: range
    writes: bool = False
    is_a: bool = False
    """It reads an instruction's A, which happens ahead of earlier instructions' results."""


@dataclass
class _Phase:
    barrier: int
    arrivals: list[tuple[str, int]] = field(default_factory=list)
    """The queue and the position of each. Their count is filled in when the phase closes."""
    unannounced_bytes: int = 0
    closed: bool = False
    seen_by: set[str] = field(default_factory=set)


@dataclass
class _Work:
    """A command since the last meeting, and the phases that end after it, or after it has read its A."""

    queue: str
    uses: list[Use]
    done: _Phase | None = None
    a_read: _Phase | None = None


class Schedule:
    def __init__(self, parameters: SmParameters, random: Random) -> None:
        self._parameters, self._random = parameters, random
        self.queues: Queues = {queue: [] for queue in QUEUES}
        count = random.randint(2, min(parameters.barriers, _MOST_BARRIERS))
        self._meeting, *self._barriers = random.sample(range(parameters.barriers), count)
        self._completed = dict.fromkeys([self._meeting, *self._barriers], 0)
        self._phases: list[_Phase] = []
        self._work: list[_Work] = []

    def add(self, command: Mma | Scales | Move | Vector, *uses: Use) -> None:
        queue = "vector" if isinstance(command, Move | Vector) else "matrix"
        self._await_conflicts(queue, uses)
        self.queues[queue].append(command)
        self._work.append(_Work(queue, list(uses)))
        if self._random.random() < 0.15:
            self._signal(self._work[-1], early=False)

    def add_copy(self, command: Load | Store, box_bytes: int, *uses: Use) -> None:
        """The command's barrier is chosen here."""
        queue = "load" if isinstance(command, Load) else "store"
        self._await_conflicts(queue, uses)
        phase = self._open_phase(queue)
        phase.unannounced_bytes += box_bytes
        if self._random.random() < 0.4:
            self._arrive(
                phase, queue, self._random.choice([phase.unannounced_bytes, self._random.randrange(box_bytes)])
            )
        self.queues[queue].append(replace(command, barrier=phase.barrier))
        self._work.append(_Work(queue, list(uses), phase))

    def add_burst(self, queues: Sequence[str], count: int) -> None:
        """Many arrivals in a row in each queue, which nothing needs. In the matrix queue they are commits."""
        if len(queues) > 1:  # They start together, so that they compete for the barriers' one port.
            self._meet()
        phase, early = self._open_phase(queues[0]), self._parameters.early_release and self._random.random() < 0.3
        for queue in queues:
            command = Commit(phase.barrier, early=early) if queue == "matrix" else Arrive(phase.barrier)
            for _ in range(min(count, MAX_ARRIVALS // (2 + len(queues)))):
                self._add_arrival(phase, queue, command)
        self._wait(phase, self._random.choice(QUEUES))

    def finish(self) -> Queues:
        """Some phases stay open, which the next program must not notice."""
        for phase in self._phases:
            if not phase.closed and self._random.random() < 0.5:
                self._close(phase)
            elif not phase.closed:
                self._give_count(phase, self._random.randint(len(phase.arrivals) + 1, MAX_ARRIVALS))
        return self.queues

    def _await_conflicts(self, queue: str, uses: tuple[Use, ...]) -> None:
        if self._random.random() < 0.03:
            self.queues[queue].append(Nop())
        # The latest come first, since waiting for one of them often covers the earlier ones too.
        for work in reversed(self._work):
            clashes = [old for old in work.uses for new in uses if _clash(old, new, work.queue == queue)]
            if not clashes or not self._work:
                continue
            early = all(use.is_a for use in clashes) and self._parameters.early_release
            if phase := (early and work.a_read) or work.done or self._signal(work, early=early):
                self._wait(phase, queue)

    def _signal(self, work: _Work, *, early: bool) -> _Phase | None:
        """Arrive after the work. Returns None if the queues had to meet first, which covers it."""
        phase = self._open_phase(work.queue)
        if not self._work:
            self._phases.remove(phase)
            return None
        if work.queue == "matrix":
            self._add_arrival(phase, "matrix", Commit(phase.barrier, early=early))
        else:
            self._arrive(phase, work.queue, self._random.choice([0, phase.unannounced_bytes]))
        for each in self._work:
            if each.queue == work.queue:
                each.a_read = each.a_read or each.done or phase
                each.done = each.done or (None if early else phase)
        return phase

    def _open_phase(self, queue: str) -> _Phase:
        """A phase that `queue` is about to add to."""
        free = [barrier for barrier in self._barriers if all(phase.barrier != barrier for phase in self._phases)]
        still_open = [phase for phase in self._phases if not phase.closed and len(phase.arrivals) < MAX_ARRIVALS // 2]
        if still_open and self._random.random() < (0.4 if free else 0.9):
            return self._random.choice(still_open)
        if not free:
            self._meet()
            return self._add_phase(self._random.choice(self._barriers))
        phase = self._add_phase(self._random.choice(free))
        if queue in ("load", "store") and self._random.random() < 0.15:
            # The phase before is over, and this one cannot end without the queue's copy.
            self.queues[queue].append(Wait(phase.barrier, (self._completed[phase.barrier] - 1) % 2))
        return phase

    def _add_phase(self, barrier: int) -> _Phase:
        self._phases.append(_Phase(barrier))
        return self._phases[-1]

    def _arrive(self, phase: _Phase, queue: str, announced_bytes: int = 0) -> None:
        phase.unannounced_bytes -= announced_bytes
        self._add_arrival(phase, queue, Arrive(phase.barrier, bytes=announced_bytes))

    def _add_arrival(self, phase: _Phase, queue: str, command: Arrive | Commit) -> None:
        phase.arrivals.append((queue, len(self.queues[queue])))
        self.queues[queue].append(command)

    def _close(self, phase: _Phase) -> None:
        while self._random.random() < 0.1:
            self._arrive(phase, self._random.choice(QUEUES))
        if phase.unannounced_bytes or not phase.arrivals:
            self._arrive(phase, self._random.choice(QUEUES), phase.unannounced_bytes)
        self._give_count(phase, len(phase.arrivals))
        phase.closed = True

    def _give_count(self, phase: _Phase, arrivals: int) -> None:
        for queue, position in phase.arrivals:
            self.queues[queue][position] = replace(self.queues[queue][position], arrivals=arrivals)

    def _wait(self, phase: _Phase, queue: str) -> None:
        if not phase.closed:
            self._close(phase)
        if queue not in phase.seen_by:
            phase.seen_by.add(queue)
            self.queues[queue].append(Wait(phase.barrier, self._completed[phase.barrier] % 2))

    def _meet(self) -> None:
        for phase in self._phases:
            if not phase.seen_by:
                self._wait(phase, self._random.choice(QUEUES))
            self._completed[phase.barrier] += 1
        for queue, commands in self.queues.items():
            commands.append((Commit if queue == "matrix" else Arrive)(self._meeting, len(QUEUES)))
            commands.append(Wait(self._meeting, self._completed[self._meeting] % 2))
        self._completed[self._meeting] += 1
        self._phases, self._work = [], []


def _clash(old: Use, new: Use, same_queue: bool) -> bool:
    overlap = old.memory == new.memory and old.cells.start < new.cells.stop and new.cells.start < old.cells.stop
    return overlap and (old.writes and new.is_a if same_queue else old.writes or new.writes)
