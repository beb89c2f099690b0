"""What a change to a block, or the loss of a mechanism, does to tokens a second."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....common.errors import InputError
from ....system_model.commands.estimate import Estimate, estimate
from ....system_model.commands.options import EstimateOptions, SteadyLoad, SweepOptions
from ....system_model.commands.sweep import sweep
from ...command_line import sweep_arguments
from ...report.charts import Bar, bars
from ...report.content import Chart, Section, Tile, does_not_apply, figure, spoken
from ...report.sections.breakdown import breakdown_section
from ...report.sections.frontier import frontier_section
from ..calls import Call
from ..controls import Control, Group
from ..scenario import (
    BLOCKS,
    MECHANISM_SWITCHES,
    SYSTEM,
    WORKLOAD,
    change_arguments,
    layout_controls,
    length_arguments,
    picked,
    system_arguments,
)
from ..screen import Panel, Screen, View
from .frontier import contender, statuses

_SEARCH_DELAY_S = 0.4
_SHOWN_OPERATIONS = 6
_LEAST_SHARE = 1e-4
_COLOURS = {"slower": "#c8553d", "faster": "#0b8a5f"}
_DEPLOYMENT = [
    Control("concurrency", "Requests in flight", "count", str(SteadyLoad.concurrency), limits=(1, 1 << 16)),
    *layout_controls(),
]
_GROUPS = [
    MECHANISM_SWITCHES._replace(is_open=True),
    BLOCKS._replace(is_open=True),
    SYSTEM,
    Group("Workload", WORKLOAD),
    Group("Deployment", _DEPLOYMENT),
]


async def fill(chosen: Mapping[str, Any], screen: Screen) -> None:
    shared = system_arguments(chosen) | length_arguments(chosen) | picked(chosen, *(each.name for each in _DEPLOYMENT))
    changes = change_arguments(chosen)
    changed, shipped = Call(estimate, EstimateOptions, shared | changes), Call(estimate, EstimateOptions, shared)
    if not changes:
        result = await screen.run("Estimating", shipped)
        screen.show(_panels(result, "", [shipped]))
        return
    result, before = await screen.compare("Estimating", changed, shipped)
    panels = _panels(result, before, [changed, shipped])
    screen.show(panels)
    # The search takes seconds and two cores, so it waits while the browser draws and a slider may still be moving.
    screen.progress("Searching the rack's deployments")
    await asyncio.sleep(_SEARCH_DELAY_S)
    screen.show([*panels, await _whole_rack(result, changed, shipped, screen)])


def _panels(result: Estimate, before: Estimate | str, calls: list[Call[Estimate]]) -> list[Panel]:
    """`before` is the estimate for the GPU as shipped, or why there is none, or empty if nothing was changed."""

    def tile(name: str, label: str) -> Tile:
        value, was = getattr(result, name), getattr(before, name, None)
        return Tile(figure(value), label, f"{value / was - 1:+z.1%} from {figure(was)}" if value and was else "")

    lead = (
        f"{result.model} in {result.dtype} on {result.layout} of {result.system}, with {result.concurrency:,} requests."
    )
    if isinstance(before, Estimate):
        ratio = result.tokens_per_s_per_gpu / before.tokens_per_s_per_gpu
        title = f"The changed GPU gives {ratio:.3f} times the tokens/s of the shipped one"
        charts = _moves(result, before)
        lead += "" if before.layout == result.layout else f" The shipped GPU runs on {before.layout}."
    elif before:
        title, charts, lead = "Only the changed GPU runs this", [], f"{lead} The shipped one does not: {before}."
    else:
        title, charts = "Change a block or switch a mechanism off, and these figures follow", []
    if result.time_from:
        shares = result.time_from
        lead += (
            f" Of the TPOT, {shares['rtl']:.0%} comes from the blocks' cycles, {shares['system']:.0%} from memory and "
            f"links, and {shares['fitted']:.0%} from fitted constants."
        )
    tiles = [
        tile("tokens_per_s_per_gpu", "tokens/s per GPU"),
        tile("tokens_per_s_per_user", "tokens/s per user"),
        tile("ttft_ms", "ms TTFT"),
        tile("joules_per_token", "joules per token"),
    ]
    status = f"{result.accuracy} The power is {result.power_status}."
    panels = [Panel("Estimate", Section(title, lead, tiles, charts, notes=result.notes), calls, status)]
    if result.tpot_ms is not None:
        panels.append(Panel("Time", breakdown_section(result, "The same deployment.", []), calls[:1], ""))
    return panels


def _moves(result: Estimate, before: Estimate) -> list[Chart]:
    """For each phase, the operations whose time changed most."""
    charts = []
    for phase, name, total_ms in (("decode", "TPOT", before.tpot_ms), ("prefill", "TTFT", before.ttft_ms)):
        keys = [key for key in before.breakdown | result.breakdown if key.startswith(f"{phase}.")]
        added_ms = {key: result.breakdown.get(key, 0) - before.breakdown.get(key, 0) for key in keys}
        largest = sorted(added_ms.items(), key=lambda each: -abs(each[1]))[:_SHOWN_OPERATIONS]
        rows = [
            Bar(spoken(key.partition(".")[2]), ms, f"{ms:+.3g}", "slower" if ms > 0 else "faster")
            for key, ms in largest
            if total_ms and abs(ms) > _LEAST_SHARE * total_ms
        ]
        if rows:
            charts.append(bars(f"What the change adds to the {name}", rows, _COLOURS, "time, ms"))
    return charts


async def _whole_rack(result: Estimate, changed: Call[Estimate], shipped: Call[Estimate], screen: Screen) -> Panel:
    own, other = (Call(sweep, SweepOptions, sweep_arguments(call.arguments)) for call in (changed, shipped))
    try:
        swept, before = await screen.compare("Searching the rack's deployments, changed and as shipped", own, other)
    except InputError as error:
        return Panel("Whole rack", does_not_apply("One rack or server has no frontier", str(error)), [own], "")
    contenders = [contender(f"{result.system} (changed)", own, swept), contender(result.system, other, before)]
    section = frontier_section(result.model, contenders)
    section = replace(section, lead=f"A changed GPU may be best deployed otherwise. {section.lead}")
    return Panel("Whole rack", section, [own, other], statuses(contenders[0]))


VIEW = View("Blocks", "From a block's cycles to tokens a second.", _GROUPS, fill)
