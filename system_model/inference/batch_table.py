"""Many workers' batch curves in two arrays. A sweep asks them all at once, which `BatchCurve` does a step at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class BatchTable(NamedTuple):
    """Each array has a row for each step of the ladder, and a column for each worker. It answers as `BatchCurve`."""

    batches: np.ndarray
    tpots_s: np.ndarray

    def take(self, chosen: np.ndarray) -> "BatchTable":
        return BatchTable(self.batches.take(chosen, axis=1), self.tpots_s.take(chosen, axis=1))

    def tpot_s(self, batch: np.ndarray) -> np.ndarray:
        above = np.minimum((self.batches < batch).sum(axis=0), len(self.batches) - 1)
        (low, high), (low_s, high_s) = _around(self.batches, above), _around(self.tpots_s, above)
        return low_s + (high_s - low_s) * np.clip((batch - low) / np.maximum(high - low, 1e-9), 0, 1)

    def batch_within(self, tpot_s: float) -> np.ndarray:
        """The batch at which the TPOT first exceeds a limit: 0 if it always does, and infinite if it never does."""
        too_slow = self.tpots_s > tpot_s
        first = too_slow.argmax(axis=0)
        (low, high), (low_s, high_s) = _around(self.batches, first), _around(self.tpots_s, first)
        crossing = low + (high - low) * np.clip((tpot_s - low_s) / np.maximum(high_s - low_s, 1e-18), 0, 1)
        return np.where(too_slow.any(axis=0), crossing * (first > 0), np.inf)

    def settle(self, supplied: Callable[[np.ndarray], np.ndarray], most: np.ndarray) -> np.ndarray:
        surplus = supplied(self.tpots_s) - self.batches
        first = (surplus <= 0).argmax(axis=0)
        (low, high), (low_surplus, high_surplus) = _around(self.batches, first), _around(surplus, first)
        crossing = low + (high - low) * low_surplus / np.maximum(low_surplus - high_surplus, 1e-18)
        # Below the first step the TPOT does not change, so the worker holds all that it is supplied with.
        crossing = np.where(first == 0, high + high_surplus, crossing)
        return np.where(high_surplus > 0, most, np.minimum(crossing, most))


def _around(values: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each worker's value at the step before this one, and at this one."""
    workers = len(step)
    places = step * workers + np.arange(workers)  # flat indices are several times quicker than pairs
    return values.take(places - workers * (step > 0)), values.take(places)
