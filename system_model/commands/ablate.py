"""`ablate`: what each of Rubin's mechanisms is worth, found by putting Blackwell's back one at a time."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ...common.errors import InputError
from ...common.options import keyword_front
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm
from ..hardware.changes import MECHANISMS, is_rubin
from ..inference.frontier import Point
from .estimate import Estimate, estimate_scenario
from .lengths import Requests, requests_of
from .options import AblateOptions, SearchOptions, SweepOptions
from .scenario import Scenario
from .sweep import sweep_scenario

_NEGLIGIBLE = 0.01


@dataclass(frozen=True)
class Mechanism:
    """One mechanism's worth. A ratio above 1 means that it helps."""

    name: str
    ttft_ratio: float
    """The TTFT without the mechanism, over the TTFT with it."""
    tpot_ratio: float | None
    """The same for the TPOT. It is None for requests of one output token."""
    note: str
    throughput_ratio: float = 1.0
    """The deployment's tokens per second with the mechanism, over those without it."""
    best_throughput_ratio: float | None = None
    """The same for the best deployment of each. It needs `search`, and a deployment within the limits both ways."""
    best_without: Point | None = None
    """With `search`, the best deployment without the mechanism."""


@dataclass(frozen=True)
class Ablation(Result):
    """What each of Rubin's mechanisms is worth to one deployment."""

    mechanisms: list[Mechanism]
    together: Mechanism
    """All mechanisms but 2:4 attention, taken away at once. They overlap, so this is not the product of the ratios."""
    baseline: Estimate
    """The estimate with every mechanism in place."""
    unused: list[str]
    """The blocks file's figures that differ from the shipped ones, and can change no answer."""
    best: Point | None = None
    """With `search`, the baseline's best deployment within the limits."""

    def to_rows(self) -> list[FlatRow]:
        """A row for each of `mechanisms` and a last one for `together`, after the baseline's model and system."""
        scenario = self.baseline._figures("model", "system", "dtype", "isl", "osl", "accuracy.status")
        return [scenario | row_of(mechanism) for mechanism in (*self.mechanisms, self.together)]

    def _short_form(self) -> ShortForm:
        baseline = self.baseline._with_notes()
        figures = self._figures("baseline.ttft_ms", "baseline.tpot_ms", "baseline.tokens_per_s_per_gpu")
        columns = ("name", "ttft_ratio", "tpot_ratio", "throughput_ratio", "best_throughput_ratio", "note")
        title = f"What each mechanism is worth to {baseline.title}"
        return ShortForm(title, figures, self.to_rows(), columns, baseline.status, baseline.notes)


class _Outcome(NamedTuple):
    estimate: Estimate
    best: Point | None


@keyword_front(AblateOptions)
def ablate(options: AblateOptions) -> Ablation:
    """What each of Rubin's mechanisms is worth to this `estimate`. The layout, the SMs and the clock stay.

    With `search`, the deployment with the most tokens per GPU is also found with and without each, as `sweep` does.
    """
    search = options.group(SearchOptions)
    if not options.search and (
        given := [f"--{name}" for name, x in vars(search).items() if x != getattr(SearchOptions, name)]
    ):
        raise InputError(f"{' and '.join(given).replace('_', '-')} would have no effect without --search")
    scenario = Scenario.load(options)
    requests = requests_of(options, scenario.model)
    with scenario.noting_refusals(requests.longest):
        return _ablate(scenario, options, requests)


def _ablate(scenario: Scenario, options: AblateOptions, requests: Requests) -> Ablation:
    if not is_rubin(scenario.system):
        raise InputError(f"ablate takes Rubin's mechanisms away, and {scenario.system.name}'s GPU is no Rubin")
    searching = SweepOptions(model=options.model, **vars(options.group(SearchOptions)))

    def outcome(of: Scenario) -> _Outcome:
        estimate = estimate_scenario(of, options, requests)
        return _Outcome(estimate, sweep_scenario(of, searching, requests).best if options.search else None)

    baseline = outcome(scenario)
    if options.search and baseline.best is None:
        raise InputError("no deployment meets the limits, so there is no best one to take mechanisms from")

    def without(name: str, mechanisms: list[str]) -> Mechanism:
        if name in scenario.missing:
            return replace(_compare(name, baseline, baseline), note="--without has taken it away already")
        return _compare(name, outcome(scenario.without(mechanisms)), baseline)

    is_sparse = scenario.inference.sparse_attention
    other = outcome(replace(scenario, inference=replace(scenario.inference, sparse_attention=not is_sparse)))
    dense, sparse = (other, baseline) if is_sparse else (baseline, other)
    state = "it is on" if is_sparse else "it is off in every other row"
    names = list(MECHANISMS)
    mechanisms = [without(name, [name]) for name in names]
    mechanisms.insert(names.index("exp_rate") + 1, _compare("sparse_attention", dense, sparse, f"lossy; {state}"))
    together = without("all_but_sparse_attention", names)
    return Ablation(mechanisms, together, baseline.estimate, baseline.estimate.unused, baseline.best)


def _compare(name: str, without: _Outcome, with_it: _Outcome, note: str = "") -> Mechanism:
    slower, faster = without.estimate, with_it.estimate
    ttft_ratio = slower.ttft_ms / faster.ttft_ms
    tpot_ratio = slower.tpot_ms / faster.tpot_ms if slower.tpot_ms and faster.tpot_ms else None
    throughput_ratio, best_ratio = faster.tokens_per_s_per_gpu / slower.tokens_per_s_per_gpu, None
    notes = [note] if note else []
    if with_it.best and without.best:
        best_ratio = with_it.best.tokens_per_s_per_gpu / without.best.tokens_per_s_per_gpu
    elif with_it.best:
        notes.append("without it, no deployment meets the limits")
    ratios = (ttft_ratio, tpot_ratio or 1, throughput_ratio, best_ratio or 1)
    if max(abs(ratio - 1) for ratio in ratios) < _NEGLIGIBLE and bool(with_it.best) == bool(without.best):
        notes.insert(0, "worth nearly nothing here")
    return Mechanism(name, ttft_ratio, tpot_ratio, "; ".join(notes), throughput_ratio, best_ratio, without.best)
