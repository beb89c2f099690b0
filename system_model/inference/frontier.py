"""The deployments of a sweep, and which of them no other beats."""

from dataclasses import dataclass
from math import inf, nan
from typing import Any

import numpy as np

from ..forward.layout import Layout


@dataclass(frozen=True)
class Point:
    """One deployment of a sweep."""

    mode: str
    """It is "aggregated" for one pool, or "disaggregated" for a prefill pool and a decode pool."""
    tokens_per_s_per_gpu: float
    """Output tokens a second, divided by all the GPUs that the sweep was given, idle ones too."""
    tokens_per_s_per_user: float | None
    ttft_ms: float
    tpot_ms: float | None
    """A request of one output token has no TPOT, and no speed for its user."""
    gpus_used: int
    workers: int
    """The workers that decode."""
    layout: Layout
    """The layout of each of them."""
    concurrency: int
    """The requests in flight on each of them."""
    prefill_workers: int = 0
    prefill_layout: Layout | None = None
    draft_tokens: int = 0
    prefill_on: str = "main"
    """It is "main" for the GPUs that also decode, "cpx" for a system's prefill GPUs, or "both"."""
    main_prefill_workers: int = 0
    """With "both", the workers that prefill on the main GPUs. `prefill_workers` are then on the CPX."""
    main_prefill_layout: Layout | None = None
    """The layout of each of them."""
    gpu_power_w: float = nan
    """As in `Estimate`, for the GPUs in use. A sweep works out power only for the points of its frontier."""
    tokens_per_joule: float = nan
    tokens_per_s_per_mw: float = nan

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
