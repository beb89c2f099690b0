"""One build's mutants, from the draw to the result of each. The cheap steps come first, and thin out the rest."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..env.bench import Bench
from ..env.ledger import Request, TestSpec, matching_tests
from ..sim.cache import cached_json
from ..user_rtl.design import UserRtl, tolerance_for, verilog_for
from .builds import modules_of_other_blocks
from .equivalence import ProofAnswer, prove_in_block, prove_in_module, prove_in_pipeline
from .netlist import Mutated, Mutation, apply, draw
from .trial import run_trials

# Mutants that outlive the regression meet these tests, which waste few cycles, at this many times their length.
_LONG_RUNS = {"random_idle_none_stall_bursts": 16, "random_idle_none_stall_none": 160}
# The shares of a mutant's time for proofs.
_MODULE_SHARE, _PIPELINE_SHARE, _BLOCK_SHARE = 1 / 4, 1 / 4, 1 / 2

Outcome = Literal["killed", "killed_later", "equivalent", "survived"]
Attempt = Callable[[Mutated, Mutation, float], ProofAnswer]


@dataclass(frozen=True, kw_only=True)
class Campaign:
    bench: Bench
    sample: range
    """The numbers of this build's mutants."""
    numbers: range
    """The part of them to try."""
    seed: int
    sim: str
    tests: list[TestSpec]
    prove_seconds: float
    user_rtl: UserRtl | None = None


@dataclass(frozen=True)
class MutantResult:
    block: str
    mutation: Mutation
    outcome: Outcome
    evidence: str


def run_campaign(job: Campaign) -> list[MutantResult]:
    original = verilog_for(job.bench, job.user_rtl)
    inner_blocks = rf"{original.top}_({'|'.join(modules_of_other_blocks(job.bench))})(_\d+)?"
    netlist, sample = draw(original, job.sample, job.seed, inner_blocks)
    alive = {mutation.number: mutation for mutation in sample if mutation.number in job.numbers}
    design = apply(original, netlist, list(alive.values()))
    results: list[MutantResult] = []
    inconclusive: dict[int, str] = {}
    unproved: dict[int, str] = {}

    def simulate(outcome: Outcome, tests: list[TestSpec], seed: int, length: int) -> None:
        if not (alive and tests):
            return
        transactions, tolerance = length * job.bench.transactions, tolerance_for(job.user_rtl)
        request = Request(job.bench, design.streams, tests, seed, transactions, tolerance, functional_coverage=False)
        for number, trial in run_trials(job.sim, design, request, alive).items():
            if trial.kill:
                results.append(MutantResult(job.bench.name, alive.pop(number), outcome, trial.kill))
            elif trial.inconclusive:
                inconclusive[number] = f"no verdict: {trial.inconclusive}"

    def prove(attempt: Attempt, seconds: float) -> None:
        for number in [number for number in alive if seconds and number not in inconclusive]:
            answer = _cached_proof(attempt, design, alive[number], seconds)
            unproved[number] = answer.reason
            if answer.equivalent:
                results.append(MutantResult(job.bench.name, alive.pop(number), "equivalent", answer.reason))

    simulate("killed", job.tests, job.seed, 1)
    prove(prove_in_module, _MODULE_SHARE * job.prove_seconds)
    for name, length in _LONG_RUNS.items():
        simulate("killed_later", [spec for spec in matching_tests(name) if spec in job.tests], job.seed + 1, length)
    if not job.bench.mutation.too_large_to_flatten:
        prove(prove_in_pipeline, _PIPELINE_SHARE * job.prove_seconds)
        prove(prove_in_block, _BLOCK_SHARE * job.prove_seconds)
    for number, mutation in alive.items():
        evidence = inconclusive.get(number) or f"passed every test; {unproved.get(number, 'no proof was tried')}"
        results.append(MutantResult(job.bench.name, mutation, "survived", evidence))
    return sorted(results, key=lambda result: result.mutation.number)


def _cached_proof(attempt: Attempt, design: Mutated, mutation: Mutation, seconds: float) -> ProofAnswer:
    """A proof does not depend on the bench, so work on the stimulus need not wait for it again."""

    prover = [
        Path(__file__).with_name(f"{name}.py").read_text() for name in ("aig", "miter", "unrolling", "equivalence")
    ]
    inputs = (attempt.__name__, design.rtlil, design.streams, mutation.number, seconds, prover)
    return ProofAnswer(*cached_json("equivalence", inputs, lambda: attempt(design, mutation, seconds)))
