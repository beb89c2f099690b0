"""One run of `verify`: a block, a simulator and a seed. It takes and yields only data, so it can run anywhere."""

import gzip
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from ...common.presets import Design, overrides_for
from ..env.bench import Bench
from ..env.ledger import ENDURANCE_TESTS, Ledger, Request, TestSpec
from ..env.narrowing import not_tested
from ..env.run import run_bench
from ..sim.cache import digest
from ..sim.heartbeat import TIMEOUT_S
from ..sim.log import first_alarming_line
from ..user_rtl.design import UserRtl, tolerance_for, verilog_for
from .rerun import command_line, design_options
from .results import Run


@dataclass(frozen=True, kw_only=True)
class Job:
    argument: str
    """What names the block on a command line."""
    bench: Bench
    design: Design
    user_rtl: UserRtl | None
    full_size: bool
    sim: str
    seed: int
    tests: list[TestSpec]
    globs: str
    """What selects `tests` on a command line."""
    endurance: bool
    """Whether the endurance tests follow `tests`."""
    transactions: int | None
    timeout_s: float
    waves: bool
    is_repeat: bool = False


@dataclass
class RunReport:
    """What a worker sends back."""

    run: Run
    is_repeat: bool
    conclusive: bool
    """The bench itself passed or failed the design. Any other failure may be the machine's."""
    gzipped: dict[str, bytes]
    """The run's files, each under the field of `Run` that is to name it."""


def simulate(job: Job) -> RunReport:
    started = time.perf_counter()
    verilog = verilog_for(job.bench, job.user_rtl)
    transactions = job.transactions or job.bench.transactions
    tests = job.tests + ENDURANCE_TESTS if job.endurance else job.tests
    tolerance = tolerance_for(job.user_rtl)
    request = Request(
        job.bench, verilog.streams, tests, job.seed, transactions, tolerance,
        timeout_s=job.timeout_s, log_transactions=True,
    )  # fmt: skip
    with tempfile.TemporaryDirectory(prefix="bit2rack-") as folder:
        dump = Path(folder) / "waves.vcd"
        outcome = run_bench(job.sim, verilog, request, dump if job.waves else None)
        files = {"log": outcome.log.encode(), "transaction_log": outcome.transactions.encode()}
        files |= {"waves": dump.read_bytes()} if dump.exists() else {}
    notes = []
    if not outcome.failure and (line := first_alarming_line(outcome.log)):
        notes.append(f'{verilog.name} printed "{line}". Only $error, $fatal or an assertion fails a run.')

    coverage: dict[str, Counter[str]] = defaultdict(Counter)
    for ledger in outcome.ledgers:
        for point, bins in ledger.coverage.items():
            coverage[point].update(bins)
    shared = [ledger for ledger in outcome.ledgers if any(ledger.test == spec.name for spec in job.tests)]
    run = Run(
        block=job.bench.name,
        preset=job.design.preset,
        variant=" ".join(job.bench.variant_words()),
        sim=job.sim,
        seed=job.seed,
        passed=outcome.failure is None,
        tests=len(outcome.ledgers),
        compared=sum(ledger.compared for ledger in outcome.ledgers),
        cycles=_cycles(shared),
        handshakes=digest([sorted(ledger.handshakes.items()) for ledger in shared]),
        coverage={point: dict(bins) for point, bins in coverage.items()},
        failure=outcome.named_failure,
        rerun=_rerun_line(job, outcome.failed_test or job.globs),
        seconds=round(time.perf_counter() - started, 3),
        worst_ulps=outcome.worst_ulps,
        endurance_cycles=_cycles(outcome.ledgers) - _cycles(shared),
        broke_off=outcome.broke_off,
        worst_error=outcome.worst_error,
        checked_against=job.user_rtl and job.user_rtl.checked_against,
        not_tested=not_tested(job.bench),
        notes=notes,
    )
    conclusive = run.passed or any(ledger.failure for ledger in outcome.ledgers)
    gzipped = {key: gzip.compress(content, compresslevel=1) for key, content in files.items()}
    return RunReport(run, job.is_repeat, conclusive, gzipped)


def _cycles(ledgers: list[Ledger]) -> int:
    return sum(max((each[-1] for each in ledger.handshakes.values() if each), default=0) for ledger in ledgers)


def _rerun_line(job: Job, test: str) -> str:
    variant = overrides_for(job.bench.name, job.bench.variant_settings())
    options: list[object] = ["--sim", job.sim, "--seed", job.seed, "--test", test]
    options += design_options(job.design.preset, {**job.design.overrides, **variant})
    if job.transactions:
        options += ["--transactions", job.transactions]
    if job.timeout_s != TIMEOUT_S:
        options += ["--timeout", job.timeout_s]
    if job.full_size:
        options.append("--full-size")
    if job.user_rtl:
        options += job.user_rtl.options
    return command_line("verify", job.argument, [*options, "--waves"])
