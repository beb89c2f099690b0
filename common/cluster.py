"""Jobs on a Dask cluster. They travel as plain bytes, so the scheduler itself needs no bit2rack."""

import logging
import os
import pickle
import socket
import time
import traceback
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any
from uuid import uuid4

from .errors import InputError, ToolError, require_range
from .identity import identity

_WAIT_VARIABLE = "BIT2RACK_CLUSTER_WAIT_S"
_POLL_S = 0.5


def on_cluster(work: Callable[[Any], Any], jobs: list[Any], address: str) -> Generator[tuple[int, Any], None, None]:
    """Each job's index and result, once, as they arrive."""
    wait_s = _wait_s()
    with _connected(address, wait_s) as client:
        payloads = [pickle.dumps((work, job)) for job in jobs]
        batch = uuid4().hex
        keys = [f"bit2rack-{batch}-{index}" for index in range(len(jobs))]
        futures = client.map(_task(__name__, identity()), payloads, key=keys)
        pending, finished = dict(enumerate(futures)), SimpleQueue()
        for index, future in pending.items():
            future.add_done_callback(lambda _, index=index: finished.put(index))
        had_workers_at = time.monotonic()
        while pending:
            try:
                index = finished.get(timeout=_POLL_S)
                reply = _fetch(pending[index], address)
            except Empty:
                index = reply = None
            if index is not None and reply is not None:
                pending.pop(index).release()  # or Dask would compute it again when its worker dies
                yield index, _result_of(reply)
                had_workers_at = time.monotonic()
                continue
            if index is not None:
                finished.put(index)
            if _has_workers(client, address):
                had_workers_at = time.monotonic()
            elif time.monotonic() - had_workers_at > wait_s:
                raise ToolError(
                    f"the Dask scheduler at {address} has had no workers for {wait_s:g} s; "
                    f"start some with `dask worker`, or set {_WAIT_VARIABLE} to wait longer"
                )


def _wait_s() -> float:
    text = os.environ.get(_WAIT_VARIABLE) or "30"
    try:
        seconds = float(text)
    except ValueError:
        raise InputError(f"{_WAIT_VARIABLE} must be a number of seconds, not {text!r}") from None
    require_range(_WAIT_VARIABLE, seconds, 0.1, 10**7)
    return seconds


@contextmanager
def _connected(address: str, wait_s: float) -> Iterator[Any]:
    try:
        from distributed import Client
        from distributed.comm.addressing import parse_address, parse_host_port
    except ImportError as error:
        raise ToolError("--scheduler needs Dask: pip install 'bit2rack[cluster]'") from error
    try:
        host, port = parse_host_port(parse_address(address)[1])
    except (ValueError, TypeError):
        host, port = "", 0
    if not host or not 0 < port < 1 << 16:
        raise InputError(f"--scheduler must be an address such as tcp://HOST:8786, not {address!r}")

    log = logging.getLogger("distributed")
    level = log.level
    log.setLevel(logging.CRITICAL)  # it would print a traceback before each of our messages
    try:
        try:
            client = Client(address, timeout=min(wait_s, 30), set_as_default=False)
        except Exception as error:  # a wrong scheme, TLS or another kind of server each raise their own
            cause = " ".join(str(error.__cause__ or error).split()).rpartition(">: ")[2]
            raise ToolError(f"cannot reach a Dask scheduler at {address}: {cause}") from error
        try:
            yield client
        finally:
            with suppress(OSError):
                client.close()
    finally:
        log.setLevel(level)


def _has_workers(client: Any, address: str) -> bool:
    with suppress(OSError):
        if client.status == "running":
            return bool(client.nthreads())
    raise _lost(address)


def _lost(address: str) -> ToolError:
    return ToolError(f"lost the Dask scheduler at {address}")


def _fetch(future: Any, address: str) -> bytes | str | None:
    """Return None while a result that was lost with its worker is computed again."""
    from distributed import KilledWorker

    try:
        return future.result() if future.done() else time.sleep(_POLL_S)
    except KilledWorker as error:
        raise ToolError(f"one job ended {error.allowed_failures + 1} Dask workers in turn; is memory short?") from error
    except (CancelledError, OSError) as error:
        raise _lost(address) from error


def _task(module: str, wanted: str) -> Callable[[bytes], bytes | str]:
    """A closure travels by value, so it can report on a worker with another bit2rack or with none."""

    def task(payload: bytes) -> bytes | str:
        from importlib import import_module

        try:
            ours = import_module(module)
        except ImportError as error:
            problem = f"cannot import bit2rack {wanted}: {error}"
        else:
            if ours.identity() == wanted:
                return ours.serve(payload)
            problem = f"has bit2rack {ours.identity()}, but this is {wanted}"
        return f"the Dask worker on {socket.gethostname()} {problem}; install the same one there, and restart it"

    return task


def serve(payload: bytes) -> bytes:
    """Run a job on a worker, and return its result or its error."""
    try:
        work, job = pickle.loads(payload)
        return pickle.dumps((work(job), None))
    except ToolError as error:
        return pickle.dumps((None, ToolError(f"on the Dask worker on {socket.gethostname()}: {error}")))
    except Exception as error:
        error.add_note(f"On {socket.gethostname()}:\n{traceback.format_exc()}")
        return pickle.dumps((None, error))


def _result_of(reply: bytes | str) -> Any:
    if isinstance(reply, str):
        raise ToolError(reply)
    result, error = pickle.loads(reply)
    if error is not None:
        raise error
    return result
