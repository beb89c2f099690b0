"""Running independent jobs side by side, on this machine's cores or on a Dask cluster."""

import ctypes
import multiprocessing
import os
import signal
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import closing
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import NoReturn, TypeVar

from .errors import ToolError

JobT = TypeVar("JobT")
ResultT = TypeVar("ResultT")

Progress = Callable[[str], None]

_PR_SET_PDEATHSIG = 1
_TIDY_UP_S = 5
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def silent(_message: str) -> None:
    """The default for a `progress` argument."""


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


def run_jobs(
    work: Callable[[JobT], ResultT],
    jobs: Iterable[JobT],
    on_result: Callable[[ResultT], None] = lambda _: None,
    *,
    scheduler: str | None = None,
    apart: bool = False,
) -> list[ResultT]:
    """The results in the order of `jobs`; `on_result` sees each once, as it arrives.

    With the address of a Dask `scheduler`, the workers share no disk with us: jobs and results must hold data, not
    paths. A job whose worker dies there is run again. With `apart`, even a single job gets a process of its own.
    """
    jobs = list(jobs)
    workers = min(len(jobs), usable_cores())
    wants_processes = workers > 1 or (apart and workers == 1)
    if scheduler is not None:
        from .cluster import on_cluster

        arrivals = on_cluster(work, jobs, scheduler)
    # A Dask worker is a daemon, which may start no processes of its own.
    elif wants_processes and not multiprocessing.current_process().daemon:
        arrivals = _on_processes(work, jobs, workers)
    else:
        arrivals = ((index, work(job)) for index, job in enumerate(jobs))
    results = {}
    with closing(arrivals):
        for index, result in arrivals:
            results[index] = result
            on_result(result)
    return [results[index] for index in range(len(jobs))]


def end_with_parent(parent_pid: int, by: signal.Signals = signal.SIGKILL) -> None:
    """Have the kernel signal this process when its parent ends, even by a kill that leaves it no time to tidy up."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(by))
    if os.getppid() != parent_pid:
        os.kill(os.getpid(), by)


def _on_processes(
    work: Callable[[JobT], ResultT], jobs: list[JobT], workers: int
) -> Generator[tuple[int, ResultT], None, None]:
    others = set(multiprocessing.active_children())
    executor = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (os.getpid(),))
    try:
        indices = {executor.submit(_work_until_stopped, work, job): index for index, job in enumerate(jobs)}
        for future in as_completed(indices):
            yield indices[future], future.result()
    except BaseException as error:
        _stop(set(multiprocessing.active_children()) - others)
        if isinstance(error, BrokenExecutor):
            raise ToolError("a worker process died in mid-job: it was killed, or memory ran out") from error
        raise
    finally:
        executor.shutdown()


def _stop(workers: set[BaseProcess]) -> None:
    """Python can miss a signal that comes just before it blocks, so a worker that doesn't tidy up in time is killed."""
    for worker in workers:
        worker.terminate()
    for worker in workers:
        if not wait([worker.sentinel], _TIDY_UP_S):
            worker.kill()


class _Stopped(SystemExit):
    """Unwinds a job, which ends its programs and removes its temporary folders."""


def _on_stop_signals(handler: Callable[..., None] | signal.Handlers) -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, handler)


def _unwind_job(*_: object) -> NoReturn:
    _on_stop_signals(lambda *_: None)
    raise _Stopped(1)


def _start_worker(parent_pid: int) -> None:
    _on_stop_signals(signal.SIG_DFL)
    end_with_parent(parent_pid, signal.SIGTERM)


def _work_until_stopped(work: Callable[[JobT], ResultT], job: JobT) -> ResultT:
    """Only a job is unwound. The pool would catch an exception between jobs, perhaps with its queue's lock held."""
    try:
        try:
            _on_stop_signals(_unwind_job)
            return work(job)
        finally:
            _on_stop_signals(signal.SIG_DFL)
    except _Stopped:
        os._exit(1)
