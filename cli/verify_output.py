"""A result of `verify` for people: as long for a thousand seeds as for one."""

from collections import defaultdict
from typing import TYPE_CHECKING

from .output import print_table, say

if TYPE_CHECKING:
    from ..tb.regression.results import Run, VerifyResult

_MOST_LISTED = 10


def show_verification(result: "VerifyResult") -> None:
    name_preset = len({run.preset for run in result.runs}) > 1
    groups: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in result.runs:
        groups[" ".join(filter(None, [run.block, run.preset * name_preset, run.variant])), run.sim].append(run)
    header = ["block", "simulator", "result", "seeds", "tests", "compared", "cycles", "bins hit"]
    print_table("Verification", header, [(*key, *_totals(runs)) for key, runs in groups.items()], text_columns=3)

    for cause in result.causes[:_MOST_LISTED]:
        runs = [result.runs[position] for position in cause.runs]
        seeds = sorted({run.seed for run in runs})
        listed = ", ".join(map(str, seeds[:_MOST_LISTED])) + ", ..." * (len(seeds) > _MOST_LISTED)
        where = f"{cause.block} on {' and '.join(sorted({run.sim for run in runs}))}"
        if len(runs) > 1:
            say(f"{len(runs)} runs of {where}, seed{'s' * (len(seeds) > 1)} {listed}: {cause.message}")
        say(f"{'For example' if len(runs) > 1 else f'{where}, seed {listed}'}: {cause.example}")
        say(f"Rerun: {cause.rerun}\n")
    if len(result.causes) > _MOST_LISTED:
        say(f"--json and --junit have the other {len(result.causes) - _MOST_LISTED} causes.")

    waves = [run.waves for run in result.runs if run.waves]
    for place in waves if len(waves) <= _MOST_LISTED else [f"{len(waves)} files in {waves[0].parent}"]:
        say(f"Waves: {place}")
    if ulps := [run.worst_ulps for run in result.runs if run.worst_ulps is not None]:
        say(f"Worst error accepted, in ulps: {max(ulps)}.")
    repeats = f" Runs made twice: {result.repeated}." * bool(result.repeated)
    say(f"Runs passed: {result.passed}. Runs failed: {result.failed}. Results compared: {result.compared}.{repeats}")


def _totals(runs: list["Run"]) -> tuple[object, ...]:
    failed = sum(not run.passed for run in runs)
    verdict = "pass" if not failed else "FAIL" if len(runs) == 1 else f"{failed} FAIL"
    seeds = runs[0].seed if len(runs) == 1 else f"{runs[0].seed}-{runs[-1].seed}"
    counts = [((point, name), n) for run in runs for point, bins in run.coverage.items() for name, n in bins.items()]
    bins = f"{len({key for key, hits in counts if hits})}/{len(dict(counts))}"
    return verdict, seeds, *(sum(getattr(run, key) for run in runs) for key in ("tests", "compared", "cycles")), bins
