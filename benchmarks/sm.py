"""The SM's timing build: its speed, and both tables of a real B200's cycles from an empty cache.

Usage: sm.py FOLDER, which holds mma.csv and one_sm_gemm.csv. It fails if a target is missed.
"""

import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import bit2rack
from bit2rack.common.jobs import usable_cores
from bit2rack.common.presets import Design
from bit2rack.common.table import read_table_of, score
from bit2rack.golden.sm.gemm import GemmPlan, main_loop
from bit2rack.tb.benches.sm.run import build_for, run_on_rtl
from bit2rack.tb.numerics.cycle_tables import KINDS, MODE_OF_DTYPE
from bit2rack.tb.numerics.cycles import CyclesResult
from bit2rack.tb.numerics.sm_settings import sm_for
from bit2rack.tb.sim.cache import cache_root

LEAST_CYCLES_PER_CPU_S = 50_000
MOST_TABLE_S = 300
TARGETS = {
    ("mma", 1, "interval_cycles"): (0.01, 0.03),
    ("mma", 1, "latency_cycles"): (0.03, 0.06),
    ("mma", 2, "interval_cycles"): (0.03, 0.12),
    ("one_sm_gemm", 1, "cycles_per_k_tile"): (0.04, 0.12),
}
"""The median and the 90th percentile of the error, by table, SMs and column."""
K_TILES = 1000


def cpu_s() -> float:
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def cycles_per_cpu_s() -> float:
    """On a main loop that keeps the copy engine and the matrix engine busy. Python's share counts too."""
    mode = MODE_OF_DTYPE["bf16"]
    sm = sm_for(Design.of("blackwell"), mode, full_size=True, exact=False)
    plan = GemmPlan(parameters=sm, mode=mode, tile_m=128, tile_n=128, tile_k=64, stages=6)
    program = main_loop(plan, K_TILES)
    build_for(sm)
    before_s = cpu_s()
    return run_on_rtl(program).cycles / (cpu_s() - before_s)


def print_errors(table: Path, result: CyclesResult) -> bool:
    """Returns whether they meet their targets."""
    read, met = read_table_of(table, KINDS), not result.unanswered
    predicted = np.array(list(result.predicted.values()), float).T
    sms = np.array([getattr(row, "sms", 1) for row in read.rows])
    for count in np.unique(sms):
        for column, errors in score(read.kind.measured, predicted[sms == count], read.measured[sms == count]).items():
            target = TARGETS.get((result.kind, count, column))
            wanted = f"{target[0]:.0%} / {target[1]:.0%}" if target else "none"
            found = f"{errors.median:.1%} / {errors.p90:.1%}"
            print(f"| `{table.name}` | {count} | `{column}` | {errors.rows} | {found} | {wanted} |")
            met &= not target or (errors.median <= target[0] and errors.p90 <= target[1])
    return met


def main(folder: Path) -> None:
    tables = [folder / "one_sm_gemm.csv", folder / "mma.csv"]
    with tempfile.TemporaryDirectory() as empty:
        # The tools stay installed, and every build starts from nothing.
        Path(empty, "tools").symlink_to(cache_root() / "tools")
        os.environ["BIT2RACK_CACHE"] = empty
        start_s, before_s = time.monotonic(), cpu_s()
        results = [bit2rack.cycles(tables[0])]
        table_s, table_cpu_s = time.monotonic() - start_s, cpu_s() - before_s
        results.append(bit2rack.cycles(tables[1]))
        speed = cycles_per_cpu_s()

    print(f"The timing build runs {speed:,.0f} cycles a CPU-second.")
    cost = f"{table_s:.0f} s on {usable_cores()} cores, and {table_cpu_s:.0f} CPU-seconds"
    print(f"The {results[0].rows} rows of {tables[0].name} take {cost}, from an empty cache.\n")
    print("| Table | SMs | Column | Rows | Error, median / p90 | Target |\n|---|---|---|---|---|---|")
    accurate = [print_errors(table, result) for table, result in zip(tables, results, strict=True)]
    if not all(accurate) or speed < LEAST_CYCLES_PER_CPU_S or table_s > MOST_TABLE_S:
        sys.exit("a target is missed")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
