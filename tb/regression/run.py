"""One run of `verify`: a block, a simulator and a seed. It takes and yields only data, so it can run anywhere."""

import gzip
import shlex
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from ...common.presets import Design
from ..env.bench import Bench
from ..env.ledger import Request, TestSpec
from ..env.run import run_bench
from ..sim.cache import digest
from .design_source import UserRtl, design_for, leeway_for


@dataclass(frozen=True)
class Run:
    block: str
    preset: str
    variant: str
    sim: str
    seed: int
    passed: bool
    tests: int
    compared: int
    cycles: int
    """Of all tests, each up to its last handshake."""
    handshakes: str
    """A hash of the cycle of every handshake."""
    coverage: dict[str, dict[str, int]]
    failure: str | None
    rerun: str
    seconds: float
    """With any build that the run waited for."""
    worst_ulps: int | None = None
    """The largest error that was let through, if `ulps` was given."""
    waves: Path | None = None
    repeated: bool = False


@dataclass(frozen=True)
class Job:
    block: str
    bench: Bench
    design: Design
    user_rtl: UserRtl | None
    full_size: bool
    sim: str
    seed: int
    tests: list[TestSpec]
    globs: str
    """What selects `tests` on a command line."""
    transactions: int | None
    waves: bool
    is_repeat: bool = False


@dataclass
class Reply:
    run: Run
    is_repeat: bool
    conclusive: bool
    """The bench itself passed or failed the design. Any other failure may be the machine's."""
    gzipped_waves: bytes | None


def simulate(job: Job) -> Reply:
    started = time.perf_counter()
    verilog = design_for(job.block, job.bench, job.user_rtl)
    transactions = job.transactions or job.bench.transactions
    request = Request(job.bench, verilog.streams, job.tests, job.seed, transactions, leeway_for(job.user_rtl))
    with tempfile.TemporaryDirectory(prefix="bit2rack-") as folder:
        dump = Path(folder) / "waves.vcd"
        outcome = run_bench(job.sim, verilog, request, dump if job.waves else None)
        waves = gzip.compress(dump.read_bytes(), compresslevel=1) if dump.exists() else None

    coverage: dict[str, Counter[str]] = defaultdict(Counter)
    for ledger in outcome.ledgers:
        for point, bins in ledger.coverage.items():
            coverage[point].update(bins)
    ends = [max((c[-1] for c in ledger.handshakes.values() if c), default=0) for ledger in outcome.ledgers]
    run = Run(
        block=job.block,
        preset=job.design.preset,
        variant=" ".join(job.bench.variant_words()),
        sim=job.sim,
        seed=job.seed,
        passed=outcome.failure is None,
        tests=len(outcome.ledgers),
        compared=sum(ledger.compared for ledger in outcome.ledgers),
        cycles=sum(ends),
        handshakes=digest([sorted(ledger.handshakes.items()) for ledger in outcome.ledgers]),
        coverage={point: dict(bins) for point, bins in coverage.items()},
        failure=outcome.failure and ": ".join(filter(None, [outcome.failed_test, outcome.failure])),
        rerun=_rerun_line(job, outcome.failed_test or job.globs),
        seconds=round(time.perf_counter() - started, 3),
        worst_ulps=outcome.worst_ulps,
    )
    return Reply(run, job.is_repeat, run.passed or any(ledger.failure for ledger in outcome.ledgers), waves)


def _rerun_line(job: Job, test: str) -> str:
    words = ["bit2rack", "verify", job.block, "--sim", job.sim, "--seed", job.seed, "--test", test]
    words += ["--preset", job.design.preset]
    variant = {f"{job.block}.{key}": value for key, value in job.bench.variant_settings().items()}
    for name, value in {**job.design.overrides, **variant}.items():
        words += ["--set", f"{name}={value}"]
    words += ["--transactions", job.transactions] * bool(job.transactions) + ["--full-size"] * job.full_size
    if job.user_rtl:
        words += job.user_rtl.words
    return shlex.join(map(str, [*words, "--waves"]))
