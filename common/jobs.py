"""Running independent jobs side by side."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import TypeVar

JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT")

Progress = Callable[[str], None]


def silent(_message: str) -> None:
    """The default for a `progress` argument."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def run_jobs(
    work: Callable[[JobT], ResultT],
    jobs: Iterable[JobT],
    on_result: Callable[[ResultT], None] = lambda _: None,
) -> list[ResultT]:
    """The results in the order of `jobs`; `on_result` sees each as it arrives."""
    jobs = list(jobs)
    workers = min(len(jobs), usable_cores())
    if workers <= 1:
        results = []
        for job in jobs:
            results.append(work(job))
            on_result(results[-1])
        return results
    executor = ProcessPoolExecutor(workers)
    try:
        futures = [executor.submit(work, job) for job in jobs]
        for future in as_completed(futures):
            on_result(future.result())
        return [future.result() for future in futures]
    finally:
        executor.shutdown(cancel_futures=True)
