"""Seeded stochastic rounding."""

import numpy as np

from ...common.formats import Format
from .chunks import Floats
from .recipes import largest_value

_RANDOM_BITS = 32
"""Few enough that adding them to a whole number of steps is exact in float64."""


def round_stochastically(values: Floats, element: Format, stream: np.random.PCG64) -> Floats:
    """Each value becomes one of its two neighbours in `element`, with the odds that keep its mean. The top saturates.

    Every element takes one word of the stream, in row-major order, so the size of a chunk changes nothing.
    The words are raw, since numpy keeps those the same in every version.
    """
    words = np.asarray(stream.random_raw(values.shape), np.uint64)
    uniform = (words >> (64 - _RANDOM_BITS)) / 2.0**_RANDOM_BITS
    magnitude = np.minimum(np.abs(values), largest_value(element)).astype(np.float64)
    exponent = np.frexp(np.maximum(magnitude, 2.0**element.min_exponent))[1] - 1
    step = np.ldexp(1.0, exponent - element.fraction_bits)
    return np.copysign(np.floor(magnitude / step + uniform) * step, values)
