"""Trying every deployment of some workers on some GPUs.

Whatever is tried on some GPUs is also tried on more, or gives way to a better one. So the best total never falls.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...common.jobs import run_jobs
from ..constants.search import LEAST_LOAD_GAIN
from ..forward.worker import Worker
from ..workloads.workload import Workload
from .closed_loop import SteadyState, steady_state
from .frontier import Point, pareto_indices, point_figures
from .phases import decode_context, mean_lengths, price_decode
from .pools import decode_rates, prefill_pool, price_decode_worker, transfer_s
from .prefill_choices import Chosen, Prefiller, Site
from .search_space import candidate_loads
from .speculation import Speculation
from .splits import Decoder, Limits, Loaded, Splits

T = TypeVar("T")

Found = tuple[int, list[Point]]
"""How many deployments were evaluated, and those that may be on the frontier."""


class _Gap(NamedTuple):
    """Two steps of the ladder of loads, between which a latency reaches its limit."""

    within: Point
    beyond: Point


@dataclass(frozen=True)
class Search:
    gpus: int
    prefill_gpus: int
    """GPUs built for prefill, on top of `gpus`."""
    requests: Workload
    """Its concurrency is what the search varies."""
    speculation: Speculation
    limits: Limits
    scheduler: str | None = None

    @property
    def _all_gpus(self) -> int:
        return self.gpus + self.prefill_gpus

    @property
    def _isl(self) -> float:
        return mean_lengths(self.requests, 0)[0]

    @property
    def _osl(self) -> float:
        return mean_lengths(self.requests, 0)[1]

    def _loads(self, worker: Worker) -> Iterator[Workload]:
        return candidate_loads(worker, self.requests.isl, self.requests.osl, self.requests.tail)

    def _each(self, price: Callable[[Worker], T], workers: list[Worker]) -> list[T]:
        """Without a cluster, one process is fastest: the workers share most of their kernels' prices."""
        return [*map(price, workers)] if self.scheduler is None else run_jobs(price, workers, scheduler=self.scheduler)

    def aggregated(self, candidates: list[Worker]) -> Found:
        """Every worker climbs the ladder of loads. Those that could still be best then try loads between two steps."""
        climbs = self._each(self._climb, candidates)
        evaluated, points = _together([found for found, _ in climbs])
        gaps = [(worker, gap) for worker, (_, gap) in zip(candidates, climbs, strict=True) if gap]
        best = max((point.tokens_per_s_per_gpu for point in points), default=0.0)
        for worker, gap in sorted(gaps, key=lambda each: -each[1].beyond.tokens_per_s_per_gpu):
            if gap.beyond.tokens_per_s_per_gpu > best:
                tried, fullest = self._up_to_limits(worker, gap)
                evaluated, best = evaluated + tried, max(best, fullest.tokens_per_s_per_gpu)
                points.append(fullest)
        return evaluated, points

    def _climb(self, worker: Worker) -> tuple[Found, _Gap | None]:
        evaluated, points, best, previous, gap = 0, [], 0.0, None, None
        for workload in self._loads(worker):
            state = steady_state(worker, workload, speculation=self.speculation)
            evaluated, point = evaluated + 1, self._alone(worker, workload.concurrency, state)
            is_within, gains = self.limits.met_by(state), state.tokens_per_s_per_gpu >= best * (1 + LEAST_LOAD_GAIN)
            if gains and is_within:
                best = state.tokens_per_s_per_gpu
                points.append(point)
            elif gains and previous:
                gap = _Gap(previous, point)
            previous = point if is_within else None
            # Both only grow with the load, but for the wait for other ranks' prompts.
            held_s = state.prefill.extra_s["other_ranks"]
            if state.ttft_s - held_s > self.limits.ttft_s or state.tpot_s > self.limits.tpot_s:
                break
        return (evaluated, points), gap

    def _up_to_limits(self, worker: Worker, gap: _Gap) -> tuple[int, Point]:
        """How many loads a bisection tried, and the fullest one within the limits. Every rank has the same batch."""
        ranks, fullest, tried = worker.layout.attn_dp, gap.within, 0
        low, high = (point.concurrency // ranks for point in gap)
        while high - low > max(1, low * LEAST_LOAD_GAIN):
            middle, tried = (low + high) // 2, tried + 1
            load = replace(self.requests, concurrency=middle * ranks)
            state = steady_state(worker, load, speculation=self.speculation)
            if self.limits.met_by(state):
                low, fullest = middle, self._alone(worker, load.concurrency, state)
            else:
                high = middle
        return tried, fullest

    def _alone(self, worker: Worker, users: int, state: SteadyState) -> Point:
        """As many copies of the worker as the GPUs hold."""
        copies = self.gpus // worker.layout.gpus
        used, tpot_s = copies * worker.layout.gpus, state.tpot_s if self.requests.osl > 1 else None
        return Point(
            mode="aggregated",
            **point_figures(state.tokens_per_s_per_gpu * used / self._all_gpus, state.ttft_s, tpot_s),
            gpus_used=used,
            workers=copies,
            layout=worker.layout,
            concurrency=users,
            draft_tokens=self.speculation.draft_tokens,
        )

    def disaggregated(self, decoding: list[Worker], main: list[Prefiller], cpx: list[Prefiller]) -> Found:
        """Each kind of worker is priced once; every pairing and split of the GPUs is then plain arithmetic."""
        decode_gpus = self.gpus if cpx else self.gpus - 1
        fitting = [worker for worker in decoding if worker.layout.gpus <= decode_gpus]
        if not fitting:
            return 0, []
        splits, domain_gpus = Splits.of(self._each(self._decoder, fitting), decode_gpus), fitting[0].device.domain_gpus
        results = [each for prefiller in main for each in self._on_main(splits, prefiller, domain_gpus)]
        # GPUs built for prefill have no NVLink.
        results += [each for prefiller in cpx for each in self._on_cpx(splits.over_network(), prefiller)]
        if main and cpx:
            results += self._on_both(splits.over_network(), main, cpx)
        return _together(results)

    def _on_main(self, splits: Splits, prefiller: Prefiller, domain_gpus: int) -> Iterator[Found]:
        """The prefill workers beside each decode pool are inside its NVLink domain, and then beyond it."""
        size = prefiller.layout.gpus
        most, inside = (self.gpus - splits.gpus) // size, np.maximum((domain_gpus - splits.gpus) // size, 0)
        ranges = [(splits, np.ones_like(most), np.minimum(inside, most)), (splits.over_network(), inside + 1, most)]
        for part, low, high in ranges:
            # If a smaller load has room for all the users that can be served, a larger one adds nothing.
            most_users = self.limits.most_users(high * prefiller.pool.requests_per_s, self._osl)
            if (possible := (low <= high) & (part.smaller_load * part.workers < most_users)).any():
                yield from self._fill(part.where(possible), prefiller, low[possible], high[possible], "main")

    def _on_cpx(self, splits: Splits, prefiller: Prefiller) -> Iterator[Found]:
        one = np.ones_like(splits.workers)
        return self._fill(splits, prefiller, one, one * (self.prefill_gpus // prefiller.layout.gpus), "cpx")

    def _fill(
        self, splits: Splits, prefiller: Prefiller, least: np.ndarray, most: np.ndarray, where: str
    ) -> Iterator[Found]:
        for loaded in splits.fill(prefiller.pool, least, most, self.limits):
            yield self._points(loaded, partial(_one_pool, prefiller, where, loaded.prefill_workers))

    def _on_both(self, splits: Splits, main: list[Prefiller], cpx: list[Prefiller]) -> Iterator[Found]:
        """Both pools take all the GPUs that they can.

        The slower one sets the TTFT. So each layout is tried as the slower, with the partner that adds the most rate.
        """
        spare_gpus = (self.gpus - splits.gpus).astype(int)
        sites = (Site.of(cpx, np.full_like(spare_gpus, self.prefill_gpus)), Site.of(main, spare_gpus))
        for site, other in (sites, sites[::-1]):
            for index, (_, slower) in enumerate(site.prefillers):
                own, partner = np.full_like(spare_gpus, index), other.best_within(slower.latency_s)
                if not (possible := (site.workers[index] > 0) & (partner >= 0)).any():
                    continue
                entries = np.flatnonzero(possible)
                chosen = (site.choose(own, entries), other.choose(partner, entries))
                on_cpx, on_main = chosen if site is sites[0] else chosen[::-1]
                # This is `side_by_side`, for every entry at once.
                prefill = slower._replace(
                    requests_per_s=on_cpx.requests_per_s + on_main.requests_per_s, gpus=on_cpx.gpus + on_main.gpus
                )
                loaded = splits.where(possible).feed(prefill, self.limits)
                yield self._points(loaded, partial(_both_pools, on_cpx, on_main))

    def _points(self, loaded: Loaded, prefill_of: Callable[[int], dict[str, Any]]) -> Found:
        """The entries that no other of them beats."""
        splits, _, users, joined = loaded
        rates = joined.tokens_per_s_per_gpu * joined.gpus / self._all_gpus
        # Sorted by TTFT, so that of two equal points the one with the shorter queue stays.
        order = np.argsort(joined.ttft_s, kind="stable")
        order = order[np.take(self.limits.met_by(joined), order)]
        latencies = joined.tpot_s if self.requests.osl > 1 else joined.ttft_s
        return len(rates), [
            Point(
                mode="disaggregated",
                **point_figures(rates[n], joined.ttft_s[n], joined.tpot_s[n] if self.requests.osl > 1 else None),
                gpus_used=int(joined.gpus[n]),
                workers=int(splits.workers[n]),
                layout=splits.layouts.item(n),
                concurrency=int(users[n]),
                draft_tokens=self.speculation.draft_tokens,
                **prefill_of(n),
            )
            for n in order[pareto_indices(latencies[order], rates[order])]
        ]

    def _decoder(self, worker: Worker) -> Decoder:
        steps, _ = price_decode_worker(worker, self._largest_load(worker), 0, self.speculation, over_network=False)
        pool = decode_rates(steps, worker.device.engine)
        return Decoder(worker.layout, pool, transfer_s(worker, self._isl, over_network=True))

    def _largest_load(self, worker: Worker) -> Workload:
        """The largest that fits or, if it is smaller, the first that must break a limit."""
        loads = list(self._loads(worker))
        if inf in self.limits:
            return loads[-1]
        engine, later_tokens, most_per_s = worker.device.engine, self._osl - 1, 0.0
        for load in loads:
            context = decode_context(worker, load, 0, load.concurrency)
            step, _ = price_decode(worker, load.concurrency, context, self.speculation)
            tpot_s = step.step_s(engine) / step.tokens_per_step
            most_per_s = max(most_per_s, load.concurrency / (later_tokens * tpot_s))
            if tpot_s > self.limits.tpot_s:
                break
        most_users = self.limits.most_users(most_per_s, self._osl)
        return next((load for load in loads if load.concurrency >= most_users), loads[-1])

    def _prefiller(self, worker: Worker) -> Prefiller:
        return Prefiller(worker.layout, prefill_pool(worker, self._isl, self.requests.tail)._replace(phase=None))

    def prefillers(self, candidates: list[Worker]) -> list[Prefiller]:
        """A worker that another of its size beats in both latency and rate can never be on the frontier."""
        fitting = [worker for worker in candidates if worker.fits(self.requests.prompts(worker.layout.attn_dp))]
        pools = [each for each in self._each(self._prefiller, fitting) if each.pool.latency_s <= self.limits.ttft_s]
        kept = []
        for size in sorted({layout.gpus for layout, _ in pools}):
            same = [each for each in pools if each.layout.gpus == size]
            latencies, rates = np.array([(pool.latency_s, pool.requests_per_s) for _, pool in same]).T
            kept += [same[n] for n in pareto_indices(latencies, rates)]
        return kept


def _together(results: list[Found]) -> Found:
    return sum(count for count, _ in results), [point for _, points in results for point in points]


def _one_pool(prefiller: Prefiller, where: str, workers: np.ndarray, entry: int) -> dict[str, Any]:
    return {"prefill_on": where, "prefill_workers": int(workers[entry]), "prefill_layout": prefiller.layout}


def _both_pools(on_cpx: Chosen, on_main: Chosen, entry: int) -> dict[str, Any]:
    return {
        "prefill_on": "both",
        "prefill_workers": int(on_cpx.workers[entry]),
        "prefill_layout": on_cpx.layouts[entry],
        "main_prefill_workers": int(on_main.workers[entry]),
        "main_prefill_layout": on_main.layouts[entry],
    }
