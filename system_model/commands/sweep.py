"""`sweep`: the deployments that give the most tokens per GPU for each speed per user."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

from ...common.csv_file import write_csv
from ...common.files import PathLike, require_writable
from ...common.options import keyword_front
from ..forward.layout import ParallelDegrees, degrees_of
from ..forward.placement import prefill_system
from ..inference.deployments import Search
from ..inference.frontier import Point, frontier_of
from ..inference.search_space import candidate_workers, does_not_fit
from ..inference.splits import Limits
from .estimate import ASSUMED_COST, NO_TPOT, Estimate, estimate_scenario
from .options import DeploymentOptions, SweepOptions
from .scenario import Scenario


@dataclass(frozen=True)
class SweepResult:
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
    notes: list[str]
    unused: list[str]
    """The blocks file's figures that differ from the shipped ones, and can change no answer."""


@keyword_front(SweepOptions)
def sweep(options: SweepOptions) -> SweepResult:
    """Search layouts, batch sizes and pool splits on `gpus` GPUs, by default one rack. `output` gets the CSV.

    A system's prefill GPUs come on top of `gpus`, in the rack's proportion.
    """
    require_writable(options.output)
    scenario = Scenario.load(options)
    with scenario.noting_refusals(options.isl + options.osl):
        return sweep_scenario(scenario, options)


def sweep_scenario(scenario: Scenario, options: SweepOptions) -> SweepResult:
    rack, device = scenario.system.parts.rack, scenario.device().cached()
    prefill_device = scenario.device(prefill_system(scenario.system), device.calibration).cached()
    precision, gpus = scenario.precision(device), options.gpus or rack.gpus
    prefill_gpus = gpus * (rack.prefill_gpus or 0) // rack.gpus
    candidates = candidate_workers(scenario.model, device, precision, gpus, options.isl, options.osl)
    if not candidates:
        raise does_not_fit(scenario.model, device, precision, gpus)

    search = Search(
        gpus=gpus,
        prefill_gpus=prefill_gpus,
        isl=options.isl,
        osl=options.osl,
        speculation=scenario.speculation,
        limits=Limits(options.max_ttft_ms / 1e3, options.max_tpot_ms / 1e3 if options.osl > 1 else inf),
        scheduler=options.scheduler,
    )
    results = [search.aggregated(candidates)] if options.mode != "disaggregated" else []
    if options.mode != "aggregated":
        prefillers = candidates
        if prefill_gpus:
            prefillers = candidate_workers(scenario.model, prefill_device, precision, prefill_gpus, options.isl, 1)
        results.append(search.disaggregated(prefillers, candidates))
    frontier = frontier_of([point for _, points in results for point in points])
    if options.output is not None:
        _write_frontier(options.output, frontier)

    best = best_estimate = None
    if frontier:
        best = frontier[-1]
        deployment = DeploymentOptions(isl=options.isl, osl=options.osl, **estimate_options(best))
        best_estimate = estimate_scenario(scenario, deployment)
    notes = [*scenario.serving_notes(options.isl + options.osl), *_length_notes(options), *device.calibration.notes()]
    if best_estimate:
        notes += [note for note in best_estimate.notes if note.startswith(ASSUMED_COST)]
    if prefill_gpus:
        notes.append(f"Prefill pools run only on {prefill_device.name}; the same rack without them may do better.")
    return SweepResult(
        model=scenario.model.name,
        system=scenario.system.name,
        dtype=precision.weights.name,
        gpus=gpus + prefill_gpus,
        evaluated=sum(evaluated for evaluated, _ in results),
        frontier=frontier,
        best=best,
        best_estimate=best_estimate,
        output=None if options.output is None else Path(options.output),
        notes=notes,
        unused=scenario.unused,
    )


def _length_notes(options: SweepOptions) -> Iterator[str]:
    if options.osl == 1:
        yield f"{NO_TPOT} The frontier trades throughput against TTFT instead."
        if options.max_tpot_ms < inf:
            yield "max_tpot_ms has no effect."


def estimate_options(point: Point) -> dict[str, Any]:
    """With these, `estimate` gives the point's latencies."""
    if point.prefill_layout is None:
        return degrees_of(point.layout) | {"concurrency": point.concurrency}
    counts = {"prefill_workers": point.prefill_workers, "decode_workers": point.workers}
    users = point.concurrency * point.workers
    return degrees_of(point.layout) | degrees_of(point.prefill_layout, "prefill_") | counts | {"concurrency": users}


def _write_frontier(path: PathLike, frontier: list[Point]) -> None:
    degrees = ParallelDegrees._fields
    plain = [name for name in Point.__dataclass_fields__ if not name.endswith("layout")]
    rows = (
        [getattr(point, name) for name in plain]
        + [getattr(layout, name, "") for layout in (point.layout, point.prefill_layout) for name in degrees]
        for point in frontier
    )
    write_csv(path, [*plain, *degrees, *(f"prefill_{name}" for name in degrees)], rows)
