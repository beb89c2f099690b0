"""A decode worker's TPOT for any number of requests: a ladder of priced batches, and straight lines between them.

A mean batch that lies between two of the ladder's is a mix of the two. Numbers here may be arrays, as in `Decode`.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from ..costs.numbers import Number, maximum, minimum


class BatchCurve(NamedTuple):
    batches: tuple[Number, ...]
    """The requests on the whole worker, rising. The first is one for each rank, and fewer take as long."""
    tpots_s: tuple[Number, ...]

    def weights(self, batch: Number) -> Iterator[Number]:
        """Each priced batch's share in the mix. The shares add up to 1."""
        passed = [_clamp((batch - low) / maximum(high - low, 1e-9)) for low, high in pairwise(self.batches)]
        return (before - after for before, after in pairwise([1, *passed, 0]))

    def tpot_s(self, batch: Number) -> Number:
        return sum(weight * tpot_s for weight, tpot_s in zip(self.weights(batch), self.tpots_s, strict=True))

    def settle(self, supplied: Callable[[Number], Number], most: Number) -> Number:
        """The batch at which a worker stops growing, if at each TPOT it is kept `supplied` with so many requests."""
        low, low_surplus, settled = 0, supplied(self.tpots_s[0]), most
        for high, tpot_s in zip(self.batches, self.tpots_s, strict=True):
            high_surplus = supplied(tpot_s) - high
            crossing = low + (high - low) * _clamp(low_surplus / maximum(low_surplus - high_surplus, 1e-18))
            # While there is a surplus, the worker grows past this step.
            settled = minimum(settled, crossing + most * (high_surplus > 0))
            low, low_surplus = high, high_surplus
        return settled


def _clamp(share: Number) -> Number:
    return minimum(maximum(share, 0), 1)
