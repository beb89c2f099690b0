"""Choosing a pool's layout when the user gives none."""

from collections.abc import Iterator, Sequence
from math import ceil, inf
from statistics import fmean
from typing import NamedTuple

from ..constants.assumed_serving import HIGHEST_POOL_LOAD
from ..forward.worker import Worker
from ..inference.closed_loop import steady_state
from ..inference.phases import price_decode
from ..inference.pools import prefill_pool
from ..inference.search_space import SearchSpace, candidate_loads
from ..inference.speculation import NO_SPECULATION
from ..workloads.session import Session
from ..workloads.workload import Workload


class Demand(NamedTuple):
    isl: int
    osl: int
    """These two are the mean lengths."""
    longest: int
    requests_per_s: float
    """It is infinite if all sessions begin at once."""
    sessions: int


def _servable_lengths(sessions: Sequence[Session], max_context: float) -> Iterator[tuple[int, int]]:
    return ((i, o) for session in sessions for i, o, *_ in session.requests if i and o and i + o <= max_context)


def longest_request(sessions: Sequence[Session], max_context: float) -> int:
    return max(map(sum, _servable_lengths(sessions, max_context)), default=0)


def demand_of(sessions: Sequence[Session], max_context: float) -> Demand:
    lengths = list(_servable_lengths(sessions, max_context))
    lengths, span_s = lengths or [(1, 1)], sessions[-1].arrival_s - sessions[0].arrival_s
    isl, osl = (ceil(fmean(column)) for column in zip(*lengths, strict=True))
    return Demand(isl, osl, max(map(sum, lengths)), len(lengths) / span_s if span_s else inf, len(sessions))


def choose_worker(space: SearchSpace, role: str, gpus: int, demand: Demand) -> Worker:
    """The quickest layout that keeps up with the mean demand or, if none does, the one that serves the most."""
    usual, longest = space.workers(gpus, demand.isl, demand.osl), Workload(demand.longest, 0, 1)
    # The longest request may need a layout that the mean one gains nothing from. If none holds it, it is rejected.
    candidates = [each for each in usual if each.fits(longest)] or space.workers(gpus, demand.longest, 0) or usual
    if not candidates:
        raise space.refusal(gpus)

    def merit(worker: Worker) -> tuple[float, float]:
        """The share of the demand that it fails, then the latency."""
        copies, most_per_s = gpus // worker.layout.gpus, 0.0
        wanted_per_s = demand.requests_per_s / copies / HIGHEST_POOL_LOAD
        if role == "prefill":
            pool = prefill_pool(worker, demand.isl)
            latency_s, most_per_s = pool.latency_s, pool.requests_per_s
            if most_per_s >= wanted_per_s:
                return -inf, latency_s / (1 - HIGHEST_POOL_LOAD * wanted_per_s / most_per_s)
            return -most_per_s * copies, latency_s
        for load in candidate_loads(worker, demand.isl, demand.osl):
            latency_s = _latency_s(worker, load, role)
            most_per_s = max(most_per_s, load.concurrency / latency_s)
            if most_per_s >= wanted_per_s or load.concurrency * copies >= demand.sessions:
                return -inf, latency_s
        return -most_per_s * copies, inf

    return min(candidates, key=merit)


def _latency_s(worker: Worker, load: Workload, role: str) -> float:
    if role == "decode":
        decode, _ = price_decode(worker, load.concurrency, load.isl + load.osl / 2 - 1, NO_SPECULATION)
        return load.osl * decode.step_s(worker.device.engine)
    state = steady_state(worker, load)
    return state.ttft_s + (load.osl - 1) * state.tpot_s
