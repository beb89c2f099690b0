"""Timelines of an SM's engines as one SVG picture."""

from collections.abc import Iterator
from html import escape
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bit2rack.common.sm_interface import QUEUES
from bit2rack.tb.benches.sm.cluster.run import TileRun
from bit2rack.tb.benches.sm.cluster.timeline import tile_spans

LEFT, WIDTH, ROW, GAP = 70, 900, 18, 26
COLOURS = {"idle": None, "at a barrier": "#d9d9d9", "waits for operands or results": "#e69f00", "busy": "#0072b2"}
_KIND_OF_STATE = {"idle": 0, "barrier": 1, "busy": 3}


class Panel(NamedTuple):
    title: str
    tiles: list[TileRun]
    """Those of one SM."""
    window: range
    """The cycles to show."""


def picture(panels: list[Panel]) -> str:
    panel_height = (len(QUEUES) + 3) * ROW + GAP
    height = len(panels) * panel_height + 2 * ROW
    parts = [part for number, panel in enumerate(panels) for part in _panel(panel, number * panel_height + GAP)]
    for number, (name, colour) in enumerate(list(COLOURS.items())[:0:-1]):
        left = LEFT + 240 * number
        parts += [_box(left, height - 1.5 * ROW, ROW, colour), _text(left + 1.4 * ROW, height - 0.8 * ROW, name)]
    size = f'width="{LEFT + WIDTH + 20}" height="{height}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


def _panel(panel: Panel, top: int) -> Iterator[str]:
    window = panel.window
    yield _text(LEFT, top - 6, panel.title, 'font-weight="bold"')
    yield _text(8, top + 12, "kernel")
    for tile in panel.tiles:
        start, end = ((cycle - window.start) * WIDTH / len(window) for cycle in (tile.start_cycle, tile.done_cycle))
        if end > 0 and start < WIDTH:
            start = max(start, 0)
            yield _box(LEFT + start, top, min(end, WIDTH) - start, "#cdebdd")
            yield _text(LEFT + start + 3, top + 12, tile.plan.name.partition("[")[0])
    for row, queue in enumerate(QUEUES, 1):
        yield _text(8, top + row * ROW + 12, queue)
        kinds = np.zeros(max(window.stop, *(tile.done_cycle for tile in panel.tiles)), int)
        for span in (span for tile in panel.tiles for span in tile_spans(tile, queue)):
            kinds[span.start_cycle : span.start_cycle + span.cycles] = _KIND_OF_STATE.get(span.state, 2)
        # Each pixel shows the state that fills most of its cycles.
        edges = np.linspace(window.start, window.stop, WIDTH + 1).astype(int)
        left = LEFT
        for kind, run in groupby(np.bincount(each).argmax() for each in np.split(kinds, edges)[1:-1]):
            width = len(list(run))
            if colour := list(COLOURS.values())[kind]:
                yield _box(left, top + row * ROW, width, colour)
            left += width
    bottom = top + (len(QUEUES) + 1) * ROW + 12
    yield _text(LEFT, bottom, f"cycle {window.start:,}")
    yield _text(LEFT + WIDTH, bottom, f"{window.stop:,}", 'text-anchor="end"')


def _box(left: float, top: float, width: float, colour: str | None) -> str:
    return f'<rect x="{left:.0f}" y="{top:.0f}" width="{width:.0f}" height="{ROW - 3}" fill="{colour}"/>'


def _text(left: float, baseline: float, text: str, style: str = "") -> str:
    return f'<text x="{left:.0f}" y="{baseline:.0f}" {style}>{escape(text)}</text>'
