"""A producer grid and a consumer grid on the scheduler's RTL, launched both ways."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import numpy as np

from ....common.errors import CheckFailed
from ....common.parameters.tile_scheduler import TileSchedulerParameters
from ....golden.tile_scheduler import Tile
from ...env.bench import Stimulus
from ...env.checker import Peer, Reply
from ...env.ledger import Request, TestSpec
from ...env.run import run_bench
from .bench import TileSchedulerBench


@dataclass(frozen=True)
class Pair:
    """Tiles are numbered from 0, producers first, and are sent in that order."""

    reads: Sequence[range]
    """The producers of each consumer."""
    tile_cycles: Sequence[int]
    """The cycles from each tile's launch to its `done`."""

    @classmethod
    def of(cls, producers: int, consumers: int, reads: Callable[[int], range], tile_cycles: int) -> "Pair":
        return cls([reads(n) for n in range(consumers)], [tile_cycles] * (producers + consumers))

    def tiles(self, *, whole_grid: bool) -> list[Tile]:
        producers = len(self.tile_cycles) - len(self.reads)
        return [Tile(n, ends_grid=n == producers - 1) for n in range(producers)] + [
            Tile(n, () if whole_grid else (span,), whole_grid) for n, span in enumerate(self.reads, producers)
        ]


class Makespan(NamedTuple):
    """The cycles from a pair's first tile's arrival to its last `done`."""

    by_grid: int
    by_tile: int


class _PairBench(TileSchedulerBench):
    def __init__(self, parameters: TileSchedulerParameters, pairs: Sequence[Pair]) -> None:
        super().__init__(parameters)
        self.runs = {f"{way}_{n}": (pair, way) for n, pair in enumerate(pairs) for way in ("grid", "tile")}

    @property
    def patience_cycles(self) -> int:
        return super().patience_cycles + max(max(pair.tile_cycles) for pair, _ in self.runs.values())

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        return {name: self.stimulus(pair.tiles(whole_grid=way == "grid")) for name, (pair, way) in self.runs.items()}

    def peer(self, random: Random, probe: str | None) -> Peer:
        pair, _ = self.runs[str(probe)]
        cycles = pair.tile_cycles
        return lambda seen: [Reply("done", seen.beat, cycles[seen.beat["number"]])] if seen.stream == "launch" else []


def makespans(parameters: TileSchedulerParameters, pairs: Sequence[Pair], simulator: str) -> list[Makespan]:
    """Time each pair on the RTL, launched by whole grid and by tile."""
    bench = _PairBench(parameters, pairs)
    design = bench.verilog()
    tests = [TestSpec(name, "probe") for name in bench.runs]
    outcome = run_bench(simulator, design, Request(bench, design.streams, tests, seed=1, transactions=0))
    if outcome.failure:
        raise CheckFailed(f"tile_scheduler failed in {outcome.failed_test}: {outcome.failure}")
    cycles = [ledger.handshakes["done"][-1] - ledger.handshakes["tile"][0] for ledger in outcome.ledgers]
    return [Makespan(*both) for both in zip(cycles[::2], cycles[1::2], strict=True)]
