"""Running every build of each block's plan, and judging the merged coverage."""

from dataclasses import dataclass
from typing import Unpack

from ...common.arguments import public_command
from ...common.errors import InputError, require_range
from ...common.jobs import Progress, silent
from ...common.presets import DEFAULT_PRESET, Overrides
from ...rtl.toolkit.ports import stream_ports
from ..catalog import BlockArguments, selected
from ..env.bench import Bench
from ..env.ledger import SHORT_TESTS, Request
from ..env.run import run_bench
from ..sim.resume import run_resumable
from ..user_rtl.design import UserRtl, tolerance_for, verilog_for
from ..user_rtl.options import RtlOptions, takes_rtl
from .join import Measured, join
from .plan import Plan, load_plan
from .plan_check import bins_by_build, proof_names
from .points import line_points, merge_toggles, read_line_counts, toggle_points
from .results import BlockCoverage, CoverageResult
from .user_plan import BUILD, uncounted, user_bins, user_plan


@dataclass(frozen=True)
class Job:
    build: str
    bench: Bench
    seed: int
    user_rtl: UserRtl | None = None


@public_command
@takes_rtl
def coverage(
    blocks: BlockArguments = (),
    *,
    seeds: int = 2,
    resume: bool = False,
    scheduler: str | None = None,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    progress: Progress = silent,
    **mine: Unpack[RtlOptions],
) -> CoverageResult:
    """Measure how much of each block's test plan, lines and port toggles its tests cover.

    Run the short tests under Verilator on each build that a block's plan names, with seeds from 1 on.

    A user's design is the one build that `preset` and `overrides` choose.
    """
    require_range("--seeds", seeds, 1)

    def report(run: Measured) -> None:
        progress(f"{run.block} {run.build} seed {run.seed}: {'FAILED' if run.failure else 'passed'}")

    with selected(blocks) as selection:
        selection.check_job_options(scheduler, resume, progress)
        design, notes = selection.design(preset, overrides), []
        if user_rtl := UserRtl.of(mine, design, selection.benches_of(design), ["verilator"]):
            notes = [*user_rtl.notes, *user_rtl.check_job_options(scheduler, resume), *uncounted(user_rtl.verilog)]
            plans = {type(user_rtl.bench): load_plan(type(user_rtl.bench))}
            builds = [(BUILD, user_rtl.bench)]
        elif preset != DEFAULT_PRESET or design.overrides:
            raise InputError("a block's plan names its own builds, so --preset and --set go only with --rtl")
        else:
            plans = {block: load_plan(block) for block in selection.benches.values()}
            builds = [(name, each.bench(block)) for block, plan in plans.items() for name, each in plan.builds.items()]
        # The seeds are outermost, so that no worker waits for another's build.
        jobs = [Job(name, bench, seed, user_rtl) for seed in range(1, seeds + 1) for name, bench in builds]
        may_keep = user_rtl is None or user_rtl.is_self_contained
        runs = run_resumable(
            measure, jobs, report, resume=resume, scheduler=scheduler,
            keep=lambda run: may_keep and selection.is_built_in(run.block) and not run.failure,
        )  # fmt: skip
        results = {
            block.name: _judge_users(user_rtl, plan, runs)
            if user_rtl
            else judge(block, plan, [run for run in runs if run.block == block.name])
            for block, plan in plans.items()
        }
    passed = sum(result.passed for result in results.values())
    return CoverageResult(passed, len(results) - passed, seeds, results, user_rtl.not_tested if user_rtl else [], notes)


def measure(job: Job) -> Measured:
    bench, verilog, tolerance = job.bench, verilog_for(job.bench, job.user_rtl), tolerance_for(job.user_rtl)
    request = Request(bench, verilog.streams, SHORT_TESTS, job.seed, bench.transactions, tolerance, code_coverage=True)
    outcome = run_bench("verilator", verilog, request)
    # A failure that names no test, such as a crash, leaves none of them to be trusted.
    good = [
        ledger
        for ledger in outcome.ledgers
        if not outcome.failure or (outcome.failed_test not in (None, ledger.test) and ledger.finished)
    ]
    line_counts = read_line_counts(outcome.line_counts, verilog)
    return Measured(
        block=bench.name,
        build=job.build,
        seed=job.seed,
        failure=outcome.named_failure
        or (None if outcome.line_counts and (line_counts or job.user_rtl) else "Verilator counted no lines"),
        bins={
            ledger.test: {f"{point}.{b}": hits for point, bins in ledger.coverage.items() for b, hits in bins.items()}
            for ledger in good
        },
        toggles=merge_toggles(ledger.toggles for ledger in good),
        line_counts=line_counts,
    )


def judge(block: type[Bench], plan: Plan, runs: list[Measured]) -> BlockCoverage:
    """Seeds are merged within a build. Builds differ in their Verilog, so each adds its own lines and port bits."""
    lines, toggles = [], []
    for name, build in plan.builds.items():
        own, streams = [run for run in runs if run.build == name], stream_ports(build.bench(block).block())
        lines += line_points(name, (run.line_counts for run in own))
        toggles += toggle_points(name, streams.values(), merge_toggles(run.toggles for run in own))
    return join(plan, bins_by_build(block, plan), proof_names(block), runs, lines, toggles)


def _judge_users(user_rtl: UserRtl, plan: Plan, runs: list[Measured]) -> BlockCoverage:
    streams = user_rtl.verilog.streams.values()
    lines = list(line_points(BUILD, (run.line_counts for run in runs)))
    toggles = list(toggle_points(BUILD, streams, merge_toggles(run.toggles for run in runs), user_rtl.joined))
    bins = user_bins(user_rtl, streams)
    return join(user_plan(plan, bins, toggles), {BUILD: bins}, [], runs, lines, toggles)
