"""Which tile may launch next, and on which slot. It knows the order of events, and no time."""

from collections import Counter
from dataclasses import dataclass

from ..common.parameters.tile_scheduler import TileSchedulerParameters


@dataclass(frozen=True)
class Tile:
    number: int
    producers: tuple[range, ...] = ()
    """It waits for every earlier tile with one of these numbers."""
    whole_grid: bool = False
    """It waits for every tile of every earlier grid."""
    wake: tuple[int, int] | None = None
    """A waiter, and the running total of wake-ups that it must reach."""
    ends_grid: bool = False


@dataclass(eq=False)
class _Pending:
    tile: Tile
    grid: int
    producers: list["_Pending"]
    wakes_needed: int
    """A total that never wraps."""
    done: bool = False


class TileScheduler:
    def __init__(self, parameters: TileSchedulerParameters) -> None:
        self.parameters = parameters
        self.queued: list[_Pending] = []
        self._running: dict[int, _Pending] = {}
        self._wakes: Counter[int] = Counter()
        self._grid = 0

    def submit(self, tile: Tile) -> None:
        producers = [
            other
            for other in (*self.queued, *self._running.values())
            if (tile.whole_grid and other.grid < self._grid) or any(other.tile.number in s for s in tile.producers)
        ]
        self.queued.append(_Pending(tile, self._grid, producers, self._wakes_needed(tile)))
        self._grid += tile.ends_grid

    def _wakes_needed(self, tile: Tile) -> int:
        if tile.wake is None:
            return 0
        waiter, total = tile.wake
        modulus = 1 << self.parameters.wake_bits
        ahead = (total - self._wakes[waiter]) % modulus
        return self._wakes[waiter] + ahead if ahead <= modulus // 2 else 0

    def wake(self, waiter: int) -> None:
        self._wakes[waiter] += 1

    def finish(self, slot: int) -> None:
        """A slot that runs nothing stays as it is."""
        if slot in self._running:
            self._running.pop(slot).done = True

    def _is_ready(self, pending: _Pending) -> bool:
        woken = pending.tile.wake is None or self._wakes[pending.tile.wake[0]] >= pending.wakes_needed
        return woken and all(producer.done for producer in pending.producers)

    def _next(self) -> tuple[_Pending, int] | None:
        pending = next(filter(self._is_ready, self.queued), None)
        slot = next((slot for slot in range(self.parameters.slots) if slot not in self._running), None)
        return None if pending is None or slot is None else (pending, slot)

    @property
    def can_launch(self) -> bool:
        return self._next() is not None

    def launch(self) -> tuple[int, int] | None:
        """Start the oldest ready tile on the lowest free slot, and give its number and that slot."""
        if (choice := self._next()) is None:
            return None
        pending, slot = choice
        self.queued.remove(pending)
        pending.producers.clear()
        self._running[slot] = pending
        return pending.tile.number, slot
