"""The `synth` function."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Unpack

from ...common.arguments import public_command
from ...common.errors import InputError
from ...common.files import PathLike
from ...common.jobs import Progress, run_jobs, silent
from ...common.presets import DEFAULT_PRESET, Overrides, settings_of
from ..catalog import selected
from ..env.bench import Bench
from ..sim.verilog import Verilog
from ..user_rtl.design import UserRtl
from ..user_rtl.for_yosys import as_plain_verilog
from ..user_rtl.options import RtlOptions, flag_of, takes_rtl, values_of
from ..user_rtl.reading import YOSYS
from .asic.api import synth_asic
from .asic.results import AsicResult
from .netlists import GENERIC, XILINX, Area, count_gates, longest_path, synthesise, total_cells
from .place import nextpnr, place_and_route
from .results import SynthResult
from .units import Hierarchy


@public_command
@takes_rtl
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
    **mine: Unpack[RtlOptions],
) -> SynthResult | AsicResult:
    """Synthesise a block with Yosys, for an FPGA or in standard cells.

    A block that repeats a module many times goes by module unless `flat`; an array is small unless `full_size`.

    With `asic` the block is mapped to the cells of the `liberty` files, or else of the generic library. Its energy is
    measured on `operands`: `"gaussian"`, `"zeros"`, or one `FILE` or `FILE:NAME` for each that the block takes.
    The folder `output` gets the netlist and its activity file. A design in `rtl` is always taken flat.
    """
    liberty, operands = (_as_list(paths) for paths in (liberty, operands))
    for option, given in (("--liberty", liberty), ("--operands", operands), ("-o", output is not None)):
        if given and not asic:
            raise InputError(f"{option} can have no effect without --asic")
    if place and asic:
        raise InputError("--place is for an FPGA, so it can have no effect with --asic")
    with selected([block]) as selection:
        chosen, kind = selection.design(preset, overrides), selection.only
        if user_rtl := UserRtl.of(mine, chosen, [kind], [YOSYS], may_stall=False):
            verilog = as_plain_verilog(user_rtl.verilog, synchronous=asic)
            notes = _user_notes(user_rtl, mine, asic=asic, full_size=full_size)
            if not asic:
                result = _synth_fpga(user_rtl.bench, verilog, "full", flat=True, place=place, progress=progress)
            else:
                result = synth_asic(
                    user_rtl.bench, size="full", by_one_cell=False, flat=True, liberty=liberty, operands=operands,
                    output=output, progress=progress, mine=replace(user_rtl, verilog=verilog),
                )  # fmt: skip
            return replace(result, notes=[*notes, *result.notes])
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
        flat = flat or not kind.synthesis.by_module
        return _synth_fpga(bench, bench.verilog(), size, flat=flat, place=place, progress=progress)


def _user_notes(user_rtl: UserRtl, options: RtlOptions, *, asic: bool, full_size: bool) -> list[str]:
    top, pipeline = user_rtl.top, user_rtl.pipeline
    notes = [f"These are the figures of your own design, {top}, flattened and with the port map's ties applied."]
    if pipeline.latency or pipeline.interval > 1:
        notes.append("They include the few flip-flops that count its latency or its interval for the bench.")
    if asic:
        notes.append("Any asynchronous reset is built as logic around a plain flip-flop.")
        if user_rtl.checked_against:
            notes.append(f"The netlist's results were compared with {user_rtl.checked_against}.")
    unused = [] if asic else ["reset_cycles", "max_latency", "ulps", "error_bound", "reference"]
    if idle := [flag_of(name) for name in unused if values_of(options, name)] + ["--full-size"] * full_size:
        notes.append(f"These options have no effect here: {', '.join(idle)}.")
    return [*notes, *user_rtl.support_notes, *user_rtl.notes]


def _as_list(paths: PathLike | Iterable[PathLike]) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _synth_fpga(
    bench: Bench, design: Verilog, size: str, *, flat: bool, place: bool, progress: Progress
) -> SynthResult:
    if place:
        nextpnr()  # missed now, and not after minutes of work
    name, parameters = bench.name, settings_of(bench.parameters)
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
