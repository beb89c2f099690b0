"""The builds that the rack model prices, and their figures on the generic library."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from ....common.asic_figures import AsicFigures, shipped_asic
from ....common.formats import FORMATS
from ....common.presets import PRESETS, Design, settings_of
from ...benches.exp_unit.bench import ExpUnitBench
from ...catalog import BENCHES
from ...env.workload import Workload, gaussian
from ...sim.cache import cached_json, source_digest
from ...sim.tools import find_tool
from .api import one_cell
from .flow import Flow
from .generic import generic_library

_FAMILIES = ("fp4", "fp8", "16bit")
_DIGITS = 5


@dataclass(frozen=True)
class Build:
    """Two are equal if their hardware is, and does the same operation."""

    block: str
    parameters: Any = field(compare=False)
    hardware: Hashable = field(repr=False)
    exp_format: str = ""

    @classmethod
    def of(cls, block: str, parameters: Any, exp_format: str = "") -> "Build":
        # How a sparse build would choose its elements is no part of a dense one.
        bench = BENCHES[block](replace(parameters, fp4_sparsity="pairs") if block == "tensor_core" else parameters)
        # The ports of a whole array are slow to make, so it is known by one cell and its size.
        size = tuple(getattr(parameters, key) for key in bench.array_size)
        return cls(block, parameters, (one_cell(bench).block().key, size), exp_format)


def priced_builds(design: Design) -> dict[str, Build]:
    core, softmax = design.parameters("tensor_core"), design.parameters("softmax")
    builds = {
        f"tensor_core.{family}": Build.of("tensor_core", replace(core, family=family, sparse=False))
        for family in _FAMILIES
        if family in core.families
    }
    builds["exp_unit"] = Build.of("exp_unit", softmax.exp_unit, softmax.exp_format)
    builds["softmax"] = Build.of("softmax", softmax)
    if "sparse_compressor" in design.blocks:
        builds["sparse_compressor"] = Build.of("sparse_compressor", design.parameters("sparse_compressor"))
    return builds


def measure_build(build: Build) -> AsicFigures:
    """A preset's build has its shipped figures. Any other goes through the flow on one core, once."""
    if build in (shipped := _shipped_builds()):
        preset, name = shipped[build]
        return shipped_asic(preset)[name].model_copy(update={"parameters": settings_of(build.parameters)})
    return measure_afresh(build)


def measure_afresh(build: Build) -> AsicFigures:
    """From today's RTL and flow, whatever is shipped."""
    code = source_digest("common", "golden", "rtl", "tb")
    tools = [find_tool(name).version for name in ("yosys", "verilator")]
    inputs = (build.block, build.hardware, build.exp_format, generic_library(), code, tools)
    figures = cached_json("asic", inputs, lambda: _figures(build))
    return AsicFigures(**figures, parameters=settings_of(build.parameters))


@cache
def _shipped_builds() -> dict[Build, tuple[str, str]]:
    return {build: (preset, name) for preset in PRESETS for name, build in priced_builds(Design.of(preset)).items()}


def flow_of(build: Build) -> tuple[Flow, Workload]:
    """On the generic library and Gaussian operands, with one cell of an array simulated for all."""
    bench = BENCHES[build.block](build.parameters)
    flow = Flow(bench, one_cell(bench), generic_library(), runner=map)
    operands = [gaussian(seed) for seed in range(len(bench.energy_operands or ()))]
    if isinstance(bench, ExpUnitBench):
        return flow, bench.energy_workload(*operands, fmt=FORMATS[build.exp_format])
    return flow, flow.simulated.energy_workload(*operands)


def _figures(build: Build) -> dict[str, float]:
    flow, workload = flow_of(build)
    power = flow.power(workload)
    figures = {
        "area_um2": flow.area_um2,
        "period_ps": flow.path.period_ps,
        "pj_per_op": power.pj_per_op(),
        "idle_pj_per_cycle": power.idle_pj_per_cycle,
    }
    return {name: float(f"{value:.{_DIGITS}g}") for name, value in figures.items()}
