"""One rounding block of the fused dot product, for every format family."""

from amaranth.hdl import Cat, Const, Module, Mux, Shape, Value
from amaranth.lib.wiring import In, Out

from ...common.formats import FP32
from ...common.profiles import Arithmetic
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named
from .adders import absolute, add, carry_save, invert_if
from .operand import BlockShape
from .rounding import NORMALISE_STAGES, normalise, round_magnitude
from .terms import Term, Terms, make_terms
from .unpack import choose, unpack_any

_SUM_STAGES = 3  # compare exponents, align, add
_ROWS_AFTER_ALIGNING = 8  # the aligning stage has time to spare, and fewer rows need fewer registers
ACCUMULATE_STAGES = _SUM_STAGES + NORMALISE_STAGES + 1


class DotBlock(Part):
    """d = c + the dot product of `a` and `b`, aligned to the largest exponent and rounded once.

    It takes a block on every advance. `c` and `result_format` are due `TERM_STAGES` advances after `a` and
    `b`, and `d` follows them by `ACCUMULATE_STAGES`. An FP16 `c` or `d` lies in the low half of its word.
    """

    def __init__(self, shape: BlockShape) -> None:
        self.shape = shape
        members = {
            "advance": In(1),
            "a": In(shape.operand("a")),
            "b": In(shape.operand("b")),
            "c": In(32),
            "result_format": In(range(len(shape.arithmetic.result_formats))),
            "d": Out(32),
        }
        super().__init__(members, key=shape)

    def build(self, m: Module) -> None:
        pipe = Pipeline(m, self.advance)
        terms = make_terms(pipe, self.shape, self.a, self.b)
        m.d.comb += self.d.eq(_accumulate(pipe, self.shape.arithmetic, terms, self.c, self.result_format))


def _accumulate(pipe: Pipeline, arithmetic: Arithmetic, terms: Terms, c: Value, result_format: Value) -> Value:
    results = arithmetic.result_formats
    depth = ACCUMULATE_STAGES - 1
    format_at = pipe.taps(result_format, depth, "result_format") if len(results) > 1 else [0] * (depth + 1)

    # Compare. A c of zero stands in for every absent term: any other c lies above the zero exponent.
    addend = unpack_any(c, results, format_at[0])
    zero_exponent = choose(format_at[0], [Const(arithmetic.zero_exponent(fmt)) for fmt in results])
    c_exponent = named(
        pipe.m, Mux(addend.significand.any(), addend.exponent, zero_exponent), "c_exponent", Shape(9, True)
    )
    products_lead = terms.any_present & (terms.largest_exponent > c_exponent)
    largest = pipe.reg(Mux(products_lead, terms.largest_exponent, c_exponent), "block_exponent")
    plus = terms.plus_infinity | (addend.special & ~addend.negative)
    minus = terms.minus_infinity | (addend.special & addend.negative)
    nan = pipe.delay(terms.nan | addend.nan | (plus & minus), depth, "result_nan")
    plus, minus = pipe.delay(plus, depth, "result_plus"), pipe.delay(minus, depth, "result_minus")

    # Align, then add.
    addends = [(term, terms.fraction_bits) for term in terms.terms]
    addends.append((Term(addend.negative, addend.significand, c_exponent), FP32.fraction_bits))
    aligned = [
        _align(pipe, term, largest, arithmetic.alignment_bits - fraction_bits, f"term{n}")
        for n, (term, fraction_bits) in enumerate(addends)
    ]
    signs = pipe.reg(Cat(term.negative for term, _ in addends), "term_signs")
    sum_bits = sum((1 << len(magnitude)) - 1 for magnitude in aligned).bit_length()
    total = _signed_total(pipe, aligned, signs, sum_bits + 1)

    # Normalise. Zeros on top keep the top bit at or above the lowest exponent, even for the smallest block.
    top = max(
        sum_bits - 1 - arithmetic.alignment_bits,
        *(f.min_exponent - arithmetic.zero_exponent(f) for f in results),
    )
    magnitude = named(pipe.m, absolute(pipe.m, total, "absolute"), "sum_magnitude", arithmetic.alignment_bits + top + 1)
    offset = choose(format_at[_SUM_STAGES], [Const(top - fmt.min_exponent) for fmt in results])
    excess = named(pipe.m, pipe.delay(largest, 2, "block_exponent") + offset, "top_excess", len(largest))
    value = normalise(pipe, magnitude, excess)
    negative = pipe.delay(total[-1], NORMALISE_STAGES, "sum_negative")

    # Round and pack.
    codes = []
    for fmt in results:
        size = round_magnitude(
            pipe.m, value, fmt, nearest_even=fmt != FP32, kept_bits=arithmetic.kept_fraction_bits(fmt)
        )
        finite = Cat(size, negative & size.any())  # zero is always +0
        infinite = Cat(Const(fmt.infinity_code, fmt.magnitude_bits), minus)
        codes.append(Mux(nan, fmt.nan_code, Mux(plus | minus, infinite, finite)))
    return pipe.reg(choose(format_at[depth], codes), "result", 32)


def _align(pipe: Pipeline, term: Term, largest: Value, extra_bits: int, name: str) -> Value:
    """The term's magnitude on the block's grid, an advance later. Bits that fall off are lost."""
    field = pipe.reg(term.magnitude, f"{name}_magnitude").shift_left(extra_bits)
    # An absent term may lie above `largest`, but its magnitude is zero whatever the distance.
    distance = (largest - pipe.reg(term.exponent, f"{name}_exponent")).as_unsigned()
    shift_bits = (len(field) - 1).bit_length()
    return named(pipe.m, Mux(distance[shift_bits:].any(), 0, field >> distance[:shift_bits]), f"{name}_aligned")


def _signed_total(pipe: Pipeline, magnitudes: list[Value], signs: Value, width: int) -> Value:
    """In two's complement, two advances later.

    Negating is inverting and adding 1, and the 1s ride in the free bits of the tree. Each row is offset to make it
    unsigned, which spares its sign extension, and one constant takes all the offsets back.
    """
    rows = [Cat(invert_if(sign, size), ~sign) for size, sign in zip(magnitudes, signs, strict=True)]
    ones = list(signs)
    rows = carry_save(pipe.m, rows, "early", width, until=_ROWS_AFTER_ALIGNING, carries=ones)
    rows = [pipe.reg(row, f"row{n}") for n, row in enumerate(rows)]
    ones = list(pipe.reg(Cat(ones), "ones"))
    offsets = Const(-sum(1 << len(size) for size in magnitudes) % (1 << width), width)
    x, y = carry_save(pipe.m, [offsets, *rows], "late", width, carries=ones)
    (last,) = ones
    return pipe.reg(add(pipe.m, x, y, "terms", width, carry=last), "sum")
