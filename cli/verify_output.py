"""Printing a result of `verify`. The output is as long for a thousand seeds as for one."""

from collections import defaultdict
from typing import TYPE_CHECKING

from .output import print_table, say, say_left_out, say_narrowed

if TYPE_CHECKING:
    from ..tb.regression.results import Cause, Run, VerifyResult

_MOST_LISTED = 10


def show_verification(result: "VerifyResult") -> None:
    name_preset = len({run.preset for run in result.runs}) > 1
    groups: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in result.runs:
        words = [run.block, run.preset] if name_preset else [run.block]
        groups[" ".join([*words, *run.variant.split()]), run.sim].append(run)
    header = ["block", "simulator", "result", "seeds", "tests", "compared", "cycles", "bins hit"]
    print_table("Verification", header, [(*key, *_totals(runs)) for key, runs in groups.items()], text_columns=3)

    for cause in result.causes[:_MOST_LISTED]:
        _show_cause(cause, [result.runs[position] for position in cause.runs])
    if len(result.causes) > _MOST_LISTED:
        say(f"--json and --junit have the other {len(result.causes) - _MOST_LISTED} causes.")

    waves = [run.waves for run in result.runs if run.waves]
    for place in waves if len(waves) <= _MOST_LISTED else [f"{len(waves)} files in {waves[0].parent}"]:
        say(f"Waves: {place}")
    if ulps := [run.worst_ulps for run in result.runs if run.worst_ulps is not None]:
        say(f"Worst error accepted, in ulps: {max(ulps)}.")
    if errors := [run.worst_error for run in result.runs if run.worst_error is not None]:
        say(f"Worst error accepted, as a share of the terms' magnitude: {max(errors):.3g}.")
    say_narrowed(result.not_tested, result.runs[0].checked_against if result.runs else None, result.notes)
    if len(result.runs) <= 2 and not result.failed:
        for run in result.runs:
            _show_logs(run)
    say_left_out(result.left_out)
    repeats = f" Runs made twice: {result.repeated}." if result.repeated else ""
    say(f"Runs passed: {result.passed}. Runs failed: {result.failed}. Results compared: {result.compared}.{repeats}")


def _show_cause(cause: "Cause", runs: list["Run"]) -> None:
    seeds = sorted({run.seed for run in runs})
    listed = ", ".join(map(str, seeds[:_MOST_LISTED]))
    if len(seeds) > _MOST_LISTED:
        listed += ", ..."
    noun = "seeds" if len(seeds) > 1 else "seed"
    where = f"{cause.block} on {' and '.join(sorted({run.sim for run in runs}))}, {noun} {listed}"
    if len(runs) > 1:
        say(f"{len(runs)} runs of {where}: {cause.message}")
        say(f"For example: {cause.example}")
    else:
        say(f"{where}: {cause.example}")
    _show_logs(next((run for run in runs if run.rerun == cause.rerun), runs[0]))
    say(f"Rerun: {cause.rerun}\n")


def _show_logs(run: "Run") -> None:
    if run.log:
        say(f"Log: {run.log}\nTransactions: {run.transaction_log}")


def _totals(runs: list["Run"]) -> tuple[object, ...]:
    failed = sum(not run.passed for run in runs)
    verdict = "pass, narrowed" if runs[0].not_tested else "pass"
    if failed:
        verdict = "FAIL" if len(runs) == 1 else f"{failed} FAIL"
    seeds = runs[0].seed if len(runs) == 1 else f"{runs[0].seed}-{runs[-1].seed}"
    counts = [((point, name), n) for run in runs for point, bins in run.coverage.items() for name, n in bins.items()]
    bins = f"{len({key for key, hits in counts if hits})}/{len(dict(counts))}"
    cycles = sum(run.cycles + run.endurance_cycles for run in runs)
    return verdict, seeds, sum(run.tests for run in runs), sum(run.compared for run in runs), cycles, bins
