"""What Rubin's doubled K gains in FP8, without and with B reuse and pairing, on the SM's timing build."""

from dataclasses import replace
from typing import NamedTuple

from bit2rack.common.jobs import run_jobs
from bit2rack.common.parameters.sm import SmParameters
from bit2rack.common.presets import Design
from bit2rack.golden.sm.gemm import GemmPlan
from bit2rack.tb.benches.sm.probes import MmaProbe, k_tile_cycles
from bit2rack.tb.benches.sm.run import build_for
from bit2rack.tb.numerics.cycle_tables import MODE_OF_DTYPE
from bit2rack.tb.numerics.sm_settings import sm_for

FP8 = MODE_OF_DTYPE["fp8"]
TILES = ((128, 64), (128, 128), (128, 256), (256, 64), (256, 128), (256, 256))
"""The rows and columns of D on each SM."""
TILE_K = 128
MOST_STAGES = 8


def rubin(k: int, *, reuse: bool = False, pair: bool = False) -> SmParameters:
    design = Design.of("rubin", {"tensor_core.k_fp8": k, "sm.b_collector": reuse, "sm.pair": pair})
    return sm_for(design, FP8, full_size=True, exact=False)


BUILDS = {
    "K = 32": rubin(32),
    "K = 64": rubin(64),
    "with B reuse": rubin(64, reuse=True),
    "with pairing": rubin(64, pair=True),
    "with both": rubin(64, reuse=True, pair=True),
}


class Cycles(NamedTuple):
    """For `TILE_K` of K."""

    burst: float
    main_loop: float


def measure(job: tuple[SmParameters, int, int]) -> Cycles:
    sm, rows, n = job
    m = rows * sm.sms
    burst = MmaProbe(parameters=sm, mode=FP8, m=m, n=n).interval_cycles() * TILE_K / sm.datapath.k
    deepest = GemmPlan(parameters=sm, mode=FP8, tile_m=m, tile_n=n, tile_k=TILE_K, stages=MOST_STAGES, stores_d=False)
    plans = (replace(deepest, stages=stages) for stages in range(MOST_STAGES, 0, -1))
    return Cycles(burst, k_tile_cycles(next(plan for plan in plans if not plan.refusal)))


def main() -> None:
    run_jobs(build_for, BUILDS.values())
    jobs = [(sm, *tile) for tile in TILES for sm in BUILDS.values()]
    measured = dict(zip(jobs, run_jobs(measure, jobs), strict=True))
    print(f"Cycles for {TILE_K} of K, and the gain over K = 32. No measurement of a Rubin checks them.")
    print(f"The main loop has as many stages as fit, up to {MOST_STAGES}, and its operands are in L2.\n")
    print("| Loop | Tile on each SM |", " | ".join(BUILDS), "|")
    print("|---" * (2 + len(BUILDS)) + "|")
    for loop in Cycles._fields:
        for rows, n in TILES:
            before, *after = (getattr(measured[sm, rows, n], loop) for sm in BUILDS.values())
            cells = [f"{before:.0f}", *(f"{cycles:.0f} ({before / cycles:.2f}x)" for cycles in after)]
            print(f"| {loop.replace('_', ' ')} | {rows} x {n} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
