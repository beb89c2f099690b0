"""The page computes nothing itself: it calls the commands' functions, each in a process that can be stopped."""

import asyncio
import multiprocessing
import os
import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

from ...common.errors import CheckFailed, InputError, ToolError
from ...common.jobs import Progress, end_with_parent, usable_cores
from ...common.options import OptionGroup
from ..command_line import command_line
from .uploads import Upload

ResultT = TypeVar("ResultT")

LONGEST_CALL_S = 60
_MOST_KEPT = 64


@dataclass(frozen=True)
class Call(Generic[ResultT]):
    """One set of arguments gives both the result and the command that is shown with it."""

    function: Callable[..., ResultT]
    options: type[OptionGroup]
    arguments: Mapping[str, Any]

    @property
    def command(self) -> str:
        # A shell would take a name that begins with a dash for a flag.
        shown = self._with_uploads_as(lambda upload: f"./{upload.name}" if upload.name[0] == "-" else upload.name)
        return command_line(self.function.__name__.replace("_", "-"), self.options, shown)

    def __call__(self, progress: Progress) -> ResultT:
        told = {"progress": progress} if "progress" in self.options.__dataclass_fields__ else {}
        return self.function(**self._with_uploads_as(lambda upload: upload.path), **told)

    def _with_uploads_as(self, form: Callable[[Upload], object]) -> dict[str, Any]:
        return {name: form(value) if isinstance(value, Upload) else value for name, value in self.arguments.items()}


class Runner:
    """Keeps the latest results, so that a click on a frontier does not search it again."""

    def __init__(self) -> None:
        self._kept: dict[str, Any] = {}
        self._slots = asyncio.Semaphore(max(2, usable_cores()))

    async def run(self, call: Call[ResultT], progress: Progress) -> ResultT:
        key = f"{call.function.__name__}{sorted(call.arguments.items())}"
        if key in self._kept:
            result = self._kept.pop(key)
        else:
            async with self._slots:
                result = await _in_a_process(call, progress)
        self._kept[key] = result
        if len(self._kept) > _MOST_KEPT:
            del self._kept[next(iter(self._kept))]
        return result


async def _in_a_process(call: Call[ResultT], progress: Progress) -> ResultT:
    """A fork starts in milliseconds with everything loaded. Cancelling this kills it."""
    context, loop, readable = multiprocessing.get_context("fork"), asyncio.get_running_loop(), asyncio.Event()
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(call, theirs, os.getpid()), daemon=True)
    process.start()
    theirs.close()
    loop.add_reader(ours, readable.set)
    try:
        async with asyncio.timeout(LONGEST_CALL_S):
            while True:
                while not ours.poll():
                    readable.clear()
                    await readable.wait()
                message = ours.recv()
                if isinstance(message, Exception):
                    raise message
                if not isinstance(message, str):
                    return message
                progress(message)
    except TimeoutError:
        raise InputError(f"the page stops a run after {LONGEST_CALL_S} s; in a terminal, run {call.command}") from None
    except EOFError:
        raise ToolError("the run ended without a result; the server's terminal may say why") from None
    finally:
        loop.remove_reader(ours)
        ours.close()
        process.kill()
        process.join()


def _answer(call: Call[Any], pipe: Connection, server_pid: int) -> None:
    """Sends lines of progress, and then the result or the refusal."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the server too, which ends this
    end_with_parent(server_pid)
    try:
        pipe.send(call(pipe.send))
    except (InputError, CheckFailed) as error:
        pipe.send(InputError(str(error)))
