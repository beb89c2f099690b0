"""The cocotb test module that runs the bench's own tests on one mutant after another.

Starting Python in a simulator costs more than killing most mutants. So the simulator starts once, and forks
at time zero for each mutant: all begin in the same state, and one that crashes takes no other with it.
"""

import atexit
import gc
import inspect
import os
import signal
import sys
from importlib import import_module
from multiprocessing.connection import wait
from pathlib import Path

import cocotb
from cocotb.handle import Immediate

from ...common.jobs import end_with_parent
from ..env import environment
from ..sim.cocotb_run import read_request, write_request
from ..sim.heartbeat import LOG_FILE, TIMEOUT_S, beat, exit_fault, new_heartbeat, preparing, watch
from .netlist import SELECT

CRASH_FILE = "crash"
"""It says how a mutant's simulator crashed or got stuck, and is empty if it did neither."""


def _fork_for_each_mutant() -> None:
    """Returns in each child, which then goes on as an ordinary run in the folder named after its place."""
    runs = read_request()
    parent = os.getpid()
    inspect.stack()  # pyuvm's objections call it, and the first call takes as long as a kill
    gc.freeze()  # or each child's collector would copy every page
    for index, (number, request) in enumerate(runs):
        folder = Path(str(index))
        folder.mkdir()
        new_heartbeat(folder)
        ended, held_by_child = os.pipe()
        sys.stdout.flush()
        if (child := os.fork()) == 0:
            os.chdir(folder)
            log = os.open(LOG_FILE, os.O_WRONLY | os.O_CREAT)
            for descriptor in (1, 2):
                os.dup2(log, descriptor)
            beat(0)
            end_with_parent(parent)
            atexit.register(os._exit, 0)  # Verilator would wait for idle threads that a fork does not have
            write_request(Path(), request)
            getattr(cocotb.top, SELECT).value = Immediate(number)
            return
        os.close(held_by_child)
        (folder / CRASH_FILE).write_text(_wait_for(child, ended, folder) or "")
        os.close(ended)
    os._exit(0)


def _wait_for(child: int, ended: int, folder: Path) -> str | None:
    """`ended` is a pipe that closes when the child ends."""
    with preparing(0):  # this process simulates nothing itself
        if stuck := watch(folder, lambda seconds: bool(wait([ended], seconds)), TIMEOUT_S):
            os.kill(child, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return stuck or exit_fault(status)


if cocotb.is_simulation:
    _fork_for_each_mutant()
    globals().update(vars(import_module(f"{environment.__package__}.tests")))
