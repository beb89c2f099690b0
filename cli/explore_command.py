"""The `explore` command."""

import os
from typing import TYPE_CHECKING, Any

import typer

from .explore.options import ExploreOptions
from .flags import command
from .output import finish, print_table, progress, say

if TYPE_CHECKING:
    from .explore.results import Exploration

app = typer.Typer()


@command(app, ExploreOptions)
def explore(arguments: dict[str, Any], as_json: bool) -> None:
    """Vary the blocks' parameters, and find the design that gives the most tokens from the same area and watts.

    Finished measurements and sweeps are kept, so an interrupted run goes on where it stopped.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from .explore.api import explore

    result = explore(**{name: value for name, value in arguments.items() if value is not None}, progress=progress)
    finish(result, as_json, _show, passed=bool(result.frontier))


def _show(result: "Exploration") -> None:
    from .explore.files import HEADER, table_row

    limits = f"{result.area_budget_mm2:,.0f} mm2 of SMs and {result.power_limit_w:,.0f} W"
    title = f"{result.model} {result.dtype} on {result.system}, with {limits} a GPU"
    print_table(title, HEADER, (table_row(point, result) for point in result.points))
    if result.frontier:
        say(f"Most tokens/s per GPU: {result.frontier[-1].label}")
        say(f"Most tokens per joule: {result.frontier[0].label}")
    for line in (*result.notes, *(f"Wrote {path}" for path in result.files)):
        say(line)
