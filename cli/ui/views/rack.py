"""The rack serving a stream of requests: its pools, their link, and its power."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ....common.errors import InputError
from ....system_model.commands.options import ServeOptions
from ....system_model.commands.serve_trace import UNVALIDATED, Served, serve_trace
from ....system_model.constants.assumed_serving import GPUS_PER_PREFILL_GPU
from ....system_model.hardware.catalog import load_system
from ....system_model.hardware.changes import is_rubin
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
    WITH_CPX,
    WITHOUT_TRACE,
    WORKLOAD,
    change_arguments,
    cpx_beside,
    layout_controls,
    named,
    picked,
    prefills_on_cpx,
    system_arguments,
)
from ..screen import Panel, Screen, View
from ..trays import PoolShape, rack_picture

_RUBIN = "vr-nvl72"
_MOST_REQUESTS = 10_000
_SPLIT = When("prefill", "together", equal=False)
_PREFILL_PLACES = {
    "main": "a pool of the system's own",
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
    call, served = await _serve(chosen, screen)
    if not served.completed:
        raise BadChoice("trace" if "trace" in chosen else "isl", f"all were rejected: {'; '.join(served.rejections)}")
    workload = f"The workload is {served.workload}"
    notes = [str(served.trace), *(note for note in served.notes if note != UNVALIDATED)]
    section = served_section(served, system_colour(served.system), workload, notes)
    on_cpx = prefills_on_cpx(chosen)
    shapes = [
        PoolShape(pool.role, pool.layout.gpus, pool.worker_utilisation, on_cpx and pool.role == "prefill")
        for pool in served.pools
    ]
    cpx_gpus = served.pools[0].gpus if on_cpx else 0
    picture = rack_picture(load_system(served.system), served.gpus - cpx_gpus, shapes, cpx_gpus)
    if chosen["prefill"] != "together" and "prefill_gpus" not in chosen:
        screen.rest("prefill_gpus", served.pools[0].gpus)
    screen.show(
        [
            Panel("Rack", replace(_rack(served), tiles=section.tiles), [call], _status(served, call, on_cpx), picture),
            Panel("Serving", replace(section, tiles=(), charts=[*_course(served), *section.charts]), [], ""),
        ]
    )


async def _serve(chosen: Mapping[str, Any], screen: Screen) -> tuple[Call[Served], Served]:
    arguments = _traffic(chosen) | system_arguments(chosen) | change_arguments(chosen)
    arguments |= picked(chosen, *(control.name for control in _LAYOUTS.all_controls()))
    *earlier, last = (Call(serve_trace, ServeOptions, arguments | pools) for pools in _pool_choices(chosen))
    doing = f"Serving {chosen['requests']:,} requests"
    for call in earlier:
        with suppress(InputError):
            return call, await screen.run(doing, call)
    return last, await screen.run(doing, last)


def _status(served: Served, call: Call[Served], on_cpx: bool) -> str:
    sentences = [UNVALIDATED]
    if on_cpx or is_rubin(load_system(served.system)):
        sentences.append("No Rubin was measured, so its step times are extrapolated.")
    if "assume" in call.arguments:
        sentences.append("A block's figures are assumed.")
    return " ".join([*sentences, f"The power is {served.power_status}."])


def _traffic(chosen: Mapping[str, Any]) -> dict[str, Any]:
    if "trace" in chosen:
        return {"trace": chosen["trace"], "limit": chosen["requests"]} | picked(chosen, "speedup")
    return {"trace": "poisson:" + ",".join(f"{name}={chosen[name]}" for name in ("rate", "requests", "isl", "osl"))}


def _pool_choices(chosen: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The pools to try, in order."""
    name, prefill_gpus = chosen["system"], chosen.get("prefill_gpus")
    gpus = chosen.get("gpus", load_system(name).parts.rack.gpus)
    if chosen["prefill"] == "together":
        return [{"gpus": gpus}]
    link = picked(chosen, "kv_link", "kv_link_gb_per_s")
    if prefills_on_cpx(chosen):  # only Vera Rubin has room for them in its trays, so others reach them over the network
        where = "system" if name in (_RUBIN, WITH_CPX) else "prefill_system"
        return [{where: WITH_CPX, "prefill_gpus": prefill_gpus or cpx_beside(gpus), "decode_gpus": gpus} | link]
    if (prefill_gpus or 1) >= gpus:
        raise BadChoice("prefill_gpus" if prefill_gpus else "gpus", f"of {gpus} GPUs, this leaves none to decode")
    # In a server, a large model may not fit the usual share, and still fit half of the GPUs.
    sizes = [prefill_gpus] if prefill_gpus else dict.fromkeys([max(1, gpus // GPUS_PER_PREFILL_GPU), gpus // 2])
    return [picked(chosen, "gpus") | {"prefill_gpus": size} | link for size in sizes]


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
