"""The coefficient table of the exponential unit, and its CSV form."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from pathlib import Path

from .csv_file import bad_cell, column_name, stream_csv
from .errors import InputError
from .files import PathLike, open_text

DEFAULT_TABLE_PATH = Path(__file__).with_name("exp_table.csv")

SEGMENTS = 64
COEFFICIENT_BITS = {"c0": 26, "c1": 16, "c2": 10}
ROUNDING_BIAS = 0x77E2
C0_OF_ONE = 1 << 25

_LARGEST_OFFSET = (1 << 17) - 1
_LARGEST_SQUARE = 32759  # the truncated square of that offset
_MAX_FILE_BYTES = 1 << 20

Row = tuple[int, int, int]


@dataclass(frozen=True)
class ExpTable:
    """(c0, c1, c2) for each 64th of [0, 1). Tables with the same rows are equal, wherever they came from."""

    rows: tuple[Row, ...]

    def __post_init__(self) -> None:
        if len(self.rows) != SEGMENTS:
            raise InputError(f"a table has {SEGMENTS} rows of coefficients, not {len(self.rows)}")
        for segment, row in enumerate(self.rows):
            for (name, bits), value in zip(COEFFICIENT_BITS.items(), row, strict=True):
                if not 0 <= value < 1 << bits:
                    raise InputError(f"{name} of segment {segment} does not fit {bits} unsigned bits")
            if not stays_normalised(row):
                raise InputError(f"segment {segment} gives significands outside [1, 2)")

    def to_csv(self) -> str:
        lines = [COEFFICIENT_BITS, *(map(hex, row) for row in self.rows)]
        return "".join(",".join(line) + "\n" for line in lines)


def stays_normalised(row: Row) -> bool:
    """The datapath has no normaliser, so a whole segment must lie in [1, 2)."""
    c0, c1, c2 = row
    return c0 >= C0_OF_ONE and (c0 << 13) + c1 * _LARGEST_OFFSET + c2 * _LARGEST_SQUARE + ROUNDING_BIAS < 1 << 39


def load_table(path: PathLike = "") -> ExpTable:
    """A CSV file with the columns c0, c1 and c2, in decimal or 0x hexadecimal; "" gives the project's own."""
    return _read_table(path) if path else _default_table()


@cache
def _default_table() -> ExpTable:
    return _read_table(DEFAULT_TABLE_PATH)


def _read_table(path: PathLike) -> ExpTable:
    with open_text(path, max_bytes=_MAX_FILE_BYTES) as file:
        header, _, lines = stream_csv(file, path, set(COEFFICIENT_BITS).issubset, "it must name c0, c1 and c2")
        columns = [column_name(title) for title in header]
        rows: list[Row] = []
        for line, cells in lines:
            c0, c1, c2 = (_coefficient(path, line, c, cells[columns.index(c)].lower()) for c in COEFFICIENT_BITS)
            rows.append((c0, c1, c2))
    try:
        return ExpTable(tuple(rows))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _coefficient(path: PathLike, line: int, column: str, text: str) -> int:
    if re.fullmatch(r"0x[0-9a-f]{1,16}", text):
        return int(text, 16)
    if re.fullmatch(r"[0-9]{1,20}(\.[0-9]{0,20})?(e[+-]?[0-9]{1,2})?", text):
        number = Decimal(text)  # numpy and MATLAB save whole numbers as floats
        if int(number.as_tuple().exponent) > 0:
            raise bad_cell(path, line, column, f"{text} may have been rounded; write all of its digits")
        if number == int(number):
            return int(number)
    raise bad_cell(path, line, column, f"{text[:40]!r} is not an unsigned whole number in decimal or 0x hexadecimal")
