"""The `synth` function."""

import os
from collections.abc import Iterable

from ...common.arguments import public_command
from ...common.errors import InputError
from ...common.files import PathLike
from ...common.jobs import Progress, run_jobs, silent
from ...common.presets import DEFAULT_PRESET, Overrides, settings_of
from ..catalog import selected
from ..env.bench import Bench
from .asic.api import synth_asic
from .asic.results import AsicResult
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
    asic: bool = False,
    liberty: PathLike | Iterable[PathLike] = (),
    operands: PathLike | Iterable[PathLike] = (),
    output: PathLike | None = None,
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
    progress: Progress = silent,
) -> SynthResult | AsicResult:
    """A block that repeats a module many times goes by module unless `flat`; an array is small unless `full_size`.

    With `asic` the block is mapped to the cells of the `liberty` files, or else of the generic library. Its energy is
    measured on `operands`: `"gaussian"`, `"zeros"`, or one `FILE` or `FILE:NAME` for each that the block takes.
    The folder `output` gets the netlist and its activity file.
    """
    liberty, operands = (_as_list(paths) for paths in (liberty, operands))
    for option, given in (("--liberty", liberty), ("--operands", operands), ("-o", output is not None)):
        if given and not asic:
            raise InputError(f"{option} can have no effect without --asic")
    if place and asic:
        raise InputError("--place is for an FPGA, so it can have no effect with --asic")
    with selected([block]) as selection:
        chosen, kind = selection.design(preset, overrides), selection.only
        # An array costs little at any size when one cell is simulated for all.
        by_one_cell = asic and not flat and not full_size and bool(kind.array_size) and kind.energy_operands is not None
        full = kind.of(chosen, full_size=True)
        bench = kind.of(chosen) if kind.synthesis.everyday_size and not (full_size or by_one_cell) else full
        size = "full" if bench.parameters == full.parameters else "everyday"
        for note in selection.setting_notes(chosen, with_peer=False):
            progress(note)
        if asic:
            options = {"liberty": liberty, "operands": operands, "output": output, "progress": progress}
            return synth_asic(bench, size=size, by_one_cell=by_one_cell, flat=flat, **options)
        return _synth_fpga(bench, size, flat=flat or not kind.synthesis.by_module, place=place, progress=progress)


def _as_list(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _synth_fpga(bench: Bench, size: str, *, flat: bool, place: bool, progress: Progress) -> SynthResult:
    if place:
        nextpnr()  # missed now, and not after minutes of work
    name, design, parameters = bench.name, bench.verilog(), settings_of(bench.parameters)
    hierarchy = Hierarchy(design)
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
