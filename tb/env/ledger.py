"""What a simulation is asked to do, and the evidence that each of its tests leaves behind."""

import pickle
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, NoReturn

from ...common.errors import InputError, suggestion
from ...rtl.toolkit.ports import StreamPort
from ..sim.heartbeat import TIMEOUT_S
from .bench import Bench, Trace

TRANSACTIONS_FILE = "transactions.log"
PATTERNS = ("none", "random", "bursts")


@dataclass(frozen=True)
class TestSpec:
    __test__ = False

    name: str
    kind: str
    """`directed`, `random`, `flood`, `reset`, `long_run`, `input_stall`, `output_stall` or `probe`."""
    idle: str = "none"
    backpressure: str = "none"
    times: int = 1
    """A probe is made this many times its usual length."""


SHORT_TESTS = [
    TestSpec("directed", "directed"),
    *(TestSpec(f"random_idle_{i}_stall_{s}", "random", i, s) for i in PATTERNS for s in PATTERNS),
    TestSpec("random_ready_after_valid", "random", "random", "after_valid"),
    TestSpec("random_long_stalls", "flood", "none", "long"),
    TestSpec("reset_in_mid_stream", "reset", "none", "random"),
]
ENDURANCE_TESTS = [
    TestSpec("endurance_run", "long_run", "rare", "rare"),
    TestSpec("endurance_input_stall", "input_stall"),
    TestSpec("endurance_output_stall", "output_stall"),
]
REGRESSION = SHORT_TESTS + ENDURANCE_TESTS
ALL_TESTS = "*"


def matching_tests(globs: str) -> list[TestSpec]:
    """Each glob must match, or a misspelt one would drop its tests unseen."""
    names, chosen = [spec.name for spec in REGRESSION], set()
    for glob in [each.strip() for each in globs.split(",") if each.strip()] or [""]:
        if not (matches := [name for name in names if fnmatchcase(name, glob)]):
            raise InputError(f"no test matches {glob!r}; {suggestion(glob, names)}")
        chosen.update(matches)
    return [spec for spec in REGRESSION if spec.name in chosen]


def everyday_tests(globs: str) -> list[TestSpec]:
    """The tests that a filter selects, or with no filter the short ones."""
    return SHORT_TESTS if globs == ALL_TESTS else matching_tests(globs)


@dataclass(frozen=True)
class Tolerance:
    """How far a user's design may differ from ours."""

    ulps: int | None = None
    """The error that is accepted in floating-point results. None compares their bits."""
    latency_cycles: int = 0
    """The watchdog waits this much longer."""


@dataclass(frozen=True)
class Request:
    bench: Bench
    streams: dict[str, StreamPort]
    tests: list[TestSpec]
    seed: int
    transactions: int
    tolerance: Tolerance | None = None
    """It is None for our own designs."""
    code_coverage: bool = False
    """Count lines and port toggles. Idle inputs then keep their last beat, so that noise covers nothing."""
    functional_coverage: bool = True
    timeout_s: float = TIMEOUT_S
    log_transactions: bool = False


class Toggled(NamedTuple):
    """Masks of a wire's bits."""

    rose: int = 0
    fell: int = 0

    def merged(self, other: "Toggled") -> "Toggled":
        return Toggled(self.rose | other.rose, self.fell | other.fell)


@dataclass
class Ledger:
    """One test's counts. A test that leaves none has not passed, whatever cocotb says."""

    test: str
    sent: int = 0
    """Results that the stimulus must cause, less those abandoned at a reset."""
    compared: int = 0
    worst_ulps: int | None = None
    worst_error: float | None = None
    finished: bool = False
    failure: str | None = None
    handshakes: Trace = field(default_factory=dict)
    coverage: dict[str, dict[str, int]] = field(default_factory=dict)
    toggles: dict[str, Toggled] = field(default_factory=dict)
    """The bits of each port that have changed."""

    def save(self) -> None:
        Path(f"{self.test}.ledger").write_bytes(pickle.dumps(self))

    def fail(self, reason: str) -> NoReturn:
        self.failure = self.failure or reason
        self.save()
        raise AssertionError(reason)

    @staticmethod
    def load(folder: Path, test: str) -> "Ledger | None":
        path = folder / f"{test}.ledger"
        return pickle.loads(path.read_bytes()) if path.exists() else None
