"""`sweep`: the deployments that give the most tokens per GPU for each speed per user."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from pathlib import Path

import numpy as np

from ...common.blocks_file import BlocksFile, given_blocks
from ...common.csv_file import write_csv
from ...common.errors import InputError, require_choice, require_counts, require_range
from ...common.files import PathLike
from .. import defaults
from ..calibration.store import CalibrationFile, load_calibration
from ..costs.device import Device
from ..hardware.catalog import load_system
from ..hardware.measured import replacement_notes
from ..inference.closed_loop import steady_state
from ..inference.engine import ENGINES
from ..inference.pools import DecodePool, PrefillPool, decode_pool, join_pools, prefill_pool
from ..inference.summary import LOSSY
from ..inference.worker import Layout, Worker, Workload
from ..models.catalog import load_model
from ..models.precision import choose_precision
from .space import loads, workers

MODES = ("both", "aggregated", "disaggregated")


@dataclass(frozen=True)
class Point:
    mode: str
    tokens_per_s_per_gpu: float
    """Over all the GPUs given, idle ones too."""
    tokens_per_s_per_user: float
    ttft_ms: float
    tpot_ms: float
    gpus_used: int
    workers: int
    layout: Layout
    concurrency: int
    """These three are of the workers that decode; the concurrency is each one's."""
    prefill_workers: int = 0
    prefill_layout: Layout | None = None


@dataclass(frozen=True)
class SweepResult:
    model: str
    system: str
    dtype: str
    gpus: int
    evaluated: int
    """Deployments whose TTFT, TPOT and throughput were worked out."""
    frontier: list[Point]
    """Within the limits, from the fastest for a user to the most tokens per GPU."""
    best: Point | None
    """The most tokens per GPU within the limits; None if nothing meets them."""
    output: Path | None
    notes: list[str]


