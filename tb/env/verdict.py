"""The one place that decides whether a simulation passed. A pass needs positive evidence."""

from collections.abc import Mapping
from typing import NamedTuple

from ..sim.cocotb_run import CocotbOutcome
from ..sim.log import LoggedError, first_error, last_test
from .ledger import Ledger


class Failure(NamedTuple):
    test: str | None
    reason: str
    by_a_check: bool = False
    """A check of the bench or of the design failed. Otherwise the run broke off, which may be the machine's fault."""


def verdict(outcome: CocotbOutcome, ledgers: Mapping[str, Ledger | None]) -> Failure | None:
    """None for a pass; otherwise the first failure. `ledgers` has every expected test."""
    logged = first_error(outcome.log)
    failure = _first_failure(outcome, ledgers, logged)
    if failure and logged and logged.text not in failure.reason:
        where = f"in {logged.test}, " if logged.test not in (None, failure.test) else ""
        return failure._replace(reason=f"{failure.reason}\n{where}{logged.text}")
    return failure


def _first_failure(
    outcome: CocotbOutcome, ledgers: Mapping[str, Ledger | None], logged: LoggedError | None
) -> Failure | None:
    if not ledgers:
        return Failure(None, "no test ran")
    # A simulator that dies leaves no results, even of the tests that it finished.
    died_in = last_test(outcome.log) if outcome.crash and not outcome.tests else None
    for test, ledger in ledgers.items():
        if ledger is not None and ledger.failure:
            return Failure(test, ledger.failure, by_a_check=True)
        if logged and logged.test in (test, None):  # what comes before any test counts against the first
            return Failure(test, logged.text, logged.by_a_check)
        if outcome.crash and test == died_in:
            return Failure(test, outcome.crash)
        if test not in outcome.tests and died_in is None:
            reason = "the test did not run" if outcome.tests else "no test ran"
            return Failure(test, f"{reason}: {outcome.crash}" if outcome.crash else reason)
        if problem := outcome.tests.get(test):
            return Failure(test, problem)
        if ledger is None or not ledger.finished:
            return Failure(test, "the test ended before its checks did")
        if not ledger.compared == ledger.sent > 0:
            return Failure(test, f"{ledger.compared} results were compared, of {ledger.sent} sent", by_a_check=True)
    if outcome.crash:
        return Failure(None, outcome.crash)
    return Failure(None, logged.text, logged.by_a_check) if logged else None
