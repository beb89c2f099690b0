"""What the results of `predict` and `cycles` share: each answers the rows of a user's table."""

from collections.abc import Mapping
from dataclasses import InitVar, dataclass, field

from .result import Result
from .rows import Cell, FlatRow
from .short_form import ShortForm
from .table_errors import Errors

Columns = dict[str, list[Cell]]


@dataclass(frozen=True)
class TableResult(Result):
    _columns: InitVar[Columns | None] = field(default=None, kw_only=True)
    """The answered table is no field, so that the JSON and the repr stay short."""

    def __post_init__(self, _columns: Columns | None) -> None:
        vars(self)["_columns"] = _columns

    def to_rows(self) -> list[FlatRow]:
        """A row for each of the table's: its `line`, the columns that were read, and the `predicted_` ones.

        `unanswered` says why a row has no prediction.
        """
        columns: Columns = vars(self).get("_columns") or {}
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]

    def _table_form(self, title: str, errors: Mapping[str, Errors], unanswered: Mapping[int, str]) -> ShortForm:
        rows = self.to_rows()
        answers = [name for name in (rows[0] if rows else ()) if name.startswith("predicted_")]
        columns = ["line", "gpu", *(each for name in answers for each in (name.removeprefix("predicted_"), name))]
        status = [
            f"The error of {name} on {each.rows:,} rows is {each.median:.1%} (median) and {each.p90:.1%} (p90)."
            for name, each in errors.items()
        ]
        if first := next(iter(unanswered), None):
            status.append(f"The first line with no answer is {first}: {unanswered[first]}")
        return ShortForm(title, self._figures("rows", "answered"), rows, columns, status)
