"""`sweep`: the deployments that give the most tokens per GPU for each speed per user."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from math import inf
from pathlib import Path
from typing import Any

from ...common.csv_file import write_csv
from ...common.errors import InputError
from ...common.files import PathLike, require_writable
from ...common.options import keyword_front
from ...common.result import Result
from ...common.rows import FlatRow, row_of
from ...common.short_form import ShortForm
from ..costs.device import Device
from ..forward.layout import ParallelDegrees, degrees_of
from ..forward.placement import prefill_system
from ..forward.worker import Worker
from ..inference.deployments import Found, Search
from ..inference.frontier import Point, frontier_of
from ..inference.point_power import PointPricer
from ..inference.prefill_choices import Prefiller
from ..inference.search_space import SearchSpace
from ..inference.splits import Limits
from ..power.notes import power_notes
from .estimate import ASSUMED_COST, NO_TPOT, SLOWER_POOL, Estimate, estimate_scenario
from .lengths import LengthSummary, Requests, requests_of
from .options import DeploymentOptions, SweepOptions, SweepSettings
from .scenario import Scenario

_FIRST_COLUMNS = (
    "mode", "tokens_per_s_per_gpu", "tokens_per_s_per_user", "ttft_ms", "tpot_ms", "gpus_used", "workers",
    "concurrency", "prefill_workers", "tp", "pp", "attn_dp", "ep", "prefill_tp", "prefill_pp", "prefill_attn_dp",
    "prefill_ep",
)  # fmt: skip
"""These keep their places in the CSV, for a script that counts its columns."""
_NOTED_OF_THE_BEST = (ASSUMED_COST, "redundant", "load_balancing")


@dataclass(frozen=True)
class SweepResult(Result):
    """The deployments that trade a user's speed best against throughput."""

    model: str
    system: str
    dtype: str
    gpus: int
    """This includes the GPUs that only prefill."""
    evaluated: int
    """Deployments whose TTFT, TPOT and throughput were worked out."""
    frontier: list[Point]
    """The points within the limits, from the fastest for a user to the most tokens per GPU."""
    best: Point | None
    """The most tokens per GPU within the limits; None if nothing meets them."""
    best_estimate: Estimate | None
    """Where `best`'s time goes, and how far to trust it."""
    output: Path | None
    """The CSV file, if one was written."""
    notes: list[str]
    unused: list[str]
    """The blocks file's figures that differ from the shipped ones, and can change no answer."""
    lengths: LengthSummary | None
    """The distribution of the lengths, if they have one."""

    def to_rows(self) -> list[FlatRow]:
        """A row for each point of `frontier`, after the model, the system and the lengths that it is for."""
        if self.best_estimate is None:
            return []
        scenario = self._figures("model", "system", "dtype", "gpus")
        scenario |= self.best_estimate._figures("engine", "isl", "osl", "power_status")
        return [scenario | row_of(point) for point in self.frontier]

    def _short_form(self) -> ShortForm:
        title = f"{self.model} {self.dtype} on {self.gpus:,} GPUs of {self.system}"
        if self.best_estimate is None:
            return ShortForm(title, self._figures("evaluated"), status=["No deployment meets the latency limits."])
        figures = self._figures("evaluated", "best.tokens_per_s_per_gpu", "best.tokens_per_joule")
        columns = ("tokens_per_s_per_user", "tokens_per_s_per_gpu", "ttft_ms", "mode", "layout.gpus", "concurrency")
        return ShortForm(title, figures, self.to_rows(), columns, self.best_estimate._with_notes().status)


@keyword_front(SweepOptions)
def sweep(options: SweepOptions) -> SweepResult:
    """Search layouts, batch sizes and pool splits on `gpus` GPUs, by default one rack. `output` gets the CSV.

    A system's prefill GPUs come on top of `gpus`, in the rack's proportion. `cp` and `prefill_cp` fix the context
    parallelism, and `max_draft_tokens` searches the draft's length. Lengths take a tail as in `estimate`.
    """
    require_writable(options.output)
    scenario = Scenario.load(options)
    requests = requests_of(options, scenario.model)
    with scenario.noting_refusals(requests.longest):
        return sweep_scenario(scenario, options, requests)


