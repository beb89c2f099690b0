"""What shows only across many runs: races, flaky runs, and which failures have one cause."""

import re
from collections import defaultdict
from dataclasses import replace

from ..env.ledger import REGRESSION
from .results import Cause, Run

_TEST_NAME = re.compile(f"^({'|'.join(spec.name for spec in REGRESSION)}): ")
# Digits inside a name, as in e2m1, and a Verilog file's line tell causes apart. A value, index or cycle does not.
_NUMBER = re.compile(r"-?(?<!v:)(?<!vh:)\b(0x[0-9a-f]+|\d+(\.\d+)?(e[-+]?\d+)?)\b")
_AS_FLOAT = re.compile(r" \(as \w+, [^)]*\)")


def causes_of(runs: list[Run]) -> list[Cause]:
    """Group the failed runs by their cause, the commonest first."""
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for position, run in enumerate(runs):
        if run.failure:
            groups[run.block, normalised(run.failure)].append(position)
    causes = []
    for (block, message), positions in groups.items():
        shortest = min((runs[position] for position in positions), key=lambda run: run.compared)
        causes.append(Cause(block, message, positions, shortest.failure or "", shortest.rerun))
    return sorted(causes, key=lambda cause: -len(cause.runs))


def normalised(failure: str) -> str:
    line = _AS_FLOAT.sub("", _TEST_NAME.sub("", failure.partition("\n")[0]))
    return _NUMBER.sub("N", re.sub(r"^cycle \d+: ", "", line)).strip()


def checked_against_repeat(run: Run, again: Run) -> Run:
    """The same seed on the same simulator must do exactly the same."""
    run = replace(run, repeated=True)
    if run.passed != again.passed:
        failed = again if run.passed else run
        return replace(run, passed=False, failure=f"flaky: failed once in two; {failed.failure}", rerun=failed.rerun)
    if run.passed and (difference := _difference(run, again)):
        return _failed(run, f"flaky: a repeat of the run gave {difference}", "--repeat-every 1")
    return run


def checked_across_simulators(runs: list[Run]) -> list[Run]:
    """The same stimulus must do the same in both simulators; if not, the design has a race."""
    first: dict[tuple[str, str, str, int], Run] = {}
    checked = []
    for run in runs:
        twin = first.setdefault((run.block, run.preset, run.variant, run.seed), run)
        if run.passed and twin.passed and (difference := _difference(twin, run)):
            run = _failed(run, f"unlike {twin.sim}, {run.sim} gave {difference}", f"--sim {twin.sim}")
        checked.append(run)
    return checked


def _failed(run: Run, failure: str, option_that_shows_it: str) -> Run:
    return replace(run, passed=False, failure=failure, rerun=f"{run.rerun} {option_that_shows_it}")


def _difference(first: Run, second: Run) -> str | None:
    if first.cycles != second.cycles:
        return f"{second.cycles} cycles, not {first.cycles}"
    if first.handshakes != second.handshakes:
        return "handshakes in other cycles"
    return "other coverage" if first.coverage != second.coverage else None
