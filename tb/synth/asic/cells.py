"""A standard-cell library, in the units that the flow works in: um^2, ps, fF, fJ and nW."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_TYPICAL_FANOUT = 4


@dataclass(frozen=True)
class Table:
    """A figure for each input slew and output load. Beyond its edges, the edge's value holds."""

    slews_ps: tuple[float, ...]
    loads_ff: tuple[float, ...]
    values: tuple[tuple[float, ...], ...]

    @classmethod
    def constant(cls, value: float) -> "Table":
        return cls((0.0,), (0.0,), ((value,),))

    def at(self, slew_ps: float, load_ff: float) -> float:
        by_slew = [np.interp(load_ff, self.loads_ff, row) for row in self.values]
        return float(np.interp(slew_ps, self.slews_ps, by_slew))


@dataclass(frozen=True)
class Arc:
    """The timing from one input pin to the output."""

    pin: str
    sense: str
    tables_ps: dict[str, Table]
    """By Liberty's names: `cell_rise`, `cell_fall`, `rise_transition` and `fall_transition`."""


@dataclass(frozen=True)
class Pin:
    name: str
    capacitance_ff: float = 0.0
    energies_fj: tuple[Table, ...] = ()
    """What the cell spends inside on one transition of this pin, for each edge, cause and state."""

    def internal_fj(self, slew_ps: float, load_ff: float) -> float:
        """Toggle counts tell neither causes nor states, so each is taken as equally likely."""
        return sum(table.at(slew_ps, load_ff) for table in self.energies_fj) / max(1, len(self.energies_fj))


@dataclass(frozen=True, kw_only=True)
class Cell:
    name: str
    area_um2: float
    leakage_nw: float
    inputs: tuple[Pin, ...]
    outputs: tuple[Pin, ...]
    """The first is the one that is used."""
    function: str
    """The first output, in Liberty's syntax. In a flip-flop or a clock gate, `IQ` is the bit that it holds."""
    arcs: tuple[Arc, ...]

    @property
    def output(self) -> Pin:
        return self.outputs[0]


@dataclass(frozen=True, kw_only=True)
class ClockedCell(Cell):
    """A flip-flop or a clock gate, for the rising edge."""

    clock: str
    data: str
    """A flip-flop's input, or a clock gate's enable."""
    next_state: str
    setup_ps: Table
    """Its rows are for the slew of `data`, and its columns for that of the clock."""


@dataclass(frozen=True, kw_only=True)
class Library:
    name: str
    voltage_v: float
    gates: tuple[Cell, ...]
    inverter: Cell
    """The smallest of `gates` that inverts."""
    buffer: Cell
    flip_flop: ClockedCell
    clock_gate: ClockedCell | None

    @cached_property
    def cells(self) -> dict[str, Cell]:
        return {cell.name: cell for cell in (*self.gates, self.flip_flop, self.clock_gate) if cell}

    @cached_property
    def typical_slew_ps(self) -> float:
        """Of the inverter when it drives four of its own kind. Energy and setup times are read at this slew."""
        tables = self.inverter.arcs[0].tables_ps
        load_ff = _TYPICAL_FANOUT * self.inverter.inputs[0].capacitance_ff
        return (tables["rise_transition"].at(0, load_ff) + tables["fall_transition"].at(0, load_ff)) / 2
