"""The commands that hold the rack model to measurements: `predict` and `calibrate`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import BlocksPath, CalibrationPath
from .output import AsJson, finish, print_table, progress, say

if TYPE_CHECKING:
    from ..system_model.calibration.calibrate import CalibrateResult
    from ..system_model.calibration.store import Errors
    from ..system_model.tables.predict import Prediction

app = typer.Typer()

Models = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder in which a row's model is found.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.")]

_SHOWN_REASONS = 10


@app.command()
def predict(
    table: Annotated[Path, typer.Argument(metavar="TABLE.csv")],
    models: Models = None,
    output: Output = None,
    blocks: BlocksPath = None,
    calibration: CalibrationPath = None,
    as_json: AsJson = False,
) -> None:
    """Predict each row of a table of kernels, collectives, serving runs or training steps."""
    from ..system_model.tables.predict import predict

    result = predict(table, models=models, output=output, blocks=blocks, calibration=calibration)
    finish(result, as_json, _show_prediction, passed=not result.unanswered)


def _show_prediction(result: "Prediction") -> None:
    if result.errors:
        _show_errors("Absolute error", {result.kind: result.errors})
    for line, why in list(result.unanswered.items())[:_SHOWN_REASONS]:
        say(f"Line {line} has no answer: {why}")
    for note in result.notes:
        say(note)
    where = f"wrote {result.output}" if result.output else "add -o FILE to keep the predictions"
    say(f"Answered {result.answered:,} of {result.rows:,} rows of {result.kind}; {where}.")


@app.command()
def calibrate(
    tables: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders of CSV tables, or the tables.")],
    models: Models = None,
    output: Output = None,
    folds: Annotated[int, typer.Option(help="Of the cross-validation; 1 skips it.")] = 5,
    blocks: BlocksPath = None,
    calibration: CalibrationPath = None,
    as_json: AsJson = False,
) -> None:
    """Fit the rack model's constants to measured tables. What they leave open stays as shipped."""
    from ..system_model.calibration.calibrate import calibrate

    result = calibrate(
        tables, models=models, output=output, folds=folds, blocks=blocks, calibration=calibration, progress=progress
    )
    finish(result, as_json, _show_calibration)


def _show_calibration(result: "CalibrateResult") -> None:
    _show_errors("Absolute error, " + ("cross-validated" if result.cross_validated else "of the fit"), result.errors)
    say(f"Wrote {result.output}" if result.output else "Add -o FILE to keep the calibration.")


def _show_errors(title: str, errors: Mapping[str, Mapping[str, "Errors"]]) -> None:
    rows = [
        (table, column, f"{each.rows:,}", f"{each.median:.1%}", f"{each.p90:.1%}")
        for table, columns in errors.items()
        for column, each in columns.items()
    ]
    print_table(title, ["table", "column", "rows", "median", "p90"], rows, text_columns=2)
