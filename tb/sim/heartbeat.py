"""Telling a simulation that is stuck from one that is slow.

A simulator keeps its current cycle in a small file, and the process that started it watches that number.
"""

import mmap
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from ...common.errors import require_range
from ...common.files import require_room

LOG_FILE = "sim.log"
TIMEOUT_S = 20.0
"""The default time that one cycle may take."""

_FILE = "heartbeat"  # `stream_driver.h` writes it too
_BYTES = 8
_PREPARING = -1
_PREPARING_LIMIT_S = 3600
_LONGEST_TIMEOUT_S = 86_400
_POLL_S = 0.25


def require_timeout(timeout_s: float) -> None:
    require_range("--timeout", timeout_s, 1, _LONGEST_TIMEOUT_S)


def _encoded(cycle: int) -> bytes:
    return cycle.to_bytes(_BYTES, "little", signed=True)


@cache
def _mapped(path: Path) -> mmap.mmap:
    with path.open("r+b") as file:
        return mmap.mmap(file.fileno(), _BYTES)


def beat(cycle: int) -> None:
    """Inside a simulator, say which cycle it has reached."""
    _mapped(Path.cwd() / _FILE)[:] = _encoded(cycle)


@contextmanager
def preparing(cycle: int) -> Iterator[None]:
    """Inside a simulator, around work that rightly takes long within `cycle`, such as drawing a long stimulus."""
    beat(_PREPARING)
    try:
        yield
    finally:
        beat(cycle)


def new_heartbeat(folder: Path) -> None:
    """The simulator starts out preparing, since a large design takes long to load."""
    (folder / _FILE).write_bytes(_encoded(_PREPARING))


def watch(folder: Path, ends_within: Callable[[float], bool], timeout_s: float) -> str | None:
    """Wait for the simulator in `folder` to end. If it gets stuck first, say where; the caller must then kill it."""
    cycle, still_s = _PREPARING, 0.0
    while not ends_within(_POLL_S):
        previous, cycle = cycle, int.from_bytes((folder / _FILE).read_bytes(), "little", signed=True)
        # Polls are counted and no clock is read, so the time that a job spends suspended is not held against it.
        still_s = still_s + _POLL_S if cycle == previous else 0
        if cycle == _PREPARING:
            if still_s >= _PREPARING_LIMIT_S:
                return f"the simulator spent {_PREPARING_LIMIT_S} s on loading the design or drawing the stimulus"
        elif still_s >= timeout_s:
            return (
                f"cycle {cycle}: the simulation stopped advancing, and was ended after {timeout_s:g} s; "
                "look for a loop of zero delay, or raise --timeout if one cycle can take that long"
            )
    return None


def exit_fault(status: int) -> str | None:
    return f"the simulator exited with status {status}" if status else None


def run_watched(
    command: Sequence[object], folder: Path, environment: Mapping[str, str], timeout_s: float = TIMEOUT_S
) -> str | None:
    """Run a simulator, which prints to `LOG_FILE`. Return how it crashed or got stuck, if it did."""
    new_heartbeat(folder)
    with (folder / LOG_FILE).open("wb") as log:
        process = subprocess.Popen(
            [str(word) for word in command], cwd=folder, env=environment,
            stdin=subprocess.DEVNULL, stdout=log, stderr=subprocess.STDOUT,
        )  # fmt: skip

    def ends_within(seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
        return process.returncode is not None

    try:
        fault = watch(folder, ends_within, timeout_s) or exit_fault(process.returncode)
    finally:
        process.kill()
        process.wait()
    require_room(folder)
    return fault
