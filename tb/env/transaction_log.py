"""A line for every handshake of a run, with its fields by name."""

from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...common.formats import Format
from ...golden.numbers import decode
from ..sim.pins import current_cycle
from .checker import Checker, InOrder, Observed
from .ledger import TRANSACTIONS_FILE, Request
from .narrowing import NarrowableBench


@cache
def _file() -> IO[str]:
    """Each line is written at once, so that a simulator that dies leaves them all."""
    return Path(TRANSACTIONS_FILE).open("w", buffering=1)


class TransactionLog:
    """Codes are hexadecimal. In a user's design, whose runs are few, the numbers that they stand for follow them."""

    def __init__(self, request: Request, test: str) -> None:
        self._request, self._test, self._resets = request, test, 0

    def add_reset(self) -> None:
        # The scoreboard is also reset when it is built, before the clock starts.
        if self._resets:
            self._write(current_cycle(), "reset")
        self._resets += 1

    def add(self, seen: Observed, checker: Checker) -> None:
        if not self._request.log_transactions:
            return
        numbers = self._numbers(seen, checker) if self._request.tolerance else {}
        fields = []
        for name, value in seen.beat.items():
            fields.append(f"{name}={_codes(np.asarray(value).tolist())}")
            if name in numbers:
                codes, fmt = numbers[name]
                values = decode(np.ravel(codes).astype(np.int64) % (1 << fmt.bits), fmt)
                fields.append(f"({fmt.name} {' '.join(f'{x:.9g}' for x in values.tolist())})")
        self._write(seen.cycle, f"{self._request.streams[seen.stream].prefix} {' '.join(fields)}")

    def _numbers(self, seen: Observed, checker: Checker) -> dict[str, tuple[np.ndarray, Format]]:
        bench = self._request.bench
        if seen.is_input:
            return bench.operands_in(seen.beat) if isinstance(bench, NarrowableBench) else {}
        numbers = {}
        for name, floats in checker.floats_due(seen.stream).items() if isinstance(checker, InOrder) else ():
            if name in seen.beat:
                words = np.asarray(seen.beat[name], np.int64)[..., None]
                numbers[name] = words >> floats.format.bits * np.arange(floats.per_element), floats.format
        return numbers

    def _write(self, cycle: int, text: str) -> None:
        if self._request.log_transactions:
            _file().write(f"{self._test} cycle {cycle}: {text}\n")


def _codes(value: Any) -> str:
    if not isinstance(value, list):
        return f"{value:x}"
    nested = value and isinstance(value[0], list)
    return f"[{' '.join(map(_codes if nested else '{:x}'.format, value))}]"
