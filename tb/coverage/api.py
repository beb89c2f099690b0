"""Running every build of each block's plan, and judging the merged coverage."""

from collections.abc import Iterable
from dataclasses import dataclass

from ...common.errors import require_range
from ...common.jobs import Progress, silent
from ...common.presets import Design
from ...rtl.toolkit.ports import stream_ports
from ..catalog import chosen_blocks
from ..env.ledger import REGRESSION, Request
from ..env.run import run_bench
from ..regression.design_source import design_for
from ..sim.resume import run_resumable
from .join import Measured, join
from .plan import Build, Plan, load_plan
from .plan_check import bins_by_build
from .points import line_points, merge_toggles, read_line_counts, toggle_points
from .results import BlockCoverage, CoverageResult


@dataclass(frozen=True)
class Job:
    block: str
    name: str
    build: Build
    seed: int


def coverage(
    blocks: str | Iterable[str] = (),
    *,
    seeds: int = 2,
    resume: bool = False,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> CoverageResult:
    """Run the whole regression under Verilator on each build that a block's plan names, with seeds from 1 on."""
    require_range("--seeds", seeds, 1)
    plans = {block: load_plan(block) for block in chosen_blocks(Design.of(), blocks)}
    jobs = [
        Job(block, name, build, seed)
        for seed in range(1, seeds + 1)  # outermost, so that no worker waits for another's build
        for block, plan in plans.items()
        for name, build in plan.builds.items()
    ]

    def report(run: Measured) -> None:
        progress(f"{run.block} {run.build} seed {run.seed}: {'FAILED' if run.failure else 'passed'}")

    runs = run_resumable(measure, jobs, report, resume=resume, scheduler=scheduler, keep=lambda run: not run.failure)
    results = {block: judge(block, plan, [run for run in runs if run.block == block]) for block, plan in plans.items()}
    passed = sum(result.passed for result in results.values())
    return CoverageResult(passed, len(results) - passed, seeds, results)


def measure(job: Job) -> Measured:
    bench = job.build.bench(job.block)
    verilog = design_for(job.block, bench)
    request = Request(bench, verilog.streams, REGRESSION, job.seed, bench.transactions, code_coverage=True)
    outcome = run_bench("verilator", verilog, request)
    # A failure that names no test, such as a crash, leaves none of them to be trusted.
    good = [
        ledger
        for ledger in outcome.ledgers
        if not outcome.failure or (outcome.failed_test not in (None, ledger.test) and ledger.finished)
    ]
    line_counts = read_line_counts(outcome.line_counts, verilog)
    failure = outcome.failure and ": ".join(filter(None, [outcome.failed_test, outcome.failure]))
    return Measured(
        block=job.block,
        build=job.name,
        seed=job.seed,
        failure=failure or (None if line_counts else "Verilator counted no lines"),
        bins={
            ledger.test: {f"{point}.{b}": hits for point, bins in ledger.coverage.items() for b, hits in bins.items()}
            for ledger in good
        },
        toggles=merge_toggles(ledger.toggles for ledger in good),
        line_counts=line_counts,
    )


def judge(block: str, plan: Plan, runs: list[Measured]) -> BlockCoverage:
    """Seeds are merged within a build. Builds differ in their Verilog, so each adds its own lines and port bits."""
    lines, toggles = [], []
    for name, build in plan.builds.items():
        own, streams = [run for run in runs if run.build == name], stream_ports(build.bench(block).block())
        lines += line_points(name, (run.line_counts for run in own))
        toggles += toggle_points(name, streams.values(), merge_toggles(run.toggles for run in own))
    return join(plan, bins_by_build(block, plan), runs, lines, toggles)
