"""A trace's column of times, as seconds from the first arrival."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...common.errors import InputError
from ...common.number_text import Notation, is_number
from .dates import Refusal, seconds_from_dates
from .trace_layouts import Layout
from .trace_options import TIME_UNITS_S

MAX_SPAN_DAYS = 1000

_DAY_S = 86_400
_SERIAL_DAYS = (30_000, 80_000)
_UNIX_S = (9e8, 4e9)


class ArrivalTimes(NamedTuple):
    seconds: np.ndarray
    unit: str
    """One of `TIME_UNITS_S`, "days" or "dates"."""
    notes: list[str]


def arrival_times(
    cells: list[str], layout: Layout, given_unit: str | None, notation: Notation, refuse: Refusal
) -> ArrivalTimes:
    if "" in cells:
        raise refuse(cells.index(""), "it is blank")
    if is_number(cells[0]) or is_number(cells[-1]):
        numbers = np.empty(len(cells))
        for row, cell in enumerate(cells):
            try:
                numbers[row] = notation.number(cell)
            except InputError as error:
                raise refuse(row, str(error)) from error
        if len(bad := np.flatnonzero((numbers < 0) | (numbers > 1e20))):
            raise refuse(int(bad[0]), f"{cells[bad[0]]!r:.40} is not a time from 0 to 1e20")
        unit, notes = _unit(numbers, cells, layout, given_unit, refuse)
        seconds = (numbers - numbers.min()) * (_DAY_S if unit == "days" else TIME_UNITS_S[unit])
    else:
        seconds, unit, notes = seconds_from_dates(cells, refuse), "dates", []
        seconds -= seconds.min()
    if seconds.max() > MAX_SPAN_DAYS * _DAY_S:
        row = int(np.abs(seconds - np.median(seconds)).argmax())
        problem = f"{cells[row]!r:.40} makes the trace longer than the limit of {MAX_SPAN_DAYS} days"
        raise refuse(row, f"{problem}, with its times read as {unit}")
    return ArrivalTimes(seconds, unit, notes)


def _unit(
    numbers: np.ndarray, cells: Sequence[str], layout: Layout, given: str | None, refuse: Refusal
) -> tuple[str, list[str]]:
    """The given unit, the named one, the one in which the numbers are dates of this century, or the layout's usual."""
    if given and layout.named_unit not in (None, given):
        return given, [f"--time-unit {given} overrules the column {layout.arrival}, which is in {layout.named_unit}."]
    if known := given or layout.named_unit:
        return known, []
    middle = np.median(numbers)
    # A long trace that counts from 0 passes through the Unix times, but does not begin among them.
    sample = numbers.min() if layout.usual_unit else middle
    for unit, unit_s in TIME_UNITS_S.items():
        if _UNIX_S[0] <= sample * unit_s <= _UNIX_S[1]:
            return unit, []
    if layout.is_calendar and _SERIAL_DAYS[0] <= numbers.min() <= numbers.max() <= _SERIAL_DAYS[1]:
        return "days", []
    if not layout.usual_unit and (layout.is_calendar or layout.may_be_ms or middle > _UNIX_S[1]):
        advice = "give --time-unit, or name the column arrival_s or arrival_ms"
        raise refuse(0, f"the unit of {cells[0]!r:.40} is not clear; {advice}")
    unit = layout.usual_unit or "s"
    return unit, [f"The trace names no unit of time, so {unit} is assumed. For another, give --time-unit."]
