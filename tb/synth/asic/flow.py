"""One build through the flow: map it, time it, simulate it, and scale a small array to the full one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ....common.jobs import Progress, run_jobs, silent
from ...env.bench import Bench
from ...env.workload import Workload
from ...user_rtl.design import UserRtl, verilog_for
from ..units import Unit
from .activity import Activity, Window, simulate
from .assumptions import MACRO_BIT_IN_FLIP_FLOPS
from .cells import Library
from .energy import Energy, EnergyMeter
from .mapping import map_unit, tool_files
from .netlist import Module, Netlist, named_units, read_netlist
from .simulation_model import cell_statements
from .timing import CriticalPath, critical_path

_Job = tuple[Unit, dict[str, str]]
Runner = Callable[[Callable[[_Job], Path], list[_Job]], Iterable[Path]]
"""`run_jobs` for all cores, or `map` for one."""


def module_area_um2(module: Module, library: Library) -> float:
    """Of one instance, without the modules inside it."""
    macros_um2 = sum(macro.bits for macro in module.macros) * MACRO_BIT_IN_FLIP_FLOPS * library.flip_flop.area_um2
    return macros_um2 + sum(library.cells[cell.kind].area_um2 for cell in module.cells)


@dataclass(frozen=True)
class Power:
    """The energy of one cycle of the whole build, by unit."""

    busy: dict[str, Energy]
    idle: dict[str, Energy]
    ops_per_cycle: float
    activity: Activity

    def pj_per_op(self, energy: Energy | None = None) -> float:
        """Of one unit's `energy`, or else of all."""
        return (energy or sum(self.busy.values(), Energy())).total_fj / 1000 / self.ops_per_cycle

    @property
    def idle_pj_per_cycle(self) -> float:
        return sum(self.idle.values(), Energy()).total_fj / 1000


@dataclass(frozen=True)
class Flow:
    """`bench` gives the area. `simulated` is the same build or a smaller array, and gives the rest."""

    bench: Bench
    simulated: Bench
    library: Library
    flat: bool = False
    runner: Runner = run_jobs
    progress: Progress = silent
    mine: UserRtl | None = None
    """A user's design in plain Verilog, in place of the bench's own."""

    @cached_property
    def netlist(self) -> Netlist:
        return self._mapped(self.bench) if self.array_ratio > 1 else self.simulated_netlist

    @cached_property
    def simulated_netlist(self) -> Netlist:
        return self._mapped(self.simulated)

    @property
    def array_ratio(self) -> float:
        """The build's cells for each that is simulated."""
        ratio = 1.0
        for key in self.bench.array_size:
            ratio *= getattr(self.bench.parameters, key) / getattr(self.simulated.parameters, key)
        return ratio

    @cached_property
    def areas_um2(self) -> dict[str, float]:
        """Of all the instances of each unit."""
        counts = self.netlist.instance_counts()
        return {unit: counts[unit] * module_area_um2(each, self.library) for unit, each in self.netlist.modules.items()}

    @property
    def area_um2(self) -> float:
        return sum(self.areas_um2.values())

    @cached_property
    def path(self) -> CriticalPath:
        return critical_path(self.simulated_netlist, self.library)

    def power(self, workload: Workload, idle: float = 0.0) -> Power:
        """`workload` is for the simulated build. `idle` is the chance that its sender waits a cycle."""
        netlist, period_ps = self.simulated_netlist, self.path.period_ps
        self.progress(f"{self.bench.name}: simulating the netlist")
        statements = cell_statements(self.library, tool_files(self.library)["cells.lib"])
        activity = simulate(self.simulated, netlist, statements, workload, period_ps, idle, self.mine)
        meter = EnergyMeter(netlist, self.library)

        def scaled(window: Window) -> dict[str, Energy]:
            return self._at_full_size(meter.by_unit(window))

        ops_per_cycle = activity.busy_ops / activity.busy.cycles * self.array_ratio
        return Power(scaled(activity.busy), scaled(activity.idle), ops_per_cycle, activity)

    def _mapped(self, bench: Bench) -> Netlist:
        units, files = named_units(verilog_for(bench, self.mine), flat=self.flat), tool_files(self.library)
        self.progress(f"{bench.name}: mapping {len(units)} modules to {self.library.name}")
        return read_netlist(units, list(self.runner(map_unit, [(unit, files) for unit in units])), self.library)

    def _at_full_size(self, energies: dict[str, Energy]) -> dict[str, Energy]:
        """Each unit spends as much for its area as it did in the simulated array.

        Most units are the same in both, so this counts instances. One that grows with the array is known by its name.
        """
        small = self.simulated_netlist
        counts, by_name = small.instance_counts(), {module.name: unit for unit, module in small.modules.items()}
        scaled = {}
        for unit, module in self.netlist.modules.items():
            twin = unit if unit in small.modules else by_name[module.name]
            twin_um2 = counts[twin] * module_area_um2(small.modules[twin], self.library)
            scaled[unit] = energies[twin] * (self.areas_um2[unit] / twin_um2) if twin_um2 else Energy()
        return scaled
