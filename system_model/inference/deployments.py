"""Trying every deployment of some workers on some GPUs.

Whatever is tried on some GPUs is also tried on more, or gives way to a better one. So the best total never falls.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import TypeVar

import numpy as np

from ...common.jobs import run_jobs
from ..constants.search import LEAST_LOAD_GAIN
from ..forward.layout import Layout
from ..forward.worker import Worker
from ..workloads.workload import Workload
from .closed_loop import steady_state
from .frontier import Point, pareto_indices, point_figures
from .pools import PrefillPool, decode_pool, prefill_pool, transfer_s
from .search_space import candidate_loads
from .speculation import Speculation
from .splits import Decoder, Limits, Splits

T = TypeVar("T")


@dataclass(frozen=True)
class Search:
    gpus: int
    prefill_gpus: int
    """GPUs built for prefill, on top of `gpus`. Where there are any, prefill pools run on them alone."""
    isl: int
    osl: int
    speculation: Speculation
    limits: Limits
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
        evaluated, points, best = 0, [], 0.0
        layout, copies = worker.layout, self.gpus // worker.layout.gpus
        for workload in candidate_loads(worker, self.isl, self.osl):
            state = steady_state(worker, workload, speculation=self.speculation)
            evaluated += 1
            if state.ttft_s > self.limits.ttft_s or state.tpot_s > self.limits.tpot_s:
                break  # both only grow with the load
            if state.tokens_per_s_per_gpu < best * (1 + LEAST_LOAD_GAIN):
                continue
            best, used = state.tokens_per_s_per_gpu, copies * layout.gpus
            point = Point(
                mode="aggregated",
                **point_figures(best * used / self._all_gpus, state.ttft_s, state.tpot_s if self.osl > 1 else None),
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
        if not fitting:
            return 0, []
        decoders, domain_gpus = self._each(self._decoder, fitting), fitting[0].device.domain_gpus
        splits = Splits.of(decoders, decode_gpus)
        evaluated, points = 0, []
        for layout, prefill in self._prefillers(prefillers):
            for part, least, most in self._prefill_counts(splits, layout, domain_gpus):
                evaluated += len(most)
                counts, users, joined = part.fill(prefill, least, most, self.limits)
                rates = joined.tokens_per_s_per_gpu * joined.gpus / self._all_gpus
                # Sorted by TTFT, so that of two equal points the one with the shorter queue stays.
                order = np.argsort(joined.ttft_s, kind="stable")
                order = order[self.limits.met_by(joined)[order]]
                latencies = joined.tpot_s if self.osl > 1 else joined.ttft_s
                for n in order[pareto_indices(latencies[order], rates[order])]:
                    point = Point(
                        mode="disaggregated",
                        **point_figures(rates[n], joined.ttft_s[n], joined.tpot_s[n] if self.osl > 1 else None),
                        gpus_used=int(joined.gpus[n]),
                        workers=int(part.workers[n]),
                        layout=decoders[part.decoder[n]].layout,
                        concurrency=int(users[n]),
                        prefill_workers=int(counts[n]),
                        prefill_layout=layout,
                    )
                    points.append(point)
        return evaluated, points

    def _prefill_counts(
        self, splits: Splits, layout: Layout, domain_gpus: int
    ) -> list[tuple[Splits, np.ndarray, np.ndarray]]:
        """The fewest and the most prefill workers beside each decode pool: inside one NVLink domain, then beyond it."""
        decode_gpus = splits.workers * splits.pool.gpus
        most = (self.prefill_gpus or self.gpus - decode_gpus) // layout.gpus + np.zeros_like(decode_gpus)
        inside = np.clip((domain_gpus - decode_gpus) // layout.gpus, 0, 0 if self.prefill_gpus else inf)
        ranges = [(splits, np.ones_like(most), np.minimum(inside, most)), (splits.over_network(), inside + 1, most)]
        return [(part.where(low <= high), low[low <= high], high[low <= high]) for part, low, high in ranges]

    def _decoder(self, worker: Worker) -> Decoder:
        loads = list(candidate_loads(worker, self.isl, self.osl))
        pool = decode_pool(worker, loads[-1], speculation=self.speculation, over_network=False)
        return Decoder(worker.layout, pool._replace(phases=()), transfer_s(worker, self.isl, over_network=True))

    def _prefiller(self, worker: Worker) -> tuple[Layout, PrefillPool]:
        return worker.layout, prefill_pool(worker, self.isl)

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
