"""The `cycles` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import Settings
from .output import AsJson, finish, print_table, progress
from .table_output import show_prediction

if TYPE_CHECKING:
    from ..tb.numerics.cycles import CyclesResult

app = typer.Typer()

_SHOWN_ROWS = 20


@app.command()
def cycles(
    table: Annotated[
        Path, typer.Argument(metavar="TABLE.csv", help="Matrix instructions, or tiles of a GEMM on one SM.")
    ],
    on: Annotated[str, typer.Option(help="verilator runs the SM's timing build, and model its formula.")] = "verilator",
    settings: Settings = None,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write the table here, with the predicted columns.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure each row of a table of microbenchmarks on the SM's RTL, or work it out by formula."""
    from ..tb.numerics.cycles import cycles

    result = cycles(table, on=on, overrides=settings or (), output=output, progress=progress)
    finish(result, as_json, _show, passed=not result.unanswered)


def _show(result: "CyclesResult") -> None:
    if result.output is None:
        rows = [
            (label, *("" if value is None else f"{value:,.1f}" for value in values))
            for label, *values in zip(result.labels, *result.predicted.values(), strict=True)
        ]
        title = "Cycles by the SM's formula" if result.on == "model" else "Cycles on the SM"
        title += f", for the first {_SHOWN_ROWS} rows" if len(rows) > _SHOWN_ROWS else ""
        print_table(title, ["row", *result.predicted], rows[:_SHOWN_ROWS], text_columns=1)
    show_prediction(result)
