"""The `synth` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.presets import DEFAULT_PRESET
from .options import Block, Preset, Settings
from .output import AsJson, finish, or_none, print_table, progress, say
from .rtl_flags import with_rtl_flags

if TYPE_CHECKING:
    from ..tb.synth.asic.results import AsicResult
    from ..tb.synth.results import SynthResult

app = typer.Typer()


@app.command()
@with_rtl_flags()
def synth(
    block: Block,
    place: Annotated[bool, typer.Option("--place", help="Also place and route on an ECP5, for a clock rate.")] = False,
    flat: Annotated[bool, typer.Option("--flat", help="Synthesise the block whole, never by module; slow.")] = False,
    full_size: Annotated[bool, typer.Option("--full-size", help="Take arrays at the preset's size; slow.")] = False,
    asic: Annotated[bool, typer.Option("--asic", help="Map to standard cells, for area, period and energy.")] = False,
    liberty: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="A folder of Liberty files, or one; may be repeated.")
    ] = None,
    operands: Annotated[
        list[str] | None,
        typer.Option(metavar="SOURCE", help="gaussian (the default) or zeros, or FILE[:NAME] once for each operand."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="DIR", help="Write the netlist and its activity file here.")
    ] = None,
    preset: Preset = DEFAULT_PRESET,
    settings: Settings = None,
    as_json: AsJson = False,
    **mine: Any,
) -> None:
    """Count a block's LUTs, gates and depth with Yosys, or with --asic, find its area, period and energy."""
    from ..tb.synth.api import synth
    from ..tb.synth.results import SynthResult

    result = synth(
        block, flat=flat, full_size=full_size, place=place, asic=asic, liberty=liberty or (), operands=operands or (),
        output=output, preset=preset, overrides=settings or (), progress=progress, **mine,
    )  # fmt: skip
    if isinstance(result, SynthResult):
        finish(result, as_json, _show)
    else:
        finish(result, as_json, _show_asic)


def _say_parameters(result: "SynthResult | AsicResult") -> None:
    say("Parameters: " + ", ".join(f"{key}={value}" for key, value in result.parameters.items()))


def _show(result: "SynthResult") -> None:
    figures = {
        "LUTs (UltraScale+, no DSPs)": result.luts,
        "flip-flops": result.flip_flops,
        "block RAM, Kb": result.block_ram_kbits,
        "generic gates": result.gates,
        "logic depth, gates": result.logic_depth,
    }
    rows = [(name, f"{value:,}") for name, value in figures.items()]
    print_table(f"{result.block}: {result.size} size, {result.method}", ["figure", "value"], rows)
    _say_parameters(result)
    say(f"Deepest stage: from {result.path_start} to {result.path_end}, in {result.deepest_module}.")
    if placed := result.placement:
        if placed.does_not_fit:
            say(f"It does not fit an {placed.device}: {placed.does_not_fit}.")
        else:
            say(f"Placed and routed on an {placed.device}: {placed.clock_mhz} MHz.")
    for note in result.notes:
        say(note)


def _show_asic(result: "AsicResult") -> None:
    energy = result.energy
    figures = {
        "area, um^2": f"{result.area_um2:,.0f}",
        "period, ps": f"{result.period_ps:,.0f}",
        "energy, pJ an operation": or_none(result.pj_per_op, ".3g"),
        "share of it in clock pins": or_none(energy and energy.clock_share, ".0%"),
        "energy when idle, pJ a cycle": or_none(energy and energy.idle_pj_per_cycle, ".3g"),
        "leakage, uW": f"{result.leakage_uw:.3g}",
        "cells": f"{result.cells:,}",
        "flip-flops": f"{result.flip_flops:,}",
        "clock gates": f"{result.clock_gates:,}",
        "bits in macros": f"{result.macro_bits:,}",
    }
    print_table(
        f"{result.block} on {result.library}: {result.size} size, {result.method}", ["figure", "value"], figures.items()
    )
    rows = [(m.module, f"{m.instances:,}", f"{m.area_um2:,.1f}", or_none(m.pj_per_op, ".3g")) for m in result.modules]
    print_table("By module", ["module", "instances", "area, um^2", "pJ an operation"], rows)
    _say_parameters(result)
    say(f"Longest path: from {result.path_start} to {result.path_end}.")
    if energy:
        say(f"An operation is {energy.op}. The block does {energy.ops_per_cycle:,g} a cycle.")
        if energy.operands:
            say(f"Operands: {', '.join(energy.operands)}.")
        say(f"All {energy.compared} of the netlist's results passed the block's checker.")
    say("There is no placement, clock tree or glitch in these figures, so trust their ratios.")
    for line in (*result.notes, *(f"Wrote {path}" for path in result.files)):
        say(line)
