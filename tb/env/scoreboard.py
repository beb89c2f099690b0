"""Compares what leaves the design with what the golden model makes of what went in."""

from collections import defaultdict, deque
from typing import Any

import numpy as np
from pyuvm import uvm_subscriber

from ..sim.payload import Beat
from .agents import Context
from .ledger import Observed


class Scoreboard(uvm_subscriber):
    """In order on each output stream, at any latency."""

    def __init__(self, name: str, parent: Any, context: Context) -> None:
        super().__init__(name, parent)
        self.context = context
        self.reset()

    def reset(self) -> None:
        self._model = self.context.request.bench.model()
        self._expected: dict[str, deque[tuple[Beat, Observed]]] = defaultdict(deque)
        self._arrived: list[Observed] = []

    @property
    def outstanding(self) -> int:
        return sum(map(len, self._expected.values()))

    def write(self, tt: Observed) -> None:
        if self.context.request.streams[tt.stream].is_input:
            for stream, beat in self._model(tt.stream, tt.beat):
                self._expected[stream].append((beat, tt))
        else:
            self._arrived.append(tt)

    def settle(self) -> None:
        """Once all monitors have seen a cycle, so that a design with no latency compares too."""
        ledger = self.context.ledger
        for seen in self._arrived:
            where = (
                f"cycle {seen.cycle}: result {ledger.compared} on {self.context.request.streams[seen.stream].prefix}"
            )
            if not self._expected[seen.stream]:
                ledger.fail(f"{where} answers no input: {describe(seen.beat)}")
            expected, cause = self._expected[seen.stream].popleft()
            if difference := first_difference(expected, seen.beat):
                ledger.fail(
                    f"{where} differs: {difference}\nfrom the input of cycle {cause.cycle}: {describe(cause.beat)}"
                )
            ledger.compared += 1
        self._arrived.clear()


def first_difference(expected: Beat, actual: Beat) -> str | None:
    for name, value in actual.items():
        got = np.asarray(value)
        wanted = np.broadcast_to(expected[name], got.shape)
        for index in map(tuple, np.argwhere(got != wanted)):
            position = "".join(f"[{n}]" for n in index)
            return f"{name}{position} is {_word(got[index], got.dtype)}, expected {_word(wanted[index], got.dtype)}"
    return None


def _word(value: Any, dtype: np.dtype) -> str:
    word = int(value)
    if dtype.itemsize < 4 or not 0xFFFF < word <= 0xFFFFFFFF:
        return f"{word:#x}"
    return f"{word:#010x} (as FP32, {np.uint32(word).view(np.float32)!s})"


def describe(beat: Beat) -> str:
    """A beat, field by field, in hexadecimal."""

    def show(value: Any) -> str:
        return f"[{' '.join(map(show, value))}]" if np.ndim(value) else f"{int(value):x}"

    return "".join(f"\n  {name} = {show(value)}" for name, value in beat.items())
