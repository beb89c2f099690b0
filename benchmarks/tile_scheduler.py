"""The makespan of a producer and consumer pair, by whole grid and by tile, counted under Icarus."""

from dataclasses import replace

import numpy as np

from bit2rack.common.presets import Design
from bit2rack.tb.benches.tile_scheduler.pairs import Pair, makespans

TILE_CYCLES = 100


def one_to_one(tiles: int) -> Pair:
    return Pair.of(tiles, tiles, lambda n: range(n, n + 1), TILE_CYCLES)


def main() -> None:
    uneven = np.random.default_rng(1).integers(TILE_CYCLES // 2, 3 * TILE_CYCLES // 2 + 1, 64).tolist()
    rows = {
        "its own producer": [one_to_one(tiles) for tiles in (4, 9, 12, 15, 16, 36, 68)],
        "a row of 4 producers": [Pair.of(20, 20, lambda n: range(n // 4 * 4, n // 4 * 4 + 4), TILE_CYCLES)],
        "every producer": [Pair.of(12, 12, lambda _: range(12), TILE_CYCLES)],
        "its own; tiles take 50 to 150 cycles": [replace(one_to_one(32), tile_cycles=uneven)],
    }
    labelled = [(reads, pair) for reads, pairs in rows.items() for pair in pairs]
    measured = makespans(Design.of().parameters("tile_scheduler"), [pair for _, pair in labelled], "icarus")
    print(
        "| Tiles a grid | A consumer reads | Whole grid, cycles | By tile, cycles | Speed-up |\n|---|---|---|---|---|"
    )
    for (reads, pair), (by_grid, by_tile) in zip(labelled, measured, strict=True):
        print(f"| {len(pair.reads)} | {reads} | {by_grid:,} | {by_tile:,} | {by_grid / by_tile:.2f} |")


if __name__ == "__main__":
    main()
