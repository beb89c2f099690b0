"""The deployments of a sweep, and which of them no other beats."""

from dataclasses import dataclass
from math import inf, nan
from typing import Any

import numpy as np

from ..forward.layout import Layout


@dataclass(frozen=True)
class Point:
    mode: str
    tokens_per_s_per_gpu: float
    """Over all the GPUs given, idle ones too."""
    tokens_per_s_per_user: float | None
    ttft_ms: float
    tpot_ms: float | None
    """A request of one output token has no TPOT, and no speed for its user."""
    gpus_used: int
    workers: int
    layout: Layout
    concurrency: int
    """These three are of the workers that decode; the concurrency is each one's."""
    prefill_workers: int = 0
    prefill_layout: Layout | None = None
    draft_tokens: int = 0
    prefill_on: str = "main"
    """It is "main" for the GPUs that also decode, "cpx" for a system's prefill GPUs, or "both"."""
    main_prefill_workers: int = 0
    main_prefill_layout: Layout | None = None
    """With "both", these two are the pool on the main GPUs, and the other prefill pool is on the CPX."""
    gpu_power_w: float = nan
    tokens_per_joule: float = nan
    tokens_per_s_per_mw: float = nan
    """These three are as in `estimate`, of the GPUs that it uses. A sweep works them out for its frontier alone."""

    @property
    def latency_ms(self) -> float:
        """What the frontier trades against throughput."""
        return self.ttft_ms if self.tpot_ms is None else self.tpot_ms


def point_figures(tokens_per_s_per_gpu: float, ttft_s: float, tpot_s: float | None) -> dict[str, Any]:
    return {
        "tokens_per_s_per_gpu": float(tokens_per_s_per_gpu),
        "tokens_per_s_per_user": None if tpot_s is None else float(1 / tpot_s),
        "ttft_ms": float(ttft_s * 1e3),
        "tpot_ms": None if tpot_s is None else float(tpot_s * 1e3),
    }


def frontier_of(points: list[Point]) -> list[Point]:
    """Of equal points, that with the shortest TTFT stays."""
    points = sorted(points, key=lambda point: point.ttft_ms)
    latencies, rates = np.array([p.latency_ms for p in points]), np.array([p.tokens_per_s_per_gpu for p in points])
    return [points[n] for n in pareto_indices(latencies, rates)]


def pareto_indices(costs: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The indices, by rising cost, of the entries that gain more than every cheaper one.

    Figures that differ only by rounding count as equal, and the first of such entries wins.
    """
    costs, gains = (np.round(np.log(each), 9) for each in (costs, gains))
    order = np.lexsort((-gains, costs))
    best_before = np.maximum.accumulate(np.concatenate([[-inf], gains[order]]))[:-1]
    return order[gains[order] > best_before]