def sweep_scenario(scenario: Scenario, options: SweepSettings, requests: Requests) -> SweepResult:
    """`requests` stands in for the length options, so that many sweeps read a trace once."""
    if scenario.inference.draft_tokens and options.max_draft_tokens is not None:
        raise InputError("draft_tokens fixes the draft's length, and max_draft_tokens searches it; give one of them")
    rack, device = scenario.system.parts.rack, scenario.device().cached()
    prefill_device = scenario.device(prefill_system(scenario.system), device.calibration).cached()
    precision, gpus = scenario.precision(device), options.gpus or rack.gpus
    search = Search(
        gpus=gpus,
        prefill_gpus=rack.prefill_gpus_beside(gpus),
        requests=requests.at(1),
        speculation=scenario.speculation,
        limits=Limits(options.max_ttft_ms / 1e3, options.max_tpot_ms / 1e3 if requests.osl > 1 else inf),
        scheduler=options.scheduler,
    )
    most_drafts = options.max_draft_tokens
    lengths = [scenario.inference.draft_tokens] if most_drafts is None else range(most_drafts + 1)
    results: list[Found] = []
    pricers: dict[int, PointPricer] = {}
    # Every length but 0 needs the same drafter, and so has the same workers.
    for settings, variants in groupby(map(scenario.drafting, lengths), lambda each: each.worker_settings):
        space = SearchSpace(scenario.model, device, precision, settings, options.cp)
        if workers := space.workers(gpus, requests.isl, requests.osl, requests.tail):
            main, cpx = _prefillers(search, space, workers, prefill_device, options)
            for each in (replace(search, speculation=variant.speculation) for variant in variants):
                pricer = PointPricer(scenario.system, space, prefill_device, each.requests, each.speculation)
                pricers[each.speculation.draft_tokens] = pricer
                results += [each.aggregated(workers)] if options.mode != "disaggregated" else []
                results += [each.disaggregated(workers, main, cpx)] if options.mode != "aggregated" else []
        elif not results:
            raise space.refusal(gpus)
    frontier = frontier_of([point for _, points in results for point in points])
    frontier = [pricers[point.draft_tokens].with_power(point, gpus + search.prefill_gpus) for point in frontier]
    if options.output is not None:
        _write_frontier(options.output, frontier)

    best = best_estimate = None
    if frontier:
        best = frontier[-1]
        deployment = DeploymentOptions(**estimate_options(best))
        best_estimate = estimate_scenario(scenario.drafting(best.draft_tokens), deployment, requests)
    # The yield that is noted is the best point's, or else that of the nearest point that drafts.
    drafted = next((point.draft_tokens for point in reversed(frontier) if point.draft_tokens), lengths[-1])
    serving_notes = scenario.drafting(drafted).serving_notes(requests.longest)
    notes = [
        *serving_notes,
        *requests.notes,
        *_search_notes(options, requests.osl, frontier),
        *power_notes(device),
        *power_notes(prefill_device),
        *device.calibration.notes(),
    ]
    if best_estimate:
        notes += [note for note in best_estimate.notes if any(subject in note for subject in _NOTED_OF_THE_BEST)]
    return SweepResult(
        model=scenario.model.name,
        system=scenario.system.name,
        dtype=precision.weights.name,
        gpus=gpus + search.prefill_gpus,
        evaluated=sum(evaluated for evaluated, _ in results),
        frontier=frontier,
        best=best,
        best_estimate=best_estimate,
        output=None if options.output is None else Path(options.output),
        notes=list(dict.fromkeys(notes)),
        unused=scenario.unused,
        lengths=requests.summary,
    )


def _prefillers(
    search: Search, space: SearchSpace, workers: list[Worker], prefill_device: Device, options: SweepSettings
) -> tuple[list[Prefiller], list[Prefiller]]:
    """Those on the main GPUs, and those on the GPUs built for prefill. `workers` are those of `space`."""
    if options.mode == "aggregated":
        return [], []
    requests, prompts = search.requests, search.requests.prompts(1)
    if options.prefill_cp != options.cp:
        space = replace(space, cp=options.prefill_cp)
        workers = space.workers(search.gpus, requests.isl, requests.osl, requests.tail)
    on_cpx = replace(space, device=prefill_device).workers(search.prefill_gpus, prompts.isl, prompts.osl, prompts.tail)
    if not (workers or on_cpx):
        raise space.refusal(search.gpus)
    return search.prefillers(workers), search.prefillers(on_cpx)


def _search_notes(options: SweepSettings, osl: int, frontier: list[Point]) -> Iterator[str]:
    if osl == 1:
        yield f"{NO_TPOT} The frontier trades throughput against TTFT instead."
        if options.max_tpot_ms < inf:
            yield "max_tpot_ms has no effect."
    if options.prefill_cp and options.mode == "aggregated":
        yield "prefill_cp has no effect, since one pool prefills and decodes."
    if options.max_draft_tokens and frontier and not frontier[-1].draft_tokens:
        yield "Drafting was tried, and the best deployment does without it."
    if any(point.prefill_on == "both" for point in frontier):
        yield SLOWER_POOL


def estimate_options(point: Point) -> dict[str, Any]:
    """With these and the point's `draft_tokens`, `estimate` gives the point's latencies."""
    options: dict[str, Any] = degrees_of(point.layout)
    if point.prefill_layout is None:
        return options | {"concurrency": point.concurrency}
    options |= degrees_of(point.prefill_layout, "prefill_") | {"prefill_workers": point.prefill_workers}
    if point.main_prefill_layout:
        options |= degrees_of(point.main_prefill_layout, "main_prefill_")
        options["main_prefill_workers"] = point.main_prefill_workers
    users = point.concurrency * point.workers
    return options | {"prefill_on": point.prefill_on, "decode_workers": point.workers, "concurrency": users}


def _write_frontier(path: PathLike, frontier: list[Point]) -> None:
    plain = [name for name in Point.__dataclass_fields__ if not name.endswith("layout")]
    pools = [(prefix, name) for prefix in ("", "prefill_", "main_prefill_") for name in ParallelDegrees._fields]
    columns = [*dict.fromkeys([*_FIRST_COLUMNS, *plain, *(prefix + name for prefix, name in pools)])]

    def row(point: Point) -> list[Any]:
        degrees = {prefix + name: getattr(getattr(point, f"{prefix}layout"), name, "") for prefix, name in pools}
        return [(vars(point) | degrees)[column] for column in columns]

    write_csv(path, columns, map(row, frontier))
