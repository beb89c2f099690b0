"""What the golden model says about a wrong program, and how it names a command."""

from collections.abc import Sequence
from typing import NamedTuple

from ...common.errors import InputError
from ...common.sm_interface import QUEUES, SmError
from .commands import Queues
from .fields import is_mode, is_whole


class Place(NamedTuple):
    """Where a command stands."""

    sm: int
    queue: str
    position: int


class Status(NamedTuple):
    """The SM's `status` without its cycles. `queue` indexes `QUEUES`, and `position` is the port's `index`."""

    error: SmError = SmError.NONE
    sm: int = 0
    queue: int = 0
    position: int = 0

    @property
    def fault(self) -> str:
        """The error and where it happened, in words."""
        if self.error == SmError.BARRIER_OVERRUN:
            return f"{self.error.name} at barrier {self.position}"
        return f"{self.error.name} at command {self.position} of the {QUEUES[self.queue]} queue"


class ProgramError(InputError):
    """A program is wrong. `status` is the fault in the terms of that port, or None if the RTL cannot tell."""

    def __init__(self, message: str, places: Sequence[Place] = (), status: Status | None = None) -> None:
        super().__init__(message)
        self.places, self.status = tuple(places), status


class Listing:
    """A program's commands and the names of its barriers, from which messages are made."""

    def __init__(self, queues: Sequence[Queues], barrier_names: Sequence[str]) -> None:
        self._queues, self._barrier_names = queues, barrier_names

    def barrier(self, index: int) -> str:
        named = 0 <= index < len(self._barrier_names)
        return f"barrier {index} ({self._barrier_names[index]})" if named else f"barrier {index}"

    def command(self, place: Place) -> str:
        command = self._queues[place.sm][place.queue][place.position]
        text = f"SM {place.sm} {place.queue}[{place.position}] {command}"
        if is_mode(mode := getattr(command, "mode", None)):
            text = text.replace(repr(mode), str(mode))
        barrier = getattr(command, "barrier", None)
        return f"{text} on {self.barrier(barrier)}" if barrier is not None and is_whole(barrier) else text

    def error(self, problem: str, *places: Place, status: Status | None = None) -> ProgramError:
        """The problem, and under it each command that it speaks of."""
        return ProgramError("\n  ".join([f"{problem}:", *map(self.command, places)]), places, status)

    def fault(self, error: SmError, problem: str, place: Place) -> ProgramError:
        """An error for which the RTL's status names the command."""
        status = Status(error, place.sm, QUEUES.index(place.queue), place.position)
        return self.error(f"{error.name}, because {problem}", place, status=status)
