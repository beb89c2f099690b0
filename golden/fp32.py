"""The few scalar operations of the attention path."""

import numpy as np

from ..common.formats import FP32, Format
from .numbers import Codes, decode, encode


def flushed(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < 2.0**FP32.min_exponent, np.copysign(0.0, values), values)


def multiply(x: Codes, y: Codes | int, fmt: Format = FP32) -> Codes:
    """x in `fmt` times y in FP32, to nearest even in `fmt`. Subnormal operands and products count as zero."""
    with np.errstate(invalid="ignore"):
        return encode(flushed(flushed(decode(x, fmt)) * flushed(decode(y, FP32))), fmt)


def scale_down(x: Codes, shift: np.ndarray) -> Codes:
    """x times 2^-shift, and +0 where that is not a normal number. A shift of 255 discards even NaN."""
    scaled = np.ldexp(decode(x, FP32), -shift)
    return encode(np.where((np.abs(scaled) < 2.0**FP32.min_exponent) | (shift == 255), 0.0, scaled), FP32)
