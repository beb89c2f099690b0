"""One rounding block of a tensor core: many products and the accumulator, added with one rounding.

This is docs/verification/arithmetic.md in numpy. The last axis is K, and all others broadcast.
"""

from dataclasses import replace

import numpy as np

from ..common.formats import Format
from ..common.profiles import FP4_GROUP, Arithmetic
from .numbers import Codes, Integers, Unpacked, encode, unpack

_ABSENT = -(1 << 20)
"""Marks the exponent of a zero term, until the accumulator gives it the profile's."""


def multiply(a: Unpacked, b: Unpacked) -> Unpacked:
    """Exact, and not renormalised: 1.5 x 1.5 stays 2.25 x 2^0."""
    return Unpacked(
        significand=a.significand * b.significand,
        exponent=a.exponent + b.exponent,
        fraction_bits=a.fraction_bits + b.fraction_bits,
        nan=a.nan | b.nan | (a.infinite & b.zero) | (b.infinite & a.zero),
        infinite=a.infinite | b.infinite,
    )


def element_terms(a: Unpacked, b: Unpacked) -> Unpacked:
    """Every format but block-scaled FP4: each product is a term."""
    products = multiply(a, b)
    return replace(products, exponent=np.where(products.zero, _ABSENT, products.exponent))


def group_terms(a: Unpacked, b: Unpacked, scale_a: Unpacked, scale_b: Unpacked) -> Unpacked:
    """Block-scaled FP4: each group of 16 products, summed exactly and scaled, is a term.

    It aligns by the exponent of its scales alone, and keeps that exponent even if its products cancel.
    """
    products = multiply(a, b)
    in_quarters = products.significand << products.exponent
    groups = in_quarters.reshape(*in_quarters.shape[:-1], -1, FP4_GROUP)
    scale = multiply(scale_a, scale_b)
    present = groups.any(axis=-1) & ~scale.zero
    return replace(
        scale,
        significand=groups.sum(axis=-1) * scale.significand,
        exponent=np.where(present, scale.exponent, _ABSENT),
        fraction_bits=products.fraction_bits + scale.fraction_bits,
    )


def accumulate(terms: Unpacked, c: Codes, result: Format, arithmetic: Arithmetic) -> Codes:
    """c plus the terms, in the format `result`, which is also c's."""
    addend = unpack(np.asarray(c)[..., None], result)
    addend = replace(addend, exponent=np.where(addend.zero, _ABSENT, addend.exponent))

    largest = np.maximum(terms.exponent.max(axis=-1, keepdims=True), addend.exponent)
    largest = np.maximum(largest, arithmetic.zero_exponent(result))
    unit_exponent = largest - arithmetic.alignment_bits
    total = _aligned(terms, unit_exponent).sum(axis=-1) + _aligned(addend, unit_exponent).sum(axis=-1)
    value = np.ldexp(total.astype(np.float64), unit_exponent[..., 0])  # exact: the sum has under 53 bits

    def any_infinite(sign: int) -> np.ndarray:
        in_terms, in_c = (x.infinite & (x.significand * sign > 0) for x in (terms, addend))
        return in_terms.any(axis=-1) | in_c[..., 0]

    plus, minus = any_infinite(+1), any_infinite(-1)
    nan = terms.nan.any(axis=-1) | addend.nan[..., 0] | (plus & minus)
    return _round(np.select([nan, plus, minus], [np.nan, np.inf, -np.inf], value), result, arithmetic)


def _aligned(terms: Unpacked, unit_exponent: Integers) -> Integers:
    """Each term in units of 2^unit_exponent. The magnitude is truncated, with no sticky bit."""
    shift = terms.exponent - terms.fraction_bits - unit_exponent
    return np.trunc(np.ldexp(terms.significand.astype(np.float64), shift)).astype(np.int64)


def _round(value: np.ndarray, result: Format, arithmetic: Arithmetic) -> Codes:
    codes = encode(value, result, "toward_zero" if result.bits == 32 else "nearest_even")
    dropped_bits = result.fraction_bits - arithmetic.kept_fraction_bits(result)
    codes = np.where(np.isnan(value), codes, codes >> dropped_bits << dropped_bits)
    return np.where(codes == 1 << (result.bits - 1), 0, codes)  # zero is always +0
