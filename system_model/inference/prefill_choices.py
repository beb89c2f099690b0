"""The prefill pools that some GPUs could hold beside each decode pool of a sweep, as arrays."""

from typing import NamedTuple, Self

import numpy as np

from ..forward.layout import Layout
from .pools import PrefillPool


class Prefiller(NamedTuple):
    layout: Layout
    pool: PrefillPool


class Chosen(NamedTuple):
    """A whole prefill pool for each entry."""

    layouts: np.ndarray
    workers: np.ndarray
    requests_per_s: np.ndarray
    gpus: np.ndarray


class Site(NamedTuple):
    """One kind of GPU, filled with workers. Each array has a row for each prefiller, and a column for each entry."""

    prefillers: list[Prefiller]
    workers: np.ndarray
    requests_per_s: np.ndarray

    @classmethod
    def of(cls, prefillers: list[Prefiller], gpus: np.ndarray) -> Self:
        workers = np.array([gpus // layout.gpus for layout, _ in prefillers])
        return cls(prefillers, workers, workers * np.array([[pool.requests_per_s] for _, pool in prefillers]))

    def best_within(self, latency_s: float) -> np.ndarray:
        """For each entry, the prefiller with the highest rate that is no slower than this, or -1 if there is none."""
        rates = self.requests_per_s * np.array([[pool.latency_s <= latency_s] for _, pool in self.prefillers])
        return np.where(rates.any(axis=0), rates.argmax(axis=0), -1)

    def choose(self, prefillers: np.ndarray, entries: np.ndarray) -> Chosen:
        """`prefillers` has an index for every entry, and the result has only `entries`."""
        rows, layouts = prefillers[entries], [layout for layout, _ in self.prefillers]
        workers, sizes = self.workers[rows, entries], np.array([layout.gpus for layout in layouts])
        return Chosen(np.array(layouts)[rows], workers, self.requests_per_s[rows, entries], workers * sizes[rows])
