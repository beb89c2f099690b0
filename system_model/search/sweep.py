"""`sweep`: the deployments that give the most tokens per GPU for each speed per user."""

from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

import numpy as np

from ...common.blocks_file import BlocksFile, given_blocks
from ...common.csv_file import write_csv
from ...common.errors import InputError, require_choice, require_counts, require_range
from ...common.files import PathLike, require_writable
from .. import defaults
from ..api import estimate
from ..calibration.store import CalibrationFile, load_calibration
from ..costs.device import Device
from ..hardware.catalog import load_system
from ..hardware.measured import replacement_notes
from ..inference.engine import ENGINES
from ..inference.phases import checked_speculation
from ..inference.placement import prefill_system
from ..inference.summary import LOSSY, Estimate
from ..inference.worker import Layout
from ..models.catalog import load_model
from ..models.precision import choose_precision
from .deployments import Point, Search, undominated
from .space import workers

MODES = ("both", "aggregated", "disaggregated")
_WAYS = ("tp", "pp", "attn_dp", "ep")


@dataclass(frozen=True)
class SweepResult:
    model: str
    system: str
    dtype: str
    gpus: int
    """With any that only prefill."""
    evaluated: int
    """Deployments whose TTFT, TPOT and throughput were worked out."""
    frontier: list[Point]
    """Within the limits, from the fastest for a user to the most tokens per GPU."""
    best: Point | None
    """The most tokens per GPU within the limits; None if nothing meets them."""
    best_estimate: Estimate | None
    """Where `best`'s time goes, and how far to trust it."""
    output: Path | None
    notes: list[str]


def sweep(
    *,
    model: PathLike = defaults.MODEL,
    system: PathLike = defaults.SYSTEM,
    dtype: str | None = None,
    moe_dtype: str | None = None,
    kv_dtype: str | None = None,
    isl: int = defaults.ISL,
    osl: int = defaults.OSL,
    gpus: int | None = None,
    max_ttft_ms: float = inf,
    max_tpot_ms: float = inf,
    mode: str = "both",
    draft_tokens: int = 0,
    acceptance: float = defaults.ACCEPTANCE,
    engine: str = defaults.ENGINE,
    sparse_attention: bool = False,
    output: PathLike | None = None,
    blocks: PathLike | BlocksFile | None = None,
    calibration: PathLike | CalibrationFile | None = None,
    scheduler: str | None = None,
) -> SweepResult:
    """Search layouts, batch sizes and pool splits on `gpus` GPUs, by default one rack. `output` gets the CSV.

    A system's prefill GPUs come on top of `gpus`, in the rack's proportion.
    """
    require_counts(10**9, isl=isl, osl=osl, gpus=gpus)
    require_range("max_ttft_ms", max_ttft_ms, 0)
    require_range("max_tpot_ms", max_tpot_ms, 0)
    speculation = checked_speculation(draft_tokens, acceptance)
    require_writable(output)
    require_choice("mode", mode, MODES)
    require_choice("engine", engine, ENGINES)
    hardware, replacements, loaded = load_system(system), given_blocks(blocks), load_model(model)
    constants, rack = load_calibration(calibration), hardware.parts.rack
    device, prefill_device = (
        Device(each, replacements, constants, sparse_attention=sparse_attention).remembering()
        for each in (hardware, prefill_system(hardware))
    )
    precision = choose_precision(loaded, device, dtype, moe_dtype, kv_dtype)
    gpus = gpus or rack.gpus
    prefill_gpus = gpus * (rack.prefill_gpus or 0) // rack.gpus
    candidates = workers(loaded, device, precision, gpus, isl, osl)
    if not candidates:
        raise InputError(f"{loaded.name} in {precision.weights.name} does not fit in memory on {gpus} {device.name}")

    search = Search(gpus, prefill_gpus, isl, osl, engine, speculation, max_ttft_ms / 1e3, max_tpot_ms / 1e3, scheduler)
    results = [search.aggregated(candidates)] if mode != "disaggregated" else []
    if mode != "aggregated":
        prefillers = workers(loaded, prefill_device, precision, prefill_gpus, isl, 1) if prefill_gpus else candidates
        results.append(search.disaggregated(prefillers, candidates))
    points = [point for _, found in results for point in found]
    tpots, rates = (np.array([getattr(point, key) for point in points]) for key in ("tpot_ms", "tokens_per_s_per_gpu"))
    frontier = [points[n] for n in undominated(tpots, rates)]
    if output is not None:
        _write_frontier(output, frontier)
    evaluated, best = sum(count for count, _ in results), frontier[-1] if frontier else None
    explained = best and estimate(
        model=model, system=hardware, dtype=dtype, moe_dtype=moe_dtype, kv_dtype=kv_dtype, isl=isl, osl=osl,
        draft_tokens=draft_tokens, acceptance=acceptance, engine=engine, sparse_attention=sparse_attention,
        blocks=replacements, calibration=constants.file, **estimate_options(best),
    )  # fmt: skip
    notes = [*replacement_notes(hardware, replacements), *constants.notes()] + [LOSSY] * sparse_attention
    if prefill_gpus:
        notes.append(f"Prefill pools run only on {prefill_device.name}; the same rack without them may do better.")
    path, dtype = None if output is None else Path(output), precision.weights.name
    return SweepResult(
        loaded.name, hardware.name, dtype, gpus + prefill_gpus, evaluated, frontier, best, explained, path, notes
    )


def estimate_options(point: Point) -> dict[str, Any]:
    """With these, `estimate` gives the point's latencies."""

    def ways(layout: Layout, prefix: str = "") -> dict[str, int]:
        return {prefix + way: getattr(layout, way) for way in _WAYS}

    if point.prefill_layout is None:
        return ways(point.layout) | {"concurrency": point.concurrency}
    counts = {"prefill_workers": point.prefill_workers, "decode_workers": point.workers}
    users = point.concurrency * point.workers
    return ways(point.layout) | ways(point.prefill_layout, "prefill_") | counts | {"concurrency": users}


def _write_frontier(path: PathLike, frontier: list[Point]) -> None:
    plain = [name for name in Point.__dataclass_fields__ if not name.endswith("layout")]
    rows = (
        [getattr(point, name) for name in plain]
        + [getattr(layout, way, "") for layout in (point.layout, point.prefill_layout) for way in _WAYS]
        for point in frontier
    )
    write_csv(path, [*plain, *_WAYS, *(f"prefill_{way}" for way in _WAYS)], rows)
