"""The `synth` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..common.presets import DEFAULT_PRESET
from .options import Block, Preset, Settings
from .output import AsJson, finish, print_table, progress, say

if TYPE_CHECKING:
    from ..tb.synth.results import SynthResult

app = typer.Typer()


@app.command()
def synth(
    block: Block,
    place: Annotated[bool, typer.Option("--place", help="Also place and route on an ECP5, for a clock rate.")] = False,
    flat: Annotated[bool, typer.Option("--flat", help="Synthesise the block whole, never by module; slow.")] = False,
    full_size: Annotated[bool, typer.Option("--full-size", help="Take arrays at the preset's size; slow.")] = False,
    preset: Preset = DEFAULT_PRESET,
    settings: Settings = None,
    as_json: AsJson = False,
) -> None:
    """Count a block's LUTs, flip-flops and gates with Yosys, and find its deepest stage."""
    from ..tb.synth.api import synth

    result = synth(
        block, flat=flat, full_size=full_size, place=place, preset=preset, overrides=settings or (), progress=progress
    )
    finish(result, as_json, _show)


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
    say("Parameters: " + ", ".join(f"{key}={value}" for key, value in result.parameters.items()))
    say(f"Deepest stage: from {result.path_start} to {result.path_end}, in {result.deepest_module}.")
    if placed := result.placement:
        if placed.does_not_fit:
            say(f"It does not fit an {placed.device}: {placed.does_not_fit}.")
        else:
            say(f"Placed and routed on an {placed.device}: {placed.clock_mhz} MHz.")
