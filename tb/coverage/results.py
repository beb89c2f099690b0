"""What `coverage` returns. Its JSON has the same keys, and the report reads it back."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import NonNegativeInt, StrictBool

from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm

GOAL_PERCENT = {"bins": 100, "lines": 95, "toggles": 95}


@dataclass(frozen=True)
class Figure:
    """One kind of coverage, against its goal."""

    hit: NonNegativeInt
    total: NonNegativeInt
    """The total leaves out the excluded points."""
    excluded: NonNegativeInt
    percent: float
    goal_percent: int
    met: bool

    @classmethod
    def of(cls, kind: str, hit: int, total: int, excluded: int = 0) -> "Figure":
        """With nothing to count there is no evidence, so the goal is not met. The percentage is rounded down."""
        goal = GOAL_PERCENT[kind]
        return cls(hit, total, excluded, 10_000 * hit // max(total, 1) / 100, goal, 100 * hit >= goal * total > 0)


@dataclass(frozen=True)
class TestStatus:
    """One test that the plan names for a feature."""

    __test__ = False

    name: str
    kind: Literal["bench", "proof", "pytest"]
    status: Literal["passed", "failed", "not_run"]
    """Proofs and pytest checks are `not_run` here: `prove` and `make test` run them."""
    passed_runs: int = 0
    runs: int = 0


@dataclass(frozen=True)
class FeatureResult:
    """One feature of a block's test plan."""

    name: str
    says: str
    """The plan's description of it."""
    passed: StrictBool
    """True if its bench tests passed in every run, and hit all its bins."""
    builds: list[str]
    tests: list[TestStatus]
    bins: dict[str, NonNegativeInt]


@dataclass(frozen=True)
class Hole:
    """A coverage point that no test hit."""

    kind: Literal["bins", "lines", "toggles"]
    build: str | None
    what: str
    where: list[str]


@dataclass(frozen=True)
class ExclusionResult:
    """Coverage points that the plan leaves out of the total, and why."""

    kind: Literal["lines", "toggles"]
    names: list[str]
    bits: list[int]
    builds: list[str]
    reason: str
    points: NonNegativeInt


@dataclass(frozen=True)
class BlockCoverage:
    """The coverage of one block."""

    passed: StrictBool
    builds: list[str]
    runs: int
    bins: Figure
    """The bins of its test plan."""
    lines: Figure
    """The lines of its Verilog."""
    toggles: Figure
    """The toggles of its ports."""
    features: list[FeatureResult]
    uncovered: list[Hole]
    exclusions: list[ExclusionResult]
    errors: list[str]
    """Failed runs, stale exclusions, and faults in the plan."""


@dataclass(frozen=True)
class CoverageResult(Result):
    """How well the tests cover each block."""

    passed: int
    """The blocks that met their goals."""
    failed: int
    """The blocks that did not."""
    seeds: int
    blocks: dict[str, BlockCoverage]
    not_tested: list[str] = field(default_factory=list)
    """What a user's design does not support. Its bins are not among those counted."""
    notes: list[str] = field(default_factory=list)

    def to_rows(self) -> list[FlatRow]:
        """A row for each of `blocks`, with its figures for bins, lines and toggles."""
        return [{"block": name} | row_of(block) for name, block in self.blocks.items()]

    def _short_form(self) -> ShortForm:
        failed_first = sorted(self.to_rows(), key=lambda row: bool(row["passed"]))
        columns = ("block", "passed", "bins.percent", "lines.percent", "toggles.percent", "errors")
        title = f"Coverage {'failed' if self.failed else 'passed'}"
        return ShortForm(title, self._figures("passed", "failed", "seeds"), failed_first, columns)
