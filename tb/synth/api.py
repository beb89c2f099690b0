"""The `synth` function."""

from ...common.arguments import public_command
from ...common.files import PathLike
from ...common.jobs import Progress, run_jobs, silent
from ...common.presets import DEFAULT_PRESET, Overrides, settings_of
from ..catalog import selected
from .netlists import GENERIC, XILINX, Area, count_gates, longest_path, synthesise, total_cells
from .place import nextpnr, place_and_route
from .results import SynthResult
from .units import Hierarchy


@public_command
def synth(
    block: PathLike,
    *,
    flat: bool = False,
    full_size: bool = False,
    place: bool = False,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    progress: Progress = silent,
) -> SynthResult:
    """A block that repeats a module many times goes by module unless `flat`; an array is small unless `full_size`."""
    with selected([block]) as selection:
        chosen, sizes = selection.design(preset, overrides), selection.only.synthesis
        full = selection.only.of(chosen, full_size=True)
        bench = selection.only.of(chosen) if sizes.everyday_size and not full_size else full
        for note in selection.setting_notes(chosen, with_peer=False):
            progress(note)
        if place:
            nextpnr()  # missed now, and not after minutes of work
        name, design, parameters = bench.name, bench.verilog(), settings_of(bench.parameters)
        size = "full" if bench.parameters == full.parameters else "everyday"
    hierarchy, flat = Hierarchy(design), flat or not sizes.by_module
    units = [hierarchy.flat()] if flat else hierarchy.by_module()

    jobs = [(unit, command) for unit in units for command in (XILINX, GENERIC)]
    jobs.sort(key=lambda job: -len(job[0].text))
    progress(f"{name}: {len(jobs)} runs of Yosys")
    folders = dict(zip(jobs, run_jobs(synthesise, jobs), strict=True))
    xilinx, generic = ({unit.top: folders[unit, command] for unit in units} for command in (XILINX, GENERIC))
    top = units[-1].top
    path = longest_path(generic, top)
    cells = total_cells(xilinx, top)
    area = Area.of(cells)
    if place:
        progress(f"{name}: placing and routing")
    return SynthResult(
        block=name,
        parameters=parameters,
        size=size,
        method="flat" if flat else "by module",
        luts=area.luts,
        flip_flops=area.flip_flops,
        block_ram_kbits=area.block_ram_kbits,
        gates=count_gates(total_cells(generic, top)),
        logic_depth=path.gates,
        deepest_module=hierarchy.module_of(path.end),
        path_start=path.start,
        path_end=path.end,
        xilinx_cells=dict(sorted(cells.items())),
        placement=place_and_route(design, area) if place else None,
    )
