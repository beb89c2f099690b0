"""Running a bench's tests on one design in one simulator, and judging the outcome."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from ...common.files import replacing
from ..sim.builds import LINE_COUNTS_FILE, WAVES_FILE
from ..sim.cocotb_run import run_cocotb
from ..sim.verilog import Verilog
from .ledger import TRANSACTIONS_FILE, Ledger, Request
from .verdict import verdict


@dataclass(frozen=True)
class BenchOutcome:
    ledgers: list[Ledger]
    failed_test: str | None
    failure: str | None
    broke_off: bool
    """It failed, but by no check of the bench or of the design."""
    line_counts: str = ""
    """Verilator's coverage file, if it was asked for."""
    log: str = ""
    transactions: str = ""

    @property
    def named_failure(self) -> str | None:
        """The failure, after the name of its test if it has one."""
        return f"{self.failed_test}: {self.failure}" if self.failed_test else self.failure

    @property
    def worst_ulps(self) -> int | None:
        return max((ledger.worst_ulps for ledger in self.ledgers if ledger.worst_ulps is not None), default=None)

    @property
    def worst_error(self) -> float | None:
        return max((ledger.worst_error for ledger in self.ledgers if ledger.worst_error is not None), default=None)


def run_bench(simulator: str, design: Verilog, request: Request, waves: Path | None = None) -> BenchOutcome:
    with tempfile.TemporaryDirectory(prefix="bit2rack-") as temporary:
        folder = Path(temporary)
        outcome = run_cocotb(
            simulator,
            design,
            f"{__package__}.tests",
            request,
            folder,
            seed=request.seed,
            waves=waves is not None,
            count_lines=request.code_coverage,
            timeout_s=request.timeout_s,
        )
        paths = (folder / LINE_COUNTS_FILE, folder / TRANSACTIONS_FILE)
        line_counts, transactions = (path.read_text() if path.exists() else "" for path in paths)
        ledgers = {spec.name: Ledger.load(folder, spec.name) for spec in request.tests}
        if waves is not None and (folder / WAVES_FILE).exists():
            with replacing(waves) as file:
                file.write((folder / WAVES_FILE).read_bytes())
    left = [ledger for ledger in ledgers.values() if ledger]
    texts = (line_counts, outcome.log, transactions)
    if failure := verdict(outcome, ledgers):
        return BenchOutcome(left, failure.test, failure.reason, not failure.by_a_check, *texts)
    return BenchOutcome(left, None, None, False, *texts)
