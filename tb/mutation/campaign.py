"""One build's mutants, from the draw to the fate of each. The cheap steps come first, and thin out the rest."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..env.bench import Bench
from ..env.ledger import Request, TestSpec, matching_tests
from ..sim.cache import cached_build
from ..sim.verilog import to_verilog
from .equivalence import Answer, prove_in_block, prove_in_module, prove_in_pipeline
from .netlist import Mutated, Mutation, apply, draw
from .sizes import TOO_LARGE_TO_FLATTEN, inner_modules
from .trial import run_trials

# For mutants that outlive the regression: tests that waste few cycles, this many times as long.
_LONG_RUNS = (("random_idle_none_stall_bursts", 16), ("random_idle_none_stall_none", 160))

Outcome = Literal["killed", "killed_later", "equivalent", "survived"]
Attempt = Callable[[Mutated, Mutation, float], Answer]


@dataclass(frozen=True)
class Campaign:
    block: str
    bench: Bench
    sample: range
    """The numbers of this build's mutants."""
    numbers: range
    """The part of them to try."""
    seed: int
    sim: str
    tests: list[TestSpec]
    prove_seconds: float


@dataclass(frozen=True)
class Fate:
    block: str
    mutation: Mutation
    outcome: Outcome
    evidence: str


def run_campaign(job: Campaign) -> list[Fate]:
    original = to_verilog(job.bench.block(), job.block)
    inner_blocks = rf"{original.top}_({'|'.join(inner_modules(job.block))})(_\d+)?"
    netlist, sample = draw(original, job.sample, job.seed, inner_blocks)
    alive = {mutation.number: mutation for mutation in sample if mutation.number in job.numbers}
    design = apply(original, netlist, list(alive.values()))
    fates: list[Fate] = []
    troubles: dict[int, str] = {}
    unproved: dict[int, str] = {}

    def simulate(outcome: Outcome, tests: list[TestSpec], seed: int, length: int) -> None:
        if not (alive and tests):
            return
        request = Request(
            job.bench, design.streams, tests, seed, length * job.bench.transactions, functional_coverage=False
        )
        for number, trial in run_trials(job.sim, design, request, alive).items():
            if trial.kill:
                fates.append(Fate(job.block, alive.pop(number), outcome, trial.kill))
            elif trial.trouble:
                troubles[number] = f"no verdict: {trial.trouble}"

    def prove(attempt: Attempt, seconds: float) -> None:
        for number in [number for number in alive if seconds and number not in troubles]:
            answer = _remembered(attempt, design, alive[number], seconds)
            unproved[number] = answer.reason
            if answer.equivalent:
                fates.append(Fate(job.block, alive.pop(number), "equivalent", answer.reason))

    simulate("killed", job.tests, job.seed, 1)
    prove(prove_in_module, job.prove_seconds / 4)
    for name, length in _LONG_RUNS:
        simulate("killed_later", [spec for spec in matching_tests(name) if spec in job.tests], job.seed + 1, length)
    if job.block not in TOO_LARGE_TO_FLATTEN:
        prove(prove_in_pipeline, job.prove_seconds / 4)
        prove(prove_in_block, job.prove_seconds / 2)
    for number, mutation in alive.items():
        evidence = troubles.get(number) or f"passed every test; {unproved.get(number, 'no proof was tried')}"
        fates.append(Fate(job.block, mutation, "survived", evidence))
    return sorted(fates, key=lambda fate: fate.mutation.number)


def _remembered(attempt: Attempt, design: Mutated, mutation: Mutation, seconds: float) -> Answer:
    """A proof does not depend on the bench, so work on the stimulus need not wait for it again."""

    def build(folder: Path) -> None:
        (folder / "answer.json").write_text(json.dumps(attempt(design, mutation, seconds)))

    prover = [
        Path(__file__).with_name(f"{name}.py").read_text() for name in ("aig", "miter", "unrolling", "equivalence")
    ]
    inputs = (attempt.__name__, design.rtlil, design.streams, mutation.number, seconds, prover)
    return Answer(*json.loads((cached_build("equivalence", inputs, build) / "answer.json").read_text()))
