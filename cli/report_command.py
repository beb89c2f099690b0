"""The `report` command."""

from pathlib import Path
from typing import Annotated

import typer

from ..system_model import defaults
from . import options
from .output import AsJson, finish, say

app = typer.Typer()


@app.command()
def report(
    model: options.Model = defaults.MODEL,
    system: options.System = defaults.SYSTEM,
    dtype: options.Dtype = None,
    isl: options.Isl = defaults.ISL,
    osl: options.Osl = defaults.OSL,
    trace: Annotated[
        str | None, typer.Option(help="A trace file or a generator to serve. Default: Poisson, at 60% of the peak.")
    ] = None,
    measured: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Plot predicted against measured for the tables in it.")
    ] = None,
    models: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Those tables' models. Default: `models` beside --measured.")
    ] = None,
    verification: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The stored output of `verify --json`.")
    ] = None,
    signoff: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The results of `make signoff`: build/signoff.")
    ] = None,
    blocks: options.BlocksPath = None,
    calibration: options.CalibrationPath = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The page to write.")] = Path("report.html"),
    as_json: AsJson = False,
) -> None:
    """Write one HTML file that works offline: frontier, breakdown, mechanisms, serving, errors and verification."""
    given = options.passed_on(locals())
    from .report.api import report

    finish(report(**given), as_json, lambda result: say(f"Wrote {result.path}"))
