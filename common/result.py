"""What the result of every public function can do besides holding its fields."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

from .rows import Cell, FlatRow, row_of
from .short_form import ShortForm


class Result:
    """A base of each command's dataclass or pydantic model. It has no state, so it adds nothing to the JSON."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # IPython prefers a class's own `__repr__`, which every dataclass has, to an inherited `_repr_pretty_`.
        cls._repr_pretty_ = Result._repr_pretty_

    def to_rows(self) -> list[FlatRow]:
        """One row, with a column for each figure."""
        return [row_of(self)]

    def _short_form(self) -> ShortForm:
        """The result's title, figures, rows and status. The notes are added here."""
        raise NotImplementedError

    def _figures(self, *paths: str) -> dict[str, Cell]:
        """The attributes at these paths, but for those that are None."""
        values = {path: attrgetter(path)(self) for path in paths}
        return {path: value for path, value in values.items() if value is not None}

    def _with_notes(self) -> ShortForm:
        """What a result leaves untested or unused has the same field in all of them, and is always shown."""
        form = self._short_form()
        status = list(form.status)
        if power_status := getattr(self, "power_status", None):
            status.append(f"Power is {power_status}.")
        if checked_against := getattr(self, "checked_against", None):
            status.append(f"Results were compared with {checked_against}.")
        status += [f"Not tested: {line}" for line in getattr(self, "not_tested", ())]
        status += [f"Left out {block}: {reason}." for block, reason in getattr(self, "left_out", {}).items()]
        return replace(form, status=status, notes=[*form.notes, *getattr(self, "notes", ())])

    def _repr_html_(self) -> str:
        return self._with_notes().html()

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        first, *others = self._with_notes().text().split("\n")
        printer.text(first)
        for line in others:
            printer.break_()
            printer.text(line)
