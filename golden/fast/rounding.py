"""The start and the end of a tensor core's rounding block, for a row of results, in float64 and for any values."""

from typing import Any

import numpy as np

from .compiled import inlined
from .intrinsics import fp64_bits, fp64_of
from .layout import ABSENT, Rounding


@inlined
def power_of_two(exponent: Any) -> Any:
    return fp64_of((exponent + 1023) << 52)


@inlined
def _reciprocal(power: Any) -> Any:
    return fp64_of((2046 << 52) - fp64_bits(power))


@inlined
def _exponent(value: Any, lowest: int) -> Any:
    """That of NaN and infinity is cut to one whose powers are still finite."""
    return min(max((fp64_bits(value) >> 52 & 0x7FF) - 1023, lowest), 900)


@inlined
def align_c(c: np.ndarray, largest: np.ndarray, to_units: np.ndarray, total: np.ndarray, rounding: Rounding) -> None:
    """Fix each block's unit from its terms' largest exponent and c's, and start its total with c."""
    for j in range(len(c)):
        value = np.float64(c[j])
        exponent = _exponent(value, rounding.min_exponent) if value != 0 else ABSENT
        to_units[j] = power_of_two(rounding.alignment_bits - max(exponent, largest[j]))
        total[j] = np.trunc(value * to_units[j])


@inlined
def round_totals(d: np.ndarray, to_units: np.ndarray, total: np.ndarray, rounding: Rounding) -> None:
    for j in range(len(d)):
        value = total[j] * _reciprocal(to_units[j])
        ulp = power_of_two(_exponent(value, rounding.min_exponent) - rounding.kept_fraction_bits)
        in_ulps = value * _reciprocal(ulp)
        value = (np.rint(in_ulps) if rounding.nearest_even else np.trunc(in_ulps)) * ulp
        d[j] = value * np.inf if abs(value) >= rounding.overflow else value + 0.0  # zero is always +0
