"""Bulk vectors: numpy arrays in, numpy arrays and handshake cycles out, for any design with stream ports."""

import math
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template

import numpy as np

from ...common.errors import CheckFailed
from ...rtl.toolkit.ports import StreamPort
from .builds import build_library, link, random_start
from .cocotb_run import run_cocotb
from .heartbeat import run_watched
from .kept_logs import keep_log
from .log import first_error, read_log
from .payload import Beats, pack, require_zero_padding, unpack
from .tools import find_tool
from .verilog import Verilog

# Unoptimised C++ compiles in half the time and runs 13 times slower, so optimising pays from about here on.
_LONG_RUN_CYCLES = 30_000
_BULK_MAIN = Path(__file__).with_name("bulk_driver.cpp")
_MODEL_SOURCE = Template("""
#include "V$name.h"
#include "model.h"

struct Model_$name : Model {
    V$name top{Verilated::defaultContextp()};
    Model_$name() { streams = {$streams}; reset_cycles = $reset_cycles; }
    void set_reset(bool level) override { top.rst = level; }
    void set_clock(bool level) override { top.clk = level; top.eval(); }
    void finish() override { top.final(); }
};

Model* new_$name(int argc, char** argv) {
    Verilated::defaultContextp()->commandArgs(argc, argv);
    return new Model_$name;
}
""")


@dataclass(frozen=True)
class Traffic:
    """Random gaps and backpressure on the streams of a run."""

    idle: float = 0.0
    """The chance that a sender waits a cycle."""
    stall: float = 0.0
    """The chance that a receiver is not ready."""
    seed: int = 0
    quiet_cycles: int = 200
    """The run is over after this long with no handshake."""


@dataclass(frozen=True)
class BulkResult:
    outputs: dict[str, Beats]
    handshakes: dict[str, np.ndarray]
    """The cycle of each beat on each stream."""

    @property
    def cycles(self) -> int:
        """The cycles from the first beat on any stream to the last, both included."""
        seen = [cycles for cycles in self.handshakes.values() if len(cycles)]
        return int(max(cycles[-1] for cycles in seen) - min(cycles[0] for cycles in seen)) + 1


def run_bulk(
    design: Verilog,
    inputs: Mapping[str, Iterable[Beats]],
    expected: Mapping[str, int],
    *,
    simulator: str = "verilator",
    traffic: Traffic = Traffic(),
    through_cocotb: bool = False,
    about_cycles: float = math.inf,
) -> BulkResult:
    """Send each input stream its chunks of beats, and demand `expected` beats on the output streams named.

    Verilator runs under the compiled driver unless `through_cocotb`. Icarus always runs under cocotb.
    `about_cycles`, the likely length of the run, only chooses how hard the compiler works.
    """
    with tempfile.TemporaryDirectory(prefix="bit2rack-") as temporary:
        folder = Path(temporary)
        ports = list(design.streams.values())
        counts = {**expected, **write_beats(folder, ports, inputs)}
        if simulator == "verilator" and not through_cocotb:
            driver = build_driver(design, "-O1" if about_cycles >= _LONG_RUN_CYCLES else "-O0")
            fault = run_driver(driver, design, traffic, folder)
        else:
            module = f"{__package__}.bulk_cocotb"
            outcome = run_cocotb(simulator, design, module, (ports, traffic), folder, seed=traffic.seed)
            fault = outcome.fault_of("stream_files")
        if fault:
            log = keep_log(f"{design.name}-{simulator}", read_log(folder, design, fault))
            raise CheckFailed(f"simulating {design.name} on {simulator} failed: {fault}\nLog: {log}")

        result = read_beats(folder, ports)
    for name, count in counts.items():
        if (moved := len(result.handshakes[name])) != count:
            raise CheckFailed(f"{design.name} moved {moved} beats on {design.streams[name].prefix}, not {count}")
    return result


def write_beats(folder: Path, ports: Sequence[StreamPort], inputs: Mapping[str, Iterable[Beats]]) -> dict[str, int]:
    """Write the file of each input stream, and return how many beats it holds."""
    counts = {}
    for port in ports:
        if port.is_input:
            counts[port.name] = 0
            with (folder / f"{port.name}.beats").open("wb") as file:
                for chunk in inputs.get(port.name, ()):
                    count = len(next(iter(chunk.values())))
                    file.write(pack(port, chunk, count).data)
                    counts[port.name] += count
    return counts


def read_beats(folder: Path, ports: Sequence[StreamPort]) -> BulkResult:
    outputs = {}
    for port in ports:
        if not port.is_input:
            records = np.fromfile(folder / f"{port.name}.beats", np.uint8).reshape(-1, port.record_bytes)
            require_zero_padding(port, records)
            outputs[port.name] = unpack(port, records)
    return BulkResult(outputs, {port.name: np.fromfile(folder / f"{port.name}.cycles", "<i8") for port in ports})


def run_driver(driver: Path, design: Verilog, traffic: Traffic, folder: Path, *arguments: int) -> str | None:
    """Return why the run failed, if it did."""
    command = [driver, traffic.idle, traffic.stall, traffic.seed, traffic.quiet_cycles, *arguments]
    design.write_data(folder)
    crash = run_watched([*command, *random_start(traffic.seed)], folder, find_tool("verilator").environment())
    log = read_log(folder, design, crash)
    if logged := first_error(log):
        return logged.text
    return crash and "; ".join([crash, *log.splitlines()[-1:]])


def build_driver(
    design: Verilog,
    optimise: str,
    main: Path = _BULK_MAIN,
    *,
    others: Mapping[str, Verilog] = {},
    headers: Iterable[Path] = (),
) -> Path:
    """`main` makes instances of `design` with `new_top`, and of each of `others` with `new_` and its name.

    It may include `headers`, and those in its own folder and in this one. Drivers share a design's compiled code.
    """
    shared = {"model.h": _BULK_MAIN.with_name("model.h").read_text()}
    models = [
        build_library(each, name, shared | {"main.cpp": model_source(each, name)}, optimise=optimise)
        for name, each in {"top": design, **others}.items()
    ]
    included = sorted({*_BULK_MAIN.parent.glob("*.h"), *main.parent.glob("*.h"), *headers}, key=lambda path: path.name)
    files = {"main.cpp": main.read_text(), **{path.name: path.read_text() for path in included}}
    return link(files, [*(model for model, _ in models), models[0][1]])


def model_source(design: Verilog, name: str) -> str:
    """The C++ of `Model_NAME`, which is the Verilated class `VNAME` as a driver sees it, and of `new_NAME`."""
    rows = []
    for port in design.streams.values():
        signals = ", ".join(f"{{&top.{signal.name}, {signal.port_bits}}}" for signal in port.signals)
        fields = ", ".join(
            f'{{"{field.name}", {number}, {field.offset}, {field.element_bits * math.prod(field.shape)}}}'
            for number, signal in enumerate(port.signals)
            for field in signal.fields
        )
        wires = f"&top.{port.valid}, &top.{port.ready}"
        rows.append(f'{{"{port.name}", {int(port.is_input)}, {wires}, {{{signals}}}, {{{fields}}}}}')
    return _MODEL_SOURCE.substitute(name=name, streams=", ".join(rows), reset_cycles=design.reset_cycles)
