"""From a user's Liberty files to the cells that the flow can use."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from ....common.errors import InputError
from ....common.files import PathLike
from .cells import Arc, Cell, ClockedCell, Library, Pin, Table
from .liberty_groups import Group, LibertyFile

_CellT = TypeVar("_CellT", bound=Cell)

_DELAY_TABLES = ("cell_rise", "cell_fall", "rise_transition", "fall_transition")
_SPECIAL_FLAGS = ("dont_use", "pad_cell", "is_level_shifter", "is_isolation_cell", "always_on", "is_macro_cell")
_SEQUENTIAL_GROUPS = ("ff", "latch", "statetable", "ff_bank", "latch_bank", "bus", "bundle")
_MOST_INPUTS = 6
"""ABC maps to no wider gate."""
_BUFFER_FANOUT = 8
_NAME = r"[A-Za-z_]\w*"


def read_library(paths: Sequence[PathLike]) -> Library:
    """The files of one library at one corner. Each may be gzipped, and may have units of its own.

    A folder stands for its `*.lib` and `*.lib.gz` files.
    """
    files = [LibertyFile.read(file) for path in paths for file in _files_of(path)]
    voltages = {round(file.library.number("nom_voltage") * file.voltage_v, 6): file for file in files}
    if len(voltages) > 1 or min(voltages) <= 0:
        found = " and ".join(f"{file.library.place} is for {volts:g} V" for volts, file in voltages.items())
        raise InputError(f"a library needs one positive supply voltage, but {found}")
    gates, flip_flops, clock_gates, origins = [], [], [], {}
    for file in files:
        for group in file.library.all("cell"):
            if group.name in origins:
                raise InputError(f"{group.place} is also in {origins[group.name]}; give each file of one corner once")
            origins[group.name] = file.library.place
            if any(map(group.is_set, _SPECIAL_FLAGS)) or not re.fullmatch(_NAME, group.name):
                continue
            reader = _CellReader(file, group)
            gates += reader.as_gate()
            flip_flops += reader.as_flip_flop()
            clock_gates += reader.as_clock_gate()
    return _assembled(", ".join(map(str, paths)), files[0].library.name, min(voltages), gates, flip_flops, clock_gates)


def _files_of(path: PathLike) -> Sequence[PathLike]:
    if not os.path.isdir(path):  # noqa: PTH112 - Path's own raises on a name that is too long
        return [path]
    # macOS leaves a hidden `._` file beside each that it copies.
    inside = [file for file in sorted(Path(path).glob("[!.]*")) if file.name.lower().endswith((".lib", ".lib.gz"))]
    if not inside:
        raise InputError(f"{path} holds no Liberty files: neither *.lib nor *.lib.gz")
    return inside


def _assembled(
    files: str,
    name: str,
    voltage_v: float,
    gates: list[Cell],
    flip_flops: list[ClockedCell],
    clock_gates: list[ClockedCell],
) -> Library:
    def some(cells: Iterable[_CellT], wanted: str) -> list[_CellT]:
        if not (cells := list(cells)):
            raise InputError(
                f"there is no {wanted} with NLDM delay tables in {files}; repeat --liberty for each file of the library"
            )
        return cells

    # Liberty writes NOT as `!` before a term or as `'` after it.
    inverts = {cell.name: len(re.findall("[!']", cell.function)) % 2 for cell in gates if len(cell.inputs) == 1}
    inverter = min(some((cell for cell in gates if inverts.get(cell.name) == 1), "inverter"), key=_by_size)
    some((cell for cell in gates if len(cell.inputs) == 2), "gate of two inputs")

    def area_times_delay(buffer: Cell) -> float:
        """The smallest buffer may be one that is meant to be slow."""
        return buffer.area_um2 * buffer.arcs[0].tables_ps["cell_rise"].at(
            0, _BUFFER_FANOUT * inverter.inputs[0].capacitance_ff
        )

    library = Library(
        name=name,
        voltage_v=voltage_v,
        gates=tuple(sorted(gates, key=lambda cell: cell.name)),
        inverter=inverter,
        buffer=min(some((cell for cell in gates if inverts.get(cell.name) == 0), "buffer"), key=area_times_delay),
        flip_flop=min(some(flip_flops, "plain rising-edge D flip-flop"), key=_by_size),
        clock_gate=min(clock_gates, key=_by_size, default=None),
    )
    for cell in (library.flip_flop, *library.gates):
        if not cell.output.energies_fj:
            raise InputError(f"{cell.name} in {files} has no internal_power, so it gives no energy; mark it dont_use")
    return library


def _by_size(cell: Cell) -> tuple[float, float, str]:
    """Of two equally small cells the stronger comes first, and its inputs are the larger."""
    return cell.area_um2, -sum(pin.capacitance_ff for pin in cell.inputs), cell.name


class _CellReader:
    """Each `as_` method gives the cell if it is of that kind and can be used, and otherwise nothing."""

    def __init__(self, file: LibertyFile, cell: Group) -> None:
        self.file, self.cell = file, cell
        pins = {name: pin for pin in cell.all("pin") for name in pin.arguments}
        self.inputs = {name: pin for name, pin in pins.items() if pin.text("direction") == "input"}
        self.outputs = {name: pin for name, pin in pins.items() if pin.text("direction") == "output"}
        # Some libraries give each energy twice, as the supply and as the ground see it.
        self.grounds = {pin.name for pin in cell.all("pg_pin") if "ground" in pin.text("pg_type")}

    def as_gate(self) -> list[Cell]:
        if any(kind in self.cell for kind in _SEQUENTIAL_GROUPS) or len(self.outputs) != 1:
            return []
        ((name, output),) = self.outputs.items()
        if "function" not in output or "three_state" in output or not 0 < len(self.inputs) <= _MOST_INPUTS:
            return []
        if strays := set(re.findall(_NAME, output.text("function"))) - self.inputs.keys():
            raise InputError(f"{self.cell.place}: the function of {name} names {min(strays)}, which is no input")
        gate = Cell(**self._common(name), function=output.text("function"))
        return [gate] if self.inputs.keys() == {arc.pin for arc in gate.arcs} else []

    def as_flip_flop(self) -> list[ClockedCell]:
        if "ff" not in self.cell or len(self.inputs) != 2:
            return []
        state = self.cell.one("ff")
        clock = state.text("clocked_on").strip("() ")
        names = dict(zip(state.arguments, ("IQ", "IQN"), strict=False))
        functions = {name: names.get(pin.text("function").strip("() ")) for name, pin in self.outputs.items()}
        usable = sorted((function, name) for name, function in functions.items() if function)
        if clock not in self.inputs or not usable:
            return []
        (data,), (function, output) = self.inputs.keys() - {clock}, usable[0]
        return self._clocked(output, function, clock, data, state.text("next_state"))

    def as_clock_gate(self) -> list[ClockedCell]:
        if not self.cell.text("clock_gating_integrated_cell").startswith("latch_posedge"):
            return []
        clock, enable, output = (
            next(
                (name for name, pin in (self.inputs | self.outputs).items() if pin.is_set(f"clock_gate_{role}_pin")), ""
            )
            for role in ("clock", "enable", "out")
        )
        return self._clocked(output, f"{clock} & IQ", clock, enable, enable) if clock and enable and output else []

    def _clocked(self, output: str, function: str, clock: str, data: str, next_state: str) -> list[ClockedCell]:
        checks = [timing for timing in self.inputs[data].all("timing") if timing.text("timing_type") == "setup_rising"]
        edges = [edge for check in checks for edge in check.all("rise_constraint") + check.all("fall_constraint")]
        setups = [self.file.table(edge, self.file.time_ps) for edge in edges]
        setup = max(setups, key=lambda table: table.at(0, 0), default=Table.constant(0))
        cell = ClockedCell(
            **self._common(output), function=function, clock=clock, data=data, next_state=next_state, setup_ps=setup
        )
        return [replace(cell, arcs=arcs)] if (arcs := tuple(arc for arc in cell.arcs if arc.pin == clock)) else []

    def _common(self, output: str) -> dict[str, Any]:
        if (area := self.cell.number("area")) <= 0:
            raise InputError(f"{self.cell.place} has the area {area:g}, which is not positive")
        outputs = {output: self.outputs[output]} | self.outputs
        return {
            "name": self.cell.name,
            "area_um2": area,
            "leakage_nw": self._leakage() * self.file.leakage_nw,
            "inputs": tuple(self._pin(name, pin) for name, pin in self.inputs.items()),
            "outputs": tuple(self._pin(name, pin) for name, pin in outputs.items()),
            "arcs": self._arcs(outputs[output]),
        }

    def _from_supply(self, groups: list[Group]) -> list[Group]:
        return [group for group in groups if group.text("related_pg_pin") not in self.grounds]

    def _leakage(self) -> float:
        states = [state.number("value") for state in self._from_supply(self.cell.all("leakage_power"))]
        mean = fmean(states) if states else self.file.library.number("default_cell_leakage_power", 0)
        return self.cell.number("cell_leakage_power", mean)

    def _pin(self, name: str, pin: Group) -> Pin:
        capacitance = 0.0
        if name in self.inputs:
            usual = self.file.library.number("default_input_pin_cap", 0)
            capacitance = pin.number("capacitance", usual or None)
        powers = self._from_supply(pin.all("internal_power"))
        edges = [edge for power in powers for kind in ("rise_power", "fall_power", "power") for edge in power.all(kind)]
        energies = tuple(self.file.table(edge, self.file.energy_fj) for edge in edges)
        return Pin(name, capacitance * self.file.capacitance_ff, energies)

    def _arcs(self, output: Group) -> tuple[Arc, ...]:
        return tuple(
            Arc(
                pin,
                timing.text("timing_sense", "non_unate"),
                {kind: self.file.table(timing.one(kind), self.file.time_ps) for kind in _DELAY_TABLES},
            )
            for timing in output.all("timing")
            if all(kind in timing for kind in _DELAY_TABLES)
            for pin in timing.text("related_pin").split()
        )
