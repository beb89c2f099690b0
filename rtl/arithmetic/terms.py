"""The multipliers: from two decoded operands to the terms of one rounding block.

Nothing here depends on the accumulator, so these stages lie outside its loop.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt

from amaranth.hdl import Cat, Const, Module, Mux, Shape, Value
from amaranth.lib.data import View

from ...common.profiles import FP4_GROUP
from ..toolkit.pipeline import Pipeline, named, tree
from .adders import invert_if
from .operand import BlockShape, exponent_sums

TERM_STAGES = 3

_LARGEST_FP4_PRODUCT = 12 * 12  # in quarters
_FP4_PRODUCT = Shape(9, signed=True)


@dataclass(frozen=True)
class Term:
    negative: Value
    magnitude: Value
    exponent: Value


@dataclass(frozen=True)
class Terms:
    terms: list[Term]
    fraction_bits: int
    largest_exponent: Value
    """Of the terms that are present; meaningless if there is none."""
    any_present: Value
    nan: Value
    plus_infinity: Value
    minus_infinity: Value


def make_terms(pipe: Pipeline, shape: BlockShape, a: View, b: View) -> Terms:
    """The terms, `TERM_STAGES` advances after `a` and `b`."""
    pairs = [
        (named(pipe.m, x, f"a{index}"), named(pipe.m, y, f"b{index}", shape.element))
        for index, (x, y) in enumerate(zip(a.elements, _partners(shape, a, b), strict=True))
    ]
    return (_group_terms if shape.grouped else _element_terms)(pipe, shape, pairs, a, b)


def _partners(shape: BlockShape, a: View, b: View) -> list[Value]:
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


def _largest(pipe: Pipeline, exponents: Sequence[Value], present: list[Value]) -> tuple[Value, Value]:
    """The largest present exponent and whether there is any, two advances later."""
    shape = exponents[0].shape()
    lowest = Const(-(1 << shape.width - 1), shape)
    candidates = [Mux(is_present, exponent, lowest) for exponent, is_present in zip(exponents, present, strict=True)]

    def maximum(values: list[Value]) -> Value:
        return tree(lambda x, y: Mux(x > y, x, y), values)

    size = isqrt(len(candidates))
    partial = [
        pipe.reg(maximum(candidates[start : start + size]), f"largest{start // size}")
        for start in range(0, len(candidates), size)
    ]
    return pipe.reg(maximum(partial), "largest"), pipe.delay(Cat(present).any(), 2, "any_present")


def _element_terms(pipe: Pipeline, shape: BlockShape, pairs: list[tuple[View, View]], a: View, b: View) -> Terms:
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


def _group_terms(pipe: Pipeline, shape: BlockShape, pairs: list[tuple[View, View]], a: View, b: View) -> Terms:
    """FP4 sums 16 products as small integers first, so it scales and aligns 16 times fewer terms."""
    exponent_shape = Shape.cast(exponent_sums(shape.scale_exponents, shape.scale_exponents))
    largest_sum = FP4_GROUP * _LARGEST_FP4_PRODUCT
    terms, exponents, present = [], [], []
    for n, (scale_a, scale_b) in enumerate(zip(a.scales, b.scales, strict=True)):
        name = f"group{n}"
        group = pairs[n * FP4_GROUP : (n + 1) * FP4_GROUP]
        products = [
            _Signed(
                x.negative ^ y.negative, named(pipe.m, _fp4_product(x, y)[:8], f"{name}_product{lane}", _FP4_PRODUCT)
            )
            for lane, (x, y) in enumerate(group)
        ]
        halves = [
            _Signed(pipe.reg(half.negated, f"{name}_negated{index}"), pipe.reg(half.value, f"{name}_half{index}"))
            for index, half in enumerate(_sum_in_pairs(pipe.m, products, name, until=2))
        ]
        (group_sum,) = _sum_in_pairs(pipe.m, halves, name, until=1)
        any_product = Cat(x.as_value()[:3].any() & y.as_value()[:3].any() for x, y in group).any()
        scale = pipe.reg(scale_a.significand * scale_b.significand, f"{name}_scale")
        exponents.append(pipe.reg(scale_a.exponent + scale_b.exponent, f"{name}_exponent", exponent_shape))

        present.append(pipe.reg(any_product, f"{name}_any_product") & scale.any())
        below_zero = group_sum.value[-1]
        size = pipe.reg(invert_if(below_zero, group_sum.value) + below_zero, f"{name}_size", range(largest_sum + 1))

        largest_scale = (2 << shape.scale_fraction_bits) - 1
        if largest_scale > 1:
            size = size * pipe.reg(scale, f"{name}_scale_d1")
        terms.append(
            Term(
                negative=pipe.delay(group_sum.negated ^ below_zero, 2, f"{name}_negative"),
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


def _fp4_product(x: View, y: View) -> Value:
    """The magnitude, in quarters. Of the significands 0 to 3, only 3 x 3 has a carry, so it needs no adder."""
    p, q = (Cat(z.fraction, z.field.any()) for z in (x, y))
    product = Mux(Cat(p, q).all(), 9, Mux(p[0], q, 0) | Mux(p[1], q, 0).shift_left(1))
    for z in (x, y):
        product = Mux(z.field[1], product.shift_left(1) << z.field[0], product)
    return product


@dataclass(frozen=True)
class _Signed:
    negated: Value
    """The number is minus `value`, which may itself be below zero."""
    value: Value


def _sum_in_pairs(m: Module, values: list[_Signed], name: str, *, until: int) -> list[_Signed]:
    """Each pair keeps the sign of its first, and adds or subtracts its second: one LUT a bit, on a carry chain."""
    while len(values) > until:
        largest = _LARGEST_FP4_PRODUCT * 2 * FP4_GROUP // len(values)
        width, sums = largest.bit_length() + 1, []
        for x, y in zip(values[::2], values[1::2], strict=True):
            differ = x.negated ^ y.negated
            # With its carry as an extra low bit, synthesis doesn't merge it into a carry-save tree of twice the LUTs.
            total = Cat(1, x.value).as_signed()
            total += Cat(differ, invert_if(differ, y.value)).as_signed()
            sums.append(
                _Signed(
                    x.negated, named(m, total >> 1, f"{name}_sum{len(sums)}_of_{len(values) // 2}", Shape(width, True))
                )
            )
        values = sums
    return values
