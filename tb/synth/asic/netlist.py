"""A mapped design: its distinct modules, and how often each occurs."""

import gzip
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....common.errors import ToolError
from ...sim.verilog import Verilog
from ..units import Hierarchy, Unit
from .cells import Library

Net = int | str
"""Yosys's number for a net, or a constant such as "0"."""


@dataclass(frozen=True)
class Instance:
    """Of a library cell, or of another module."""

    name: str
    kind: str
    pins: dict[str, list[Net]]


@dataclass(frozen=True)
class Macro:
    name: str
    bits: int
    inputs: list[Net]
    outputs: list[Net]
    bit_enables: list[Net]
    """For each bit of each port, the net that is high while it is read or written."""

    @classmethod
    def of(cls, name: str, cell: dict[str, Any]) -> "Macro":
        words, width = (int(cell["parameters"][key], 2) for key in ("SIZE", "WIDTH"))
        pins = cell["connections"]
        inputs = [net for pin in ("RD_EN", "RD_ADDR", "WR_EN", "WR_ADDR", "WR_DATA") for net in pins[pin]]
        return cls(name, words * width, inputs, pins["RD_DATA"], pins["RD_EN"] * width + pins["WR_EN"])


@dataclass(frozen=True)
class Module:
    name: str
    """What the design's Verilog calls it."""
    verilog: str
    inputs: dict[str, list[Net]]
    outputs: dict[str, list[Net]]
    cells: list[Instance]
    children: list[Instance]
    macros: list[Macro]
    nets: dict[str, Net]
    """By the name of each wire, or of each bit of a wide one, as in `sum[3]`."""

    @classmethod
    def read(cls, name: str, unit: Unit, folder: Path, library: Library) -> "Module":
        module = json.loads(gzip.decompress((folder / "netlist.json.gz").read_bytes()))["modules"][unit.top]
        cells, children, macros = [], [], []
        for instance, cell in module["cells"].items():
            if cell["type"] == "$mem_v2":
                macros.append(Macro.of(instance, cell))
            elif cell["type"] in library.cells:
                cells.append(Instance(instance, cell["type"], cell["connections"]))
            elif cell["type"] in unit.black_boxes:
                children.append(Instance(instance, cell["type"], cell["connections"]))
            else:
                raise ToolError(f"{name} holds a {cell['type']}, which Yosys could not map to {library.name}")
        inputs, outputs = (
            {port: about["bits"] for port, about in module["ports"].items() if about["direction"] == direction}
            for direction in ("input", "output")
        )
        nets = {
            wire if len(about["bits"]) == 1 else f"{wire}[{index}]": net
            for wire, about in module["netnames"].items()
            for index, net in enumerate(about["bits"], about.get("offset", 0))
        }
        return cls(name, (folder / "netlist.v").read_text(), inputs, outputs, cells, children, macros, nets)


@dataclass(frozen=True)
class Netlist:
    modules: dict[str, Module]
    """By the name of the unit, which follows from its logic alone. The top comes last."""

    @property
    def top(self) -> str:
        return next(reversed(self.modules))

    def instance_counts(self) -> Counter[str]:
        counts = Counter({self.top: 1})
        for unit, module in reversed(self.modules.items()):
            for child in module.children:
                counts[child.kind] += counts[unit]
        return counts

    def verilog(self) -> str:
        """With the design's own names for its modules."""
        text = "".join(module.verilog for module in self.modules.values())
        return re.sub(rf"\b({'|'.join(self.modules)})\b", lambda unit: self.modules[unit[0]].name, text)


def named_units(design: Verilog, *, flat: bool) -> dict[Unit, str]:
    """Each distinct unit with the name of its first module, those inside a unit before it."""
    hierarchy = Hierarchy(design)
    if flat:
        return {hierarchy.flat(): design.top}
    names: dict[Unit, str] = {}
    for name, unit in hierarchy.units().items():
        names.setdefault(unit, name)
    return names


def read_netlist(units: dict[Unit, str], folders: Sequence[Path], library: Library) -> Netlist:
    pairs = zip(units.items(), folders, strict=True)
    return Netlist({unit.top: Module.read(name, unit, folder, library) for (unit, name), folder in pairs})
