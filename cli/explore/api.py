"""`explore`: which design of the blocks gives the most tokens from one GPU's area and watts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...common.arguments import as_list
from ...common.errors import InputError
from ...common.files import distinct_outputs
from ...common.identity import files_digest
from ...common.options import keyword_front
from ...common.presets import Design
from ...system_model.commands.lengths import Requests, requests_of
from ...system_model.commands.options import SweepSettings
from ...system_model.commands.scenario import Scenario
from ...system_model.commands.sweep import SweepResult, sweep_scenario
from ...system_model.hardware.equal_area import rebuilt_chip, rebuilt_figures
from ...system_model.hardware.schema import System
from ...system_model.hardware.silicon import asic_builds, sm_area_mm2
from ...system_model.inference.frontier import pareto_indices
from ...system_model.power.draw import power_model
from ...system_model.power.notes import power_status
from ...tb.sim.resume import run_resumable
from .files import design_files, write_plot, write_system, write_table
from .measure import measure_designs
from .options import ExploreOptions
from .results import DesignPoint, Exploration
from .space import designs_of, varied_values


class _Sweep(NamedTuple):
    scenario: Scenario
    options: SweepSettings
    requests: Requests
    code: str
    """A kept result holds for one version of the rack model."""


@keyword_front(ExploreOptions)
def explore(options: ExploreOptions) -> Exploration:
    """Compare designs of the blocks by their tokens a second, at equal area and power.

    Try every combination of the values in `vary`, such as ["tensor_core.k_fp4=64,128"], on the system's preset.

    Each design's cycles, area and energy are measured. It gets as many SMs as the area of the system's own holds, and
    is swept within the power limit. Every finished measurement and sweep is kept, so a second run goes on from there.
    """
    scenario = Scenario.load(options)
    requests, gpu, given = requests_of(options, scenario.model), scenario.system.parts.gpu, scenario.blocks
    if given and given.preset not in (None, gpu.preset):
        raise InputError(f"the blocks file measures the {given.preset} preset, and {gpu.name}'s is {gpu.preset}")
    if options.save_designs is not None and isinstance(options.system, System):
        raise InputError("save_designs writes files that extend the system, so give its name or its file")
    fixed = {**(given.overrides if given else {}), **Design.of(gpu.preset, as_list(options.overrides)).overrides}
    designs = designs_of(gpu.preset, fixed, values := varied_values(options.vary))
    saved = [] if options.save_designs is None else design_files(Path(options.save_designs), len(designs))
    files = distinct_outputs(options.output, options.plot, *chain(*saved))

    of_sweep = replace(options.group(SweepSettings), output=None, scheduler=None)
    with scenario.noting_refusals(requests.longest):
        # Whatever a sweep refuses is found now, and not after minutes of measuring.
        own = sweep_scenario(scenario, of_sweep, requests)
    measured = measure_designs(designs, given, options.scheduler, options.progress)
    figures = [rebuilt_figures(scenario.system, given, blocks) for blocks in measured]
    for design, tables in zip(designs, figures, strict=True):
        if not all(table["sms"] for table in tables.values()):
            raise InputError(f"with {design.overrides}, not one SM fits the GPU's area")
    variants = [
        replace(scenario, system=scenario.system.with_figures(tables), blocks=blocks)
        for tables, blocks in zip(figures, measured, strict=True)
    ]
    swept = _sweep_all(variants, of_sweep, requests, options)

    points = [_point(scenario, *each) for each in zip(variants, swept, strict=True)]
    for (system_file, blocks_file), tables, blocks in zip(saved, figures, measured, strict=False):
        write_system(system_file, str(options.system), tables)
        blocks.save(blocks_file)
    device = scenario.device()
    result = Exploration(
        model=own.model,
        system=own.system,
        dtype=own.dtype,
        area_budget_mm2=gpu.sms * sum(sm_area_mm2(gpu, given, scenario.system.parts.area).values()),
        power_limit_w=power_model(device).limit_w,
        points=points,
        frontier=_frontier(points),
        power_status=power_status(device),
        files=files,
        notes=[*_notes(scenario.system, points, list(values)), *own.notes],
        unused=own.unused,
    )
    if options.output is not None:
        write_table(options.output, result)
    if options.plot is not None:
        write_plot(options.plot, result)
    return result


def _sweep_all(
    variants: Sequence[Scenario], of_sweep: SweepSettings, requests: Requests, options: ExploreOptions
) -> list[SweepResult]:
    code, done = files_digest("system_model"), []

    def arrived(result: SweepResult) -> None:
        done.append(result)
        options.progress(f"swept {len(done)} of {len(variants)} designs")

    jobs = [_Sweep(variant, of_sweep, requests, code) for variant in variants]
    return run_resumable(_sweep, jobs, arrived, resume=True, scheduler=options.scheduler)


def _sweep(job: _Sweep) -> SweepResult:
    return sweep_scenario(job.scenario, job.options, job.requests)


def _point(start: Scenario, variant: Scenario, swept: SweepResult) -> DesignPoint:
    blocks, gpu = variant.blocks, start.system.parts.gpu
    assert blocks
    chip = rebuilt_chip(gpu, start.blocks, blocks, start.system.parts.area)
    served = ("tokens_per_s_per_gpu", "tokens_per_joule", "tokens_per_s_per_mw", "tokens_per_s_per_user", "gpu_power_w")
    return DesignPoint(
        overrides=blocks.overrides,
        area_mm2=chip.sms * sum(chip.sm_area_mm2.values()),
        pj_per_op={name: build.pj_per_op for name, build in asic_builds(gpu, blocks).items()},
        deployments=swept.frontier,
        sms=chip.sms,
        sm_area_mm2=chip.sm_area_mm2,
        period_ps=chip.period_ps,
        clock_ghz=chip.clock_ghz,
        **{name: getattr(swept.best, name, None) for name in served},
    )


def _frontier(points: list[DesignPoint]) -> list[DesignPoint]:
    served = [point for point in points if point.deployments]
    best = [point.deployments[-1] for point in served]
    joules, rates = np.array([(1 / each.tokens_per_joule, each.tokens_per_s_per_gpu) for each in best]).reshape(-1, 2).T
    return [served[index] for index in pareto_indices(joules, rates)]


def _notes(system: System, points: list[DesignPoint], varied: list[str]) -> Iterator[str]:
    area = system.parts.area
    yield (
        f"Assumed: an SM's other logic takes {area.sm_other_mm2:g} mm2, and a bit of its memories "
        f"{area.sram_um2_per_bit:g} um2. Areas are those of the generic 7 nm library, so trust their ratios."
    )
    for name in varied:
        pairs = [pair for pair in combinations(points, 2) if _differing(*pair) == [name]]
        if pairs and all(one.sm_area_mm2 == other.sm_area_mm2 for one, other in pairs):
            if all(one.deployments == other.deployments for one, other in pairs):
                yield f"{name} had no effect on any design's area or speed."
            else:
                yield f"{name} changes no area that is priced, so what it gains seems free."
    if missed := sum(not point.deployments for point in points):
        yield f"{missed} of the {len(points)} designs have no deployment within the latency limits."


def _differing(one: DesignPoint, other: DesignPoint) -> list[str]:
    return [name for name, value in one.overrides.items() if other.overrides[name] != value]
