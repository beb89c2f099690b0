"""What a notebook shows of a result, as HTML and as plain text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

from .rows import Cell, FlatRow

_MOST_ROWS = 12
_MOST_NOTES = 8
_MOST_CELL_CHARACTERS = 80


@dataclass(frozen=True)
class ShortForm:
    title: str
    figures: Mapping[str, Cell] = field(default_factory=dict)
    """The headline figures, each under the name of its attribute."""
    rows: Sequence[FlatRow] = ()
    columns: Sequence[str] = ()
    """Those of `rows` to show. One that is empty in every row is left out."""
    status: Sequence[str] = ()
    """How far to trust the figures. Unlike the notes, this is never shortened."""
    notes: Sequence[str] = ()

    def html(self) -> str:
        figures = [list(self.figures), [_shown(value) for value in self.figures.values()]] if self.figures else []
        tables = [_html_table(table) for table in (figures, self._table()) if table]
        lines = [f"<p>{escape(line)}</p>" for line in self._lines()]
        # These classes keep a notebook from reading the text between two dollar signs as a formula.
        opening = f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(self.title)}</b></p>'
        return "\n".join([opening, *tables, *lines, "</div>"])

    def text(self) -> str:
        figures = [[name, _shown(value)] for name, value in self.figures.items()]
        parts = ([self.title, *_aligned(figures)], _aligned(self._table()), self._lines())
        return "\n\n".join("\n".join(map(_printable, part)) for part in parts if part)

    def _table(self) -> list[list[str]]:
        """The header, then the first and the last rows."""
        columns = [name for name in self.columns if any(row.get(name) not in (None, "") for row in self.rows)]
        if not columns:
            return []

        def cells(rows: Sequence[FlatRow]) -> list[list[str]]:
            return [[_shown(row.get(name)) for name in columns] for row in rows]

        if len(self.rows) <= _MOST_ROWS:
            return [columns, *cells(self.rows)]
        each_end = _MOST_ROWS // 3
        return [columns, *cells(self.rows[:each_end]), ["..."] * len(columns), *cells(self.rows[-each_end:])]

    def _lines(self) -> list[str]:
        count = [f"to_rows() has all {len(self.rows):,} rows."] if len(self.rows) > _MOST_ROWS else []
        notes = list(dict.fromkeys(self.notes))
        if len(notes) > _MOST_NOTES:
            notes[_MOST_NOTES - 1 :] = [f"The result has {len(notes) - _MOST_NOTES + 1:,} more notes."]
        return [*count, *self.status, *notes]


def _shown(value: Cell) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    if type(value) is int:
        return f"{value:,}"
    text = _printable(str(value))
    return text if len(text) <= _MOST_CELL_CHARACTERS else f"{text[: _MOST_CELL_CHARACTERS - 3]}..."


def _printable(text: str) -> str:
    """A line break or a terminal's escape code in a user's text is spelt out."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def _html_table(table: list[list[str]]) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", cells) for cells in table[1:])
    return f"<table><thead>{line('th', table[0])}</thead><tbody>{body}</tbody></table>"


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return [("  " + "  ".join(map(str.ljust, cells, widths))).rstrip() for cells in table]
