"""Where a step's time goes at the frontier's peak, and what bounds each operation."""

from collections.abc import Sequence

from ....system_model.commands.estimate import NO_TPOT, Estimate
from ....system_model.inference.time_sources import FITTED_PARTS
from ..charts import GREY, Bar, bars
from ..content import Chart, Section, Table, does_not_apply, figure, spoken
from ..study import Study
from .frontier import deployment_text

_SHOWN = 8
_WAIT, _FITTED, _LINK, _REST = "wait", "fitted", "link", "mixed"
# Apart from the systems' colours.
_COLOURS = {
    "memory": "#34506e",
    "tensor": "#c8553d",
    _LINK: "#d9b23a",
    "host": "#9a86b8",
    "other unit": "#6fb1b8",
    _FITTED: "#c9a28b",
    _WAIT: GREY,
    _REST: "#cfd5dd",
}


def build(study: Study) -> Section:
    swept = study.chosen.swept
    if not (swept and swept.best and swept.best_estimate):
        return does_not_apply("There is no step to break down", study.chosen.why_not)
    lead = f"At the peak of {study.chosen.name}'s frontier: {deployment_text(swept.best)}."
    return breakdown_section(swept.best_estimate, lead, study.apart_from_summary(swept.best_estimate.notes))


def breakdown_section(result: Estimate, lead: str, notes: Sequence[str]) -> Section:
    """`lead` says, in whole sentences, which deployment this is."""
    if result.tpot_ms is None:
        return does_not_apply("There is no decode step to break down", NO_TPOT.removesuffix("."))
    decode, prefill = (_operations(result, phase) for phase in ("decode", "prefill"))
    slowest = decode[0]
    bound = result.bounds.get(f"decode.{slowest[0]}")
    rows = [
        (phase, spoken(name), _bound(result, phase, name), figure(ms), f"{ms / total_ms:.1%}")
        for phase, operations, total_ms in (("decode", decode, result.tpot_ms), ("prefill", prefill, result.ttft_ms))
        for name, ms in operations
    ]
    # At the peak the queue can dwarf every operation, so the chart leaves it to the title.
    queue_ms, working = result.breakdown.get("prefill.queue", 0), [each for each in prefill if each[0] != "queue"]
    queued = f", after {figure(queue_ms)} ms in the queue" if queue_ms else ""
    return Section(
        f"{slowest[1] / result.tpot_ms:.0%} of a decode step goes to {spoken(slowest[0])}"
        + (f", bound by {bound}" if bound else ""),
        f"{lead} Colours show the bounds.",
        charts=[
            _chart(f"Decode: {figure(result.tpot_ms)} ms for each token", result, "decode", decode),
            _chart(f"Prefill: {figure(result.ttft_ms - queue_ms)} ms{queued}", result, "prefill", working),
        ],
        tables=[Table("Every operation", ("phase", "operation", "bound", "ms", "share"), rows, (3, 4), folded=True)],
        notes=[str(result.accuracy), *notes],
    )


def _operations(result: Estimate, phase: str) -> list[tuple[str, float]]:
    named = [(key.partition(".")[2], ms) for key, ms in result.breakdown.items() if key.startswith(f"{phase}.")]
    return sorted(named, key=lambda each: -each[1])


def _bound(result: Estimate, phase: str, name: str) -> str:
    return result.bounds.get(f"{phase}.{name}", _FITTED if name in FITTED_PARTS else _WAIT)


def _kind(bound: str) -> str:
    if bound in _COLOURS:
        return bound
    return _LINK if any(link in bound for link in ("nvlink", "network", "pcie", "c2c")) else "other unit"


def _chart(title: str, result: Estimate, phase: str, operations: list[tuple[str, float]]) -> Chart:
    rows = [Bar(spoken(name), ms, figure(ms), _kind(_bound(result, phase, name))) for name, ms in operations[:_SHOWN]]
    if rest := [ms for _, ms in operations[_SHOWN:]]:
        rows.append(Bar(f"{len(rest)} others", sum(rest), figure(sum(rest)), _REST))
    return bars(title, rows, _COLOURS, "time, ms")
