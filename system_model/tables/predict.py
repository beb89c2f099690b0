"""`predict`: the model's answer to each row of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...common.blocks_file import BlocksFile, given_blocks
from ...common.csv_file import write_csv
from ...common.errors import InputError
from ...common.files import PathLike
from ..calibration.store import CalibrationFile, Errors, load_calibration
from .kind import Context, Row, TableKind
from .table import read_table, score


@dataclass(frozen=True)
class Prediction:
    kind: str
    rows: int
    answered: int
    errors: dict[str, Errors]
    """By measured column, where the table has one."""
    unanswered: dict[int, str]
    """By line, why."""
    output: Path | None
    notes: list[str]


def context_for(
    calibration: PathLike | CalibrationFile | None, models: PathLike | None, blocks: PathLike | BlocksFile | None
) -> Context:
    if models is not None and not Path(models).is_dir():
        raise InputError(f"{models} is not a folder of models")
    return Context(load_calibration(calibration), None if models is None else Path(models), given_blocks(blocks))


def answer(kind: TableKind, rows: Sequence[Row], context: Context) -> tuple[np.ndarray, dict[int, str]]:
    """The predictions, with NaN for rows that have none, and by index why not. Halving finds those rows."""
    try:
        return kind.prepare(rows, context)(context.calibration), {}
    except InputError as error:
        if len(rows) == 1:
            return np.full((1, len(kind.measured)), np.nan), {0: str(error)}
    half = len(rows) // 2
    (first, why_first), (second, why_second) = answer(kind, rows[:half], context), answer(kind, rows[half:], context)
    return np.vstack([first, second]), why_first | {half + index: why for index, why in why_second.items()}


def predict(
    table: PathLike,
    *,
    models: PathLike | None = None,
    output: PathLike | None = None,
    blocks: PathLike | BlocksFile | None = None,
    calibration: PathLike | CalibrationFile | None = None,
) -> Prediction:
    """Copy `table` to `output` with a `predicted_` column for each measured one. Measured values are only scored."""
    context, read = context_for(calibration, models, blocks), read_table(table)
    kind, file = read.kind, read.file
    predicted, reasons = answer(kind, read.rows, context)
    unanswered = {file.rows[index][0]: why for index, why in reasons.items()}
    if len(unanswered) == len(read.rows):
        line, why = next(iter(unanswered.items()))
        raise InputError(f"{table}, line {line}: {why}")
    if output is not None:
        added = [f"predicted_{name}" for name in kind.measured]
        kept = [index for index, name in enumerate(file.columns) if name not in added]
        mark, delimiter = (",", ";") if file.decimal_comma else (".", ",")
        rows = (
            [cells[index] for index in kept] + ["" if np.isnan(x) else f"{x:.6g}".replace(".", mark) for x in values]
            for (_, cells), values in zip(file.rows, predicted, strict=True)
        )
        write_csv(output, [file.header[index] for index in kept] + added, rows, delimiter)
    return Prediction(
        kind=kind.name,
        rows=len(read.rows),
        answered=len(read.rows) - len(unanswered),
        errors=score(kind.measured, predicted, read.measured),
        unanswered=unanswered,
        output=None if output is None else Path(output),
        notes=context.calibration.notes(),
    )
