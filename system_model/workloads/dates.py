"""A column of dates, however they are spelt, as seconds."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

import numpy as np
from dateutil import parser

from ...common.errors import InputError

Refusal = Callable[[int, str], InputError]
"""Makes the error for a row and its problem."""

_LONGEST = 100
_NUMERIC_DATE = re.compile(r"(?<![\d.:/-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d{2})(?![\d:])")
_SECONDS = re.compile(r"(?<![\d:+])(\d{1,2}:\d\d):([0-5]\d(?:[.,]\d+)?)")
_NO_HOUR = re.compile(r"\d+:\d\d([.,]\d+)?")
_ORDERS = {"day first": (2, 1, 0), "month first": (2, 0, 1), "year first": (0, 1, 2)}
_ZONE_HOURS = {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "CET": 1, "CEST": 2, "JST": 9}
_DEFAULTS = (datetime(2000, 1, 1), datetime(2004, 3, 2))
_NO_DATE, _NO_ZONE, _ZONED = "no date", "no time zone", "a UTC offset"
_HALF_DAY_S = 43_200


class _Unreadable(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row, self.problem = row, problem


def seconds_from_dates(cells: Sequence[str], refuse: Refusal) -> np.ndarray:
    """From the first cell. The order of day and month is one for the whole column."""
    has_order = any(not cell[:4].isdigit() and _NUMERIC_DATE.search(cell) for cell in cells)
    readings, failures = {}, []
    for order in _ORDERS if has_order else ["day first"]:
        try:
            readings[order] = _read(cells, order)
        except _Unreadable as failure:
            failures.append(failure)
    if not readings:
        furthest = max(failures, key=lambda failure: failure.row)
        raise refuse(furthest.row, f"{cells[furthest.row]!r:.50} {furthest.problem}")
    (order, seconds), *others = readings.items()
    for other_order, other in others:
        if len(differing := np.flatnonzero(np.abs(other - seconds) > 1e-6)):
            row = int(differing[0])
            raise refuse(row, f"{cells[row]!r} could be {order} or {other_order}; write dates as YYYY-MM-DD")
    return seconds


def _read(cells: Sequence[str], order: str) -> np.ndarray:
    seconds = np.empty(len(cells))
    origin, first_clock = None, ""
    for row, cell in enumerate(cells):
        try:
            moment, extra_s, clock = _moment(cell, order)
        except (ValueError, OverflowError) as error:
            problem = "is not a date and time" + (f" with the {order}" if _NUMERIC_DATE.search(cell) else "")
            if _NO_HOUR.fullmatch(cell):
                problem = "could be hours and minutes, or minutes and seconds; save the full date and time"
            raise _Unreadable(row, problem) from error
        if origin is None:
            origin, first_clock = moment, clock
        if clock != first_clock:
            raise _Unreadable(row, f"has {clock}, but the first row has {first_clock}; give every row its UTC offset")
        seconds[row] = (moment - origin).total_seconds() + extra_s
    if first_clock == _NO_DATE and len(jumps := np.flatnonzero(np.abs(np.diff(seconds)) > _HALF_DAY_S)):
        raise _Unreadable(int(jumps[0]) + 1, "could be on the same day as the row before, or not; give the dates")
    return seconds - seconds[0]


def _moment(cell: str, order: str) -> tuple[datetime, float, str]:
    """Also the seconds to add to it, and the clock that it was read from: only times by one clock can be compared."""
    if cell[4:5] == "-":
        try:
            moment = datetime.fromisoformat(cell)
            return moment, 0.0, _ZONED if moment.tzinfo else _NO_ZONE
        except ValueError:
            pass
    if len(cell) > _LONGEST or _NO_HOUR.fullmatch(cell):
        raise ValueError(cell)
    # dateutil is slow, so it gets each minute once.
    extra_s = 0.0
    if found := _SECONDS.search(cell):
        cell, extra_s = f"{cell[: found.end(1)]}:00{cell[found.end() :]}", float(found[2].replace(",", "."))
    moment, clock = _parse(cell, order)
    return moment, extra_s, clock


@lru_cache(maxsize=1 << 16)
def _parse(text: str, order: str) -> tuple[datetime, str]:
    if found := _NUMERIC_DATE.search(text):
        fields = found.group(1, 3, 4)
        year, month, day = (int(fields[index]) for index in _ORDERS[order])
        written = datetime(year + 2000 if year < 100 else year, month, day)
        text = f"{text[: found.start()]}{written:%Y-%m-%d}{text[found.end() :]}"
    # dateutil reads GMT+1 as POSIX does, an hour behind; people mean an hour ahead.
    text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)|\(.*\)$", "", text)
    clock = _NO_ZONE

    def zone(name: str | None, offset_s: int | None) -> tzinfo | None:
        nonlocal clock
        if offset_s is None and name in _ZONE_HOURS:
            offset_s = _ZONE_HOURS[name] * 3600
        if offset_s is None:
            clock = f"the zone {name}" if name else _NO_ZONE
            return UTC if name else None
        clock = _ZONED
        return timezone(timedelta(seconds=offset_s))

    one, other = (parser.parse(text, default=default, tzinfos=zone) for default in _DEFAULTS)  # pyright: ignore
    if one == other:
        return one, clock
    if ":" in text and (one.date(), other.date()) == tuple(default.date() for default in _DEFAULTS):
        return one.replace(tzinfo=one.tzinfo or UTC), _NO_DATE
    raise ValueError(f"{text} lacks a part of its date")
