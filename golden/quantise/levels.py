"""Lloyd's algorithm in one dimension, for many sets of weighted samples at once.

Once a set is sorted, the samples nearest to each level are one run of it, and running sums give that run's mean.
"""

from collections.abc import Callable

import numpy as np

from ..numbers import Codes, Integers
from .chunks import Floats

_STEPS_AFTER_SPLIT = 2
_FREE_STEPS = 8
_ROUNDED_STEPS = 3


class _SortedSets:
    def __init__(self, samples: Floats, weights: Floats) -> None:
        order = np.argsort(samples, axis=1)
        self.samples, weights = (np.take_along_axis(x, order, axis=1) for x in (samples, weights))
        moments = (weights, weights * self.samples, weights * np.square(self.samples))
        self._running = [np.pad(np.cumsum(moment, axis=1), ((0, 0), (1, 0))) for moment in moments]

    def count_up_to(self, bounds: Floats) -> Integers:
        """How many samples of its set each bound reaches, by a binary search in all sets together."""
        size = self.samples.shape[1]
        counts = np.zeros(bounds.shape, np.int64)
        for bit in reversed(range(size.bit_length())):
            more = np.minimum(counts + (1 << bit), size)
            counts = np.where(np.take_along_axis(self.samples, more - 1, axis=1) <= bounds, more, counts)
        return counts

    def runs(self, bounds: Floats, if_empty: Floats) -> tuple[Floats, Floats]:
        """The mean of each run between the bounds, and its squared error about that mean."""
        edges = np.pad(self.count_up_to(bounds), ((0, 0), (1, 1)), constant_values=(0, self.samples.shape[1]))
        weight, total, squares = (np.diff(np.take_along_axis(x, edges, axis=1), axis=1) for x in self._running)
        means = np.divide(total, weight, out=if_empty.copy(), where=weight > 0)
        return means, squares - means * total


def _midpoints(levels: Floats) -> Floats:
    return (levels[:, 1:] + levels[:, :-1]) / 2


def fit_levels(samples: Floats, weights: Floats, count: int, rounded: Callable[[Floats], Floats]) -> Floats:
    """For samples [sets, n], ascending levels [sets, count] with a small weighted squared error.

    Levels are added one at a time, each by cutting the worst run at its mean, so that an outlier gets one of its
    own. `rounded` gives the nearest levels that can be stored.
    """
    sets = _SortedSets(samples, weights)
    bounds = np.empty((len(samples), 0))
    levels, errors = sets.runs(bounds, np.zeros((len(samples), 1)))
    for _ in range(count - 1):
        worst = np.take_along_axis(levels, errors.argmax(axis=1, keepdims=True), axis=1)
        bounds, levels = (np.sort(np.hstack([x, worst]), axis=1) for x in (bounds, levels))
        levels, errors = sets.runs(bounds, levels)
        for _ in range(_STEPS_AFTER_SPLIT):
            bounds = _midpoints(np.sort(levels, axis=1))
            levels, errors = sets.runs(bounds, levels)
    for step in range(_FREE_STEPS + _ROUNDED_STEPS):
        levels = np.sort(sets.runs(_midpoints(levels), levels)[0], axis=1)
        if step >= _FREE_STEPS:
            levels = rounded(levels)
    return levels


def nearest_level(samples: Floats, levels: Floats) -> Codes:
    """The index of the nearest of its set's ascending levels, for samples [sets, blocks, n]."""
    indices = np.zeros(samples.shape, np.uint8)
    for bound in _midpoints(levels).T:
        indices += samples > bound[:, None, None]
    return indices
