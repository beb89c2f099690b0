"""Running the independent parts of one call side by side."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ...common.errors import InputError
from ...common.jobs import usable_cores

PartT = TypeVar("PartT")


def run_on_threads(run: Callable[[PartT], None], parts: Sequence[PartT], threads: int | None) -> None:
    """By default there is a thread for each usable core."""
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    workers = min(threads or usable_cores(), len(parts))
    if workers == 1:
        for part in parts:
            run(part)
    else:
        # Unlike numba's own pool, this one is gone after the call, so the caller can still fork.
        with ThreadPoolExecutor(workers) as pool:
            list(pool.map(run, parts))
