"""Running every build of each block's plan, and judging the merged coverage."""

from dataclasses import dataclass

from ...common.arguments import public_command
from ...common.errors import require_range
from ...common.jobs import Progress, silent
from ...rtl.toolkit.ports import stream_ports
from ..catalog import BlockArguments, selected
from ..env.bench import Bench
from ..env.ledger import SHORT_TESTS, Request
from ..env.run import run_bench
from ..sim.resume import run_resumable
from .join import Measured, join
from .plan import Plan, load_plan
from .plan_check import bins_by_build, proof_names
from .points import line_points, merge_toggles, read_line_counts, toggle_points
from .results import BlockCoverage, CoverageResult


@dataclass(frozen=True)
class Job:
    build: str
    bench: Bench
    seed: int


@public_command
def coverage(
    blocks: BlockArguments = (),
    *,
    seeds: int = 2,
    resume: bool = False,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> CoverageResult:
    """Run the short tests under Verilator on each build that a block's plan names, with seeds from 1 on."""
    require_range("--seeds", seeds, 1)

    def report(run: Measured) -> None:
        progress(f"{run.block} {run.build} seed {run.seed}: {'FAILED' if run.failure else 'passed'}")

    with selected(blocks) as selection:
        selection.check_job_options(scheduler, resume, progress)
        plans = {block: load_plan(block) for block in selection.benches.values()}
        jobs = [
            Job(name, build.bench(block), seed)
            for seed in range(1, seeds + 1)  # outermost, so that no worker waits for another's build
            for block, plan in plans.items()
            for name, build in plan.builds.items()
        ]
        runs = run_resumable(
            measure, jobs, report, resume=resume, scheduler=scheduler,
            keep=lambda run: selection.is_built_in(run.block) and not run.failure,
        )  # fmt: skip
        results = {
            block.name: judge(block, plan, [run for run in runs if run.block == block.name])
            for block, plan in plans.items()
        }
    passed = sum(result.passed for result in results.values())
    return CoverageResult(passed, len(results) - passed, seeds, results)


def measure(job: Job) -> Measured:
    bench, verilog = job.bench, job.bench.verilog()
    request = Request(bench, verilog.streams, SHORT_TESTS, job.seed, bench.transactions, code_coverage=True)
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
        failure=outcome.named_failure or (None if line_counts else "Verilator counted no lines"),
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
