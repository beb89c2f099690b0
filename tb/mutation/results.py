"""What `mutate` returns. Its JSON has the same keys, and the report reads it back."""

from dataclasses import dataclass, field

from pydantic import NonNegativeInt, StrictBool

from ...common.presets import Setting

REQUIRED_KILL_RATE = 0.95


@dataclass(frozen=True)
class Mutant:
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
class MutateResult:
    killed: NonNegativeInt
    survived: NonNegativeInt
    equivalent: NonNegativeInt
    passed: StrictBool
    """Every block reached `REQUIRED_KILL_RATE`."""
    seed: int
    blocks: dict[str, BlockMutation]
    left_out: dict[str, str] = field(default_factory=dict)
    """The blocks that were not named and that the settings rule out, each with the reason."""
    checked_against: str | None = None
    not_tested: list[str] = field(default_factory=list)
    """As in `verify`. A fault that shows only there, or only within a tolerance, survives."""
    notes: list[str] = field(default_factory=list)
