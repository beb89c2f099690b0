"""Numbers as people write them: with a decimal point or comma, and with or without thousands separators."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from .errors import InputError

_SPACES = " \u00a0\u202f\u2009'\u2019_"
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"(?:\d++|[1-9]\d{{0,2}}([{thousands}{_SPACES}])\d{{3}}(?:\1\d{{3}})*+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{decimal}]\d*+)?|[{decimal}]\d++)(?:[eE][+-]?\d++)?")


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TO_PLAIN = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}


def is_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in _PATTERNS.values())


@dataclass(frozen=True)
class Notation:
    """One file has one decimal mark."""

    decimal_mark: str = "."
    doubtful_marks: str = ""
    """Those that could be either a decimal mark or a thousands separator, as nothing in the file settles it."""

    @classmethod
    def of(cls, cells: Iterable[str], counts: Iterable[str], delimiter: str) -> "Notation":
        """1,234 may be a thousand or a fraction. Another of the `cells` settles that, or its being among `counts`."""
        for cell in cells:
            if "." in cell or "," in cell:
                marks = [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(cell)]
                if len(marks) == 1:
                    return cls(marks[0])
        # Semicolons come from the countries that write a thousand as 1.000.
        doubtful = ",." if delimiter == ";" else ","
        for cell in counts:
            if _EITHER_WAY.fullmatch(cell) and cell[-4] in doubtful and not cell.endswith("000"):
                return cls("." if cell[-4] == "," else ",")
        return cls(".", doubtful)

    def number(self, text: str) -> float:
        if self.doubtful_marks and _EITHER_WAY.fullmatch(text) and text[-4] in self.doubtful_marks:
            advice = "write it with no thousands separator, or with another count of decimals"
            raise InputError(f"{text!r} could be thousands or a fraction; {advice}")
        if not _PATTERNS[self.decimal_mark].fullmatch(text):
            hint = f"; this file's decimal mark is {self.decimal_mark!r}" if is_number(text) else ""
            raise InputError(f"{text!r:.40} is not a number{hint}" if text else "it is blank")
        return float(text.translate(_TO_PLAIN[self.decimal_mark]))
