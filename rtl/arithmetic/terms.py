"""The multipliers: from two decoded operands to the terms of one rounding block.

Nothing here depends on the accumulator, so these stages lie outside its loop.
"""

from dataclasses import dataclass
from math import isqrt
from typing import Any

from amaranth.hdl import Cat, Const, Mux, Shape

from ...common.profiles import FP4_GROUP
from ..toolkit.pipeline import Pipeline, named, total, tree
from .operand import BlockShape, exponent_sums

TERM_STAGES = 3

_LARGEST_FP4_PRODUCT = 12 * 12  # in quarters


@dataclass(frozen=True)
class Term:
    negative: Any
    magnitude: Any
    exponent: Any


@dataclass(frozen=True)
class Terms:
    terms: list[Term]
    fraction_bits: int
    largest_exponent: Any
    """Of the terms that are present; meaningless if there is none."""
    any_present: Any
    nan: Any
    plus_infinity: Any
    minus_infinity: Any


def make_terms(pipe: Pipeline, shape: BlockShape, a: Any, b: Any) -> Terms:
    """The terms, `TERM_STAGES` advances after `a` and `b`."""
    pairs = [
        (named(pipe.m, x, f"a{index}"), named(pipe.m, y, f"b{index}", shape.element))
        for index, (x, y) in enumerate(zip(a.elements, _partners(shape, a, b), strict=True))
    ]
    return (_group_terms if shape.grouped else _element_terms)(pipe, shape, pairs, a, b)


def _partners(shape: BlockShape, a: Any, b: Any) -> list[Any]:
    """The element of B that each stored element of A multiplies."""
    dense = [element.as_value() for element in b.elements]
    if not shape.sparse:
        return dense
    if shape.stored_per_nibble == 1:
        return [Mux(nibble[1], dense[2 * n + 1], dense[2 * n]) for n, nibble in enumerate(a.metadata)]
    unit = shape.stored_per_nibble // 2
    partners = []
    for n, nibble in enumerate(a.metadata):
        # The indices ascend, so the first is never 3 and the second never 0: three inputs to each multiplexer.
        for index, candidates in ((nibble[:2], (0, 1, 2)), (nibble[2:], (3, 1, 2))):
            for within in range(unit):
                other, one, two = (dense[(4 * n + candidate) * unit + within] for candidate in candidates)
                partners.append(Mux(index == 1, one, Mux(index == 2, two, other)))
    return partners


def _largest(pipe: Pipeline, exponents: list[Any], present: list[Any]) -> tuple[Any, Any]:
    """The largest present exponent and whether there is any, two advances later."""
    shape = exponents[0].shape()
    lowest = Const(-(1 << shape.width - 1), shape)
    candidates = [Mux(is_present, exponent, lowest) for exponent, is_present in zip(exponents, present, strict=True)]

    def maximum(values: list[Any]) -> Any:
        return tree(lambda x, y: Mux(x > y, x, y), values)

    size = isqrt(len(candidates))
    partial = [
        pipe.reg(maximum(candidates[start : start + size]), f"largest{start // size}")
        for start in range(0, len(candidates), size)
    ]
    return pipe.reg(maximum(partial), "largest"), pipe.delay(Cat(present).any(), 2, "any_present")


def _element_terms(pipe: Pipeline, shape: BlockShape, pairs: list[tuple[Any, Any]], a: Any, b: Any) -> Terms:
    exponent_shape = Shape.cast(exponent_sums(shape.element_exponents, shape.element_exponents))
    negative = pipe.reg(Cat(x.negative ^ y.negative for x, y in pairs), "negative")
    special = pipe.reg(Cat(x.special | y.special for x, y in pairs), "special")
    magnitudes = [pipe.reg(x.significand * y.significand, f"product{n}") for n, (x, y) in enumerate(pairs)]
    exponents = [pipe.reg(x.exponent + y.exponent, f"exponent{n}", exponent_shape) for n, (x, y) in enumerate(pairs)]

    present = [magnitude.any() for magnitude in magnitudes]
    nan = (special & ~Cat(present)).any() | pipe.reg(a.nan | b.nan, "nan_operand")
    signs = pipe.delay(negative, 2, "negative")
    return Terms(
        [
            Term(
                signs[n],
                pipe.delay(magnitudes[n], 2, f"product{n}"),
                pipe.delay(exponents[n], 2, f"exponent{n}"),
            )
            for n in range(len(pairs))
        ],
        2 * shape.element_fraction_bits,
        *_largest(pipe, exponents, present),
        nan=pipe.delay(nan, 2, "nan"),
        plus_infinity=pipe.delay((special & ~negative).any(), 2, "plus_infinity"),
        minus_infinity=pipe.delay((special & negative).any(), 2, "minus_infinity"),
    )


def _group_terms(pipe: Pipeline, shape: BlockShape, pairs: list[tuple[Any, Any]], a: Any, b: Any) -> Terms:
    """FP4 sums 16 products as small integers first, so it scales and aligns 16 times fewer terms."""
    exponent_shape = Shape.cast(exponent_sums(shape.scale_exponents, shape.scale_exponents))
    largest_sum = FP4_GROUP * _LARGEST_FP4_PRODUCT
    terms, exponents, present = [], [], []
    for n, (scale_a, scale_b) in enumerate(zip(a.scales, b.scales, strict=True)):
        name = f"group{n}"
        group = pairs[n * FP4_GROUP : (n + 1) * FP4_GROUP]
        negative = pipe.reg(Cat(x.negative ^ y.negative for x, y in group), f"{name}_signs")
        products = [
            pipe.reg((x.significand * y.significand) << x.exponent << y.exponent, f"{name}_product{lane}", 8)
            for lane, (x, y) in enumerate(group)
        ]
        scale = pipe.reg(scale_a.significand * scale_b.significand, f"{name}_scale")
        exponents.append(pipe.reg(scale_a.exponent + scale_b.exponent, f"{name}_exponent", exponent_shape))

        present.append(tree(lambda x, y: x | y, products).any() & scale.any())
        signed_sum = named(
            pipe.m,
            signed_total(products, list(negative)),
            f"{name}_sum",
            range(-largest_sum, largest_sum + 1),
        )
        size = pipe.reg(abs(signed_sum), f"{name}_size", range(largest_sum + 1))

        largest_scale = (2 << shape.scale_fraction_bits) - 1
        if largest_scale > 1:
            size = size * pipe.reg(scale, f"{name}_scale_d1")
        terms.append(
            Term(
                negative=pipe.delay(signed_sum[-1], 2, f"{name}_negative"),
                magnitude=pipe.reg(size, f"{name}_term", range(largest_sum * largest_scale**2 + 1)),
                exponent=pipe.delay(exponents[-1], 2, f"{name}_exponent"),
            )
        )
    return Terms(
        terms,
        2 * (shape.element_fraction_bits + shape.scale_fraction_bits),
        *_largest(pipe, exponents, present),
        nan=pipe.delay(a.nan | b.nan, TERM_STAGES, "nan"),
        plus_infinity=Const(0),
        minus_infinity=Const(0),
    )


def signed_total(magnitudes: list[Any], negative: list[Any]) -> Any:
    """Negating is inverting and adding 1, and all the 1s ride in the same adder tree."""
    inverted = [Mux(sign, ~Cat(m, 0), m).as_signed() for m, sign in zip(magnitudes, negative, strict=True)]
    return total([*inverted, total(negative)])
