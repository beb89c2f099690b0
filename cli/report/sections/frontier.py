"""Throughput and energy against a user's speed, for the chosen system and for Rubin and Blackwell."""

from collections.abc import Sequence
from dataclasses import replace

from ....system_model.commands.estimate import NO_TPOT
from ....system_model.inference.frontier import Point
from ..charts import Series, lines, system_colour
from ..content import Section, Table, does_not_apply, figure
from ..scenario_text import gpus_text, limits_text
from ..study import Contender, Study

_SPEEDS = (25, 50, 100, 150)
_PER_USER = "tokens/s per user"
_SEARCHED = {
    "both": "layouts, batch sizes and pool splits",
    "aggregated": "layouts and batch sizes of one pool",
    "disaggregated": "layouts, batch sizes and splits of two pools",
}
_POINT_HEADER = ("deployment", _PER_USER, "tokens/s per GPU", "tokens per joule", "TTFT ms")


def build(study: Study) -> Section:
    chosen, notes = study.chosen, []
    if chosen.swept and chosen.swept.best_estimate:  # the breakdown has the estimate's notes
        explained = chosen.swept.best_estimate.notes
        notes = study.apart_from_summary(note for note in chosen.swept.notes if note not in explained)
    return frontier_section(study.model_name, [replace(chosen, notes=notes), *study.rivals])


def frontier_section(model_name: str, contenders: Sequence[Contender]) -> Section:
    """The first contender is the chosen one. A chart has a series for each that has a frontier, in their order."""
    if any(each.swept and each.swept.best and each.swept.best.tpot_ms is None for each in contenders):
        return does_not_apply("There is no speed for a user to plot", NO_TPOT.removesuffix("."))
    throughput, energy, overview, details, notes = [], [], [], [], []
    for each in contenders:
        notes += each.notes
        if each.swept is None:
            notes.append(f"{each.name} is left out: {each.why_not}.")
            continue
        points, label, colour = each.swept.frontier, f"{each.name}, {each.swept.dtype}", system_colour(each.name)
        speeds, rates = [_speed(p) for p in points], [p.tokens_per_s_per_gpu for p in points]
        per_joule = [p.tokens_per_joule for p in points]
        layouts = [deployment_text(point) for point in points]
        throughput.append(Series(label, colour, speeds, rates, layouts))
        energy.append(Series(label, colour, speeds, per_joule, layouts))
        at_speeds = (figure(_best_rate(points, speed)) for speed in (0, *_SPEEDS))
        overview.append((label, f"{each.swept.gpus:,}", *at_speeds, figure(max(per_joule))))
        columns = (map(figure, column) for column in (speeds, rates, per_joule, [p.ttft_ms for p in points]))
        rows = list(zip(layouts, *columns, strict=True))
        details.append(Table(f"Every point of {each.name}", _POINT_HEADER, rows, range(1, 5), folded=True))
    if not throughput:
        return replace(does_not_apply("No system has a frontier", contenders[0].why_not), notes=notes)
    header = ("system", "GPUs", "peak", *(f"{speed}+ per user" for speed in _SPEEDS), "most tokens per joule")
    options = contenders[0].options
    searched = _SEARCHED[options.get("mode", "both")]
    return Section(
        _finding(model_name, *contenders),
        f"Each line joins the best {searched} on {gpus_text(options)}, {limits_text(options)}.",
        charts=[
            lines("Throughput against a user's speed", throughput, _PER_USER, "tokens/s per GPU"),
            lines("Efficiency of the same deployments", energy, _PER_USER, "tokens per joule"),
        ],
        tables=[Table("Tokens/s per GPU, by the speed that a user keeps", header, overview, range(1, 8)), *details],
        notes=[
            *notes,
            "Tokens per joule are at the wall, and count only the GPUs that a deployment uses.",
        ],
    )


def deployment_text(point: Point) -> str:
    decoders = f"{point.workers} x {point.layout} with {point.concurrency:,} in flight on each"
    if point.draft_tokens:
        decoders += f", drafting {point.draft_tokens}"
    if point.prefill_layout is None:
        return decoders
    prefillers = f"{point.prefill_workers} x {point.prefill_layout}" + (" of CPX" if point.prefill_on != "main" else "")
    if point.main_prefill_layout:
        prefillers += f" and {point.main_prefill_workers} x {point.main_prefill_layout}"
    return f"{prefillers} feeding {decoders}"


def _speed(point: Point) -> float:
    return 1e3 / point.latency_ms


def _best_rate(points: list[Point], speed: float) -> float | None:
    return max((point.tokens_per_s_per_gpu for point in points if _speed(point) >= speed), default=None)


def _peak(contender: Contender) -> float | None:
    return _best_rate(contender.swept.frontier, 0) if contender.swept else None


def _finding(model_name: str, chosen: Contender, *rivals: Contender) -> str:
    name, peak = chosen.name, _peak(chosen)
    if peak is None:
        return f"Other systems run {model_name} in this scenario, and {name} does not"
    for rival in rivals:
        if other := _peak(rival):
            return f"{name} peaks at {peak / other:.2f} times the tokens/s per GPU of {rival.name}"
    return f"Of these systems, only {name} runs {model_name} in this scenario"
