"""The `cycles` command."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Settings
from .output import AsJson, finish, progress
from .table_output import show_prediction

app = typer.Typer()


@app.command()
def cycles(
    table: Annotated[
        Path, typer.Argument(metavar="TABLE.csv", help="Matrix instructions, or tiles of a GEMM on one SM.")
    ],
    on: Annotated[str, typer.Option(help="verilator, which runs the SM's timing build.")] = "verilator",
    settings: Settings = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write the table here, with the predicted columns.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure each row of a table of microbenchmarks on the SM's RTL."""
    from ..tb.numerics.cycles import cycles

    result = cycles(table, on=on, overrides=settings or (), output=output, progress=progress)
    finish(result, as_json, show_prediction, passed=not result.unanswered)
