"""The frontier beside Blackwell's, and one of its points in detail."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....common.errors import InputError
from ....system_model.commands.estimate import estimate
from ....system_model.commands.options import MODES, EstimateOptions, SweepOptions
from ....system_model.commands.sweep import SweepResult, sweep
from ....system_model.hardware.catalog import load_system
from ....system_model.inference.frontier import Point
from ...command_line import estimate_arguments
from ...report.content import Chart, Section, Table, Tile, figure
from ...report.sections.breakdown import breakdown_section
from ...report.sections.frontier import deployment_text, frontier_section
from ...report.study import Contender
from ..calls import Call
from ..controls import BadChoice, Control, Group
from ..scenario import (
    BLOCKS,
    MECHANISM_SWITCHES,
    MOST_GPUS,
    SYSTEM,
    WORKLOAD,
    change_arguments,
    length_arguments,
    named,
    picked,
    system_arguments,
)
from ..screen import Panel, Screen, View
from ..trays import PoolShape, RackPicture, rack_picture

_BLACKWELLS = ("gb200-nvl72", "gb300-nvl72", "b200", "b300")
_SIDES = {"own": "the chosen system", "beside": "the Blackwell"}
_RING = {"symbol": "circle-open", "size": 16, "color": "#17202b", "line": {"width": 2}}
_SEARCH = [
    Control("gpus", "GPUs", "count", limits=(1, MOST_GPUS), placeholder="one rack"),
    Control("mode", "Pools", "select", "both", dict(zip(MODES, ("one or two", "one", "two"), strict=True))),
    Control("max_ttft_ms", "Longest TTFT, ms", "amount", limits=(0, 10**9), placeholder="no limit"),
    Control("max_tpot_ms", "Longest TPOT, ms", "amount", limits=(0, 10**9), placeholder="no limit"),
]
_GROUPS = [
    SYSTEM,
    Group("Workload", WORKLOAD),
    Group("Search", [Control("beside", "Beside", "select", _BLACKWELLS[0], named(_BLACKWELLS)), *_SEARCH]),
    Group(
        "Point",
        [
            Control("side", "Of", "select", "own", _SIDES),
            Control("point", "Number, from the fastest", "count", placeholder="the peak"),
        ],
        note="A click on a chart sets these.",
    ),
    MECHANISM_SWITCHES,
    BLOCKS,
]


def contender(name: str, call: Call[SweepResult], swept: SweepResult | str) -> Contender:
    """`swept` is the call's result, or the cause of its refusal."""
    options = dict(call.arguments)
    if isinstance(swept, str):
        return Contender(name, options, None, swept)
    return Contender(name, options, swept) if swept.best else Contender(name, options, None, _why_none(options))


def _why_none(options: Mapping[str, Any]) -> str:
    if limits := picked(options, "max_ttft_ms", "max_tpot_ms"):
        return f"no deployment meets {' and '.join(f'{name} = {ms:g}' for name, ms in limits.items())}"
    return "no deployment of this mode fits these gpus"


def statuses(*contenders: Contender) -> str:
    peaks = [(each.name, each.swept.best_estimate) for each in contenders if each.swept and each.swept.best_estimate]
    return " ".join(f"{name} at its peak: {peak.accuracy} Its power is {peak.power_status}." for name, peak in peaks)


