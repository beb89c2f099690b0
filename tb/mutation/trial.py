"""Running a bench on mutants, and deciding which of them it killed."""

import re
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ...common.errors import CheckFailed, ToolError
from ..env.ledger import Ledger, Request
from ..env.verdict import verdict
from ..sim.builds import cocotb_command
from ..sim.cocotb_run import read_outcome, run_cocotb, with_cocotb_libraries
from ..sim.tools import find_tool
from .forking import CRASH_FILE
from .netlist import Mutated


@dataclass(frozen=True)
class Trial:
    kill: str | None = None
    """The test, and the mismatch, protocol error or time-out that it reported."""
    inconclusive: str | None = None
    """Any other failure, such as a crash. It says nothing of the bench's checks, so it is no kill."""


def run_trials(simulator: str, design: Mutated, request: Request, numbers: Iterable[int]) -> dict[int, Trial]:
    """The same build must first pass each test with no mutation selected, or no kill would mean anything."""
    numbers, tests = list(numbers), request.tests
    with tempfile.TemporaryDirectory(prefix="bit2rack-") as temporary:
        unmutated, mutated = Path(temporary, "unmutated"), Path(temporary, "mutated")
        for trial in _simulate(simulator, design, [(0, replace(request, tests=[test])) for test in tests], unmutated):
            if failure := trial.kill or trial.inconclusive:
                raise CheckFailed(f"{design.name} fails with no mutation, with seed {request.seed}: {failure}")
        starts = _screen(design, request, numbers, unmutated) if simulator == "verilator" else dict.fromkeys(numbers, 0)
        runs = [(number, replace(request, tests=tests[start:])) for number, start in starts.items()]
        trials = _simulate(simulator, design, runs, mutated) if runs else []
    return dict.fromkeys(numbers, Trial()) | dict(zip(starts, trials, strict=True))


def _screen(design: Mutated, request: Request, numbers: list[int], folder: Path) -> dict[int, int]:
    """The first test that each mutant might fail. A bench passes one whose ports do just what the original's did."""
    command = cocotb_command("verilator", design, seed=request.seed, waves=False)
    command += ["screen", *(f"{index}/pins.trace" for index in range(len(request.tests))), "--", 0, *numbers]
    verilator, what = find_tool("verilator"), f"screening the mutants of {design.top}"
    printed = verilator.run(command, cwd=folder, what=what, env=with_cocotb_libraries(verilator.environment()))
    starts = {int(number): int(index) for number, index in re.findall(r"^(\d+) (\d+)$", printed, re.MULTILINE)}
    if 0 in starts:
        raise ToolError(f"{what} failed: the design does not repeat its own {request.tests[starts[0]].name}")
    return starts


def _simulate(simulator: str, design: Mutated, runs: list[tuple[int, Request]], folder: Path) -> list[Trial]:
    folder.mkdir()
    seed = runs[0][1].seed
    outcome = run_cocotb(simulator, design, f"{__package__}.forking", runs, folder, stop_early=True, seed=seed)
    if not (folder / str(len(runs) - 1) / CRASH_FILE).exists():
        cause = outcome.crash or outcome.log.strip().rpartition("\n")[2]
        raise ToolError(f"simulating the mutants of {design.top} failed: {cause}")
    return [_judge(folder / str(index), design, request) for index, (_, request) in enumerate(runs)]


def _judge(folder: Path, design: Mutated, request: Request) -> Trial:
    ledgers = {spec.name: Ledger.load(folder, spec.name) for spec in request.tests}
    found = verdict(read_outcome(folder, design, (folder / CRASH_FILE).read_text() or None), ledgers)
    if found is None:
        return Trial()
    test, reason = found.test, found.reason
    ledger = ledgers.get(test or "")
    first_line = reason.partition("\n")[0]
    text = f"{test}: {first_line}" if test else first_line
    reported = ledger is not None and (ledger.failure or (ledger.finished and ledger.compared != ledger.sent))
    return Trial(kill=text) if reported else Trial(inconclusive=text)
