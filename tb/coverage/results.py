"""What `coverage` returns. Its JSON has the same keys, and the report reads it back."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import NonNegativeInt, StrictBool

GOAL_PERCENT = {"bins": 100, "lines": 95, "toggles": 95}


@dataclass(frozen=True)
class Figure:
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
    __test__ = False

    name: str
    kind: Literal["bench", "proof", "pytest"]
    status: Literal["passed", "failed", "not_run"]
    """Proofs and pytest checks are `not_run` here: `prove` and `make test` run them."""
    passed_runs: int = 0
    runs: int = 0


@dataclass(frozen=True)
class FeatureResult:
    name: str
    says: str
    passed: StrictBool
    """Its bench tests passed in every run, and hit all its bins."""
    builds: list[str]
    tests: list[TestStatus]
    bins: dict[str, NonNegativeInt]


@dataclass(frozen=True)
class Hole:
    kind: Literal["bins", "lines", "toggles"]
    build: str | None
    what: str
    where: list[str]


@dataclass(frozen=True)
class ExclusionResult:
    kind: Literal["lines", "toggles"]
    names: list[str]
    bits: list[int]
    builds: list[str]
    reason: str
    points: NonNegativeInt


@dataclass(frozen=True)
class BlockCoverage:
    passed: StrictBool
    builds: list[str]
    runs: int
    bins: Figure
    lines: Figure
    toggles: Figure
    features: list[FeatureResult]
    uncovered: list[Hole]
    exclusions: list[ExclusionResult]
    errors: list[str]
    """Failed runs, stale exclusions, and faults in the plan."""


@dataclass(frozen=True)
class CoverageResult:
    passed: int
    failed: int
    seeds: int
    blocks: dict[str, BlockCoverage]
    not_tested: list[str] = field(default_factory=list)
    """What a user's design does not support. Its bins are not among those counted."""
    notes: list[str] = field(default_factory=list)
