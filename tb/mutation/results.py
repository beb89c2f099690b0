"""What `mutate` returns. Its JSON has the same keys, and the report reads it back."""

from dataclasses import dataclass, field

from pydantic import NonNegativeInt, StrictBool

from ...common.presets import Setting
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm

REQUIRED_KILL_RATE = 0.95


@dataclass(frozen=True)
class Mutant:
    """A netlist with one fault."""

    number: int
    variant: str
    mutation: str
    module: str
    net: str
    evidence: str
    """The failure that killed it, the proof that holds, or what became of it instead."""
    rerun: str


@dataclass(frozen=True)
class BlockMutation:
    """The mutants of one block."""

    killed: NonNegativeInt
    survived: NonNegativeInt
    equivalent: NonNegativeInt
    killed_by_regression: int
    """The kills that `verify` makes with this seed. The others needed the longer run."""
    kill_rate: float | None
    """The share killed of the mutants that are not proved equivalent. It is None if all are."""
    passed: StrictBool
    parameters: list[dict[str, Setting]]
    """The parameters of each build."""
    survivors: list[Mutant]
    equivalents: list[Mutant]
    kills: list[Mutant]


@dataclass(frozen=True)
class MutateResult(Result):
    """How many faults in the blocks' netlists the benches found."""

    killed: NonNegativeInt
    """The mutants that made a test fail."""
    survived: NonNegativeInt
    """The mutants that passed every test and are not proved equivalent."""
    equivalent: NonNegativeInt
    """The mutants that are proved to behave as the original does."""
    passed: StrictBool
    """True if every block reached the required kill rate."""
    seed: int
    blocks: dict[str, BlockMutation]
    left_out: dict[str, str] = field(default_factory=dict)
    """The blocks that were not named and that the settings rule out, each with the reason."""
    checked_against: str | None = None
    not_tested: list[str] = field(default_factory=list)
    """As in `verify`. A fault that shows only there, or only within a tolerance, survives."""
    notes: list[str] = field(default_factory=list)

    def to_rows(self) -> list[FlatRow]:
        """A row for each of `blocks`, with its counts and its kill rate."""
        return [{"block": name, "seed": self.seed} | row_of(block) for name, block in self.blocks.items()]

    def _short_form(self) -> ShortForm:
        failed_first = sorted(self.to_rows(), key=lambda row: bool(row["passed"]))
        counts = ("killed", "survived", "equivalent")
        title = f"Mutation testing {'passed' if self.passed else 'failed'}"
        return ShortForm(title, self._figures(*counts), failed_first, ("block", "passed", *counts, "kill_rate"))
