"""The first Python that runs inside a simulator, before cocotb and the bench are imported."""

import gc
import os

from pygpi.entry import load_entry

from ...common.jobs import end_with_parent
from .heartbeat import beat


def start() -> None:
    end_with_parent(int(os.environ["BIT2RACK_PARENT_PID"]))
    del os.environ["PYGPI_USERS"]  # which named this function; cocotb's own start-up follows
    # What the imports make lives to the end, so scanning it for garbage, now or at exit, is wasted.
    gc.disable()
    load_entry()
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    beat(0)  # a design can be stuck before its clock starts
