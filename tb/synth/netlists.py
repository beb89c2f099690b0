"""The runs of Yosys, each kept under a hash of its Verilog and its script, and what is counted in their results."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...common.errors import ToolError
from ..sim.cache import cached_build
from ..sim.tools import find_tool
from .units import Unit

GENERIC = "synth -flatten"
XILINX = "synth_xilinx -family xcup -nodsp -flatten"

# Every cell that takes up look-up tables, and how many: logic, inverters, shift registers and small memories.
_LUTS = {
    **{f"LUT{inputs}": 1 for inputs in range(1, 7)},
    **dict.fromkeys(("INV", "SRL16E", "SRLC32E", "RAM32X1S", "RAM64X1S"), 1),
    **dict.fromkeys(("RAM32X1D", "RAM64X1D", "RAM128X1S"), 2),
    **dict.fromkeys(("RAM32M", "RAM64M", "RAM128X1D", "RAM256X1S"), 4),
    **dict.fromkeys(("RAM32M16", "RAM64M8", "RAM256X1D", "RAM512X1S", "RAM32X16DR8", "RAM64X8SW"), 8),
}
_BLOCK_RAM_KBITS = {"RAMB18E2": 18, "RAMB36E2": 36, "URAM288": 288}
_FLIP_FLOPS = ("FDRE", "FDSE", "FDCE", "FDPE")
_NOT_COUNTED = ("CARRY4", "CARRY8", "MUXF7", "MUXF8", "MUXF9")
_PIN_BUFFERS = ("IBUF", "OBUF", "BUFG")


def run_yosys(name: str, text: str, script: str, more_files: Mapping[str, str] = {}) -> Path:
    """The folder of the files that `script` writes, having read `text`. It may read `more_files` too."""
    yosys, files = find_tool("yosys"), {"design.v": text, **more_files}

    def build(folder: Path) -> None:
        for file, content in files.items():
            (folder / file).write_text(content)
        yosys.run([yosys.path, "-q", "-p", f"read_verilog design.v; {script}"], cwd=folder, what="Yosys")
        for file in files:
            (folder / file).unlink()

    return cached_build(name, (text, script, yosys.version, *more_files.items()), build)


def synthesise(job: tuple[Unit, str]) -> Path:
    unit, command = job
    steps = [f"blackbox {name}" for name in unit.black_boxes]
    steps += [f"{command} -top {unit.top}", "tee -q -o cells.json stat -json"]
    if command == GENERIC:
        steps += [f"select {unit.top}", "write_rtlil -selected netlist.il.gz"]
    return run_yosys("synth", unit.text, "; ".join(steps))


def cells_in(folder: Path) -> dict[str, int]:
    (module,) = json.loads((folder / "cells.json").read_text())["modules"].values()
    return {
        kind: count for kind, count in module["num_cells_by_type"].items() if kind not in ("$scopeinfo", *_PIN_BUFFERS)
    }


def total_cells(netlists: dict[str, Path], top: str) -> Counter[str]:
    """Count the cells, with each instance of a unit replaced by that unit's cells."""
    cells = Counter[str]()
    for kind, count in cells_in(netlists[top]).items():
        inside = total_cells(netlists, kind) if kind in netlists else {kind: 1}
        cells.update({name: count * each for name, each in inside.items()})
    return cells


def count_gates(cells: Counter[str]) -> int:
    return sum(count for kind, count in cells.items() if "DFF" not in kind)


@dataclass(frozen=True)
class Area:
    luts: int
    flip_flops: int
    block_ram_kbits: int

    @classmethod
    def of(cls, cells: Counter[str]) -> "Area":
        if unknown := sorted(cells.keys() - {*_LUTS, *_BLOCK_RAM_KBITS, *_FLIP_FLOPS, *_NOT_COUNTED}):
            raise ToolError(f"Yosys used cells whose area is not known: {', '.join(unknown)}")
        return cls(
            sum(cells[kind] * each for kind, each in _LUTS.items()),
            sum(cells[kind] for kind in _FLIP_FLOPS),
            sum(cells[kind] * each for kind, each in _BLOCK_RAM_KBITS.items()),
        )


@dataclass(frozen=True)
class LongestPath:
    gates: int
    start: str
    end: str


def longest_path(netlists: dict[str, Path], top: str) -> LongestPath:
    """The path runs between registers or ports. The netlists are joined first, so it may cross modules."""
    yosys = find_tool("yosys")
    script = f"hierarchy -check -top {top}; flatten -noscopeinfo; tee -q -o path.txt ltp -noff"

    def build(folder: Path) -> None:
        files = [netlist / "netlist.il.gz" for netlist in netlists.values()]
        yosys.run([yosys.path, "-q", "-f", "rtlil", "-p", script, *files], cwd=folder, what="Yosys")

    inputs = ([netlist.name for netlist in netlists.values()], script)
    report = (cached_build("depth", inputs, build) / "path.txt").read_text()
    length = re.search(r"length=(\d+)", report)
    signals = [name + bit for name, bit in re.findall(r"^ +(?:\d+|ff): \\?(\S+) ?(\[\d+\])?", report, re.MULTILINE)]
    if length is None or "loop" in report.partition("Longest")[0]:
        raise ToolError("Yosys found no longest path: the design has a combinational loop")
    return LongestPath(int(length[1]), signals[0], signals[-1])
