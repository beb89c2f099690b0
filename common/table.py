"""A user's table: its kind, its rows as that kind's inputs, what was measured, and the predictions beside them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import isnan
from typing import Annotated, Any, ClassVar, Generic, TypeVar, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from .csv_file import CsvFile, bad_cell, read_csv, write_csv
from .errors import InputError
from .files import PathLike
from .table_errors import Errors
from .table_result import Columns

Count = Annotated[int, Field(ge=1, le=10**13)]

_BLANKS = ("", "nan", "na", "n/a", "null", "none")


class Row(BaseModel):
    """A row's inputs. A field with a default is an optional column, and a blank cell takes that default.

    The measured columns are never among them, so no prediction can read its own answer.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, protected_namespaces=())

    gpu: str

    @property
    def undefined(self) -> tuple[str, ...]:
        """The measured columns that have no meaning in this row."""
        return ()


class Kind:
    """The columns of one kind of table."""

    name: ClassVar[str]
    row: ClassVar[type[Row]]
    measured: ClassVar[tuple[str, ...]]


KindT = TypeVar("KindT", bound=Kind)


@dataclass(frozen=True)
class Table(Generic[KindT]):
    kind: KindT
    file: CsvFile
    rows: list[Row]
    measured: np.ndarray
    """[rows, the kind's measured columns]; NaN where there is no value."""


def read_table_of(path: PathLike, kinds: Sequence[KindT]) -> Table[KindT]:
    """A table of one of these kinds."""
    wanted = "a table has a column gpu, and those of its kind"
    file = read_csv(path, partial(_is_header, kinds), wanted, _number_types(kinds))
    kind = _kind_of(file, kinds)
    if not file.rows:
        raise InputError(f"{path} has no rows")
    numeric = {name for name, field in kind.row.model_fields.items() if _is_numeric(field.annotation)}
    columns, rows, measured = file.columns, [], []
    for line, cells in file.rows:
        given = {
            name: cell.strip() for name, cell in zip(columns, cells, strict=True) if cell.strip().lower() not in _BLANKS
        }
        rows.append(_row(kind, file, line, given, numeric))
        measured.append([file.number(given[name], line, name) if name in given else np.nan for name in kind.measured])
        for name, value in zip(kind.measured, measured[-1], strict=True):
            if value <= 0 or value == np.inf:
                raise InputError(f"{path}, line {line}, column {name}: a measurement must be positive, not {value:g}")
    return Table(kind, file, rows, np.array(measured))


def _row(kind: Kind, file: CsvFile, line: int, given: dict[str, str], numeric: set[str]) -> Row:
    inputs: dict[str, Any] = {}
    for name, cell in given.items():
        if name in numeric:
            inputs[name] = file.number(cell, line, name)
        elif name in kind.row.model_fields:
            # A model's name, or a file's, keeps its case.
            inputs[name] = cell if name == "model" or "." in cell else cell.lower()
    try:
        return kind.row(**inputs)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise InputError(f"{file.path}, line {line}: {first['msg']}") from error
        column = str(first["loc"][0])
        problem = f"{first['msg']}, not {given[column]!r:.40}" if column in given else "it is blank"
        raise bad_cell(file.path, line, column, problem) from error


def _is_header(kinds: Sequence[Kind], names: list[str]) -> bool:
    def names_columns_of(kind: Kind) -> bool:
        fields = kind.row.model_fields
        known = fields.keys() & names
        return len(known) > 1 and ("gpu" in known or not fields["gpu"].is_required())

    return any(map(names_columns_of, kinds))


def _number_types(kinds: Sequence[Kind]) -> dict[str, type]:
    fields = {name: field.annotation for kind in kinds for name, field in kind.row.model_fields.items()}
    inputs = {name: int if given is int else float for name, given in fields.items() if _is_numeric(given)}
    return inputs | {name: float for kind in kinds for name in kind.measured}


def _is_numeric(annotation: object) -> bool:
    return annotation in (int, float) or any(map(_is_numeric, get_args(annotation)))


def _kind_of(file: CsvFile, kinds: Sequence[KindT]) -> KindT:
    """The kind that explains the most columns. It is an error if the table lacks one that this kind needs."""
    columns = set(file.columns)

    def missing(kind: Kind) -> list[str]:
        return [name for name, field in kind.row.model_fields.items() if field.is_required() and name not in columns]

    # A column that a kind needs and the table lacks weighs as much against it as one that it explains does for it.
    def fit(kind: Kind) -> tuple[int, int]:
        return len(columns & kind.row.model_fields.keys()) - len(missing(kind)), -len(missing(kind))

    best = max(kinds, key=fit)
    if missing(best):
        raise InputError(f"{file.path} looks most like a table of {best.name}, but has no {', '.join(missing(best))}")
    return best


def score(names: Sequence[str], predicted: np.ndarray, measured: np.ndarray) -> dict[str, Errors]:
    """Each column's errors, over the rows that have both values."""
    scores = {}
    for name, errors in zip(names, np.abs(predicted / measured - 1).T, strict=True):
        if len(errors := errors[~np.isnan(errors)]):
            median, p90 = np.quantile(errors, [0.5, 0.9]).round(4)
            scores[name] = Errors(rows=len(errors), median=median, p90=p90)
    return scores


def answered_columns(table: Table[KindT], predicted: np.ndarray, reasons: Mapping[int, str]) -> Columns:
    """Each row's line, its inputs as they were read, what was measured and predicted, and why it has no answer."""
    columns: Columns = {"line": [line for line, _ in table.file.rows]}
    for name in table.file.columns:
        if name in table.kind.row.model_fields:
            columns[name] = [getattr(row, name) for row in table.rows]
    for prefix, values in (("", table.measured), ("predicted_", predicted)):
        for name, column in zip(table.kind.measured, values.T.tolist(), strict=True):
            columns[prefix + name] = [None if isnan(x) else x for x in column]
    columns["unanswered"] = [reasons.get(index) for index in range(len(table.rows))]
    return columns


def write_predictions(path: PathLike, table: Table[KindT], predicted: np.ndarray) -> None:
    """Copy the table, with a `predicted_` column for each measured one. NaN is left blank."""
    file, added = table.file, [f"predicted_{name}" for name in table.kind.measured]
    kept = [index for index, name in enumerate(file.columns) if name not in added]
    mark, delimiter = (",", ";") if file.decimal_comma else (".", ",")
    rows = (
        [cells[index] for index in kept] + ["" if np.isnan(x) else f"{x:.6g}".replace(".", mark) for x in values]
        for (_, cells), values in zip(file.rows, predicted, strict=True)
    )
    write_csv(path, [file.header[index] for index in kept] + added, rows, delimiter)
