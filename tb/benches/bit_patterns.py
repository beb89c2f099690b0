"""Words that uniform bits almost never give, for the logic that only a wide coincidence exercises."""

from collections.abc import Callable
from typing import Any

import numpy as np

_SIGNIFICAND_BITS = 24


def bit_runs(rng: np.random.Generator, bits: int, shape: tuple[int, ...] = ()) -> np.ndarray:
    """Draw words with a few long runs of ones and zeros, which give long carries, ties and lone sticky bits."""
    edges = rng.integers(bits + 1, size=(4, *shape))
    edges[2:] *= rng.random(shape) < 0.5
    lone = rng.random(shape) < 0.3
    edges[1] = np.where(lone, np.maximum(edges[0], 1) - 1, edges[1])
    return np.bitwise_xor.reduce((1 << edges) - 1)


def word_of_runs(below: Callable[[int], Any], bits: int) -> int:
    """Draw one word of long runs, of any width. `below(n)` draws a number less than n."""
    word = 0
    for _ in range(1 + below(4)):
        word ^= (1 << int(below(bits + 1))) - 1
    return word


def one_bit_off(rng: np.random.Generator, words: np.ndarray, bits: int) -> np.ndarray:
    """Flip one random bit of each word, so that each bit of a comparison gets to decide it alone."""
    return np.asarray(words, np.int64) ^ 1 << rng.integers(bits, size=np.shape(words))


def near_tie_factor(rng: np.random.Generator, odd: int, *, kept_bits: int) -> int:
    """A significand of 24 bits whose product with `odd` is a tie at `kept_bits`, or misses one by up to 2^14."""
    while True:
        lost_bits = _SIGNIFICAND_BITS + odd.bit_length() - kept_bits - int(rng.integers(2))
        lost = (1 << lost_bits - 1) + int(2 ** rng.uniform(-2, 14)) * int(rng.choice([-1, 1]))
        factor = lost * pow(odd, -1, 1 << lost_bits) % (1 << lost_bits) | 1 << _SIGNIFICAND_BITS - 1
        if (odd * factor).bit_length() == kept_bits + lost_bits and odd * factor % (1 << lost_bits) == lost:
            return factor
