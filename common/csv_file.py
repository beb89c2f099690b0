"""Reading a table as spreadsheets and people save it, and writing one whose text stays text."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, NamedTuple

from .errors import InputError
from .files import PathLike, open_text, replacing
from .number_text import Notation, is_number

MAX_TABLE_BYTES = 64 << 20
MAX_LINE_CHARACTERS = 1 << 17
MAX_COLUMNS = 512
_TITLE_LINES = 20
_REMARKS = ("# ", "```")  # with its space, as #N/A is a bad value and no comment
_DELIMITERS = ",;\t| "


class CsvRows(NamedTuple):
    header: list[str]
    """As written."""
    delimiter: str
    rows: Iterator[tuple[int, list[str]]]
    """Each with its line number, stripped, and as long as the header."""


@dataclass(frozen=True)
class CsvFile:
    path: PathLike
    header: list[str]
    rows: list[tuple[int, list[str]]]
    notation: Notation

    @property
    def columns(self) -> list[str]:
        return [column_name(title) for title in self.header]

    @property
    def decimal_comma(self) -> bool:
        return self.notation.decimal_mark == ","

    def number(self, text: str, line: int, column: str) -> float:
        try:
            return self.notation.number(text)
        except InputError as error:
            raise bad_cell(self.path, line, column, error) from error


def bad_cell(path: PathLike, line: int, column: str, problem: object) -> InputError:
    return InputError(f"{path}, line {line}, column {column}: {problem}")


def column_name(title: str) -> str:
    """`Latency (us)` is latency_us. U+FFFD stays, as it may stand for the µ of a unit."""
    return re.sub(r"(?:[^\w\ufffd]|_)+", "_", title.lower().replace("\u00b5", "u").replace("\u03bc", "u")).strip("_")


def read_csv(
    path: PathLike,
    is_header: Callable[[list[str]], bool],
    wanted: str = "it must name the columns",
    number_types: Mapping[str, type] | None = None,
) -> CsvFile:
    """`number_types` has int or float for the columns of numbers, which then alone decide the decimal mark."""
    with open_text(path, max_bytes=MAX_TABLE_BYTES) as file:
        header, delimiter, stream = stream_csv(file, path, is_header, wanted)
        rows = list(stream)
    types = [number_types.get(column_name(title)) if number_types else float for title in header]

    def cells_of(*kinds: type) -> Iterator[str]:
        return (cell for _, cells in rows for cell, kind in zip(cells, types, strict=True) if kind in kinds)

    return CsvFile(path, header, rows, Notation.of(cells_of(int, float), cells_of(int), delimiter))


def stream_csv(file: IO[str], path: PathLike, is_header: Callable[[list[str]], bool], wanted: str) -> CsvRows:
    """The header is the first row that `is_header` accepts, under any delimiter; what stands above it is a title."""
    lines = _lines(file, path)
    filled = ((number, line) for number, line in enumerate(lines, 1) if line.strip(_DELIMITERS + "\n"))
    for number, line in islice(filled, _TITLE_LINES):
        # Columns aligned by spaces are tried last, and only where a sentence could not be taken for them.
        for delimiter in _DELIMITERS[: -1 if re.search("[,;\t|.:]", line) else None]:
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if is_header([column_name(title) for title in header[:MAX_COLUMNS]]):
                while not header[-1].strip():
                    header.pop()
                if len(header) > MAX_COLUMNS:
                    raise InputError(f"{path}, line {number} has more than the limit of {MAX_COLUMNS} columns")
                for name, count in Counter(map(column_name, header)).items():
                    if name and count > 1:
                        raise InputError(f"{path} has the column {name} twice, on line {number}")
                return CsvRows(header, delimiter, _rows(lines, path, header, number, delimiter))
    raise InputError(f"{path} has no header that is known in its first {_TITLE_LINES} lines; {wanted}")


def _lines(file: IO[str], path: PathLike) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(f"{path}, line {number} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
        yield line


def _rows(
    lines: Iterator[str], path: PathLike, header: list[str], header_line: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    # An open quote would swallow the rest of the file in silence; it swallows this mark too, and so shows.
    end_mark = "\0end"
    reader = csv.reader(chain(lines, [end_mark]), delimiter=delimiter, skipinitialspace=True)
    width, titles, next_line = len(header), [title.strip() for title in header], header_line + 1
    try:
        for written in reader:
            line, next_line = next_line, header_line + reader.line_num + 1
            cells = [cell.strip() for cell in written]
            if (
                not any(cells)
                or cells == [end_mark]
                or (cells[0].startswith(_REMARKS) and not any(map(is_number, cells)))
            ):
                continue
            if cells[-1].endswith(end_mark):
                raise InputError(f"{path}, line {line}: a quote is never closed")
            if len(cells) != width:
                if any(cells[width:]):
                    raise InputError(f"{path}, line {line}: {len(cells)} cells under {width} columns")
                cells = (cells + [""] * width)[:width]
            if cells[-1] != titles[-1] or [cells[0].lstrip("\ufeff"), *cells[1:]] != titles:  # joined files repeat it
                yield line, cells
    except csv.Error as error:
        raise InputError(f"{path}, line {next_line}: a quote is never closed, or a cell is too long") from error


def _as_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    if cell is None or isinstance(cell, int | float):
        return cell
    text = str(cell).replace("\r\n", "\n").replace("\r", "\n")  # csv would leave a lone CR unquoted
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not is_number(text.strip())
    return f"'{text}" if is_formula else text


def write_csv(path: PathLike, header: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str = ",") -> None:
    with replacing(path) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "replace"), delimiter=delimiter, lineterminator="\n")
        writer.writerows(map(_as_text, row) for row in chain([header], rows))
