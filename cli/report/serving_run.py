"""The report's run of `serve-trace`: the scenario's options as that command takes them, and a load to serve."""

from dataclasses import fields
from itertools import accumulate
from math import ceil, inf
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from ...common.csv_file import write_csv
from ...common.files import PathLike
from ...system_model.commands.options import LengthOptions, ServeOptions
from ...system_model.commands.serve_trace import Served, serve_trace
from ...system_model.commands.sweep import SweepResult
from ...system_model.constants.assumed_serving import GPUS_PER_PREFILL_GPU
from ...system_model.forward.layout import degrees_of
from ...system_model.inference.frontier import Point
from ...system_model.workloads.length_mix import cut
from ...system_model.workloads.trace_options import TraceOptions
from ...system_model.workloads.traces import read_lengths
from ..command_line import command_line
from .scenario_text import forwardable, no_effect_notes
from .study import Study

_LOAD = 0.6
_ARRIVALS_S = 60
_FEWEST_REQUESTS, _MOST_REQUESTS = 50, 5000  # the most keeps the simulation to a few seconds
_CANNOT_PREFILL = (
    "The best deployment prefills on the main GPUs, which serve-trace cannot do in a rack that has GPUs for prefill."
)
_LENGTHS = {each.name for each in fields(LengthOptions)}
_TRANSLATED = {"mode", "max_draft_tokens"}
"""`serve-trace` has no such options. They act through the pools and the draft's length that it is given."""


def serve_users_trace(study: Study, trace: PathLike) -> tuple[Served, list[str]]:
    """Its lengths are not those that the frontier was searched for, so `serve-trace` chooses the layouts."""
    options, swept = study.options, study.chosen.swept
    best = swept.best if swept else None
    arguments = _shared(study, best) | _pools(study, best)
    served = serve_trace(trace, **arguments)
    read = {*arguments, *_TRANSLATED, "max_ttft_ms", "max_tpot_ms"}
    if options.mode == "aggregated":
        read.discard("prefill_cp")
    if best is None:
        read.discard("max_draft_tokens")
    notes = [str(served.trace), *no_effect_notes(study.sweep_options, read)]
    if best and options.max_draft_tokens is not None:
        notes.append(f"A step drafts {best.draft_tokens} tokens, as on the best deployment.")
    return served, notes


def serve_steady_load(study: Study, swept: SweepResult) -> tuple[Served, str, list[str]]:
    """The run on the best deployment, its workload in words, and notes."""
    notes = no_effect_notes(study.sweep_options, {*ServeOptions.__dataclass_fields__, *_TRANSLATED, *_LENGTHS})
    best = swept.frontier[-1]
    point = next((each for each in reversed(swept.frontier) if _deployment(study, each)), best)
    deployment = _deployment(study, point)
    if deployment is None:
        notes.append(f"{_CANNOT_PREFILL} This run prefills on the others alone, which may be too few for its load.")
    elif point is not best:
        notes.append(f"{_CANNOT_PREFILL} This run is on the frontier's best deployment that does not.")
    arguments = _shared(study, point) | (deployment or _pools(study, point))
    rate = float(f"{_LOAD * point.tokens_per_s_per_gpu * swept.gpus / study.requests.osl:.3g}")
    count = min(max(round(rate * _ARRIVALS_S), _FEWEST_REQUESTS), _MOST_REQUESTS)
    whose = "the best" if point is best else "this"
    workload = f"Poisson arrivals of {rate:,g} requests/s, which is {_LOAD:.0%} of {whose} deployment's throughput"
    if study.options.lengths is None:
        trace = _generator(study, rate, count)
        served = serve_trace(trace, **arguments)
        notes.append(f"This run is {_command(trace, arguments)}")
        return served, workload, notes
    with TemporaryDirectory() as folder:
        trace = Path(folder, "arrivals.csv")
        _write_arrivals(trace, study, study.options.lengths, rate, count)
        served = serve_trace(trace, **arguments)
    notes.append(f"Each request's lengths are drawn from {Path(study.options.lengths).name}, with a fixed seed.")
    return served, workload, notes


def _shared(study: Study, best: Point | None) -> dict[str, Any]:
    """Every option that `sweep` and `serve-trace` both have. Without a limit, goodput keeps that command's own."""
    known = ServeOptions.__dataclass_fields__
    arguments = {name: value for name, value in study.sweep_options.items() if name in known and value != inf}
    if study.options.mode == "aggregated":  # it would ask for a second pool
        del arguments["prefill_cp"]
    if best:
        arguments["draft_tokens"] = best.draft_tokens
    return arguments | vars(study.options.group(TraceOptions))


def _deployment(study: Study, best: Point) -> dict[str, Any] | None:
    """None if `serve-trace` cannot run it."""
    decode_gpus = best.workers * best.layout.gpus
    max_batch = max(ServeOptions.max_batch, ceil(best.concurrency / best.layout.attn_dp))
    arguments: dict[str, Any] = degrees_of(best.layout) | {"max_batch": max_batch}
    if best.prefill_layout is None:
        return arguments | {"gpus": decode_gpus, "prefill_cp": None}
    if study.scenario.system.parts.prefill_gpu and best.prefill_on != "cpx":
        return None
    pools = {"gpus": None, "prefill_gpus": best.prefill_workers * best.prefill_layout.gpus, "decode_gpus": decode_gpus}
    return arguments | degrees_of(best.prefill_layout, "prefill_") | pools


def _pools(study: Study, best: Point | None) -> dict[str, Any]:
    """The pools that `mode` and `gpus` ask for."""
    mode, rack = study.options.mode, study.scenario.system.parts.rack
    gpus = study.options.gpus or rack.gpus
    if mode == "aggregated":
        return {"gpus": gpus}
    if prefill_gpus := rack.prefill_gpus_beside(gpus):
        return {"prefill_gpus": prefill_gpus, "decode_gpus": gpus}
    if mode == "both":
        return {}
    if best and best.prefill_layout:
        return {"prefill_gpus": best.prefill_workers * best.prefill_layout.gpus}
    return {"prefill_gpus": max(gpus // GPUS_PER_PREFILL_GPU, 1)}


def _generator(study: Study, rate: float, count: int) -> str:
    options, summary = study.options, study.requests.summary
    settings = {"rate": f"{rate:g}", "requests": count, "isl": options.isl, "osl": options.osl}
    if summary:
        settings |= {"isl_cv": options.isl_cv, "osl_cv": options.osl_cv, "max_length": summary.max_length}
    return "poisson:" + ",".join(f"{name}={value}" for name, value in settings.items() if value)


def _write_arrivals(path: Path, study: Study, lengths: PathLike, rate: float, count: int) -> None:
    """No generator takes its lengths from a file."""
    random, summary = Random(0), study.requests.summary
    max_length = (summary and summary.max_length) or inf
    drawn = random.choices([pair for pair in read_lengths(lengths)[0] if all(pair)], k=count)
    times_s = accumulate(random.expovariate(rate) for _ in drawn)
    rows = ((f"{at_s:.9f}", *map(int, cut(*pair, max_length))) for at_s, pair in zip(times_s, drawn, strict=True))
    write_csv(path, ["arrival_s", "input_tokens", "output_tokens"], rows)


def _command(trace: str, arguments: dict[str, Any]) -> str:
    shown = {name: forwardable(value) for name, value in arguments.items() if value not in (None, [])}
    return command_line("serve-trace", ServeOptions, {"trace": trace, **shown})
