"""Online softmax in base 2, as docs/reference/blocks/softmax.md defines it.

The last axis is the row; others broadcast.
"""

from dataclasses import dataclass

import numpy as np

from ..common.exp_table import load_table
from ..common.formats import BF16, FORMATS, FP32
from ..common.parameters.attention import SoftmaxParameters
from .exp_unit import exp2
from .fp32 import multiply
from .numbers import Codes, Flags, Integers, decode, encode

DISCARD = 255
"""The rescale that says: nothing before this tile counts."""


@dataclass(frozen=True)
class Tile:
    p: Codes
    rescale: Integers


def _truncated(values: np.ndarray, fraction_bits: int) -> np.ndarray:
    return np.ldexp(np.floor(np.ldexp(values, fraction_bits)), -fraction_bits)


def reciprocal_of(sums: np.ndarray) -> Codes:
    """The FP32 codes of 1 / sum, and 0 for a sum of 0. Rounding to float64 first changes none of them."""
    return encode(1 / np.where(sums == 0, np.inf, sums), FP32)


class OnlineSoftmax:
    """The running state of some rows. `maximum` and `sum` are FP32 values, held exactly in float64."""

    def __init__(self, parameters: SoftmaxParameters, shape: tuple[int, ...] = ()) -> None:
        self._exp_format = FORMATS[parameters.exp_format]
        self._sum_limit = 2.0**parameters.sum_bits
        self._table = load_table(parameters.exp_unit.table)
        self.maximum = np.full(shape, -np.inf)
        self.sum = np.zeros(shape)

    def add_tile(self, scores: Codes, masked: Flags, floor: Codes | None = None) -> Tile:
        """Take in the next tile of FP32 scores, and give their unnormalised BF16 probabilities.

        A row's `floor` raises its maximum as one more score would, but has no probability.
        """
        values = decode(scores, FP32)
        largest = np.where(~masked & np.isfinite(values), values, -np.inf).max(axis=-1)
        if floor is not None:
            least = decode(floor, FP32)
            largest = np.maximum(largest, np.where(np.isfinite(least), least, -np.inf))
        old, self.maximum = self.maximum, np.maximum(self.maximum, np.ceil(largest)) + 0.0  # never -0
        first = old == -np.inf
        rise = np.where(first, np.inf, self.maximum - np.where(first, 0.0, old))
        rescale = np.minimum(rise, DISCARD).astype(np.int64)

        p = self._exponentials(values, masked)
        tile_sum = _truncated(decode(p, BF16), 40).sum(axis=-1)
        total = _truncated(np.ldexp(self.sum, -rescale), 24) + _truncated(tile_sum, 24)
        self.sum = decode(encode(np.where(total < self._sum_limit, total, np.nan), FP32, "toward_zero"), FP32)
        return Tile(p, rescale)

    def normalised(self, scores: Codes, masked: Flags) -> Codes:
        """The second pass: final BF16 probabilities of scores that `add_tile` has seen."""
        return multiply(self._exponentials(decode(scores, FP32), masked), self.reciprocal[..., None], BF16)

    @property
    def reciprocal(self) -> Codes:
        return reciprocal_of(self.sum)

    def _exponentials(self, values: np.ndarray, masked: Flags) -> Codes:
        live = ~masked & np.isfinite(values)
        # Rounding to float64 first is harmless: it has over twice FP32's precision.
        x = decode(encode(np.where(live, values, 0) - np.where(live, self.maximum[..., None], 0), FP32), FP32)
        x = np.where(np.abs(x) < 2.0**self._exp_format.min_exponent, 0.0, x)
        p = decode(exp2(encode(x, self._exp_format), self._exp_format, self._table), self._exp_format)
        return encode(np.select([live, masked | (values == -np.inf)], [p, 0.0], np.nan), BF16)


def softmax(scores: Codes, masked: Flags | bool = False, parameters: SoftmaxParameters | None = None) -> Codes:
    """The BF16 probabilities 2^s / sum(2^s) of rows of FP32 scores."""
    parameters = parameters or SoftmaxParameters()
    scores = np.asarray(scores)
    masked = np.broadcast_to(np.asarray(masked, bool), scores.shape)
    rows = OnlineSoftmax(parameters, scores.shape[:-1])
    for start in range(0, scores.shape[-1], parameters.tile):
        rows.add_tile(scores[..., start : start + parameters.tile], masked[..., start : start + parameters.tile])
    return rows.normalised(scores, masked)
