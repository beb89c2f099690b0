"""`predict`: the model's answer to each row of a table."""

from dataclasses import dataclass
from pathlib import Path

from ...common.errors import InputError
from ...common.options import keyword_front
from ...common.short_form import ShortForm
from ...common.table import answered_columns, score, write_predictions
from ...common.table_errors import Errors
from ...common.table_result import TableResult
from ..calibration.predict import answer, context_for
from ..calibration.tables.table import read_table, unread_columns
from .options import PredictOptions
from .refusals import noting_refusals
from .table_notes import table_notes


@dataclass(frozen=True)
class Prediction(TableResult):
    """The rack model's answers to a table, and their errors where the table has measurements."""

    kind: str
    """The kind of table, which follows from its columns."""
    rows: int
    """How many rows the table has."""
    answered: int
    errors: dict[str, Errors]
    """The errors of each measured column that the table has."""
    unanswered: dict[int, str]
    """For each line of the file that has no answer, the reason."""
    output: Path | None
    notes: list[str]
    unused: list[str]
    """The blocks file's figures that differ from the shipped ones, and can change no answer."""

    def _short_form(self) -> ShortForm:
        return self._table_form(f"Predictions for a table of {self.kind}", self.errors, self.unanswered)


@keyword_front(PredictOptions)
def predict(options: PredictOptions) -> Prediction:
    """Give the rack model's answer to each row of a table.

    Copy `table` to `output` with a `predicted_` column for each measured one. Measured values are only scored.
    """
    table, output = options.table, options.output
    context, read = context_for(options.calibration, options.models, options.blocks, options), read_table(table)
    kind, file = read.kind, read.file
    predicted, reasons = answer(kind, read.rows, context)
    unanswered = {file.rows[index][0]: why for index, why in reasons.items()}
    if len(unanswered) == len(read.rows):
        line, why = next(iter(unanswered.items()))
        with noting_refusals(context.model_notes):
            raise InputError(f"{table}, line {line}: {why}")
    if output is not None:
        write_predictions(output, read, predicted)
    return Prediction(
        kind=kind.name,
        rows=len(read.rows),
        answered=len(read.rows) - len(unanswered),
        errors=score(kind.measured, predicted, read.measured),
        unanswered=unanswered,
        output=None if output is None else Path(output),
        notes=[
            *table_notes(options, context, [(kind, read.rows)]),
            *unread_columns(read),
            *context.calibration.notes(),
        ],
        unused=context.unused,
        _columns=answered_columns(read, predicted, reasons),
    )
