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
from .payload import Beats, pack, unpack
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
            arguments = [
                traffic.idle,
                traffic.stall,
                traffic.seed,
                traffic.quiet_cycles,
                *random_start(traffic.seed),
            ]
            driver = build_driver(design, "-O1" if about_cycles >= _LONG_RUN_CYCLES else "-O0")
            find_tool("verilator").run([driver, *arguments], cwd=folder, what=f"simulating {design.top}")
        else:
            _run_under_cocotb(simulator, design, traffic, folder)

        handshakes = {name: np.fromfile(folder / f"{name}.cycles", "<i8") for name in design.streams}
        for name, count in counts.items():
            if len(handshakes[name]) != count:
                prefix = design.streams[name].prefix
                raise CheckFailed(f"{design.top} moved {len(handshakes[name])} beats on {prefix}, not {count}")
        outputs = {
            name: unpack(port, np.fromfile(folder / f"{name}.beats", np.uint8).reshape(-1, port.record_bytes))
            for name, port in design.streams.items()
            if not port.is_input
        }
    return BulkResult(outputs, handshakes)


def _run_under_cocotb(simulator: str, design: Verilog, traffic: Traffic, folder: Path) -> None:
    request = (list(design.streams.values()), traffic)
    outcome = run_cocotb(simulator, design, f"{__package__}.bulk_cocotb", request, folder, seed=traffic.seed)
    if problem := outcome.tests.get("stream_files", "the test did not run") or outcome.crash:
        raise CheckFailed(f"simulating {design.top} on {simulator} failed: {problem}")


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
