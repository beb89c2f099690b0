"""`verify`: each block's pyuvm tests, by simulator and seed."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from ...common.errors import InputError, require_choice, require_range
from ...common.files import PathLike
from ...common.jobs import Progress, run_jobs, silent
from ...common.presets import DEFAULT_PRESET, Design, Overrides
from ..catalog import bench_for, chosen_blocks
from ..env.bench import Bench
from ..env.ledger import REGRESSION, Request
from ..env.run import run_bench
from ..sim.builds import SIMULATORS
from .design_source import RtlFiles, UserRtl, design_for, leeway_for
from .junit import write_junit


@dataclass(frozen=True)
class Run:
    block: str
    variant: str
    sim: str
    seed: int
    passed: bool
    tests: int
    compared: int
    cycles: int
    """Of all tests, each up to its last handshake."""
    coverage: dict[str, dict[str, int]]
    failure: str | None
    rerun: str
    waves: Path | None
    worst_ulps: int | None = None
    """The largest error that was let through, if `ulps` was given."""


@dataclass(frozen=True)
class VerifyResult:
    passed: int
    failed: int
    compared: int
    runs: list[Run]


@dataclass(frozen=True)
class _Job:
    block: str
    bench: Bench
    design: Design
    user_rtl: UserRtl | None
    full_size: bool
    sim: str
    seed: int
    test: str
    transactions: int | None
    waves: Path | None


def verify(
    blocks: str | Iterable[str] = (),
    *,
    sim: str | Iterable[str] = SIMULATORS,
    seed: int = 1,
    seeds: int = 1,
    test: str = "*",
    transactions: int | None = None,
    variants: bool = False,
    full_size: bool = False,
    waves: PathLike | None = None,
    junit: PathLike | None = None,
    rtl: RtlFiles = (),
    top: str | None = None,
    port_map: PathLike | None = None,
    ulps: int | None = None,
    max_latency: int | None = None,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    progress: Progress = silent,
) -> VerifyResult:
    """Run the tests whose names match a glob in `test`, for `seeds` seeds from `seed` on.

    `variants` runs every build of a block and not just the chosen one. `waves` is a folder for VCD files.
    """
    design = Design.of(preset, overrides)
    names = chosen_blocks(design, blocks)
    simulators = list(dict.fromkeys([sim] if isinstance(sim, str) else sim)) or list(SIMULATORS)
    for simulator in simulators:
        require_choice("--sim", simulator, SIMULATORS)
    require_range("--seed", seed, 0)
    require_range("--seeds", seeds, 1)
    require_range("--transactions", 1 if transactions is None else transactions, 1)

    user_rtl = UserRtl.of(rtl, top, design, names, simulators, port_map=port_map, ulps=ulps, max_latency=max_latency)
    if user_rtl and variants:
        raise InputError("--rtl is one build, so it cannot go with --variants; choose the build with --set")
    full_size = full_size or user_rtl is not None

    folder = None if waves is None else Path(waves).absolute()
    benches = {name: bench_for(design, name, full_size=full_size) for name in names}
    jobs = [
        _Job(name, variant, design, user_rtl, full_size, simulator, each_seed, test, transactions, folder)
        for name, bench in benches.items()
        for variant in (bench.variants() if variants else [bench])
        for each_seed in range(seed, seed + seeds)
        for simulator in simulators
    ]
    runs = _require_equal_cycles(run_jobs(_run, jobs, lambda run: progress(_one_line(run))))
    if junit is not None:
        write_junit(junit, [(run.block, _label(run), run.failure and f"{run.failure}\n{run.rerun}") for run in runs])
    passed = sum(run.passed for run in runs)
    return VerifyResult(passed, len(runs) - passed, sum(run.compared for run in runs), runs)


def _label(run: Run) -> str:
    return " ".join(filter(None, [run.variant, run.sim, f"seed {run.seed}"]))


def _one_line(run: Run) -> str:
    return f"{run.block} {_label(run)}: {'passed' if run.passed else 'FAILED'}, {run.compared} results compared"


def _run(job: _Job) -> Run:
    verilog = design_for(job.block, job.bench, job.user_rtl)
    tests = [spec for spec in REGRESSION if any(fnmatchcase(spec.name, glob) for glob in job.test.split(","))]
    transactions = job.transactions or job.bench.transactions
    request = Request(job.bench, verilog.streams, tests, job.seed, transactions, leeway_for(job.user_rtl))
    words = job.bench.variant_words()
    waves = job.waves and job.waves / ("-".join([job.block, *words, job.sim, str(job.seed)]) + ".vcd")
    outcome = run_bench(job.sim, verilog, request, waves)

    coverage: dict[str, Counter[str]] = defaultdict(Counter)
    for ledger in outcome.ledgers:
        for point, bins in ledger.coverage.items():
            coverage[point].update(bins)
    ends = [max((c[-1] for c in ledger.handshakes.values() if c), default=0) for ledger in outcome.ledgers]
    return Run(
        block=job.block,
        variant=" ".join(words),
        sim=job.sim,
        seed=job.seed,
        passed=outcome.failure is None,
        tests=len(outcome.ledgers),
        compared=sum(ledger.compared for ledger in outcome.ledgers),
        cycles=sum(ends),
        coverage={point: dict(bins) for point, bins in coverage.items()},
        failure=outcome.failure and ": ".join(filter(None, [outcome.failed_test, outcome.failure])),
        rerun=_rerun_line(job, outcome.failed_test or job.test),
        waves=waves,
        worst_ulps=outcome.worst_ulps,
    )


def _rerun_line(job: _Job, test: str) -> str:
    words = ["bit2rack", "verify", job.block, "--sim", job.sim, "--seed", job.seed, "--test", test]
    words += ["--preset", job.design.preset]
    variant = {f"{job.block}.{key}": value for key, value in job.bench.variant_settings().items()}
    for name, value in {**job.design.overrides, **variant}.items():
        words += ["--set", f"{name}={value}"]
    words += ["--transactions", job.transactions] * bool(job.transactions) + ["--full-size"] * job.full_size
    if job.user_rtl:
        words += job.user_rtl.words
    return shlex.join(map(str, [*words, "--waves"]))


def _require_equal_cycles(runs: list[Run]) -> list[Run]:
    """The same stimulus must take the same cycles in both simulators; if not, the design has a race."""
    first: dict[tuple[str, str, int], Run] = {}
    checked = []
    for run in runs:
        twin = first.setdefault((run.block, run.variant, run.seed), run)
        if run.passed and twin.passed and run.cycles != twin.cycles:
            failure = f"{run.sim} took {run.cycles} cycles, but {twin.sim} took {twin.cycles}"
            run = replace(run, passed=False, failure=failure)
        checked.append(run)
    return checked
