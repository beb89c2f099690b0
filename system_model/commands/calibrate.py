"""`calibrate`: fit the model's constants to a folder of measured tables."""

from dataclasses import dataclass
from pathlib import Path

from ...common.errors import InputError, require_range
from ...common.files import require_writable
from ...common.options import keyword_front
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm
from ...common.table_errors import Errors
from ..calibration.limits import constants_at_limit
from ..calibration.predict import context_for
from ..calibration.samples import read_samples
from ..calibration.stages import fit_samples
from ..constants.calibration_file import CalibrationFile, retired_notes
from .options import CalibrateOptions
from .refusals import noting_refusals
from .table_notes import table_notes


@dataclass(frozen=True)
class CalibrateResult(Result):
    """The fitted constants, and their errors on the tables."""

    errors: dict[str, dict[str, Errors]]
    """The errors by kind of table, then by measured column."""
    cross_validated: bool
    calibration: CalibrationFile
    """It can be given as `calibration` to the other rack functions."""
    output: Path | None
    notes: list[str]
    unused: list[str]
    """The blocks file's figures that differ from the shipped ones, and can change no answer."""
    at_limit: list[str]
    """The constants of this fit that ended at a limit, as FAMILY.OWNER.NAME. That is a sign of a missing mechanism."""
    errors_by_file: dict[str, dict[str, Errors]]
    """The same rows' errors by the file that holds them, then by measured column."""

    def to_rows(self) -> list[FlatRow]:
        """A row for the errors of each measured column of each kind of table."""
        return [
            {"kind": kind, "column": column} | row_of(errors) | {"cross_validated": self.cross_validated}
            for kind, by_column in self.errors.items()
            for column, errors in by_column.items()
        ]

    def _short_form(self) -> ShortForm:
        status = "The errors are cross-validated." if self.cross_validated else "The errors are of the fit itself."
        columns = ("kind", "column", "rows", "median", "p90")
        return ShortForm("The calibration's errors, as shares", {}, self.to_rows(), columns, [status])


@keyword_front(CalibrateOptions)
def calibrate(options: CalibrateOptions) -> CalibrateResult:
    """Fit the rack model's constants to measured tables.

    Fit to the CSV files in `tables`. What they do not decide stays as in `calibration`, or as shipped.

    The errors are cross-validated over `folds` folds; with 1 they are those of the fit itself.
    """
    require_range("--folds", options.folds, 1, 100)
    if options.launch == "persistent":
        raise InputError("--launch persistent is a bound that no engine reaches, so no run can be fitted to it")
    require_writable(options.output)
    context = context_for(options.calibration, options.models, options.blocks, options)
    with noting_refusals(context.model_notes):
        samples, left_out = read_samples(options.tables, context)
    file, by_file = fit_samples(samples, context, options.folds, options.progress)
    if options.output is not None:
        file.save(options.output)
    errors = {sample.kind.name: file.tables[sample.kind.name].errors for sample in samples}
    notes = left_out + table_notes(options, context, [(sample.kind, sample.rows) for sample in samples])
    at_limit = constants_at_limit(
        file, {kind for sample in samples for kind in sample.kind.fits}, context.calibration.file
    )
    if at_limit:
        notes.append(
            f"These constants ended at a limit, which is a sign of a missing mechanism: {', '.join(at_limit)}."
        )
    notes += retired_notes(file)
    output = None if options.output is None else Path(options.output)
    return CalibrateResult(errors, options.folds > 1, file, output, notes, context.unused, at_limit, by_file)
