"""Descriptor stalls of `tma` over experts visited round-robin, both ways, counted under Verilator."""

import numpy as np

from bit2rack.common.presets import Design
from bit2rack.tb.benches.tma.bulk import TmaWithMemory
from bit2rack.tb.sim.bulk import BulkResult

MEMORY_CYCLES = 500
EXPERTS = (8, 16, 32, 33, 64, 128, 256, 512)
TILE_REQUESTS = (16, 64, 256)
VISITS = 2048


def stalls_per_visit(result: BulkResult, experts: int, tile_requests: int) -> float:
    """Cycles without a request, once the first round is over."""
    cycles = result.handshakes["o"][experts * tile_requests - 1 :]
    return (np.diff(cycles) - 1).sum() * tile_requests / (len(cycles) - 1)


def first_round_stalls(result: BulkResult, experts: int, tile_requests: int) -> int:
    """Cycles without a request, from the first instruction into an empty cache on."""
    requests = experts * tile_requests
    return int(result.handshakes["o"][requests - 1] - result.handshakes["i"][0]) + 1 - requests


def main() -> None:
    tma = TmaWithMemory(Design.of().parameters("tma"), MEMORY_CYCLES)
    tiles = [f"{requests * tma.parameters.request_bytes // 1024} KiB tile" for requests in TILE_REQUESTS]
    print(f"Each cell is a descriptor per expert / override. Memory takes {MEMORY_CYCLES} cycles.")
    print("| Experts | Rounds | Fetches |", " | ".join(tiles), f"| First round, {tiles[0]} |")
    for experts in EXPERTS:
        rounds = VISITS // experts
        runs = {
            requests: [tma.visit_experts(experts, rounds, requests, override=way) for way in (False, True)]
            for requests in TILE_REQUESTS
        }
        for old, new in runs.values():
            if not np.array_equal(old.outputs["o"]["address"], new.outputs["o"]["address"]):
                raise SystemExit("the two ways read different addresses")
        smallest = TILE_REQUESTS[0]
        cells = [
            [f"{len(run.handshakes['fetch']):,}" for run in runs[smallest]],
            *([f"{stalls_per_visit(run, experts, requests):.1f}" for run in both] for requests, both in runs.items()),
            [f"{first_round_stalls(run, experts, smallest):,}" for run in runs[smallest]],
        ]
        print(f"| {experts} | {rounds} |", " | ".join(map(" / ".join, cells)), "|")


if __name__ == "__main__":
    main()
