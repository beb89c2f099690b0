"""Plotly figures. Every text that enters one goes through `_literal`."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import Any, Literal

from .content import Chart

GREY = "#8b95a3"
_OTHER_SYSTEM = "#b0309a"
_SYSTEM_COLOURS = {
    "vr-nvl72": "#0b8a5f",
    "vr-nvl72-revised": "#5a8f00",
    "vr-nvl144-cpx": "#075c54",
    "gb200-nvl72": "#2166c9",
    "gb300-nvl72": "#e08500",
    "b200": "#3fb4d8",
    "b300": "#a8691c",
    "h200": "#7b4fd0",
    "h100": "#d9485f",
}
_GRID = "#e6e9ee"


@dataclass(frozen=True)
class Series:
    name: str
    colour: str
    x: Sequence[float]
    y: Sequence[float]
    details: Sequence[str] = ()
    """For each point, when the pointer is on it."""


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    text: str
    group: str = ""


@dataclass(frozen=True)
class Span:
    lane: str
    start: float
    length: float
    group: str
    detail: str
    """What the pointer shows."""


def system_colour(name: str) -> str:
    """A table's `gpu` column leaves out the rack's size."""
    return _SYSTEM_COLOURS.get(name) or _SYSTEM_COLOURS.get(f"{name}-nvl72", _OTHER_SYSTEM)


def lines(title: str, series: Sequence[Series], x_title: str, y_title: str) -> Chart:
    data = [_points(each, "lines") | {"line": {"color": each.colour, "width": 2.5}} for each in series]
    for trace in data:
        if len(trace["x"]) == 1:  # a line of one point would not show
            trace |= {"mode": "markers", "marker": {"color": trace["line"]["color"], "size": 8}}
    axes = {
        "xaxis": _axis(x_title, rangemode="tozero"),
        "yaxis": _axis(y_title, rangemode="tozero", tickformat=",~f", ticklabelstandoff=4),
    }
    return _chart(title, data, axes, 340, {each.name: each.colour for each in series})


def dots(
    title: str, series: Sequence[Series], line: tuple[Sequence[float], Sequence[float]], x_title: str, y_title: str
) -> Chart:
    """A grey line through some of the dots. The axes span only the dots, so that close ones can be told apart."""
    through = _points(Series("", GREY, *line), "lines") | {"line": {"color": GREY, "width": 1.5}, "hoverinfo": "skip"}
    data = [_points(each, "markers") | {"marker": {"color": each.colour, "size": 12}} for each in series]
    axes = {"xaxis": _axis(x_title, tickformat=",~f"), "yaxis": _axis(y_title, tickformat=",~f", ticklabelstandoff=4)}
    return _chart(title, [through, *data], axes, 340, {each.name: each.colour for each in series})


def parity(title: str, series: Sequence[Series], unit: str) -> Chart:
    """Predicted (y) against measured (x), on equal logarithmic axes."""
    logs = [log10(value) for each in series for value in (*each.x, *each.y)]
    low, high = min(logs) - 0.15, max(logs) + 0.15
    ends = [10**low, 10**high]
    diagonal = {"x": ends, "y": ends, "mode": "lines", "hoverinfo": "skip", "line": {"color": GREY, "width": 1}}
    dots = [_points(each, "markers") | {"marker": {"color": each.colour, "size": 5, "opacity": 0.6}} for each in series]
    steps = (1, 3) if high - low < 2.5 else (1,)
    ticks = [step * 10.0**power for power in range(floor(low), ceil(high)) for step in steps]
    scale = {"type": "log", "range": [low, high], "tickvals": ticks, "ticktext": list(map(_short, ticks))}
    axes = {"xaxis": _axis(f"measured, {unit}", **scale), "yaxis": _axis(f"predicted, {unit}", **scale)}
    return _chart(title, [diagonal, *dots], axes, 260, {each.name: each.colour for each in series})


def bars(title: str, rows: Sequence[Bar], colours: Mapping[str, str], x_title: str) -> Chart:
    """Horizontal, from the top down. `colours` is by group."""
    values = [row.value for row in rows]
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": _rounded(values),
        "y": [_literal(row.label) for row in rows],
        "text": [_literal(row.text) for row in rows],
        "textposition": "outside",
        "cliponaxis": False,
        "hoverinfo": "skip",
        "marker": {"color": [colours[row.group] for row in rows]},
    }
    low, high = min(0, *values), max(0, *values)
    room = 0.4 * (high - low) or 1  # for the text beside a bar
    axes = {
        "xaxis": _axis(x_title, range=[low - room * (low < 0), high + room]),
        "yaxis": {"type": "category", "autorange": "reversed", "automargin": True, "ticklabelstandoff": 6},
    }
    legend = {row.group: colours[row.group] for row in rows if row.group}
    return _chart(title, [trace], axes, 70 + 27 * len(rows), legend)


def timeline(
    title: str, lanes: Sequence[str], spans: Sequence[Span], colours: Mapping[str, str], x_title: str, end: float
) -> Chart:
    """The lanes run from the top down, each from 0 to `end`. `colours` is by group."""
    trace = {
        "type": "bar",
        "orientation": "h",
        "base": [span.start for span in spans],
        "x": [span.length for span in spans],
        "y": [_literal(span.lane) for span in spans],
        "hovertext": [_literal(span.detail) for span in spans],
        "hoverinfo": "text",
        "marker": {"color": [colours[span.group] for span in spans], "line": {"width": 0}},
    }
    order = {"categoryorder": "array", "categoryarray": [_literal(lane) for lane in reversed(lanes)]}
    layout = {
        "xaxis": _axis(x_title, range=[0, end], tickformat=",d"),
        "yaxis": {"type": "category", "automargin": True, "ticklabelstandoff": 6, **order},
        "barmode": "overlay",
    }
    return _chart(title, [trace], layout, 70 + 36 * len(lanes), dict(colours))


def _literal(text: str) -> str:
    """Plotly reads some HTML tags and `%{...}` in a text, and decodes entities after that."""
    return html.escape(text, quote=False).replace("%", "&#37;")


def _short(value: float) -> str:
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"


def _rounded(values: Sequence[float]) -> list[float]:
    return [float(f"{value:.5g}") for value in values]


def _points(series: Series, mode: Literal["lines", "markers"]) -> dict[str, Any]:
    name = _literal(series.name)
    return {
        "type": "scatter",
        "mode": mode,
        "x": _rounded(series.x),
        "y": _rounded(series.y),
        "text": [f"{name}<br>{_literal(detail)}" for detail in series.details] or name,
        "hovertemplate": "%{text}<br>%{x:,.4~r}, %{y:,.4~r}<extra></extra>",
    }


def _axis(title: str, **more: Any) -> dict[str, Any]:
    label = {"text": _literal(title), "standoff": 8}
    return {"title": label, "automargin": True, "gridcolor": _GRID, "zerolinecolor": GREY, "tickangle": 0, **more}


def _chart(title: str, data: list[Any], axes: dict[str, Any], height: int, legend: dict[str, str]) -> Chart:
    # The legend is the page's own, since that one wraps on a phone. No dragging, so that a finger scrolls the page.
    layout = {
        "height": height,
        "margin": {"l": 10, "r": 12, "t": 6, "b": 10},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#39424e"},
        "showlegend": False,
        "dragmode": False,
        "hovermode": "closest",
    }
    return Chart(title, {"data": data, "layout": layout | axes}, legend)
