"""The commands that hold the rack model to measurements: `predict` and `calibrate`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import typer

from ..system_model.commands.options import CalibrateOptions, PredictOptions
from .flags import command
from .output import finish, print_table, progress, say

if TYPE_CHECKING:
    from ..common.table_errors import Errors
    from ..system_model.commands.calibrate import CalibrateResult
    from ..system_model.commands.predict import Prediction

app = typer.Typer()


_SHOWN_REASONS = 10


@command(app, PredictOptions)
def predict(arguments: dict[str, Any], as_json: bool) -> None:
    """Predict each row of a table of kernels, collectives, serving runs or training steps."""
    from ..system_model.commands.predict import predict

    result = predict(**arguments)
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


@command(app, CalibrateOptions)
def calibrate(arguments: dict[str, Any], as_json: bool) -> None:
    """Fit the rack model's constants to measured tables. What they leave open stays as shipped."""
    from ..system_model.commands.calibrate import calibrate

    finish(calibrate(**arguments, progress=progress), as_json, _show_calibration)


def _show_calibration(result: "CalibrateResult") -> None:
    _show_errors("Absolute error, " + ("cross-validated" if result.cross_validated else "of the fit"), result.errors)
    for note in result.notes:
        say(note)
    say(f"Wrote {result.output}" if result.output else "Add -o FILE to keep the calibration.")


def _show_errors(title: str, errors: Mapping[str, Mapping[str, "Errors"]]) -> None:
    rows = [
        (table, column, f"{each.rows:,}", f"{each.median:.1%}", f"{each.p90:.1%}")
        for table, columns in errors.items()
        for column, each in columns.items()
    ]
    print_table(title, ["table", "column", "rows", "median", "p90"], rows, text_columns=2)
