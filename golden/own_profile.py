"""A fused dot product with a user's own block length, alignment and rounding.

It is the sum of docs/verification/arithmetic.md in Python's fractions, so that an accumulator may have any width.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, floor, trunc

import numpy as np

from ..common.formats import Format
from ..common.profiles import Datapath
from .numbers import Codes, Unpacked, encode, unpack
from .tensor_core import Product, terms_at

ROUNDINGS: dict[str, Callable[[Fraction], int]] = {
    "nearest_even": round,
    "nearest_away": lambda x: trunc(x + Fraction(1 if x > 0 else -1, 2)),
    "toward_zero": trunc,
    "down": floor,
    "up": ceil,
}
_TWO = Fraction(2)


@dataclass(frozen=True, kw_only=True)
class OwnProfile:
    block_k: int
    alignment_bits: int | None
    """The fraction bits that a term keeps below the block's largest exponent. With None the sum is exact."""
    alignment_rounding: str
    """What becomes of the bits below those. A two's complement shift rounds `down`."""
    rounding: str
    zero_exponent: int
    """The exponent with which a zero term takes part in alignment."""


def compute_own(product: Product, datapath: Datapath, profile: OwnProfile) -> Codes:
    """Each instruction is cut into blocks, and each block's result is the next one's c."""
    product = product.padded(datapath)
    d, result = product.c.copy(), product.mode.result
    for instruction in np.arange(product.a.k).reshape(-1, datapath.k):
        for start in range(0, datapath.k, profile.block_k):
            terms = terms_at(product, instruction[start : start + profile.block_k], datapath.arithmetic)
            addend = unpack(d[..., None], result)
            for output in np.ndindex(d.shape):
                d[output] = encode(_block_sum(terms, addend, output, result, profile), result)
    d[product.rows_with_bad_metadata(datapath.arithmetic)] = result.nan_code
    return d


def _block_sum(terms: Unpacked, c: Unpacked, output: tuple[int, ...], result: Format, profile: OwnProfile) -> float:
    signs = {int(sign) for x in (terms, c) for sign in np.sign(x.significand[output][x.infinite[output]])}
    if terms.nan[output].any() or c.nan[output].any() or len(signs) == 2:
        return np.nan
    if signs:
        return signs.pop() * np.inf
    values = [
        significand * _TWO ** (exponent - x.fraction_bits)
        for x in (terms, c)
        for significand, exponent in zip(x.significand[output].tolist(), x.exponent[output].tolist(), strict=True)
        if significand
    ]
    if profile.alignment_bits is not None:
        exponents = [profile.zero_exponent, *terms.exponent[output], *c.exponent[output][~c.zero[output]]]
        unit = _TWO ** (int(max(exponents)) - profile.alignment_bits)
        values = [ROUNDINGS[profile.alignment_rounding](value / unit) * unit for value in values]
    return _rounded(sum(values, Fraction()), result, profile.rounding)


def _rounded(total: Fraction, result: Format, rounding: str) -> float:
    """The denominator is a power of two, so the difference of the lengths is the exponent."""
    exponent = abs(total.numerator).bit_length() - total.denominator.bit_length()
    ulp = _TWO ** (max(exponent, result.min_exponent) - result.fraction_bits)
    return float(ROUNDINGS[rounding](total / ulp) * ulp)
