"""The one place that decides whether a simulation passed. A pass needs positive evidence."""

import re
from collections.abc import Mapping

from ..sim.cocotb_run import CocotbOutcome
from .ledger import Ledger

_LOGGED_ERROR = re.compile(r"^.*(\b(ERROR|CRITICAL|FATAL)\b|%Error|%Fatal).*$", re.MULTILINE)


def verdict(outcome: CocotbOutcome, ledgers: Mapping[str, Ledger | None]) -> tuple[str | None, str] | None:
    """None for a pass; otherwise the test at fault, if any is, and why. `ledgers` has every expected test."""
    logged = _LOGGED_ERROR.search(outcome.log)
    if not ledgers:
        return None, "no test ran"
    for test, ledger in ledgers.items():
        if ledger is not None and ledger.failure:
            return test, ledger.failure
        if test not in outcome.tests:
            cause = outcome.crash or (logged and logged.group().strip())
            return test, ("the test did not run" if outcome.tests else "no test ran") + (f": {cause}" if cause else "")
        if problem := outcome.tests[test]:
            return test, problem
        if ledger is None or not ledger.finished:
            return test, "the test ended before its checks did"
        if not ledger.compared == ledger.sent > 0:
            return test, f"{ledger.compared} results were compared, of {ledger.sent} sent"
    if outcome.crash:
        return None, outcome.crash
    if logged:
        return None, f"the simulation logged an error: {logged.group().strip()}"
    return None
