"""The `data` command."""

from typing import TYPE_CHECKING, Any

import typer

from .data.options import DataOptions
from .flags import command
from .output import finish, progress, say

if TYPE_CHECKING:
    from .data.api import DataResult

app = typer.Typer()


@command(app, DataOptions)
def data(arguments: dict[str, Any], as_json: bool) -> None:
    """Fetch public GPU outputs, request traces, standard cells and measured timings, with their hashes checked."""
    from .data.api import data

    finish(data(**arguments, progress=progress), as_json, _show)


def _show(result: "DataResult") -> None:
    for source in result.sources:
        say(f"{source.set}: {source.credit}.\n  Licence: {source.licence}. From {source.origin}")
    for note in result.notes:
        say(note)
    kept = len(result.files) - len(result.written)
    say(f"{result.folder} has {len(result.files):,} files: {len(result.written):,} written, {kept:,} already there.")
