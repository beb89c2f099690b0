"""Holds the scheduler to the golden model's launches, each in the very cycle that it falls due."""

from collections import deque

from ....common.parameters.tile_scheduler import TileSchedulerParameters
from ....golden.tile_scheduler import Tile, TileScheduler
from ...env.checker import Checker, Mismatch, Observed
from ...sim.payload import Beat

LATENCY_CYCLES = 2
"""The contract allows this long from the beat that puts a ready tile beside a free slot to its launch."""


def beat_of(tile: Tile, parameters: TileSchedulerParameters) -> Beat:
    """Numbers and totals wrap at their widths. A span that the tile doesn't use runs from 1 down to 0."""
    numbers = 1 << parameters.tile_bits
    spans = [(span[0] % numbers, span[-1] % numbers) for span in tile.producers]
    lowest, highest = zip(*spans, *[(1, 0)] * (parameters.spans - len(spans)), strict=True)
    waiter, wakes = tile.wake or (0, 1)
    return {
        "number": tile.number % numbers,
        "lowest": lowest,
        "highest": highest,
        "wakes": wakes % (1 << parameters.wake_bits),
        "waiter": waiter,
        "waits": tile.wake is not None,
        "whole_grid": tile.whole_grid,
        "last": tile.ends_grid,
    }


def tile_of(beat: Beat) -> Tile:
    spans = tuple(range(int(low), int(high) + 1) for low, high in zip(beat["lowest"], beat["highest"], strict=True))
    wake = (beat["waiter"], beat["wakes"]) if beat["waits"] else None
    return Tile(beat["number"], spans, bool(beat["whole_grid"]), wake, bool(beat["last"]))


class LaunchChecker(Checker):
    """The model runs `LATENCY_CYCLES` behind the wires, so it knows just what the design could know."""

    def __init__(self, parameters: TileSchedulerParameters) -> None:
        self._model = TileScheduler(parameters)
        self._in_flight: deque[Observed] = deque()
        self._running_slots: set[int] = set()
        self._port_free_cycle = 0
        self._unlaunched = 0
        self._entries, self._last_done_cycle = parameters.entries, -1

    def observe(self, seen: Observed) -> int:
        if not seen.is_input:
            self._check_launch(seen)
            return 1
        if seen.stream == "done":
            if seen.beat["slot"] not in self._running_slots:
                return 0
            self._running_slots.remove(seen.beat["slot"])
            self._last_done_cycle = seen.cycle
        elif seen.stream == "tile" and seen.cycle > seen.offered_cycle:
            held = self._unlaunched + len(self._running_slots) + (self._last_done_cycle == seen.cycle - 1)
            if held < self._entries:
                raise Mismatch(f"had to wait with only {held} of {self._entries} entries in use")
        self._unlaunched += seen.stream == "tile"
        self._in_flight.append(seen)
        return 0

    def _catch_up(self, offer_cycle: int) -> None:
        while self._in_flight and self._in_flight[0].cycle + LATENCY_CYCLES <= offer_cycle:
            seen = self._in_flight.popleft()
            if seen.stream == "tile":
                self._model.submit(tile_of(seen.beat))
            elif seen.stream == "done":
                self._model.finish(seen.beat["slot"])
            else:
                self._model.wake(seen.beat["waiter"])

    def _check_launch(self, seen: Observed) -> None:
        number, slot = seen.beat["number"], seen.beat["slot"]
        self._catch_up(seen.offered_cycle - 1)
        if seen.offered_cycle > self._port_free_cycle and self._model.can_launch:
            raise Mismatch(f"is late: a ready tile waited beside a free slot for over {LATENCY_CYCLES} cycles")
        self._catch_up(seen.offered_cycle)
        expected = self._model.launch()
        if expected is None:
            raise Mismatch(f"launches tile {number} early or twice: no tile is ready beside a free slot")
        if expected != (number, slot):
            raise Mismatch(f"launches tile {number} on slot {slot}, not tile {expected[0]} on slot {expected[1]}")
        self._running_slots.add(slot)
        self._port_free_cycle = seen.cycle + 1
        self._unlaunched -= 1

    @property
    def outstanding(self) -> int:
        return self._unlaunched
