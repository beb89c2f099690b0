"""From toggles to energy: C V^2 / 2 for each pin and its wire, and what each cell spends inside."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from ....common.errors import ToolError
from .activity import Window
from .assumptions import MACRO_ACCESS_IN_CLOCKINGS, WIRE_FF_PER_SINK
from .cells import ClockedCell, Library, Pin
from .netlist import Module, Net, Netlist
from .saif import Scope, read_top


@dataclass(frozen=True)
class Energy:
    clock_fj: float = 0.0
    """In the clock pins of flip-flops, and in clock gates."""
    data_fj: float = 0.0
    macro_fj: float = 0.0

    @property
    def total_fj(self) -> float:
        return self.clock_fj + self.data_fj + self.macro_fj

    def __add__(self, other: "Energy") -> "Energy":
        return Energy(self.clock_fj + other.clock_fj, self.data_fj + other.data_fj, self.macro_fj + other.macro_fj)

    def __mul__(self, factor: float) -> "Energy":
        return Energy(self.clock_fj * factor, self.data_fj * factor, self.macro_fj * factor)


def input_toggle_fj(pin: Pin, library: Library) -> float:
    switching_fj = (pin.capacitance_ff + WIRE_FF_PER_SINK) * library.voltage_v**2 / 2
    return switching_fj + pin.internal_fj(library.typical_slew_ps, 0)


def macro_access_fj(library: Library) -> float:
    """To read or write one bit."""
    (clock,) = (pin for pin in library.flip_flop.inputs if pin.name == library.flip_flop.clock)
    return MACRO_ACCESS_IN_CLOCKINGS * 2 * input_toggle_fj(clock, library)


class EnergyMeter:
    """A pin is charged to the module that holds its cell, so a module's energy is the same wherever it is used."""

    def __init__(self, netlist: Netlist, library: Library) -> None:
        self.netlist, self.library = netlist, library
        self._input_fj = {
            cell.name: {pin.name: input_toggle_fj(pin, library) for pin in cell.inputs}
            for cell in library.cells.values()
        }
        self._output_fj = cache(
            lambda kind, load_ff: library.cells[kind].output.internal_fj(library.typical_slew_ps, load_ff)
        )
        self._costs = {unit: self._toggle_costs(module) for unit, module in netlist.modules.items()}

    def by_unit(self, window: Window) -> dict[str, Energy]:
        """What all the instances of each module spend in their own cells, in one cycle."""
        totals: dict[str, Energy] = defaultdict(Energy)

        def visit(unit: str, scope: Scope) -> None:
            totals[unit] += self._of_instance(unit, scope, window) * (1 / window.cycles)
            for child in self.netlist.modules[unit].children:
                visit(child.kind, scope.children.get(child.name, Scope()))

        visit(self.netlist.top, read_top(window.saif))
        return dict(totals)

    def _of_instance(self, unit: str, scope: Scope, window: Window) -> Energy:
        module = self.netlist.modules[unit]
        names = {net: name for name, net in module.nets.items() if name in scope.toggles and isinstance(net, int)}

        def name_of(net: Net) -> str:
            if net not in names:
                raise ToolError(f"Verilator left nets of {module.name} out of the activity file; use Verilator 5.052")
            return names[net]

        def cycles_high(net: Net) -> float:
            if isinstance(net, str):
                return window.cycles * (net == "1")
            return scope.high_ps[name_of(net)] / window.period_ps

        clock_fj, data_fj = (
            sum(cost_fj * scope.toggles[name_of(net)] for net, cost_fj in costs.items()) for costs in self._costs[unit]
        )
        accesses = sum(cycles_high(net) for macro in module.macros for net in macro.bit_enables)
        return Energy(clock_fj, data_fj, accesses * macro_access_fj(self.library))

    def _toggle_costs(self, module: Module) -> tuple[dict[Net, float], dict[Net, float]]:
        """The fJ of one toggle of each net, spent on clocking and spent on data."""
        clock_fj, data_fj, loads_ff = (defaultdict[Net, float](float) for _ in range(3))
        for instance in module.cells:
            cell = self.library.cells[instance.kind]
            for pin in cell.inputs:
                (net,) = instance.pins[pin.name]
                is_clock = isinstance(cell, ClockedCell) and pin.name == cell.clock
                (clock_fj if is_clock else data_fj)[net] += self._input_fj[cell.name][pin.name]
                loads_ff[net] += pin.capacitance_ff + WIRE_FF_PER_SINK
        for instance in module.cells:
            cell = self.library.cells[instance.kind]
            (net,) = instance.pins[cell.output.name]
            cost_fj = self._output_fj(cell.name, round(loads_ff[net], 1))
            (clock_fj if cell is self.library.clock_gate else data_fj)[net] += cost_fj
        return _without_constants(clock_fj), _without_constants(data_fj)


def _without_constants(costs: dict[Net, float]) -> dict[Net, float]:
    return {net: cost for net, cost in costs.items() if isinstance(net, int)}
