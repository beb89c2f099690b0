"""What `verify` returns. Its JSON has the same keys, and the report reads it back."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import NonNegativeInt, StrictBool

from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm


@dataclass(frozen=True)
class Run:
    """The tests of one build of a block, on one simulator with one seed."""

    block: str
    preset: str
    variant: str
    sim: str
    seed: int
    passed: StrictBool
    tests: NonNegativeInt
    compared: NonNegativeInt
    cycles: int
    """The sum over the tests that every simulator runs, each counted up to its last handshake."""
    handshakes: str
    """A hash of the cycle of every handshake in those tests."""
    coverage: dict[str, dict[str, int]]
    failure: str | None
    rerun: str
    """The command that makes this run again."""
    seconds: float
    """The time includes any build that the run waited for."""
    worst_ulps: int | None = None
    """The largest error that was let through, if `ulps` was given."""
    waves: Path | None = None
    repeated: bool = False
    endurance_cycles: int = 0
    """The same sum as `cycles` over the endurance tests that only this run got."""
    broke_off: bool = False
    """It failed by no check of the bench or of the design: the simulator crashed, say, or got stuck."""
    log: Path | None = None
    """What the simulator and the design printed."""
    transaction_log: Path | None = None
    worst_error: float | None = None
    """The largest error that an error bound let through, as a share of the terms' magnitude."""
    checked_against: str | None = None
    """What the results were compared with, unless that is the golden model, bit for bit."""
    not_tested: list[str] = field(default_factory=list)
    """What a user's design does not support, and a pass says nothing of."""
    notes: list[str] = field(default_factory=list)

    @property
    def fault(self) -> str | None:
        """Why the run is no pass. A stored run that claims to be one must also show the evidence."""
        if self.failure or not self.passed:
            return self.failure or "no reason was recorded"
        return None if self.tests and self.compared else "nothing was compared"


@dataclass(frozen=True)
class Cause:
    """A failure that one or more runs share."""

    block: str
    message: str
    """The failure, with N in place of each number."""
    runs: list[int]
    """The positions of its runs in the result's `runs`."""
    example: str
    """The failure of the run that failed after the fewest results."""
    rerun: str
    """The command that makes that run again."""


@dataclass(frozen=True)
class VerifyResult(Result):
    """The runs of a verification, and the causes of those that failed."""

    passed: int
    """The runs that passed."""
    failed: int
    """The runs that failed."""
    compared: NonNegativeInt
    """The results that the scoreboards compared, in all runs."""
    repeated: int
    """Runs that were made twice and compared. A repeat counts nowhere else."""
    causes: list[Cause]
    runs: list[Run]
    left_out: dict[str, str] = field(default_factory=dict)
    """The blocks that were not named and that the settings rule out, each with the reason."""
    not_tested: list[str] = field(default_factory=list)
    """What a user's design does not support, over all the runs."""
    notes: list[str] = field(default_factory=list)

    def to_rows(self) -> list[FlatRow]:
        """A row for each of `runs`, without its `coverage`."""
        return [row_of(run, without=("coverage",)) for run in self.runs]

    def _short_form(self) -> ShortForm:
        failed_first = sorted(self.to_rows(), key=lambda row: bool(row["passed"]))
        columns = ("block", "variant", "sim", "seed", "passed", "compared", "failure")
        causes = [f"{cause.block}: {cause.example} Rerun it with: {cause.rerun}" for cause in self.causes]
        title = f"Verification {'failed' if self.failed else 'passed'}"
        return ShortForm(title, self._figures("passed", "failed", "compared"), failed_first, columns, notes=causes)
