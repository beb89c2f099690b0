"""The base-2 exponential: NVIDIA's quadratic interpolator for FP32, and our linear one for the 16-bit formats."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ..common.errors import require_choice
from ..common.exp_table import ROUNDING_BIAS, ExpTable, load_table
from ..common.formats import FP16, FP32, Format
from ..common.parameters.attention import EXP_FORMATS
from .numbers import Codes, Integers, decode, encode

OFFSET_BITS = 17
"""Of an FP32 fraction, below the six bits that choose the segment."""
DROPPED_BITS = 15

_SATURATION = 128.0


def exp2(codes: ArrayLike, fmt: Format, table: ExpTable | None = None) -> Codes:
    """2^x for codes of any shape. Only FP16 has subnormal results; the other formats flush them to +0."""
    require_choice("the format of exp2", fmt.name, EXP_FORMATS)
    return encode(unrounded(decode(codes, fmt), fmt, table or load_table()), fmt)


def unrounded(x: np.ndarray, fmt: Format, table: ExpTable) -> np.ndarray:
    """What the interpolator gives for values of `fmt`, before the result is rounded to it."""
    coefficients = np.array(table.rows, np.int64).T
    fraction_bits, interpolate = (23, _quadratic) if fmt == FP32 else (14, _linear)
    whole, fraction = _split(x, fraction_bits)
    y = np.ldexp(interpolate(coefficients, fraction), whole)
    if fmt != FP16:
        y = np.where(whole < fmt.min_exponent, 0.0, y)
    return np.where(np.isnan(x), np.nan, y)


@cache
def truncated_squares() -> Integers:
    """For every offset, what a squarer that lacks its low columns gives: a little under u^2 / 2^19."""
    u = np.arange(1 << OFFSET_BITS, dtype=np.int64)
    return sum(((u >> k & 1) * (u >> (18 - k)) for k in range(OFFSET_BITS)), np.zeros_like(u)) >> 1


def _split(x: np.ndarray, fraction_bits: int) -> tuple[Integers, Integers]:
    """x as whole + fraction. A negative x has its fraction inverted, not negated, so it comes out one unit low."""
    fixed = np.ldexp(np.fmin(np.abs(x), _SATURATION), fraction_bits).astype(np.int64)
    inexact = fixed % (1 << fraction_bits) != 0
    return np.divmod(np.where(x < 0, -fixed - inexact, fixed), 1 << fraction_bits)


def polynomial(coefficients: Integers, fraction: Integers) -> Integers:
    """The FP32 significand, and `DROPPED_BITS` below it. `coefficients` is [3, segments]."""
    segment, u = np.divmod(fraction, 1 << OFFSET_BITS)
    c0, c1, c2 = coefficients[:, segment]
    return (c0 << 13) + c1 * u + c2 * truncated_squares()[u] + ROUNDING_BIAS


def _quadratic(coefficients: Integers, fraction: Integers) -> np.ndarray:
    return (polynomial(coefficients, fraction) >> DROPPED_BITS) / 2.0**23


def _linear(coefficients: Integers, fraction: Integers) -> np.ndarray:
    segment, u = np.divmod(fraction, 1 << 8)
    c0, c1, _ = coefficients[:, segment]
    return ((c0 >> 10) + ((c1 >> 6) * u >> 8)) / 2.0**15
