"""The bench of `tile_scheduler`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from random import Random
from typing import Any, ClassVar

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.parameters.tile_scheduler import TILE_SCHEDULER
from ....common.presets import settings_of
from ....golden.tile_scheduler import Tile
from ....rtl.tile_scheduler import TileScheduler
from ...env.bench import Bench, Cover, Covers, PairCover, Stimulus, Trace
from ...env.checker import Checker, Observed, Peer, Reply
from ...env.rates import beat_interval_cycles
from ...env.sizes import Settings
from ...sim.payload import Beat
from .checker import LaunchChecker, beat_of, tile_of
from .proofs import PROOFS

_PROBE_TILE_CYCLES = 12
_DIRECTED_WAKES = 20


class _SlotsAndWakes:
    """The slots, which finish their tiles, and a source of the wake-ups that tiles ask for."""

    def __init__(self, parameters: Any, random: Random, fixed_cycles: int | None) -> None:
        self.parameters, self.random, self.fixed_cycles = parameters, random, fixed_cycles
        self.promised: Counter[int] = Counter()

    def _delay_cycles(self) -> int:
        return self.fixed_cycles or self.random.randint(1, self.random.choice([1, 4, 12, 40]))

    def _sometimes(self, chance: float) -> bool:
        return not self.fixed_cycles and self.random.random() < chance

    def __call__(self, seen: Observed) -> Iterator[Reply]:
        if seen.stream == "launch":
            yield Reply("done", {"slot": seen.beat["slot"]}, self._delay_cycles())
            if self._sometimes(0.1):  # for a slot that may be idle, or on offer
                yield Reply("done", {"slot": self.random.randrange(self.parameters.slots)}, self._delay_cycles())
        elif seen.stream == "tile" and seen.beat["waits"]:
            waiter, modulus = seen.beat["waiter"], 1 << self.parameters.wake_bits
            owed = (seen.beat["wakes"] - self.promised[waiter]) % modulus
            if 0 < owed <= modulus // 2:
                if self._sometimes(0.3):
                    owed += 1  # it may come before the tile that needs it
                self.promised[waiter] += owed
                yield from [Reply("wake", {"waiter": waiter}, self._delay_cycles())] * owed


class TileSchedulerBench(Bench):
    name = "tile_scheduler"
    presets = TILE_SCHEDULER
    rtl = TileScheduler
    plan = Path(__file__).with_name("plan.toml")
    small: ClassVar[Settings] = {"slots": 4, "entries": 8, "waiters": 2, "wake_bits": 4}
    rate_probes = ("sustained",)
    proofs = PROOFS
    transactions = 54
    always_ready = ("done", "wake")

    def stimulus(self, tiles: Iterable[Tile]) -> Stimulus:
        beats = [beat_of(tile, self.parameters) for tile in tiles]
        return Stimulus({"tile": beats}, len(beats))

    def directed(self) -> Stimulus:
        many, everything = 2 * self.parameters.entries, range(1 << self.parameters.tile_bits)
        tiles = [
            Tile(0, (range(3),), whole_grid=True),  # itself and later tiles don't count
            *(Tile(n, (range(n - 1, n),)) for n in range(1, 5)),
            *(Tile(5, (range(5, 6),)) for _ in range(3)),  # a number used again
            Tile(everything[-1]),
            Tile(0, (everything,), ends_grid=True),
            *(Tile(n, ends_grid=n == many - 1) for n in range(many)),
            *(Tile(n, whole_grid=True, ends_grid=n == many - 1) for n in range(many)),
            *(Tile(n, wake=(1, 1)) for n in range(3)),  # one wake-up for several tiles
            *(Tile(n, wake=(0, n)) for n in range(_DIRECTED_WAKES)),  # a small build's total wraps
        ]
        return self.stimulus(tiles)

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        """A random acyclic graph, whose edges reach both inside the scoreboard and beyond it."""
        p, tiles, totals = self.parameters, [], Counter()
        numbers = 1 << p.tile_bits
        first = int(rng.integers(numbers))
        for number in range(first, first + transactions):
            starts = number - rng.integers(1, rng.choice([4, 2 * p.entries]), rng.integers(p.spans + 1))
            spans = tuple(range(start, start + rng.choice([1, 1, 2, 5])) for start in starts)
            if tiles and rng.random() < 0.25:
                # A bound one bit away from a tile that may be live, so that each bit of the comparisons decides.
                near = tiles[-rng.integers(1, min(len(tiles), p.entries) + 1)].number % numbers
                bound = near ^ 1 << int(rng.integers(p.tile_bits))
                spans = (*spans[1:], range(bound, numbers) if rng.random() < 0.5 else range(bound + 1))
                spans = spans[:: rng.choice([1, -1])]
                number ^= int(rng.choice([0, rng.integers(numbers)]))
            wake = None
            if rng.random() < 0.3:
                waiter = int(rng.integers(p.waiters))
                totals[waiter] += int(rng.integers(3))
                wake = (waiter, totals[waiter])
            tiles.append(Tile(number, spans, bool(rng.random() < 0.15), wake, bool(rng.random() < 0.1)))
        return self.stimulus(tiles)

    def checker(self) -> Checker:
        return LaunchChecker(self.parameters)

    def peer(self, random: Random, probe: str | None) -> Peer:
        if probe is None:
            return _SlotsAndWakes(self.parameters, random, fixed_cycles=None)
        return _SlotsAndWakes(self.parameters, random, fixed_cycles=1 if probe == "sustained" else _PROBE_TILE_CYCLES)

    def covers(self) -> Covers:
        def waits_for(beat: Beat) -> list[str]:
            tile = tile_of(beat)
            causes = {"producers": any(tile.producers), "grid": tile.whole_grid, "wake": tile.wake}
            found = [cause for cause, applies in causes.items() if applies]
            if len(found) == len(causes):
                return [*found, "all"]
            return found or ["nothing"]

        def spans(beat: Beat) -> list[str]:
            return [{0: "empty", 1: "one"}.get(len(span), "many") for span in tile_of(beat).producers]

        def launch(old: Beat, new: Beat) -> list[str]:
            return [{0: "same_number", 1: "in_order"}.get(new["number"] - old["number"], "out_of_order")]

        def wakes(old: Beat, new: Beat) -> list[str]:
            if not (old["waits"] and new["waits"] and old["waiter"] == new["waiter"]):
                return []
            return ["shared" if old["wakes"] == new["wakes"] else "more" if old["wakes"] < new["wakes"] else "wrapped"]

        wake_bins = ["shared", "more"]
        if 1 << self.parameters.wake_bits < _DIRECTED_WAKES:
            wake_bins.append("wrapped")

        def each(stream: str, field: str, count: int) -> Cover:
            return Cover(f"{stream}_{field}", stream, [str(n) for n in range(count)], lambda beat: [str(beat[field])])

        return [
            Cover("waits_for", "tile", ("nothing", "producers", "grid", "wake", "all"), waits_for),
            Cover("span", "tile", ("empty", "one", "many"), spans),
            PairCover("launch", "launch", ("in_order", "out_of_order", "same_number"), launch),
            PairCover("wakes", "tile", wake_bins, wakes),
            each("tile", "last", 2),
            each("done", "slot", self.parameters.slots),
            each("launch", "slot", self.parameters.slots),
            each("wake", "waiter", self.parameters.waiters),
        ]

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        workloads = {
            "tile": [Tile(0, ends_grid=True), Tile(1, (range(1),))],
            "grid": [Tile(0), Tile(1, ends_grid=True), Tile(2, whole_grid=True)],
            "wake": [Tile(0, wake=(0, 1))],
            "sustained": [Tile(n) for n in range(32)],
        }
        return {name: self.stimulus(tiles) for name, tiles in workloads.items()}

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        (probes,) = traces

        def until_last_launch(probe: str, stream: str, beat: int) -> int:
            return probes[probe]["launch"][-1] - probes[probe][stream][beat]

        interval = beat_interval_cycles(probes["sustained"], "tile", "launch")
        simulated = {key: getattr(self.parameters, key) for key in self.small}
        return BlockTiming(
            latency_cycles=until_last_launch("tile", "done", 0),
            initiation_interval_cycles=interval,
            rates={"launches_per_cycle": 1 / interval},
            cycles={
                "tile_latency": until_last_launch("tile", "done", 0),
                "grid_latency": until_last_launch("grid", "done", 1),
                "wake_latency": until_last_launch("wake", "wake", 0),
            },
            parameters=settings_of(target),
            scaled_from=None if simulated.items() <= settings_of(target).items() else simulated,
        )
