"""Simulating a mapped netlist under Verilator: its outputs against the golden model, and its toggles."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ....common.errors import CheckFailed
from ...env.bench import Bench
from ...env.checker import Mismatch, Observed
from ...env.ledger import Tolerance
from ...env.workload import ROUNDS, Workload
from ...sim import bulk
from ...sim.builds import build_verilator
from ...sim.payload import split_beats
from ...sim.verilog import Verilog
from ...user_rtl.design import UserRtl, tolerance_for, verilog_for
from .netlist import Netlist
from .saif import without_first_sample
from .simulation_model import simulation_verilog

_COMPILED_ALONE_CELLS = 4000
"""A module whose instances hold so many cells is compiled once by itself. For fewer, the start-up costs more."""
_SETTLING_CYCLES = 8
_IDLE_CYCLES = 16
_FLAGS = ["--trace-saif", "--trace-max-width", str(1 << 20), "-fno-dfg"]


@dataclass(frozen=True)
class Window:
    saif: str
    cycles: int
    period_ps: int


@dataclass(frozen=True)
class Activity:
    busy: Window
    busy_ops: float
    idle: Window
    """After the last result, with the clock running and the inputs still."""
    compared: int


def simulate(
    bench: Bench,
    netlist: Netlist,
    statements: dict[str, str],
    workload: Workload,
    period_ps: float,
    idle: float,
    mine: UserRtl | None = None,
) -> Activity:
    """`idle` is the chance that a sender waits a cycle. It then drives noise."""
    design, tolerance = verilog_for(bench, mine), tolerance_for(mine) or Tolerance()
    driver = _compile(design, netlist, statements)
    traffic = bulk.Traffic(idle=idle, quiet_cycles=bench.patience_cycles + tolerance.latency_cycles)
    ports = list(design.streams.values())
    half_period_ps = 2 * max(1, round(period_ps / 4))
    with tempfile.TemporaryDirectory(prefix="bit2rack-") as temporary:
        folder = Path(temporary)

        def run(*arguments: int) -> None:
            if fault := bulk.run_driver(driver, design, traffic, folder, *arguments):
                raise CheckFailed(f"simulating the netlist of {bench.name} failed: {fault}")

        def window(first: int, cycles: int) -> Window:
            run(first, first + cycles, half_period_ps)
            text = without_first_sample((folder / "activity.saif").read_text())
            return Window(text.replace(netlist.top, design.top), cycles, 2 * half_period_ps)

        chunks = {
            name: [{field: np.array([beat[field] for beat in beats]) for field in beats[0]}]
            for name, beats in workload.beats.items()
        }
        bulk.write_beats(folder, ports, chunks)
        run()
        result = bulk.read_beats(folder, ports)
        compared = _compare(bench, workload, result, tolerance.ulps)
        left = result.handshakes["o"].tolist()
        return Activity(
            busy=window(left[0], left[len(left) // ROUNDS] - left[0]),
            busy_ops=workload.results / ROUNDS * workload.ops_per_result,
            idle=window(left[-1] + _SETTLING_CYCLES, _IDLE_CYCLES),
            compared=compared,
        )


def _compile(design: Verilog, netlist: Netlist, statements: dict[str, str]) -> Path:
    counts, files = netlist.instance_counts(), {}
    alone = [
        unit
        for unit, module in netlist.modules.items()
        if unit != netlist.top and counts[unit] * len(module.cells) >= _COMPILED_ALONE_CELLS
    ]
    if alone:
        files["blocks.vlt"] = "`verilator_config\n" + "".join(f'hier_block -module "{unit}"\n' for unit in alone)
    for header in sorted(Path(bulk.__file__).parent.glob("*.h")):
        files[header.name] = header.read_text()
    files["main.cpp"] = bulk.model_source(design, "top") + Path(__file__).with_name("traced_driver.cpp").read_text()
    # Named after their logic, modules compile to the same C++ in every design, which ccache then knows.
    text = "".join(simulation_verilog(module, statements) for module in netlist.modules.values())
    mapped = replace(design, top=netlist.top, files={"netlist.v": text})
    return build_verilator(mapped, files, [*_FLAGS, *(["--hierarchical"] if alone else [])], optimise="-O0")


def _compare(bench: Bench, workload: Workload, result: bulk.BulkResult, ulps: int | None) -> int:
    """Hand the handshakes to the block's own checker, in order, and return how many results it compared."""
    streams = {**workload.beats, **{name: split_beats(beats) for name, beats in result.outputs.items()}}
    seen = [
        Observed(name, name in workload.beats, beat, cycle, cycle, back_to_back=False)
        for name, beats in streams.items()
        for beat, cycle in zip(beats, result.handshakes[name].tolist(), strict=False)
    ]
    checker, compared = bench.checker(), 0
    checker.ulps = ulps
    for each in sorted(seen, key=lambda each: (each.cycle, not each.is_input)):
        try:
            # A count that a checker takes from a beat is a narrow numpy integer here.
            compared += int(checker.observe(each))
        except Mismatch as error:
            raise CheckFailed(f"in the netlist of {bench.name}, result {compared} {error}") from error
    if compared != workload.results:
        raise CheckFailed(f"the netlist of {bench.name} gave {compared} results, not {workload.results}")
    return compared
