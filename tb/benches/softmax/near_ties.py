"""Rows of FP32 scores that put one of the softmax's roundings at or next to a tie.

The low bits of its subtractor, adders, divider and multiplier are rounded away, so a fault there shows on these alone.
"""

from functools import cache

import numpy as np

from ....common.formats import BF16, FP32
from ....common.parameters.attention import SoftmaxParameters
from ....golden.numbers import decode, encode
from ....golden.softmax import OnlineSoftmax
from ..bit_patterns import near_tie_factor

# Sums and probabilities are counted in the last place of a sum in [1, 2).
_ONE = 1 << FP32.fraction_bits
_BF16_PLACE = _ONE >> (BF16.fraction_bits + 1)
"""The last place of a BF16 probability in [1/2, 1)."""
_HARD_SUMS_BITS = 9
_BISECTIONS = 28


def near_tie_reciprocal(rng: np.random.Generator, parameters: SoftmaxParameters) -> np.ndarray:
    """A row whose division has a tie in its last step, or in an earlier one that a run of equal bits follows."""
    total = _hard_sums()[int(2 ** rng.uniform(0, _HARD_SUMS_BITS)) - 1]
    if rng.random() < 0.6:
        run_end, run_start = sorted(rng.integers(1, FP32.fraction_bits, size=2))
        reciprocal = int(rng.integers(_ONE, 2 * _ONE)) >> run_start << run_start
        reciprocal += rng.integers(-(1 << run_end), 1 << run_end)
        total = np.clip(round(2 * _ONE**2 / reciprocal), _ONE, 2 * _ONE - 1)
    return _row(parameters, int(rng.integers(129, 257)) * _BF16_PLACE, int(total))


def near_tie_product(rng: np.random.Generator, parameters: SoftmaxParameters) -> np.ndarray:
    """A row whose first probability, times the reciprocal, is near a tie."""
    while True:
        weight = int(rng.integers(129, 256)) | 1
        reciprocal = near_tie_factor(rng, weight, kept_bits=BF16.fraction_bits + 1)
        total = round(2 * _ONE**2 / reciprocal)
        if round(2 * _ONE**2 / total) == reciprocal:  # not every value is a reciprocal
            return _row(parameters, weight * _BF16_PLACE, total)


def near_whole_tile_sum(rng: np.random.Generator, parameters: SoftmaxParameters) -> np.ndarray:
    """A tile whose probabilities come to a multiple of 2^-24, or to a little less. The row's sum shows that bit."""
    terms = decode(encode(2.0 ** rng.uniform(-34, -24, parameters.tile - 2), BF16), BF16)
    missing = -(np.floor(terms * 2**40).sum() + int(2 ** rng.uniform(-3, 6))) % 2**16
    terms = np.append(terms, np.array([missing // 256 * 256, missing % 256]) / 2**40)
    with np.errstate(divide="ignore"):
        return encode(np.log2([0.75, *[0] * (parameters.tile - 1), *rng.permutation(terms)]), FP32)


def steps_of_probability(rng: np.random.Generator, parameters: SoftmaxParameters, rows: int) -> np.ndarray:
    """Rows of a maximum and then pairs of neighbouring scores whose probabilities differ, found by bisection."""
    pairs = parameters.tile
    maximum = rng.choice([0, 0, 1, -1], (rows, 1)) * np.floor(2 ** rng.uniform(0, 5, (rows, 1)))
    gaps = 2 ** rng.uniform(-8, 4.6, (rows, pairs))
    near_zero = (maximum > 0) & (rng.random(gaps.shape) < 0.5)  # such a score has bits that the difference drops
    high = np.where(near_zero, rng.uniform(-1, 1, gaps.shape), maximum - gaps)
    low, high = (decode(encode(x, FP32), FP32) for x in (high - 0.03, high))

    def probabilities(scores: np.ndarray) -> np.ndarray:
        row = encode(np.hstack([maximum, scores]), FP32)
        return OnlineSoftmax(parameters, (rows,)).add_tile(row, np.zeros(row.shape, bool)).p[:, 1:]

    upper = probabilities(high)
    for _ in range(_BISECTIONS):
        middle = decode(encode((low + high) / 2, FP32), FP32)
        same = probabilities(middle) == upper
        low, high = np.where(same, low, middle), np.where(same, middle, high)
    return encode(np.hstack([maximum, low, high[:, 1:]]), FP32)


@cache
def _hard_sums() -> np.ndarray:
    """The sums whose reciprocals lie closest to a midpoint, the closest first."""
    found = []
    for start in range(_ONE, 2 * _ONE, 1 << 16):
        sums = np.arange(start, start + (1 << 16))
        misses = np.abs(4 * _ONE**2 % (2 * sums) - sums)
        near = misses < 2 << _HARD_SUMS_BITS
        found += zip(misses[near], sums[near], strict=True)
    return np.array([total for _, total in sorted(found)])


@cache
def _probabilities(parameters: SoftmaxParameters) -> tuple[np.ndarray, np.ndarray]:
    """The probabilities that a row with the maximum 0 can have, in rising order, and a score for each."""
    wanted = decode(np.arange(int(encode(1 / _ONE, BF16)), int(encode(1.0, BF16)) + 1), BF16)
    scores = encode(np.log2(wanted), FP32)
    p = decode(OnlineSoftmax(parameters).add_tile(scores, np.zeros(len(scores), bool)).p, BF16) * _ONE
    whole, first = np.unique(p[p % 1 == 0].astype(np.int64), return_index=True)
    return whole, scores[p % 1 == 0][first]


def _row(parameters: SoftmaxParameters, first: int, total: int) -> np.ndarray:
    """FP32 scores whose probabilities start with `first` and sum to `total`."""
    probabilities, scores = _probabilities(parameters)
    row, most = [], first
    while total >= probabilities[0]:  # a user's exp table may not reach the last place
        index = np.searchsorted(probabilities, most, side="right") - 1
        row.append(scores[index])
        most = total = total - probabilities[index]
    return np.array(row)
