"""The rack serving a stream of requests: its pools, their link, and its power."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....system_model.commands.options import ServeOptions
from ....system_model.commands.serve_trace import UNVALIDATED, Served, serve_trace
from ....system_model.constants.assumed_serving import GPUS_PER_PREFILL_GPU
from ....system_model.hardware.catalog import load_system
from ....system_model.serving.settings import KV_LINKS
from ...report.charts import Series, lines, system_colour
from ...report.content import Chart, Section, Table, figure
from ...report.sections.serving import served_section
from ..calls import Call
from ..controls import BadChoice, Control, Group, When
from ..scenario import (
    BLOCKS,
    MECHANISM_SWITCHES,
    MOST_GPUS,
    SYSTEM,
    WITHOUT_TRACE,
    WORKLOAD,
    change_arguments,
    layout_controls,
    named,
    picked,
    system_arguments,
)
from ..screen import Panel, Screen, View
from ..trays import PoolShape, rack_picture

_RUBIN, _WITH_CPX = "vr-nvl72", "vr-nvl144-cpx"
_MOST_REQUESTS = 10_000
_SPLIT = When("prefill", "together", equal=False)
_PREFILL_PLACES = {
    "main": "a pool of the rack's GPUs",
    "cpx": "a pool of Rubin CPX",
    "together": "the GPUs that decode",
}
_LAYOUTS = Group(
    "Workers' layouts",
    [],
    [Group("Decode", layout_controls()), Group("Prefill", layout_controls("prefill_", _SPLIT))],
    is_open=False,
    note="A layout that is left open is chosen again for each run. Fix it to see one change alone.",
)
_GROUPS = [
    Group(
        "Pools",
        [
            Control("prefill", "Prefill on", "select", "main", _PREFILL_PLACES),
            Control("gpus", "GPUs, without CPX", "count", limits=(1, MOST_GPUS), placeholder="one rack"),
            Control(
                "prefill_gpus", "GPUs that prefill", "count",
                limits=(1, 2 * MOST_GPUS), placeholder="chosen", slider="linear", when=_SPLIT,
            ),
            Control("kv_link", "The KV cache crosses", "select", "auto", named(KV_LINKS), when=_SPLIT),
            Control(
                "kv_link_gb_per_s", "Its GB/s a GPU", "amount",
                limits=(0.01, 10**6), placeholder="the system's", when=_SPLIT,
            ),
        ],
    ),
    SYSTEM,
    Group(
        "Workload",
        [
            Control("requests", "Requests", "count", "1500", limits=(1, _MOST_REQUESTS)),
            Control("rate", "Arrivals a second", "amount", "200", limits=(0.01, 10**6), when=WITHOUT_TRACE),
            *WORKLOAD,
            Control(
                "speedup", "Speed the trace up by", "amount",
                limits=(0.01, 10**6), placeholder="1", when=WITHOUT_TRACE._replace(equal=False),
            ),
        ],
    ),
    _LAYOUTS,
    MECHANISM_SWITCHES,
    BLOCKS,
]  # fmt: skip


async def fill(chosen: Mapping[str, Any], screen: Screen) -> None:
    arguments = _traffic(chosen) | system_arguments(chosen) | _pools(chosen) | change_arguments(chosen)
    arguments |= picked(chosen, *(control.name for control in _LAYOUTS.all_controls()))
    call = Call(serve_trace, ServeOptions, arguments)
    served = await screen.run(f"Serving {chosen['requests']:,} requests", call)
    if not served.completed:
        raise BadChoice("trace" if "trace" in chosen else "isl", f"all were rejected: {'; '.join(served.rejections)}")
    workload = f"The workload is {served.workload}"
    notes = [str(served.trace), *(note for note in served.notes if note != UNVALIDATED)]
    section = served_section(served, system_colour(served.system), workload, notes)
    on_cpx = chosen["prefill"] == "cpx"
    shapes = [
        PoolShape(pool.role, pool.layout.gpus, pool.worker_utilisation, on_cpx and pool.role == "prefill")
        for pool in served.pools
    ]
    cpx_gpus = served.pools[0].gpus if on_cpx else 0
    picture = rack_picture(load_system(served.system), served.gpus - cpx_gpus, shapes, cpx_gpus)
    if chosen["prefill"] != "together" and "prefill_gpus" not in chosen:
        screen.rest("prefill_gpus", served.pools[0].gpus)
    status = f"{UNVALIDATED} The power is {served.power_status}."
    screen.show(
        [
            Panel("Rack", replace(_rack(served), tiles=section.tiles), [call], status, picture),
            Panel("Serving", replace(section, tiles=(), charts=[*_course(served), *section.charts]), [], ""),
        ]
    )


def _traffic(chosen: Mapping[str, Any]) -> dict[str, Any]:
    if "trace" in chosen:
        return {"trace": chosen["trace"], "limit": chosen["requests"]} | picked(chosen, "speedup")
    return {"trace": "poisson:" + ",".join(f"{name}={chosen[name]}" for name in ("rate", "requests", "isl", "osl"))}


def _pools(chosen: Mapping[str, Any]) -> dict[str, Any]:
    name, place = chosen["system"], chosen["prefill"]
    gpus = chosen.get("gpus", load_system(name).parts.rack.gpus)
    if place == "together":
        return {"gpus": gpus}
    link = picked(chosen, "kv_link", "kv_link_gb_per_s")
    if place == "cpx":  # only Vera Rubin has room for them in its trays, so others reach them over the network
        where = "system" if name in (_RUBIN, _WITH_CPX) else "prefill_system"
        return {where: _WITH_CPX, "decode_gpus": gpus} | picked(chosen, "prefill_gpus") | link
    if name == _WITH_CPX:
        raise BadChoice("prefill", f"{name} prefills on its CPX; choose those, or {_RUBIN} for a pool of Rubin GPUs")
    return {"prefill_gpus": max(1, gpus // GPUS_PER_PREFILL_GPU)} | picked(chosen, "gpus", "prefill_gpus") | link


def _rack(served: Served) -> Section:
    rows = [
        (
            pool.role,
            f"{pool.gpus:,} {pool.gpu}",
            f"{pool.workers} x {pool.layout}",
            *(f"{share:.0%}" for share in (pool.utilisation, pool.peak_kv_share, pool.mean_clock_share)),
        )
        for pool in served.pools
    ]
    link = f" The KV cache crosses {served.kv_link}." if served.kv_link else ""
    return Section(
        f"{served.gpus:,} GPUs serve {figure(served.tokens_per_s)} tokens/s",
        f"{served.model} in {served.dtype} on {served.system}.{link}",
        tables=[Table("Pools", ("pool", "GPUs", "workers", "busy", "peak KV", "clock"), rows, (3, 4, 5))],
    )


def _course(served: Served) -> list[Chart]:
    charts = []
    for name, title, unit in (
        ("ttft_ms", "Median TTFT during the run", "ms"),
        ("tpot_ms", "Median TPOT during the run", "ms"),
        ("joules_per_token", "Joules per token during the run", "joules"),
    ):
        known = [each for each in served.intervals if getattr(each, name) is not None]
        values = [getattr(each, name) for each in known]
        if known:
            series = Series(served.system, system_colour(served.system), [each.end_s for each in known], values)
            charts.append(lines(title, [series], "time, s", unit))
    return charts


VIEW = View("Rack", "One rack serving a stream of requests, event by event.", _GROUPS, fill)
