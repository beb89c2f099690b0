"""What `synth --asic` returns. Its JSON has the same keys."""

from dataclasses import dataclass
from pathlib import Path

from ....common.presets import Setting
from ....common.result import Result
from ....common.short_form import ShortForm


@dataclass(frozen=True)
class ModuleFigures:
    """All the instances of one module, without the modules inside it."""

    module: str
    instances: int
    area_um2: float
    pj_per_op: float | None


@dataclass(frozen=True)
class EnergyFigures:
    """How the energy was measured."""

    op: str
    operands: list[str]
    ops_per_cycle: float
    clock_share: float
    """The share of `pj_per_op` that clock pins and clock gates take."""
    idle_pj_per_cycle: float
    """The energy with the clock running and no work."""
    cycles: int
    """The cycles over which toggles were counted."""
    compared: int
    """The netlist's results, all of which equalled the golden model's."""
    simulated: dict[str, Setting]
    """The parameters in which the simulated netlist differs from the build, if it was a smaller array."""


@dataclass(frozen=True, kw_only=True)
class AsicResult(Result):
    """A block's area, clock period and energy in standard cells."""

    block: str
    parameters: dict[str, Setting]
    size: str
    """`full`, or `everyday` if the block was made smaller than the preset's."""
    method: str
    """`by module` or `flat`."""
    library: str
    area_um2: float
    """The area of the cells and the macros, with no space between them."""
    period_ps: float
    """Clock to output, gates and setup, on the longest path. The clock is ideal."""
    pj_per_op: float | None
    """Dynamic energy at full use, with no glitches and no clock tree. It is None for a block with no workload."""
    energy: EnergyFigures | None
    leakage_uw: float
    cells: int
    flip_flops: int
    clock_gates: int
    macro_bits: int
    path_start: str
    path_end: str
    modules: list[ModuleFigures]
    files: list[Path]
    notes: list[str]

    def _short_form(self) -> ShortForm:
        figures = self._figures("area_um2", "period_ps", "pj_per_op", "leakage_uw", "cells")
        return ShortForm(f"{self.block} in the cells of {self.library}, at {self.size} size", figures)
