"""Running programs on the SM's RTL. The bench only feeds the commands and plays memory."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from threading import Event, Thread

import numpy as np

from ....common.errors import CheckFailed, InputError, require_choice
from ....common.parameters.sm import SmParameters
from ....common.sm_interface import QUEUES, Activity, SmError
from ....golden.sm.errors import Status
from ....golden.sm.program import Program, host_of
from ....rtl.sm.core import Sm
from ....rtl.toolkit.ports import StreamPort
from ...sim.builds import SIMULATORS
from ...sim.bulk import BulkResult, Traffic, build_driver, read_beats, run_driver, write_beats
from ...sim.cocotb_run import run_cocotb
from ...sim.payload import Beat, Beats
from ...sim.verilog import Verilog, to_verilog
from .beats import program_beats
from .silence import longest_silence_cycles

MEMORY_FILE = "memory"
"""Where a driver finds global memory, and leaves it."""
_NO_STALLS = Traffic()
_POLL_S = 1.0
_CYCLE_BYTES = 8


@dataclass(frozen=True)
class SmRun:
    """What a program did on the SM's RTL."""

    memory: np.ndarray
    """Global memory at the end of the whole simulation."""
    status: Status
    cycles: int
    handshakes: dict[str, np.ndarray]
    """For each queue's stream, the cycle in which each command entered it."""
    activity: Beats
    """The `cycle` [n] of each change, and from then on each engine's `state` and `barrier` [n, SMs, queues]."""


@lru_cache(maxsize=8)
def verilog_of(parameters: SmParameters) -> Verilog:
    # The memory's figures are no part of the RTL, so a change to one must not make it again.
    plain = SmParameters()
    built = replace(parameters, l2_cycles=plain.l2_cycles, hbm_cycles=plain.hbm_cycles, l2_mib=plain.l2_mib)
    return to_verilog(Sm(built), "sm")


def build_for(parameters: SmParameters) -> Path:
    """The compiled simulator, which is kept between runs."""
    return build_driver(verilog_of(parameters), "-O1", Path(__file__).with_name("driver.cpp"))


def run_on_rtl(
    program: Program,
    *,
    simulator: str = "verilator",
    cold: bool = False,
    traffic: Traffic = _NO_STALLS,
    check: bool = True,
) -> SmRun:
    """Memory answers in `l2_cycles`, or if it is `cold`, in `hbm_cycles` the first time that a line is read.

    An error in the status raises `CheckFailed`, unless `check` is false. So does a program that never ends.
    A command that no beat can hold raises `ProgramError`, before anything is built.
    """
    return run_all_on_rtl([program], simulator=simulator, cold=cold, traffic=traffic, check=check)[0]


def run_all_on_rtl(
    programs: Sequence[Program],
    *,
    simulator: str = "verilator",
    cold: bool = False,
    traffic: Traffic = _NO_STALLS,
    check: bool = True,
    on_progress: Callable[[int], None] = lambda ended: None,
) -> list[SmRun]:
    """As `run_on_rtl`, for programs that share an SM and a global memory. They run in order, in one simulation.

    While it runs, another thread tells `on_progress` how many of them have ended.
    """
    require_choice("the simulator", simulator, SIMULATORS)
    host, p = host_of(programs), programs[0].parameters
    if any(program.parameters != p for program in programs):
        raise InputError("programs that run in one simulation must be built for the same SM")
    packets: dict[str, list[Beats]] = defaultdict(list)
    for program in programs:
        for name, beats in program_beats(p, program.queues, program.barrier_names).items():
            packets[name].append(_stacked(verilog_of(p).streams[name], beats))
    design = verilog_of(p)
    ports = [port for port in design.streams.values() if not port.is_axi_channel]
    silences = (longest_silence_cycles(program, traffic) for program in programs)
    traffic = replace(traffic, quiet_cycles=max(traffic.quiet_cycles, *silences))
    memory_cycles = (p.l2_cycles, p.hbm_cycles if cold else p.l2_cycles)
    with tempfile.TemporaryDirectory(prefix="bit2rack-") as temporary:
        folder = Path(temporary)
        (folder / MEMORY_FILE).write_bytes(host.data.data)
        write_beats(folder, ports, packets)
        with _counting_statuses(folder, on_progress):
            if simulator == "verilator":
                fault = run_driver(build_for(p), design, traffic, folder, *memory_cycles, len(programs))
            else:
                request = (list(design.streams.values()), traffic, p.sms, memory_cycles, len(programs))
                module = f"{__package__}.driver_cocotb"
                fault = run_cocotb(simulator, design, module, request, folder, seed=traffic.seed).fault_of(
                    "run_program"
                )
        if fault:
            raise CheckFailed(f"simulating the SM on {simulator} failed: {fault}")
        result, memory = read_beats(folder, ports), np.fromfile(folder / MEMORY_FILE, np.uint8)
    return list(_runs(programs, packets, result, memory, check=check))


def _runs(
    programs: Sequence[Program], packets: dict[str, list[Beats]], result: BulkResult, memory: np.ndarray, *, check: bool
) -> Iterator[SmRun]:
    """Each program's share of the streams. Its last beat of activity comes before its status."""
    entered = {
        name: np.split(result.handshakes[name], np.cumsum([len(packet["last"]) for packet in each]))
        for name, each in packets.items()
    }
    ends = np.searchsorted(result.handshakes["activity"], result.handshakes["status"], "right")
    activities = {name: np.split(values, ends) for name, values in result.outputs["activity"].items()}
    for number, program in enumerate(programs):
        which = f"program {number}" if len(programs) > 1 else "the program"
        activity = {name: parts[number] for name, parts in activities.items()}
        if number == len(ends):
            raise CheckFailed(f"{which} never ended: {_last_states(program, activity)}")
        fields = {name: int(values[number]) for name, values in result.outputs["status"].items()}
        status = Status(SmError(fields["error"]), fields["sm"], fields["queue"], fields["index"])
        if check and status.error:
            raise CheckFailed(f"the SM reported {status.fault} of SM {status.sm}, in {which}")
        yield SmRun(memory, status, fields["cycles"], {name: each[number] for name, each in entered.items()}, activity)


@contextmanager
def _counting_statuses(folder: Path, on_progress: Callable[[int], None]) -> Iterator[None]:
    statuses, over = folder / "status.cycles", Event()

    def watch() -> None:
        while not over.wait(_POLL_S):
            on_progress(statuses.stat().st_size // _CYCLE_BYTES if statuses.exists() else 0)

    watcher = Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


def _stacked(port: StreamPort, beats: list[Beat]) -> Beats:
    fields = {}
    for field in port.fields:
        fields[field.name] = values = np.empty((len(beats), *field.shape), np.uint64)
        for number, beat in enumerate(beats):
            values[number] = beat[field.name]
    return fields


def _last_states(program: Program, activity: Beats) -> str:
    waits = []
    for sm, number in np.argwhere(activity["state"][-1]) if len(activity["cycle"]) else ():
        state, barrier = Activity(activity["state"][-1, sm, number]), int(activity["barrier"][-1, sm, number])
        name = dict(enumerate(program.barrier_names)).get(barrier, barrier)
        what = f"barrier {name}" if state == Activity.BARRIER else state.name.lower()
        waits.append(f"the {QUEUES[number]} queue of SM {sm} waits for {what}")
    return ", and ".join(waits) or "no engine is at work"
