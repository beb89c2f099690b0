"""`mutate`: how many random faults in a block's netlist its bench catches."""

import shlex
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ...common.errors import InputError, require_choice, require_range
from ...common.jobs import Progress, silent
from ...common.presets import DEFAULT_PRESET, Design, Overrides, Setting, settings_of
from ..catalog import chosen_blocks
from ..env.ledger import matching_tests
from ..sim.builds import SIMULATORS
from ..sim.resume import run_resumable
from .campaign import Campaign, Fate, run_campaign
from .sizes import builds_of

REQUIRED_KILL_RATE = 0.95
PROVE_SECONDS = 12.0
_MOST_MUTANTS = 10_000
_MUTANTS_PER_BUILD = 128  # each slows the simulation of all the others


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
    killed: int
    survived: int
    equivalent: int
    killed_by_regression: int
    """Those that `verify` with this seed catches; the other kills needed the longer run."""
    kill_rate: float | None
    """Of the mutants that are not proved equivalent; None if all are."""
    passed: bool
    parameters: list[dict[str, Setting]]
    """Of each build."""
    survivors: list[Mutant]
    equivalents: list[Mutant]
    kills: list[Mutant]


@dataclass(frozen=True)
class MutateResult:
    killed: int
    survived: int
    equivalent: int
    passed: bool
    """Every block reached `REQUIRED_KILL_RATE`."""
    seed: int
    blocks: dict[str, BlockMutation]


def mutate(
    blocks: str | Iterable[str] = (),
    *,
    count: int = 100,
    seed: int = 1,
    only: int | None = None,
    test: str = "*",
    sim: str = "verilator",
    prove_seconds: float = PROVE_SECONDS,
    scheduler: str | None = None,
    resume: bool = False,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    progress: Progress = silent,
) -> MutateResult:
    """Draw `count` mutants of each block, and run on them the tests whose names match a glob in `test`.

    `only` tries just the mutant with that number. `prove_seconds` is the CPU time for proving one equivalent.
    """
    design = Design.of(preset, overrides)
    require_range("--count", count, 1, _MOST_MUTANTS)
    require_range("--seed", seed, 0)
    require_range("--only", 1 if only is None else only, 1, count)
    require_range("--prove-seconds", prove_seconds, 0, 86_400)
    require_choice("--sim", sim, SIMULATORS)
    if not (tests := matching_tests(test)):
        raise InputError(f"no test matches {test!r}")

    jobs: list[Campaign] = []
    for block in chosen_blocks(design, blocks):
        benches = builds_of(design, block)
        for index, bench in enumerate(benches):
            share = range(index * count // len(benches) + 1, (index + 1) * count // len(benches) + 1)
            parts = [share[start : start + _MUTANTS_PER_BUILD] for start in range(0, len(share), _MUTANTS_PER_BUILD)]
            if only is not None:
                parts = [range(only, only + 1)] * (only in share)
            jobs += [Campaign(block, bench, share, part, seed, sim, tests, prove_seconds) for part in parts]
    fates = run_resumable(run_campaign, jobs, lambda f: progress(_one_line(f)), resume=resume, scheduler=scheduler)

    options = ["--count", count, "--seed", seed, "--preset", preset]
    options += [word for name, value in design.overrides.items() for word in ("--set", f"{name}={value}")]
    options += ["--test", test] * (test != "*") + ["--sim", sim] * (sim != "verilator")
    options += ["--prove-seconds", prove_seconds] * (prove_seconds != PROVE_SECONDS)
    results = {
        block: _summarise([pair for pair in zip(jobs, fates, strict=True) if pair[0].block == block], options)
        for block in dict.fromkeys(job.block for job in jobs)
    }
    each = results.values()
    totals = (sum(getattr(result, name) for result in each) for name in ("killed", "survived", "equivalent"))
    return MutateResult(*totals, passed=all(result.passed for result in each), seed=seed, blocks=results)


def _one_line(fates: list[Fate]) -> str:
    counts = Counter(fate.outcome for fate in fates)
    return f"{fates[0].block}: " + ", ".join(f"{n} {outcome.replace('_', ' ')}" for outcome, n in counts.items())


def _summarise(campaigns: list[tuple[Campaign, list[Fate]]], options: list[object]) -> BlockMutation:
    def mutants(*outcomes: str) -> list[Mutant]:
        return [_mutant(job, fate, options) for job, fates in campaigns for fate in fates if fate.outcome in outcomes]

    kills, survivors, equivalents = mutants("killed", "killed_later"), mutants("survived"), mutants("equivalent")
    rate = len(kills) / (len(kills) + len(survivors)) if kills or survivors else None
    builds = dict.fromkeys(job.bench.parameters for job, _ in campaigns)
    return BlockMutation(
        killed=len(kills),
        survived=len(survivors),
        equivalent=len(equivalents),
        killed_by_regression=len(mutants("killed")),
        kill_rate=rate,
        passed=rate is None or rate >= REQUIRED_KILL_RATE,
        parameters=[settings_of(parameters) for parameters in builds],
        survivors=survivors,
        equivalents=equivalents,
        kills=kills,
    )


def _mutant(job: Campaign, fate: Fate, options: list[object]) -> Mutant:
    mutation = fate.mutation
    rerun = shlex.join(map(str, ["bit2rack", "mutate", job.block, *options, "--only", mutation.number]))
    variant = " ".join(job.bench.variant_words())
    return Mutant(mutation.number, variant, mutation.description, mutation.module, mutation.net, fate.evidence, rerun)
