"""Trying every deployment of some workers on some GPUs."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, TypeVar

import numpy as np

from ...common.jobs import run_jobs
from ..constants.search import SWEEP_WORKER_COUNTS
from ..forward.layout import Layout
from ..forward.worker import Worker
from ..inference.closed_loop import steady_state
from ..inference.phases import Speculation
from ..inference.pools import DecodePool, PrefillPool, decode_pool, join_pools, prefill_pool
from ..workloads.workload import Workload
from .search_space import candidate_loads

T = TypeVar("T")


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
class Search:
    gpus: int
    prefill_gpus: int
    """GPUs built for prefill, on top of `gpus`. Where there are any, prefill pools run on them alone."""
    isl: int
    osl: int
    engine: str
    speculation: Speculation
    max_ttft_s: float
    max_tpot_s: float
    scheduler: str | None = None

    @property
    def _all_gpus(self) -> int:
        return self.gpus + self.prefill_gpus

    def _each(self, price: Callable[[Worker], T], workers: list[Worker]) -> list[T]:
        """Without a cluster, one process is fastest: the workers share most of their kernels' prices."""
        return [*map(price, workers)] if self.scheduler is None else run_jobs(price, workers, scheduler=self.scheduler)

    def aggregated(self, candidates: list[Worker]) -> tuple[int, list[Point]]:
        results = self._each(self._alone, candidates)
        return sum(count for count, _ in results), [point for _, points in results for point in points]

    def _alone(self, worker: Worker) -> tuple[int, list[Point]]:
        evaluated, points = 0, []
        layout, copies = worker.layout, self.gpus // worker.layout.gpus
        for workload in candidate_loads(worker, self.isl, self.osl):
            state = steady_state(worker, workload, self.engine, speculation=self.speculation)
            evaluated += 1
            if state.ttft_s > self.max_ttft_s or state.tpot_s > self.max_tpot_s:
                break  # both only grow with the load
            used = copies * layout.gpus
            point = Point(
                mode="aggregated",
                **_figures(state.tokens_per_s_per_gpu * used / self._all_gpus, state.ttft_s, state.tpot_s),
                gpus_used=used,
                workers=copies,
                layout=layout,
                concurrency=workload.concurrency,
            )
            points.append(point)
        return evaluated, points

    def disaggregated(self, prefillers: list[Worker], candidates: list[Worker]) -> tuple[int, list[Point]]:
        """Each kind of worker is priced once; every pairing and split of the GPUs is then plain arithmetic."""
        decode_gpus = self.gpus if self.prefill_gpus else self.gpus - 1
        fitting = [worker for worker in candidates if worker.layout.gpus <= decode_gpus]
        decoders = [each for loaded in self._each(self._decoders, fitting) for each in loaded]
        splits = [
            (index, count)
            for index, (layout, _) in enumerate(decoders)
            for count in _worker_counts(decode_gpus // layout.gpus)
        ]
        if not splits:
            return 0, []
        which, counts = np.array(splits).T
        # One pool whose figures are arrays stands for every split.
        figures = [name for name in DecodePool._fields if name != "phase"]
        columns: dict[str, Any] = {
            name: np.array([getattr(pool, name) for _, pool in decoders], float) for name in figures
        }
        decode = DecodePool(**{name: column[which] for name, column in columns.items()})

        evaluated, points = 0, []
        spare_gpus = np.full(len(counts), self.prefill_gpus) if self.prefill_gpus else self.gpus - counts * decode.gpus
        for layout, prefill in self._prefillers(prefillers):
            prefill_counts = spare_gpus // layout.gpus
            joined = join_pools(prefill, np.maximum(prefill_counts, 1), decode, counts)
            evaluated += int((prefill_counts >= 1).sum())
            within = (prefill_counts >= 1) & (joined.ttft_s <= self.max_ttft_s) & (joined.tpot_s <= self.max_tpot_s)
            rate = joined.tokens_per_s_per_gpu * joined.gpus / self._all_gpus
            for n in np.flatnonzero(within)[pareto_indices(joined.tpot_s[within], rate[within])]:
                decode_layout, _ = decoders[which[n]]
                point = Point(
                    mode="disaggregated",
                    **_figures(rate[n], joined.ttft_s[n], joined.tpot_s[n]),
                    gpus_used=int(joined.gpus[n]),
                    workers=int(counts[n]),
                    layout=decode_layout,
                    concurrency=int(decode.concurrency[n]),
                    prefill_workers=int(prefill_counts[n]),
                    prefill_layout=layout,
                )
                points.append(point)
        return evaluated, points

    def _decoders(self, worker: Worker) -> list[tuple[Layout, DecodePool]]:
        pools = []
        over_network = self.gpus > worker.device.domain_gpus or self.prefill_gpus > 0
        for workload in candidate_loads(worker, self.isl, self.osl):
            pool = decode_pool(worker, workload, self.engine, speculation=self.speculation, over_network=over_network)
            pools.append((worker.layout, pool))
            if pool.tpot_s > self.max_tpot_s:
                break
        return pools

    def _prefiller(self, worker: Worker) -> tuple[Layout, PrefillPool]:
        return worker.layout, prefill_pool(worker, self.isl, self.engine)

    def _prefillers(self, candidates: list[Worker]) -> list[tuple[Layout, PrefillPool]]:
        """A worker that another of its size beats in both latency and rate can never be on the frontier."""
        fitting = [worker for worker in candidates if worker.fits(Workload(self.isl, 1, worker.layout.attn_dp))]
        pools = self._each(self._prefiller, fitting)
        kept = []
        for size in sorted({layout.gpus for layout, _ in pools}):
            same = [(layout, pool) for layout, pool in pools if layout.gpus == size]
            latencies, rates = np.array([(pool.latency_s, pool.requests_per_s) for _, pool in same]).T
            kept += [same[n] for n in pareto_indices(latencies, rates)]
        return kept


def _figures(tokens_per_s_per_gpu: float, ttft_s: float, tpot_s: float) -> dict[str, Any]:
    return {
        "tokens_per_s_per_gpu": float(tokens_per_s_per_gpu),
        "tokens_per_s_per_user": float(1 / tpot_s),
        "ttft_ms": float(ttft_s * 1e3),
        "tpot_ms": float(tpot_s * 1e3),
    }


def _worker_counts(most: int) -> list[int]:
    """Every count up to `most`, or for a large cluster some that are spread evenly."""
    if not most:
        return []
    return sorted({max(1, most * n // SWEEP_WORKER_COUNTS) for n in range(1, SWEEP_WORKER_COUNTS + 1)})


def pareto_indices(costs: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The indices, by rising cost, of the entries that gain more than every cheaper one."""
    order = np.lexsort((-gains, costs))
    best_before = np.maximum.accumulate(np.concatenate([[-inf], gains[order]]))[:-1]
    return order[gains[order] > best_before]