async def fill(chosen: Mapping[str, Any], screen: Screen) -> None:
    shared = system_arguments(chosen) | length_arguments(chosen) | picked(chosen, *(each.name for each in _SEARCH))
    changes, system, beside = change_arguments(chosen), chosen["system"], chosen["beside"]
    own = Call(sweep, SweepOptions, shared | changes)
    other = Call(sweep, SweepOptions, shared | {"system": beside})
    swept, rival = await screen.compare(f"Searching the deployments of {system} and {beside}", own, other)
    if swept.best is None:
        raise InputError(_why_none(chosen))
    contenders = [contender(f"{system} (changed)" if changes else system, own, swept), contender(beside, other, rival)]

    side = list(_SIDES).index(chosen["side"])
    if (source := contenders[side].swept) is None:
        raise BadChoice("side", f"{beside} has no frontier: {contenders[side].why_not}")
    number = chosen.get("point", len(source.frontier))
    if number > len(source.frontier):
        raise BadChoice("point", f"this frontier has {len(source.frontier)} points")
    point, sweeping = source.frontier[number - 1], (own, other)[side]
    explaining = Call(estimate, EstimateOptions, estimate_arguments(point, sweeping.arguments))
    explained = await screen.run("Pricing the point", explaining)

    whole = frontier_section(swept.model, contenders)
    lead = f"Click a point to see its deployment below. The ringed one is {deployment_text(point)}."
    # One chart comes first, so that the point's details stand right under it.
    charts = [_pickable(chart, side, number - 1) for chart in whole.charts]
    notes = [f"The changes to the GPU apply to {system} alone."] if changes else []
    notes = [*whole.notes, *notes, *swept.notes]
    if not isinstance(rival, str):
        notes += [f"On {beside}: {note}" for note in rival.notes if note not in swept.notes]
    figures = replace(whole, title="The frontiers' efficiency and figures", charts=charts[1:], notes=notes)
    status = f"{explained.accuracy} Its power is {explained.power_status}."
    panels = [
        Panel("Frontier", Section(whole.title, lead, charts=charts[:1]), [own, other], statuses(*contenders)),
        Panel("Layout", _layout(source, number), [sweeping], status, _picture(source, point)),
    ]
    if explained.tpot_ms is not None:
        more = [note for note in explained.notes if note not in swept.notes]
        breakdown = breakdown_section(explained, f"Point {number} of {source.system}.", more)
        panels.append(Panel("Time", breakdown, [explaining], ""))
    screen.show([*panels, Panel("Details", figures, [own, other], "")])


def _pickable(chart: Chart, series: int, index: int) -> Chart:
    """A dot on every point, and a ring round the chosen one. The page's script answers clicks on such a chart."""
    data = [
        trace | {"mode": "lines+markers", "marker": {"size": 5, "color": trace["line"]["color"]}, "meta": side}
        for trace, side in zip(chart.figure["data"], _SIDES, strict=False)
    ]
    place = {axis: [data[series][axis][index]] for axis in "xy"}
    ring = {"mode": "markers", "hoverinfo": "skip", "marker": _RING, **place}
    return replace(chart, figure=chart.figure | {"data": [*data, ring]})


def _layout(swept: SweepResult, number: int) -> Section:
    point = swept.frontier[number - 1]
    rows = [
        (pool.role + " on CPX" * pool.is_cpx, f"{len(pool.loads):,}", layout, f"{pool.gpus_per_worker:,}")
        for pool, layout in _pools(point)
    ]
    return Section(
        deployment_text(point),
        f"Point {number} of {len(swept.frontier)} on {swept.system}'s frontier uses {point.gpus_used:,} of the "
        f"{swept.gpus:,} GPUs. Tokens/s per GPU count them all.",
        tiles=[
            Tile(figure(point.tokens_per_s_per_gpu), "tokens/s per GPU", swept.dtype),
            Tile(figure(point.tokens_per_s_per_user), "tokens/s per user", f"TPOT {figure(point.tpot_ms)} ms"),
            Tile(figure(point.ttft_ms), "ms TTFT", "with the wait in the queue"),
            Tile(figure(point.tokens_per_joule), "tokens per joule", f"{figure(point.gpu_power_w)} W a GPU"),
        ],
        tables=[Table("Pools", ("pool", "workers", "layout of each", "GPUs in each"), rows, (1, 3))],
    )


def _pools(point: Point) -> list[tuple[PoolShape, str]]:
    pools = [
        ("prefill", point.prefill_layout, point.prefill_workers, point.prefill_on != "main"),
        ("prefill", point.main_prefill_layout, point.main_prefill_workers, False),
        ("decode" if point.prefill_layout else "worker", point.layout, point.workers, False),
    ]
    return [
        (PoolShape(role, layout.gpus, [None] * workers, is_cpx), str(layout))
        for role, layout, workers, is_cpx in pools
        if layout
    ]


def _picture(swept: SweepResult, point: Point) -> RackPicture:
    system = load_system(swept.system)
    rack = system.parts.rack
    cpx_gpus = swept.gpus * (rack.prefill_gpus or 0) // (rack.gpus + (rack.prefill_gpus or 0))
    return rack_picture(system, swept.gpus - cpx_gpus, [pool for pool, _ in _pools(point)], cpx_gpus)


VIEW = View("Frontier", "The most tokens that a rack gives at each speed for its users.", _GROUPS, fill)
