"""What the commands that answer a table print."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from .output import print_table, say

if TYPE_CHECKING:
    from ..common.table_errors import Errors
    from ..system_model.commands.predict import Prediction
    from ..tb.numerics.cycles import CyclesResult

_SHOWN_REASONS = 10


def show_prediction(result: "Prediction | CyclesResult") -> None:
    if result.errors:
        show_errors("Absolute error", {result.kind: result.errors})
    for line, why in list(result.unanswered.items())[:_SHOWN_REASONS]:
        say(f"Line {line} has no answer: {why}")
    for note in result.notes:
        say(note)
    where = f"wrote {result.output}" if result.output else "add -o FILE to keep the predictions"
    say(f"Answered {result.answered:,} of {result.rows:,} rows of {result.kind}; {where}.")


def show_errors(title: str, errors: Mapping[str, Mapping[str, "Errors"]]) -> None:
    rows = [
        (table, column, f"{each.rows:,}", f"{each.median:.1%}", f"{each.p90:.1%}")
        for table, columns in errors.items()
        for column, each in columns.items()
    ]
    print_table(title, ["table", "column", "rows", "median", "p90"], rows, text_columns=2)