@dataclass(frozen=True)
class _Search:
    gpus: int
    isl: int
    osl: int
    engine: str
    max_ttft_s: float
    max_tpot_s: float

    def aggregated(self, candidates: list[Worker]) -> tuple[int, list[Point]]:
        evaluated, points = 0, []
        for worker in candidates:
            layout, copies = worker.layout, self.gpus // worker.layout.gpus
            for workload in loads(worker, self.isl, self.osl):
                state = steady_state(worker, workload, self.engine)
                evaluated += 1
                if state.ttft_s > self.max_ttft_s or state.tpot_s > self.max_tpot_s:
                    break  # both only grow with the load
                used = copies * layout.gpus
                figures = _figures(state.tokens_per_s_per_gpu * used / self.gpus, state.ttft_s, state.tpot_s)
                points.append(Point("aggregated", *figures, used, copies, layout, workload.concurrency))
        return evaluated, points

    def disaggregated(self, candidates: list[Worker]) -> tuple[int, list[Point]]:
        """Each kind of worker is priced once; every pairing and split of the GPUs is then plain arithmetic."""
        candidates = [worker for worker in candidates if worker.layout.gpus < self.gpus]
        decoders = [each for worker in candidates for each in self._decoders(worker)]
        splits = [
            (index, count)
            for index, (layout, _) in enumerate(decoders)
            for count in _spread((self.gpus - 1) // layout.gpus)
        ]
        if not splits:
            return 0, []
        which, counts = np.array(splits).T
        columns = np.array([pool[:-1] for _, pool in decoders], float)[which].T
        decode = DecodePool(*columns)

        evaluated, points = 0, []
        for layout, prefill in self._prefillers(candidates):
            prefill_counts = (self.gpus - counts * decode.gpus) // layout.gpus
            joined = join_pools(prefill, np.maximum(prefill_counts, 1), decode, counts)
            evaluated += int((prefill_counts >= 1).sum())
            within = (prefill_counts >= 1) & (joined.ttft_s <= self.max_ttft_s) & (joined.tpot_s <= self.max_tpot_s)
            rate = joined.tokens_per_s_per_gpu * joined.gpus / self.gpus
            for n in np.flatnonzero(within)[_undominated(joined.tpot_s[within], rate[within])]:
                decode_side = (int(counts[n]), decoders[which[n]][0], int(decode.concurrency[n]))
                figures = _figures(rate[n], joined.ttft_s[n], joined.tpot_s[n])
                used, prefill_side = int(joined.gpus[n]), (int(prefill_counts[n]), layout)
                points.append(Point("disaggregated", *figures, used, *decode_side, *prefill_side))
        return evaluated, points

    def _decoders(self, worker: Worker) -> Iterable[tuple[Layout, DecodePool]]:
        over_network = self.gpus > worker.device.domain_gpus
        for workload in loads(worker, self.isl, self.osl):
            pool = decode_pool(worker, workload, self.engine, over_network=over_network)
            yield worker.layout, pool
            if pool.tpot_s > self.max_tpot_s:
                return

    def _prefillers(self, candidates: list[Worker]) -> list[tuple[Layout, PrefillPool]]:
        """A worker that another of its size beats in both latency and rate can never be on the frontier."""
        fitting = [worker for worker in candidates if worker.fits(Workload(self.isl, 1, worker.layout.attn_dp))]
        pools = [(worker.layout, prefill_pool(worker, self.isl, self.engine)) for worker in fitting]
        kept = []
        for size in sorted({layout.gpus for layout, _ in pools}):
            same = [(layout, pool) for layout, pool in pools if layout.gpus == size]
            latencies, rates = np.array([(pool.latency_s, pool.requests_per_s) for _, pool in same]).T
            kept += [same[n] for n in _undominated(latencies, rates)]
        return kept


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
    engine: str = defaults.ENGINE,
    sparse_attention: bool = False,
    output: PathLike | None = None,
    blocks: PathLike | BlocksFile | None = None,
    calibration: PathLike | CalibrationFile | None = None,
) -> SweepResult:
    """Search layouts, batch sizes and pool splits on `gpus` GPUs, by default one rack. `output` gets the CSV."""
    require_counts(10**9, isl=isl, osl=osl, gpus=gpus)
    require_range("max_ttft_ms", max_ttft_ms, 0)
    require_range("max_tpot_ms", max_tpot_ms, 0)
    require_choice("mode", mode, MODES)
    require_choice("engine", engine, ENGINES)
    hardware, replacements, loaded = load_system(system), given_blocks(blocks), load_model(model)
    device = Device(hardware, replacements, load_calibration(calibration), sparse_attention=sparse_attention)
    device = device.remembering()
    precision = choose_precision(loaded, device, dtype, moe_dtype, kv_dtype)
    gpus = gpus or hardware.parts.rack.gpus
    candidates = workers(loaded, device, precision, gpus, isl, osl)
    if not candidates:
        raise InputError(f"{loaded.name} in {precision.weights.name} does not fit in memory on {gpus} {device.name}")

    search = _Search(gpus, isl, osl, engine, max_ttft_ms / 1e3, max_tpot_ms / 1e3)
    results = [getattr(search, each)(candidates) for each in MODES[1:] if mode in ("both", each)]
    points = [point for _, found in results for point in found]
    tpots, rates = (np.array([getattr(point, key) for point in points]) for key in ("tpot_ms", "tokens_per_s_per_gpu"))
    frontier = [points[n] for n in _undominated(tpots, rates)]
    if output is not None:
        _write_frontier(output, frontier)
    evaluated, best = sum(count for count, _ in results), frontier[-1] if frontier else None
    notes = [*replacement_notes(hardware, replacements), *device.calibration.notes()] + [LOSSY] * sparse_attention
    if hardware.parts.prefill_gpu:
        notes.append(f"The {hardware.parts.prefill_gpu.name} GPUs are not searched; `estimate` can prefill on them.")
    path = None if output is None else Path(output)
    return SweepResult(loaded.name, hardware.name, precision.weights.name, gpus, evaluated, frontier, best, path, notes)


def _figures(tokens_per_s_per_gpu: float, ttft_s: float, tpot_s: float) -> tuple[float, float, float, float]:
    return float(tokens_per_s_per_gpu), float(1 / tpot_s), float(ttft_s * 1e3), float(tpot_s * 1e3)


def _spread(most: int) -> list[int]:
    """Every count up to `most`, or for a large cluster 64 spread evenly."""
    return sorted({max(1, most * n // 64) for n in range(1, 65)}) if most else []


def _undominated(costs: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The indices, by rising cost, of the entries that gain more than every cheaper one."""
    order = np.lexsort((-gains, costs))
    best_before = np.maximum.accumulate(np.concatenate([[-inf], gains[order]]))[:-1]
    return order[gains[order] > best_before]


def _write_frontier(path: PathLike, frontier: list[Point]) -> None:
    ways = ("tp", "pp", "attn_dp", "ep")
    plain = [name for name in Point.__dataclass_fields__ if not name.endswith("layout")]
    rows = (
        [getattr(point, name) for name in plain]
        + [getattr(layout, way, "") for layout in (point.layout, point.prefill_layout) for way in ways]
        for point in frontier
    )
    write_csv(path, [*plain, *ways, *(f"prefill_{way}" for way in ways)], rows)
