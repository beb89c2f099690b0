"""A barrier's phases, and the checks that they are the same whatever the timing."""

from ...common.sm_interface import QUEUES
from .clocks import START, Clock, joined, precedes
from .commands import Arrive, Commit
from .errors import Listing, Place, ProgramError

MAX_PHASE_BYTES = 2**20 - 1
"""The most that one phase can expect from copies."""


class Phases:
    """One barrier. Each arrival and each copy comes with the clock at which it lands."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._ends: list[Clock] = [START]
        """When each phase was complete, from phase -1 on."""
        self._known: dict[str, int] = dict.fromkeys(QUEUES, 0)
        """For each queue, the latest of those that it is sure to see."""
        self._waits: list[Place] = []
        """The waits that the latest complete phase let through."""
        self._last_members: list[tuple[Place, Clock]] = []
        self._last_expected_bytes = 0
        self._members: list[tuple[Place, Clock]] = []
        self._needed = self._arrived = self._expected_bytes = self._counted_bytes = 0

    @property
    def full(self) -> bool:
        """The open phase has all of its arrivals, and waits for bytes."""
        return 0 < self._needed == self._arrived

    @property
    def progress(self) -> str:
        arrivals = f"{self._arrived} of {self._needed} arrivals" if self._arrived else "no arrival"
        counted = f" and {self._counted_bytes} of {self._expected_bytes} bytes"
        any_bytes = self._counted_bytes or self._expected_bytes
        return f"phase {len(self._ends) - 1} has {arrivals}{counted if any_bytes else ''}"

    def wait(self, place: Place, parity: int, seen: Clock) -> Clock | None:
        """The end of the phase that the wait is for, or None if that is still open.

        `seen` is what the queue's earlier waits have shown. Its own arrivals don't count, as they may be on their way.
        """
        known, latest = self._known[place.queue], len(self._ends) - 1
        while known < latest and precedes(self._ends[known + 1], seen):
            known += 1
        self._known[place.queue] = known
        wanted = known + ((known - 1) % 2 != parity)
        if wanted > latest:
            return None
        if wanted < latest:
            raise self._lapped(place, wanted - 1)
        self._waits.append(place)
        return self._ends[wanted]

    def arrive(self, place: Place, clock: Clock, command: Arrive | Commit) -> None:
        self._admit(place, clock)
        if self._arrived and command.arrivals != self._needed:
            raise self._listing.error(f"the arrivals of one phase disagree, as others gave {self._needed}", place)
        self._needed = command.arrivals
        self._arrived += 1
        self._expected_bytes += command.bytes if isinstance(command, Arrive) else 0
        if self._expected_bytes > MAX_PHASE_BYTES:
            raise self._listing.error(f"a phase expects more than {MAX_PHASE_BYTES} bytes", place)
        self._settle(place)

    def count(self, place: Place, clock: Clock, copied_bytes: int) -> None:
        self._admit(place, clock, copied_bytes)
        self._counted_bytes += copied_bytes
        self._settle(place)

    def _admit(self, place: Place, clock: Clock, copied_bytes: int = 0) -> None:
        if not precedes(self._ends[-1], clock):
            other = next(member for member, landing in self._last_members if not precedes(landing, clock))
            phase = len(self._ends) - 1
            problem = f"the first command could land in phase {phase - 1}, before the second, and not in phase {phase}"
            if copied_bytes and not self._last_expected_bytes:
                problem = f"phase {phase - 1} expects 0 bytes, but a copy counts {copied_bytes}, so {problem}"
            raise self._listing.error(problem, place, other)
        self._members.append((place, clock))

    def _settle(self, place: Place) -> None:
        if not self.full or self._counted_bytes < self._expected_bytes:
            return
        if self._counted_bytes > self._expected_bytes:
            raise self._listing.error(f"copies count more bytes than are expected, as {self.progress}", place)
        end = START
        for _, landing in self._members:
            end = joined(end, landing)
        for wait in self._waits:
            if end[QUEUES.index(wait.queue)] <= wait.position:
                raise self._lapped(wait, len(self._ends) - 2)
        self._ends.append(end)
        self._last_expected_bytes = self._expected_bytes
        self._last_members, self._members, self._waits = self._members, [], []
        self._needed = self._arrived = self._expected_bytes = self._counted_bytes = 0

    def _lapped(self, wait: Place, phase: int) -> ProgramError:
        problem = f"a barrier could lap a wait: phase {phase + 1} may complete before it has seen phase {phase}"
        return self._listing.error(problem, wait)
