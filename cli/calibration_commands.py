"""The commands that hold the rack model to measurements: `predict` and `calibrate`."""

from typing import TYPE_CHECKING, Any

import typer

from ..system_model.commands.options import CalibrateOptions, PredictOptions
from .flags import command
from .output import finish, progress, say
from .table_output import show_errors, show_prediction

if TYPE_CHECKING:
    from ..system_model.commands.calibrate import CalibrateResult

app = typer.Typer()


@command(app, PredictOptions)
def predict(arguments: dict[str, Any], as_json: bool) -> None:
    """Predict each row of a table of kernels, collectives, serving runs or training steps."""
    from ..system_model.commands.predict import predict

    result = predict(**arguments)
    finish(result, as_json, show_prediction, passed=not result.unanswered)


@command(app, CalibrateOptions)
def calibrate(arguments: dict[str, Any], as_json: bool) -> None:
    """Fit the rack model's constants to measured tables. What they leave open stays as shipped."""
    from ..system_model.commands.calibrate import calibrate

    finish(calibrate(**arguments, progress=progress), as_json, _show_calibration)


def _show_calibration(result: "CalibrateResult") -> None:
    show_errors("Absolute error, " + ("cross-validated" if result.cross_validated else "of the fit"), result.errors)
    for note in result.notes:
        say(note)
    say(f"Wrote {result.output}" if result.output else "Add -o FILE to keep the calibration.")
