"""`synth --asic`: its options, its result and its files."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ....common.errors import InputError
from ....common.files import PathLike, require_writable, write_text
from ....common.jobs import Progress
from ....common.presets import settings_of, with_settings
from ...env.bench import Bench
from ...env.workload import Operand, cut_from, gaussian, zeros
from ...numerics.gemm_operands import load_matrix
from ...user_rtl.design import UserRtl
from .cells import Library
from .energy import Energy
from .flow import Flow, Power
from .generic import generic_library
from .liberty_reader import read_library
from .liberty_writer import liberty_text
from .results import AsicResult, EnergyFigures, ModuleFigures

_NETLIST_FILE, _ACTIVITY_FILE, _LIBRARY_FILE = "netlist.v", "activity.saif", "generic.lib"


def one_cell(bench: Bench) -> Bench:
    return type(bench)(with_settings(bench.parameters, dict.fromkeys(bench.array_size, 1)))


def synth_asic(
    bench: Bench,
    *,
    size: str,
    by_one_cell: bool,
    flat: bool,
    liberty: Sequence[PathLike],
    operands: Sequence[PathLike],
    output: PathLike | None,
    progress: Progress,
    mine: UserRtl | None = None,
) -> AsicResult:
    """With `by_one_cell`, an array of one cell is simulated in place of the whole."""
    if output is not None:
        names = [_NETLIST_FILE, _ACTIVITY_FILE] + ([] if liberty else [_LIBRARY_FILE])
        require_writable(*(Path(output, name) for name in names))
    sources = _sources(bench, operands)
    library = read_library(liberty) if liberty else generic_library()
    simulated = one_cell(bench) if by_one_cell else bench
    workload = None
    if bench.energy_operands is not None:
        workload = simulated.energy_workload(*(_operand(index, source) for index, source in enumerate(sources)))
    flow = Flow(bench, simulated, library, flat, progress=progress, mine=mine)
    power = flow.power(workload) if workload else None

    netlist, counts = flow.netlist, flow.netlist.instance_counts()
    cells = Counter[str]()
    for unit, module in netlist.modules.items():
        cells.update({kind: n * counts[unit] for kind, n in Counter(cell.kind for cell in module.cells).items()})
    modules = [
        ModuleFigures(module.name, counts[unit], flow.areas_um2[unit], power and power.pj_per_op(power.busy[unit]))
        for unit, module in netlist.modules.items()
    ]
    files = [] if output is None else _write(Path(output), flow, power, None if liberty else library)
    return AsicResult(
        block=bench.name,
        parameters=settings_of(bench.parameters),
        size=size,
        method="flat" if flat else "by module",
        library=library.name,
        area_um2=flow.area_um2,
        period_ps=flow.path.period_ps,
        pj_per_op=power and power.pj_per_op(),
        energy=_energy_figures(flow, power, workload.op, sources) if power and workload else None,
        leakage_uw=sum(library.cells[kind].leakage_nw * n for kind, n in cells.items()) / 1000,
        cells=cells.total(),
        flip_flops=cells[library.flip_flop.name],
        clock_gates=cells[library.clock_gate.name] if library.clock_gate else 0,
        macro_bits=sum(counts[unit] * macro.bits for unit, each in netlist.modules.items() for macro in each.macros),
        path_start=flow.path.start,
        path_end=flow.path.end,
        modules=sorted(modules, key=lambda each: -each.area_um2),
        files=files,
        notes=_notes(flow, has_energy=power is not None, has_files=bool(files)) + _left_over(files, liberty),
    )


def _sources(bench: Bench, operands: Sequence[PathLike]) -> list[str]:
    """What each of the block's operands is. One word stands for all of them."""
    sources, wanted = [os.fspath(each) for each in operands], bench.energy_operands or ()
    if sources and not wanted:
        raise InputError(f"--operands can have no effect: {bench.name} has no workload that takes numbers")
    if sources in ([], ["gaussian"], ["zeros"]):
        return (sources or ["gaussian"]) * len(wanted)
    if len(sources) != len(wanted):
        raise InputError(f"{bench.name} takes --operands once for each of {', '.join(wanted)}, but got {len(sources)}")
    return sources


def _operand(index: int, source: str) -> Operand:
    if source in ("gaussian", "zeros"):
        return zeros if source == "zeros" else gaussian(seed=index)
    if not os.path.exists(source.partition(":")[0]) and "." not in source:  # noqa: PTH110 - Path's own may raise
        raise InputError(f"--operands takes gaussian, zeros or a file of numbers, not {source!r}")
    values = load_matrix(source, source).values
    if not np.isfinite(values).all():
        raise InputError(f"{source} holds a NaN or an infinity, which would silence the sums that it joins")
    return cut_from(values)


def _energy_figures(flow: Flow, power: Power, op: str, sources: list[str]) -> EnergyFigures:
    busy = sum(power.busy.values(), Energy())
    own = settings_of(flow.bench.parameters)
    return EnergyFigures(
        op=op,
        operands=sources,
        ops_per_cycle=power.ops_per_cycle,
        clock_share=busy.clock_fj / busy.total_fj,
        idle_pj_per_cycle=power.idle_pj_per_cycle,
        cycles=power.activity.busy.cycles,
        compared=power.activity.compared,
        simulated={key: value for key, value in settings_of(flow.simulated.parameters).items() if value != own[key]},
    )


def _write(folder: Path, flow: Flow, power: Power | None, generic: Library | None) -> list[Path]:
    texts = {_NETLIST_FILE: flow.simulated_netlist.verilog()}
    if power:
        texts[_ACTIVITY_FILE] = power.activity.busy.saif
    if generic:
        texts[_LIBRARY_FILE] = liberty_text(generic)
    for name, text in texts.items():
        write_text(folder / name, text)
    return [folder / name for name in texts]


def _left_over(files: list[Path], liberty: Sequence[PathLike]) -> list[str]:
    """An earlier run's files do not belong to this netlist. They may be wanted, so they stay."""
    own = {Path(each).resolve() for each in (*files, *liberty)}
    beside = [files[0].with_name(name) for name in (_ACTIVITY_FILE, _LIBRARY_FILE)] if files else []
    return [
        f"{path} is left from an earlier run, and does not belong to this netlist."
        for path in beside
        if path.exists() and path.resolve() not in own
    ]


def _notes(flow: Flow, *, has_energy: bool, has_files: bool) -> list[str]:
    notes = []
    if not has_energy:
        notes.append(
            f"{flow.bench.name} has no workload, so its netlist was not simulated: "
            "it has no energy and no activity file, and was not compared with the golden model."
        )
    if flow.array_ratio > 1:
        subject = "The period, the toggles and the files" if has_files else "The period and the toggles"
        notes.append(f"{subject} are those of an array of one cell; --full-size simulates the whole array.")
    if flow.library.clock_gate is None:
        notes.append("The library has no clock gate, so each register with an enable has multiplexers.")
    if any(module.macros for module in flow.netlist.modules.values()):
        notes.append("Large memories are counted by their bits, at an assumed area and energy, and have no delay.")
    return notes
