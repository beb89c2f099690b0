"""The `port-map` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..common.errors import InputError
from ..common.presets import DEFAULT_PRESET
from .options import Block, Preset, Settings
from .output import AsJson, finish, progress, say
from .rtl_flags import with_rtl_flags

if TYPE_CHECKING:
    from ..tb.regression.draft_port_map import PortMapDraft

app = typer.Typer()


@app.command("port-map")
@with_rtl_flags(["rtl", "top", "include_dirs", "defines"])
def port_map(
    block: Block,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The file to write. Default: print it.")] = None,
    parameters: Annotated[
        list[str] | None,
        typer.Option("--parameter", metavar="NAME=VALUE", help="A parameter of your top module; may be repeated."),
    ] = None,
    preset: Preset = DEFAULT_PRESET,
    settings: Settings = None,
    as_json: AsJson = False,
    **mine: Any,
) -> None:
    """Draft the port map of your own design, from its ports."""
    from ..tb.regression.draft_port_map import port_map

    if not {"rtl", "top"} <= mine.keys():
        raise InputError("port-map needs your design's --rtl and --top")
    draft = port_map(block, output=output, parameters=parameters or (), preset=preset, overrides=settings or (), **mine)
    finish(draft, as_json, _show)


def _show(draft: "PortMapDraft") -> None:
    for note in draft.notes:
        progress(note)
    if draft.path is None:
        print(draft.text, end="")
        return
    say(f"Wrote {draft.path}. It is a guess from names and widths, so read it through.")
    for line in draft.to_do:
        say(f"  - {line}")
