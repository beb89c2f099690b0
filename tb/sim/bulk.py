"""Bulk vectors: numpy arrays in, numpy arrays and handshake cycles out, for any design with stream ports."""

import math
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.errors import CheckFailed
from .builds import build_verilator, random_start
from .cocotb_run import run_cocotb
from .heartbeat import run_watched
from .log import first_error, read_log
from .payload import Beats, pack, require_zero_padding, unpack
from .tools import find_tool
from .verilog import Verilog

# Unoptimised C++ compiles in half the time and runs 13 times slower, so optimising pays from about here on.
_LONG_RUN_CYCLES = 30_000


@dataclass(frozen=True)
class Traffic:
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
        counts = dict(expected)
        for name, port in design.streams.items():
            if port.is_input:
                counts[name] = 0
                with (folder / f"{name}.beats").open("wb") as file:
                    for chunk in inputs.get(name, ()):
                        count = len(next(iter(chunk.values())))
                        file.write(pack(port, chunk, count).data)
                        counts[name] += count
        if simulator == "verilator" and not through_cocotb:
            fault = _run_compiled(design, traffic, folder, "-O1" if about_cycles >= _LONG_RUN_CYCLES else "-O0")
        else:
            request, module = (list(design.streams.values()), traffic), f"{__package__}.bulk_cocotb"
            fault = run_cocotb(simulator, design, module, request, folder, seed=traffic.seed).fault_of("stream_files")
        if fault:
            raise CheckFailed(f"simulating {design.top} on {simulator} failed: {fault}")

        handshakes = {name: np.fromfile(folder / f"{name}.cycles", "<i8") for name in design.streams}
        for name, count in counts.items():
            if len(handshakes[name]) != count:
                prefix = design.streams[name].prefix
                raise CheckFailed(f"{design.top} moved {len(handshakes[name])} beats on {prefix}, not {count}")
        outputs = {}
        for name, port in design.streams.items():
            if not port.is_input:
                records = np.fromfile(folder / f"{name}.beats", np.uint8).reshape(-1, port.record_bytes)
                require_zero_padding(port, records)
                outputs[name] = unpack(port, records)
    return BulkResult(outputs, handshakes)


def _run_compiled(design: Verilog, traffic: Traffic, folder: Path, optimise: str) -> str | None:
    """Return why the run failed, if it did."""
    command = [build_driver(design, optimise), traffic.idle, traffic.stall, traffic.seed, traffic.quiet_cycles]
    crash = run_watched([*command, *random_start(traffic.seed)], folder, find_tool("verilator").environment())
    log = read_log(folder, design, crash)
    if logged := first_error(log):
        return logged.text
    return crash and "; ".join([crash, *log.splitlines()[-1:]])


def build_driver(design: Verilog, optimise: str) -> Path:
    rows = []
    for port in design.streams.values():
        signals = ", ".join(f"{{&top.{signal.name}, {signal.port_bits}}}" for signal in port.signals)
        rows.append(f'{{"{port.name}", {int(port.is_input)}, &top.{port.valid}, &top.{port.ready}, {{{signals}}}}}')
    files = {
        "main.cpp": Path(__file__).with_name("bulk_driver.cpp").read_text(),
        "streams.h": f"static std::vector<Stream> streams_of(Vtop& top) {{ return {{{', '.join(rows)}}}; }}\n",
    }
    # Wide operations stay calls, which halves the C++.
    return build_verilator(design, files, ["-fno-expand"], optimise=optimise)
