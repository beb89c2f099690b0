"""What each of Rubin's mechanisms is worth to the best deployment, and to the fastest."""

from collections.abc import Iterator
from dataclasses import replace

from ....common.errors import InputError
from ....system_model.commands.ablate import Ablation, Mechanism, ablate
from ....system_model.hardware.changes import MECHANISMS, is_rubin
from ....system_model.inference.frontier import Point
from ...command_line import estimate_arguments
from ..charts import Bar, bars, system_colour
from ..content import MECHANISM_LABELS, Chart, Section, Table, does_not_apply, figure, spoken
from ..study import Study
from .frontier import deployment_text

_SPARSE = "sparse_attention"
_ABSENT = "Rubin's mechanisms were not priced"
_NOTABLE_SHARE = 0.01
_STARVED_BELOW = 0.99
_LOST = "tokens/s lost without it, %"


def build(study: Study) -> Section:
    if not is_rubin(study.scenario.system):
        return does_not_apply(_ABSENT, f"the GPU of {study.chosen.name} is no Rubin")
    swept = study.chosen.swept
    if not (swept and swept.best):
        return does_not_apply(_ABSENT, study.chosen.why_not)
    best, fastest = swept.best, swept.frontier[0]
    try:
        of_best, of_fastest = (ablate(**estimate_arguments(point, study.chosen.options)) for point in (best, fastest))
    except InputError as error:
        return does_not_apply(_ABSENT, str(error))
    present = [each for each in of_best.mechanisms if each.name not in study.scenario.missing]
    # Throughput ranks them, and not TPOT: a slower prefill starves the decode pool, whose smaller batches run faster.
    lost = {each.name: 1 - 1 / each.throughput_ratio for each in (*present, of_best.together)}
    searched = {name: _searched(study, name, best) for name in lost} if study.options.search else {}
    ranking = {name: share for name, (share, _) in searched.items()} or lost
    ranked = sorted(present, key=lambda each: -ranking[each.name])
    names, together = [each.name for each in ranked], of_best.together.name

    def chart(title: str, shares: dict[str, float], x_title: str) -> Chart:
        rows = [Bar(_label(name), 100 * shares[name], f"{shares[name]:z.1%}") for name in names]
        return bars(title, rows, {"": system_colour(study.chosen.name)}, x_title)

    charts = [chart("The best deployment, kept as it is", lost, _LOST)]
    rows = [_row(study, of_best, best, each) for each in (*ranked, of_best.together)]
    header = ("mechanism", "tokens/s", "TPOT", "TTFT", "note")
    tables = [
        Table(
            "The best deployment: each figure without a mechanism, over that with it",
            header,
            rows,
            (1, 2, 3),
            folded=True,
        )
    ]
    if searched:
        charts.append(chart("The best deployment, searched again without each", ranking, _LOST))
        rows = [(_label(name), f"{1 - searched[name][0]:.3f}", searched[name][1]) for name in (*names, together)]
        header = ("mechanism", "tokens/s", "the best deployment found")
        tables.append(
            Table("The best deployment that a new search finds without each", header, rows, (1,), folded=True)
        )
    notes = list(_notes(study))
    if fastest.tpot_ms is not None and fastest != best:
        added = {each.name: (each.tpot_ratio or 1) - 1 for each in of_fastest.mechanisms}
        speed = f"{figure(fastest.tokens_per_s_per_user)} tokens/s per user"
        charts.append(chart(f"The fastest deployment, at {speed}", added, "TPOT added without it, %"))
        notes.append(f"The fastest deployment is {deployment_text(fastest)}.")
    top, share = _label(names[0]), ranking[names[0]]
    finding = f"The best deployment gains most from {top}: without it, {share:.0%} of the tokens/s are lost"
    return Section(
        finding if share >= _NOTABLE_SHARE else "No single mechanism gives the best deployment 1% of its tokens/s",
        f"Blackwell's mechanisms are put back one at a time, on {deployment_text(best)}. All but 2:4 at once lose "
        f"{lost[together]:.0%} of the tokens/s"
        + (f", or {ranking[together]:.0%} after a new search." if searched else "."),
        charts=charts,
        tables=tables,
        notes=notes,
    )


def _label(name: str) -> str:
    return MECHANISM_LABELS.get(name, spoken(name))


def _row(study: Study, result: Ablation, point: Point, mechanism: Mechanism) -> tuple[str, ...]:
    notes, base, options = [mechanism.note] if mechanism.note else [], result.baseline, study.options
    tpot_ratio = mechanism.tpot_ratio
    if point.prefill_layout and tpot_ratio and tpot_ratio < _STARVED_BELOW:
        notes.append("TPOT falls only because the slower prefill starves the decode pool")
    if mechanism.name != _SPARSE or options.sparse_attention:  # else the deployment is already without it
        if base.ttft_ms * mechanism.ttft_ratio > options.max_ttft_ms:
            notes.append("over the TTFT limit")
        if base.tpot_ms and tpot_ratio and base.tpot_ms * tpot_ratio > options.max_tpot_ms:
            notes.append("over the TPOT limit")
    ratios = (1 / mechanism.throughput_ratio, tpot_ratio, mechanism.ttft_ratio)
    return _label(mechanism.name), *("none" if each is None else f"{each:.3f}" for each in ratios), "; ".join(notes)


def _searched(study: Study, name: str, best: Point) -> tuple[float, str]:
    """The share of the tokens/s that a new search still loses, and what it finds."""
    study.options.progress(f"searching again for {_label(name)}")
    scenario = study.scenario
    if name == _SPARSE:
        inference = replace(scenario.inference, sparse_attention=not scenario.inference.sparse_attention)
        scenario = replace(scenario, inference=inference)
    else:
        scenario = scenario.without([name] if name in MECHANISMS else MECHANISMS)
    found = study.sweep(scenario).best
    if found is None:
        return 1, "none meets the limits"
    ratio = found.tokens_per_s_per_gpu / best.tokens_per_s_per_gpu
    if name == _SPARSE and scenario.inference.sparse_attention:
        return 1 - 1 / ratio, f"with it: {deployment_text(found)}"
    return 1 - ratio, deployment_text(found)


def _notes(study: Study) -> Iterator[str]:
    if missing := study.scenario.missing:
        yield f"--without has taken these away already, so they are left out: {', '.join(map(_label, missing))}."
    if not study.options.sparse_attention:
        yield "2:4 attention is off in this scenario, so its figure compares the scenario with one that turns it on."
    if not study.options.search:
        yield (
            "The deployment keeps its layouts, its pools and its load, even where it then breaks a latency limit. "
            "Another deployment may win back much of a loss, and --search finds the best one without each mechanism."
        )
    yield "The mechanisms overlap, so their losses do not add up. Another scenario ranks them otherwise."
