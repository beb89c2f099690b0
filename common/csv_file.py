"""Reading a table as spreadsheets and people save it, and writing one whose text stays text."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from .errors import InputError
from .files import PathLike, read_text, write_text

MAX_TABLE_BYTES = 256 << 20
_TITLE_LINES = 20
_DELIMITERS = ",;\t|"
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


@dataclass(frozen=True)
class CsvFile:
    path: PathLike
    header: list[str]
    """As written."""
    rows: list[tuple[int, list[str]]]
    """Each with its line number, and as long as the header."""
    decimal_comma: bool

    @property
    def columns(self) -> list[str]:
        return [column_name(title) for title in self.header]

    def number(self, text: str, line: int, column: str) -> float:
        written = text.strip()
        plain = written.replace(",", ".") if self.decimal_comma else written
        if (self.decimal_comma and "." in written) or not _NUMBER.fullmatch(plain):
            hint = "; write it with one decimal mark and no thousands separator" if re.search("[.,]", written) else ""
            raise InputError(f"{self.path}, line {line}, column {column}: {text!r:.40} is not a number{hint}")
        return float(plain)


def column_name(title: str) -> str:
    return re.sub(r"[\s\-]+", "_", title.strip().lower())


def read_csv(path: PathLike, is_header: Callable[[list[str]], bool]) -> CsvFile:
    """The header is the first row that `is_header` accepts, under any delimiter; what stands above it is a title."""
    lines = read_text(path, max_bytes=MAX_TABLE_BYTES).split("\n")
    try:
        for start, line in enumerate(lines[:_TITLE_LINES]):
            for delimiter in _DELIMITERS:
                header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if is_header([column_name(title) for title in header]):
                    return _read_rows(path, header, lines[start + 1 :], start + 1, delimiter)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table: {error}") from error
    raise InputError(f"{path} has no header that is known in its first {_TITLE_LINES} lines")


def _read_rows(path: PathLike, header: list[str], lines: list[str], lines_before: int, delimiter: str) -> CsvFile:
    while not header[-1].strip():
        header.pop()
    names = [column_name(title) for title in header if title.strip()]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"{path} has the column {repeated} twice")
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for cells in reader:
        line = lines_before + reader.line_num
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(f"{path}, line {line}: {len(cells)} cells under {len(header)} columns")
        if any(cell.strip() for cell in cells):
            rows.append((line, (cells + [""] * len(header))[: len(header)]))

    with_comma = [(line, cell) for line, cells in rows for cell in cells if re.fullmatch(r"[+-]?\d*,\d+", cell.strip())]
    # 1,234 may be a thousand or a fraction; only another number in the file can settle it.
    decimal_comma = any(not re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell.strip()) for _, cell in with_comma)
    return CsvFile(path, header, rows, decimal_comma)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula and not _NUMBER.fullmatch(str(cell).strip().replace(",", ".")) else cell


def write_csv(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str = ",") -> None:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(map(_as_text, row) for row in (header, *rows))
    write_text(path, text.getvalue())
