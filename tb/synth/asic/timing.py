"""The period, from ABC's timer on the joined netlist.

ABC times only combinational cells. So each flip-flop is cut in two: a cell with its clock-to-output tables starts a
path, and a cell whose delay is its setup time ends one.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ....common.errors import ToolError
from ...sim.cache import cached_build, source_digest
from ...sim.tools import find_tool
from .cells import Arc, Cell, ClockedCell, Library, Pin, Table
from .liberty_writer import liberty_text
from .mapping import for_tools
from .netlist import Net, Netlist

_SCRIPT = "read_lib -w cells.lib; read_blif -n joined.blif; topo; stime -p"
_BRANCHES = 8


@dataclass(frozen=True)
class CriticalPath:
    period_ps: float
    start: str
    end: str


def critical_path(netlist: Netlist, library: Library) -> CriticalPath:
    yosys, library = find_tool("yosys"), for_tools(library)
    halves = [_launch(library), *(_capture(cell, library) for cell in (library.flip_flop, library.clock_gate) if cell)]
    cells_lib = liberty_text(replace(library, gates=(*library.gates, *halves)))

    def build(folder: Path) -> None:
        joined = _Joined(netlist, library)
        files = {"cells.lib": cells_lib, "joined.blif": "\n".join(joined.blif_lines()) + "\n"}
        for name, text in files.items():
            (folder / name).write_text(text)
        report = yosys.run([yosys.path.with_name("yosys-abc"), "-c", _SCRIPT], cwd=folder, what="ABC's timer")
        found = re.search(r"Delay *= *([\d.]+) ps.*Start-point = pi(\d+).*End-point = po(\d+)", report, re.S)
        if not found:
            raise ToolError(f"ABC's timer found no path: {report.strip().splitlines()[-1]}")
        path = [float(found[1]), joined.starts[int(found[2])].name, joined.ends[int(found[3])].name]
        (folder / "path.json").write_text(json.dumps(path))
        for name in files:
            (folder / name).unlink()

    inputs = (netlist.verilog(), cells_lib, source_digest("tb/synth/asic"), yosys.version)
    return CriticalPath(*json.loads((cached_build("period", inputs, build) / "path.json").read_text()))


def _half(name: str, input_ff: float, tables_ps: dict[str, Table]) -> Cell:
    arcs = (Arc("A", "positive_unate", tables_ps),)
    return Cell(
        name=name, area_um2=1, leakage_nw=0, inputs=(Pin("A", input_ff),), outputs=(Pin("Y"),), function="A", arcs=arcs
    )


def _launch(library: Library) -> Cell:
    """The clock is ideal, and has the typical slew."""

    def at_typical_slew(table: Table) -> Table:
        row = tuple(table.at(library.typical_slew_ps, load_ff) for load_ff in table.loads_ff)
        return replace(table, values=(row,) * len(table.slews_ps))

    tables = library.flip_flop.arcs[0].tables_ps
    return _half("LAUNCH", 0, {kind: at_typical_slew(table) for kind, table in tables.items()})


def _capture(cell: ClockedCell, library: Library) -> Cell:
    (data,) = (pin for pin in cell.inputs if pin.name == cell.data)
    like = library.inverter.arcs[0].tables_ps
    setups_ps = [max(0, cell.setup_ps.at(slew_ps, library.typical_slew_ps)) for slew_ps in like["cell_rise"].slews_ps]
    table = replace(like["cell_rise"], values=tuple((ps,) * len(like["cell_rise"].loads_ff) for ps in setups_ps))
    return _half(f"CAPTURE_{cell.name}", data.capacitance_ff, dict.fromkeys(like, table))


class _PathEnd(NamedTuple):
    name: str
    net: int
    cell: str


class _Joined:
    """The modules, flattened into one BLIF model. A port of the block counts as a register beside it."""

    def __init__(self, netlist: Netlist, library: Library) -> None:
        self.netlist, self.library = netlist, library
        self.numbers = count(1)
        self.same_as: dict[int, int] = {}
        self.gates: list[tuple[str, dict[str, int]]] = []
        self.starts: list[_PathEnd] = []
        self.ends: list[_PathEnd] = []
        top, ports = netlist.modules[netlist.top], self._add(netlist.top, "")
        self.starts += [end for port in top.inputs for end in self._registers(port, ports[port])]
        self.ends += [end for port in top.outputs for end in self._registers(port, ports[port])]

    def blif_lines(self) -> Iterator[str]:
        yield ".model joined"
        yield f".inputs {' '.join(f'i{n}' for n in range(len(self.starts)))} n0"
        yield f".outputs {' '.join(f'o{n}' for n in range(len(self.ends)))}"
        for n, start in enumerate(self.starts):
            yield f".gate LAUNCH A=i{n} Y=n{self._root(start.net)}"
        for n, end in enumerate(self.ends):
            yield f".gate CAPTURE_{end.cell} A=n{self._root(end.net)} Y=o{n}"
        for kind, pins in self.gates:
            cell = self.library.cells[kind]
            wires = (f"{pin.name}=n{self._root(pins[pin.name])}" for pin in (*cell.inputs, cell.output))
            yield f".gate {kind} {' '.join(wires)}"
        yield ".end"

    def _registers(self, name: str, nets: list[int]) -> list[_PathEnd]:
        return [_PathEnd(name, net, self.library.flip_flop.name) for net in nets]

    def _add(self, unit: str, path: str) -> dict[str, list[int]]:
        """Add one instance of a module, and return the nets of its ports. Net 0 is every constant."""
        module, numbers = self.netlist.modules[unit], {}

        def nets(own: list[Net]) -> list[int]:
            return [0 if isinstance(net, str) else numbers.setdefault(net, next(self.numbers)) for net in own]

        for instance in module.cells:
            cell, pins = self.library.cells[instance.kind], {pin: nets(own)[0] for pin, own in instance.pins.items()}
            if isinstance(cell, ClockedCell):
                self.ends.append(_PathEnd(path + instance.name, pins[cell.data], cell.name))
                if cell is self.library.flip_flop:
                    self.starts.append(_PathEnd(path + instance.name, pins[cell.output.name], cell.name))
            else:
                self.gates.append((cell.name, pins))
        for macro in module.macros:
            self.starts += self._registers(path + macro.name, nets(macro.outputs))
            self.ends += self._registers(path + macro.name, nets(macro.inputs))
        readers: dict[int, list[int]] = defaultdict(list)
        for child in module.children:
            inputs = self.netlist.modules[child.kind].inputs
            for port, inner_nets in self._add(child.kind, f"{path}{child.name}.").items():
                for inner, outer in zip(inner_nets, nets(child.pins.get(port, [])), strict=False):
                    if port not in inputs or not outer:
                        self._join(inner, outer)
                    elif port != "clk":
                        readers[outer].append(inner)
        for net, inner_nets in readers.items():
            self._fan_out(net, inner_nets)
        return {port: nets(own) for port, own in (module.inputs | module.outputs).items()}

    def _fan_out(self, source: int, sinks: list[int]) -> None:
        """No module's mapping sees the load of a net that several others read, so it gets a tree of buffers here."""
        if len(sinks) == 1:
            self._join(source, sinks[0])
            return
        buffer = self.library.buffer
        for branch in range(min(len(sinks), _BRANCHES)):
            net = next(self.numbers)
            self.gates.append((buffer.name, {buffer.inputs[0].name: source, buffer.output.name: net}))
            self._fan_out(net, sinks[branch::_BRANCHES])

    def _join(self, *nets: int) -> None:
        low, high = sorted(map(self._root, nets))
        if low != high:
            self.same_as[high] = low

    def _root(self, net: int) -> int:
        while net in self.same_as:
            net = self.same_as[net]
        return net
