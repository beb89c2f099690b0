"""The `report` command."""

from typing import Any

import typer

from .flags import command
from .output import finish, progress, say
from .report.options import ReportOptions

app = typer.Typer()


@command(app, ReportOptions)
def report(arguments: dict[str, Any], as_json: bool) -> None:
    """Write one HTML file that works offline: frontier, breakdown, mechanisms, serving, the SM and the checks."""
    from .report.api import report

    finish(report(**arguments, progress=progress), as_json, lambda result: say(f"Wrote {result.path}"))
