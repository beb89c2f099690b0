"""Latency and power while serving a stream of requests."""

from collections.abc import Sequence
from pathlib import Path

from ....common.errors import InputError
from ....system_model.commands.serve_trace import Served
from ..charts import GREY, Bar, Series, bars, lines, system_colour
from ..content import Chart, Section, Table, Tile, does_not_apply, figure, spoken
from ..serving_run import serve_steady_load, serve_users_trace
from ..study import Study

_ABSENT = "No requests were served"
_COLUMNS = ("mean", "p50", "p90", "p99", "max")


def build(study: Study) -> Section:
    swept, trace = study.chosen.swept, study.options.trace
    if trace is not None:  # what is wrong with a user's trace is bad input
        served, notes = serve_users_trace(study, trace)
        workload = f"The workload is {Path(trace).name}"
    elif swept:
        try:
            served, workload, notes = serve_steady_load(study, swept)
        except InputError as error:
            return does_not_apply(_ABSENT, str(error))
    else:
        return does_not_apply(_ABSENT, study.chosen.why_not)
    colour = system_colour(study.chosen.name)
    return served_section(served, colour, workload, [*notes, *study.apart_from_summary(served.notes)])


def served_section(served: Served, colour: str, workload: str, notes: Sequence[str]) -> Section:
    """`workload` is the lead's first sentence, without its full stop."""
    rejections = [f"Rejected {count:,}: {reason}" for reason, count in served.rejections.items()]
    if not served.completed:
        return does_not_apply(_ABSENT, "; ".join(rejections))
    good, power = served.goodput, served.power
    share = "All" if good.share == 1 else f"{min(good.share, 0.999):.1%} of"
    pools = " feeding ".join(f"{pool.workers} x {pool.layout}" for pool in served.pools)
    latencies = {"TTFT": served.ttft_ms, "TPOT": served.tpot_ms, "end to end": served.end_to_end_ms}
    rows = [(name, *(figure(getattr(each, column)) for column in _COLUMNS)) for name, each in latencies.items()]
    parts = sorted(((joules, name) for name, joules in power.joules_by_part.items() if joules), reverse=True)
    draws = [(spoken(name).replace("gpu", "GPU"), joules / served.duration_s / 1e3) for joules, name in parts]
    return Section(
        f"{share} requests meet {good.max_ttft_ms:,g} ms to the first token and "
        f"{good.max_tpot_ms:,g} ms for each later one",
        f"{workload}. {served.completed:,} of {served.requests:,} requests complete in {figure(served.duration_s)} "
        f"simulated seconds, on {pools}.",
        tiles=[
            Tile(figure(served.ttft_ms.p50), "ms median TTFT", f"p99 {figure(served.ttft_ms.p99)} ms"),
            Tile(figure(served.tpot_ms.p50), "ms median TPOT", f"p99 {figure(served.tpot_ms.p99)} ms"),
            Tile(
                figure(power.mean_kw), "kW mean power", f"peak {figure(power.peak_kw)}, rated {figure(power.rated_kw)}"
            ),
            Tile(figure(served.joules_per_token), "joules per token", "over the whole run"),
        ],
        charts=[
            _power_chart(served, colour),
            bars("Mean power by part", [Bar(n, kw, figure(kw)) for n, kw in draws], {"": colour}, "power, kW"),
        ],
        tables=[
            Table("Latency, ms", ("", *_COLUMNS), rows, range(1, 6)),
            Table("Mean power by part", ("part", "kW"), [(n, figure(kw)) for n, kw in draws], (1,), folded=True),
        ],
        notes=[
            *rejections,
            "The run starts empty and ends drained, so a short one shows lower latency and more joules per token "
            "than a steady load would.",
            *notes,
        ],
    )


def _power_chart(served: Served, colour: str) -> Chart:
    trace = served.power.trace
    seconds = [trace.sample_s * (n + 0.5) for n in range(len(trace.load_w))]
    series = [
        Series("load", GREY, seconds, [watts / 1e3 for watts in trace.load_w]),
        Series("from the grid, smoothed by stored energy", colour, seconds, [watts / 1e3 for watts in trace.grid_w]),
    ]
    return lines("Power at the wall", series, "time, s", "power, kW")
