"""Finds the accesses to a memory that no barrier puts in order."""

from typing import NamedTuple

import numpy as np

from .clocks import QUEUE_OF, Clock, Track
from .errors import Listing, Place, ProgramError


class Access(NamedTuple):
    """A command's use of memory. It starts after `clock`, and ends with the command's event on `track`."""

    place: Place
    track: Track
    clock: Clock


class _Marks:
    """For each track and cell, how many of the track's commands it takes to include the last that touched the cell."""

    def __init__(self, cells: int) -> None:
        self._cells = cells
        self.counts: dict[tuple[int, Track], np.ndarray] = {}

    def mark(self, access: Access, cells: np.ndarray) -> None:
        key = (access.place.sm, access.track)
        if key not in self.counts:
            self.counts[key] = np.zeros(self._cells, np.int32)
        self.counts[key][cells] = access.place.position + 1

    def unordered(self, access: Access, cells: np.ndarray) -> Place | None:
        """A command that touched one of the cells, and may not be over when `access` starts."""
        for (sm, track), counts in self.counts.items():
            last = int(counts[cells].max(initial=0))
            if last > (access.clock[track] if sm == access.place.sm else 0):
                return Place(sm, QUEUE_OF[track], last - 1)
        return None


class Hazards:
    """The last reads and writes of a memory. A cell is the least that a command can touch."""

    def __init__(self, name: str, cells: int, listing: Listing, *, filled: bool = False) -> None:
        self._name, self._listing = name, listing
        self._reads, self._writes = _Marks(cells), _Marks(cells)
        self._written = None if filled else np.zeros(cells, bool)
        self.unwritten_read: ProgramError | None = None
        """It is kept for the end, since the write may yet come, and then the fault is a race."""

    def read(self, access: Access, cells: np.ndarray, hint: str = "") -> None:
        self._require_order(self._writes, access, cells, "read", "written")
        self._reads.mark(access, cells)
        if self.unwritten_read is None and self._written is not None and not self._written[cells].all():
            problem = f"a command reads {self._name} that nothing wrote{hint}"
            self.unwritten_read = self._listing.error(problem, access.place)

    def write(self, access: Access, cells: np.ndarray) -> None:
        self._require_order(self._reads, access, cells, "write", "read")
        self._require_order(self._writes, access, cells, "write", "written")
        self._writes.mark(access, cells)
        if self._written is not None:
            self._written[cells] = True

    def _require_order(self, marks: _Marks, access: Access, cells: np.ndarray, verb: str, done: str) -> None:
        if other := marks.unordered(access, cells):
            problem = f"a race in {self._name}: the first command may {verb} it before the second has {done} it"
            raise self._listing.error(f"{problem}, as no barrier orders them", access.place, other)
