"""Latency and power while serving a stream of requests."""

from collections.abc import Sequence
from pathlib import Path

from ....common.errors import InputError
from ....system_model.commands.serve_trace import Served, serve_trace
from ..charts import GREY, Bar, Series, bars, lines, system_colour
from ..content import Chart, Section, Table, Tile, does_not_apply, figure, spoken
from ..study import Study

_LOAD = 0.6
_ARRIVALS_S = 60
_FEWEST_REQUESTS, _MOST_REQUESTS = 50, 5000  # the most keeps the simulation to a few seconds
_ABSENT = "No requests were served"
_COLUMNS = ("mean", "p50", "p90", "p99", "max")


def build(study: Study) -> Section:
    options = {name: value for name, value in study.chosen.options.items() if name not in ("isl", "osl")}
    options |= vars(study.trace_options)
    swept = study.chosen.swept
    if study.trace is not None:  # what is wrong with a user's trace is bad input
        served = serve_trace(study.trace, **options)
        return _section(study, served, f"The workload is {Path(study.trace).name}", str(served.trace))
    if not (swept and swept.best):
        return does_not_apply(_ABSENT, study.chosen.why_not)
    rate = float(f"{_LOAD * swept.best.tokens_per_s_per_gpu * swept.gpus / study.osl:.3g}")
    requests = min(max(round(rate * _ARRIVALS_S), _FEWEST_REQUESTS), _MOST_REQUESTS)
    generator = f"poisson:rate={rate:g},requests={requests},isl={study.isl},osl={study.osl}"
    if swept.best.prefill_layout is None:  # else a system with prefill GPUs would be split, and fall short of that peak
        options["gpus"] = study.hardware.parts.rack.gpus
    try:
        served = serve_trace(generator, **options)
    except InputError as error:
        return does_not_apply(_ABSENT, str(error))
    gpus = f" --gpus {options['gpus']}" if "gpus" in options else ""
    workload = f"Poisson arrivals of {rate:,g} requests/s, which is {_LOAD:.0%} of the frontier's peak"
    return _section(study, served, workload, f"For serve-trace: {generator}{gpus}")


def _section(study: Study, served: Served, workload: str, *notes: str) -> Section:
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
