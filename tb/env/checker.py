"""What judges a design's beats, and what answers its requests."""

from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...common.formats import FP32
from ..sim.payload import Beat
from .error_bound import BOUNDED
from .ulps import FLOATS, Floats

Model = Callable[[str, Beat], Iterable[tuple[str, Beat]]]
"""It takes each beat that goes in, after its stream's name, and gives the beats that must come out, likewise."""


@dataclass(frozen=True)
class Observed:
    """A handshake, as a monitor saw it."""

    stream: str
    is_input: bool
    beat: Beat
    cycle: int
    offered_cycle: int
    """When `valid` first showed this beat."""
    back_to_back: bool


class Mismatch(Exception):
    """The design broke its contract."""


class Checker(ABC):
    """Judges the handshakes of a design. A new one is made at each reset."""

    ulps: int | None = None
    """The error to accept in rounded results; None compares their bits."""
    worst_ulps: int | None = None
    worst_error: float | None = None
    """The largest error that an error bound let through."""

    @abstractmethod
    def observe(self, seen: Observed) -> int:
        """Raise `Mismatch`, or return how many of the stimulus's results this beat delivers.

        Within a cycle, the beats going in come before those coming out.
        """

    @property
    @abstractmethod
    def outstanding(self) -> int:
        """Beats that the design still owes."""


class InOrder(Checker):
    """Each output stream must give the model's beats in the model's order, at any latency."""

    def __init__(self, model: Model, *, unchecked: Iterable[str] = ()) -> None:
        self._model, self._unchecked = model, set(unchecked)
        self._expected: dict[str, deque[tuple[Beat, Observed]]] = defaultdict(deque)

    def observe(self, seen: Observed) -> int:
        if seen.is_input:
            for stream, beat in self._model(seen.stream, seen.beat):
                self._expected[stream].append((beat, seen))
            return 0
        if not self._expected[seen.stream]:
            raise Mismatch(f"answers no input: {describe(seen.beat)}")
        expected, cause = self._expected[seen.stream].popleft()
        if difference := self._difference(expected, seen.beat):
            raise Mismatch(f"differs: {difference}\nfrom the input of cycle {cause.cycle}: {describe(cause.beat)}")
        return 1

    def _difference(self, expected: Beat, actual: Beat) -> str | None:
        bounded = expected.get(BOUNDED, {})
        for name, bound in bounded.items():
            error, fault = bound.judge(name, actual[name])
            if fault:
                return fault
            self.worst_error = max(self.worst_error or 0.0, error)
        actual = {name: value for name, value in actual.items() if name not in bounded and name not in self._unchecked}
        if self.ulps is None:
            return first_difference(expected, actual)
        self.worst_ulps = self.worst_ulps or 0
        for name, index, wanted, got in _differences(expected, actual):
            if (floats := expected[FLOATS].get(name)) is None:
                return _difference_text(name, index, wanted, got)
            distance = floats.distance(int(wanted), int(got))
            if distance is None or distance > self.ulps:
                error = "a NaN, an infinity or an unused bit differs" if distance is None else f"{distance} ulps off"
                return f"{_difference_text(name, index, wanted, got, floats)}: in {floats.format.name}, {error}"
            self.worst_ulps = max(self.worst_ulps or 0, distance)
        return None

    def floats_due(self, stream: str) -> dict[str, Floats]:
        """The formats of the rounded fields in the stream's next beat."""
        due = self._expected[stream]
        return due[0][0].get(FLOATS, {}) if due else {}

    @property
    def model(self) -> Model:
        return self._model

    @property
    def outstanding(self) -> int:
        return sum(map(len, self._expected.values()))


@dataclass(frozen=True)
class Reply:
    """A beat with which the bench answers a request of the block's."""

    stream: str
    beat: Beat
    delay_cycles: int = 1
    """The cycles from its cause to its first offer, at least 1. Replies go out in the order in which they fall due."""


Peer = Callable[[Observed], Iterable[Reply]]
"""What lies outside a block and answers it: a memory, a link, a processor. It sees every handshake."""


def first_difference(expected: Beat, actual: Beat) -> str | None:
    floats = expected.get(FLOATS, {})
    return next((_difference_text(*each, floats.get(each[0])) for each in _differences(expected, actual)), None)


def _differences(expected: Beat, actual: Beat) -> Iterator[tuple[str, tuple[int, ...], Any, Any]]:
    for name, value in actual.items():
        got = np.asarray(value)
        wanted = np.broadcast_to(expected[name], got.shape)
        for index in map(tuple, np.argwhere(got != wanted)):
            yield name, index, wanted[index], got[index]


def _difference_text(name: str, index: tuple[int, ...], wanted: Any, got: Any, floats: Floats | None = None) -> str:
    position = "".join(f"[{n}]" for n in index)
    if floats and floats.format != FP32:
        return f"{name}{position} is {floats.shown(int(got))}, expected {floats.shown(int(wanted))}"
    return f"{name}{position} is {_word(got, got.dtype)}, expected {_word(wanted, got.dtype)}"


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
