"""`mutate`: how many random faults in a block's netlist its bench catches."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Unpack

from ...common.arguments import public_command
from ...common.errors import require_choice, require_range
from ...common.jobs import Progress, silent
from ...common.presets import DEFAULT_PRESET, Overrides, settings_of
from ..catalog import BlockArguments, selected
from ..env.bench import Bench
from ..env.ledger import everyday_tests
from ..regression.rerun import command_line, design_options
from ..sim.builds import SIMULATORS
from ..sim.resume import run_resumable
from ..user_rtl.design import UserRtl
from ..user_rtl.options import RtlOptions, takes_rtl
from ..user_rtl.reading import YOSYS
from .builds import builds_of
from .campaign import Campaign, MutantResult, run_campaign
from .results import REQUIRED_KILL_RATE, BlockMutation, Mutant, MutateResult

PROVE_SECONDS = 12.0
_MOST_MUTANTS = 10_000
_MUTANTS_PER_BUILD = 128  # each slows the simulation of all the others


@public_command
@takes_rtl
def mutate(
    blocks: BlockArguments = (),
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
    **mine: Unpack[RtlOptions],
) -> MutateResult:
    """Put random faults into the blocks' netlists, and count those that the benches find.

    Draw `count` mutants of each block, and run on them the tests whose names match a glob in `test`.

    `only` tries just the mutant with that number. `prove_seconds` is the CPU time for proving one equivalent.
    """
    require_range("--count", count, 1, _MOST_MUTANTS)
    require_range("--seed", seed, 0)
    require_range("--only", 1 if only is None else only, 1, count)
    require_range("--prove-seconds", prove_seconds, 0, 86_400)
    require_choice("--sim", sim, SIMULATORS)
    tests = everyday_tests(test)  # survivors meet long runs of their own

    with selected(blocks) as selection:
        selection.check_job_options(scheduler, resume, progress)
        design = selection.design(preset, overrides)
        for note in selection.setting_notes(design):
            progress(note)
        jobs, left_out, notes = [], selection.left_out(design), []
        if user_rtl := UserRtl.of(mine, design, selection.benches_of(design), [YOSYS]):
            left_out, notes = {}, [*user_rtl.notes, *user_rtl.check_job_options(scheduler, resume)]
        may_keep = user_rtl is None or user_rtl.is_self_contained
        for builds in [[user_rtl.bench]] if user_rtl else (builds_of(design, b) for b in selection.benches_of(design)):
            for index, bench in enumerate(builds):
                sample = range(index * count // len(builds) + 1, (index + 1) * count // len(builds) + 1)
                jobs += [
                    Campaign(
                        bench=bench, sample=sample, numbers=numbers,
                        seed=seed, sim=sim, tests=tests, prove_seconds=prove_seconds, user_rtl=user_rtl,
                    )
                    for numbers in _batches(sample, only)
                ]  # fmt: skip
        finished = run_resumable(
            run_campaign, jobs, lambda results: progress(_one_line(results)), resume=resume, scheduler=scheduler,
            keep=lambda results: may_keep and selection.is_built_in(results[0].block),
        )  # fmt: skip

        options = ["--count", count, "--seed", seed, *design_options(preset, design.overrides)]
        if test != "*":
            options += ["--test", test]
        if sim != "verilator":
            options += ["--sim", sim]
        if prove_seconds != PROVE_SECONDS:
            options += ["--prove-seconds", prove_seconds]
        options += user_rtl.options if user_rtl else []
        campaigns = defaultdict(list)
        for job, results in zip(jobs, finished, strict=True):
            campaigns[job.bench.name].append((job.bench, results))
        summaries = {name: _summarise(each, selection.argument(name), options) for name, each in campaigns.items()}
    return MutateResult(
        killed=sum(block.killed for block in summaries.values()),
        survived=sum(block.survived for block in summaries.values()),
        equivalent=sum(block.equivalent for block in summaries.values()),
        passed=all(block.passed for block in summaries.values()),
        seed=seed,
        blocks=summaries,
        left_out=left_out,
        checked_against=user_rtl and user_rtl.checked_against,
        not_tested=user_rtl.not_tested if user_rtl else [],
        notes=notes,
    )


def _batches(sample: range, only: int | None) -> Iterator[range]:
    """The numbers of the mutants that go into each simulator build."""
    if only is None:
        yield from (sample[start : start + _MUTANTS_PER_BUILD] for start in range(0, len(sample), _MUTANTS_PER_BUILD))
    elif only in sample:
        yield range(only, only + 1)


def _one_line(results: list[MutantResult]) -> str:
    counts = Counter(result.outcome for result in results)
    return f"{results[0].block}: " + ", ".join(f"{n} {outcome.replace('_', ' ')}" for outcome, n in counts.items())


def _summarise(
    campaigns: list[tuple[Bench, list[MutantResult]]], argument: str, options: list[object]
) -> BlockMutation:
    def mutants(*outcomes: str) -> list[Mutant]:
        return [
            Mutant(
                number=result.mutation.number,
                variant=" ".join(bench.variant_words()),
                mutation=result.mutation.description,
                module=result.mutation.shown_module or result.mutation.module,
                net=result.mutation.net,
                evidence=result.evidence,
                rerun=command_line("mutate", argument, [*options, "--only", result.mutation.number]),
            )
            for bench, results in campaigns
            for result in results
            if result.outcome in outcomes
        ]

    kills, survivors, equivalents = mutants("killed", "killed_later"), mutants("survived"), mutants("equivalent")
    rate = len(kills) / (len(kills) + len(survivors)) if kills or survivors else None
    builds = dict.fromkeys(bench.parameters for bench, _ in campaigns)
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
