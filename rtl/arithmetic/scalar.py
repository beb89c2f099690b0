"""Pipelined scalar floating point, for the attention path. All of it rounds to nearest even."""

from amaranth.hdl import Cat, Const, Module, Mux, Value, ValueLike
from amaranth.lib.wiring import In, Out

from ...common.formats import FP32, Format
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named
from .adders import add, carry_save, increment, invert_if, partial_products, subtract
from .rounding import NORMALISE_STAGES, normalise, round_magnitude, round_normalised, shift_right_sticky
from .unpack import unpack


class Subtractor(Part):
    """z = x - y for finite FP32 operands, `STAGES` advances later."""

    STAGES = 4 + NORMALISE_STAGES

    def __init__(self) -> None:
        super().__init__({"advance": In(1), "x": In(32), "y": In(32), "z": Out(32)}, key=())

    def build(self, m: Module) -> None:
        pipe = Pipeline(m, self.advance)
        minus_y, y_is_larger = self.y ^ 1 << 31, self.y[:31] > self.x[:31]
        big = unpack(pipe.reg(Mux(y_is_larger, minus_y, self.x), "big", 32), FP32)
        small = unpack(pipe.reg(Mux(y_is_larger, self.x, minus_y), "small", 32), FP32)

        # Guard, round and sticky bits.
        distance = (big.exponent - small.exponent)[:8]
        aligned = pipe.reg(shift_right_sticky(small.significand.shift_left(3), distance), "aligned")
        leading = pipe.reg(big.significand.shift_left(3), "leading")
        opposite = pipe.reg(big.negative ^ small.negative, "opposite")
        total = pipe.reg(
            add(m, leading, invert_if(opposite, Cat(aligned, 0)), "significands", 28, carry=opposite), "total"
        )

        excess = pipe.delay((big.exponent + 1 - FP32.min_exponent)[:8], 2, "top_excess")
        size = round_magnitude(m, normalise(pipe, total, excess), FP32, nearest_even=True)
        negative = pipe.delay(big.negative, 2 + NORMALISE_STAGES, "negative")
        m.d.comb += self.z.eq(pipe.reg(Cat(size, negative & size.any()), "difference"))


class Multiplier(Part):
    """z = x times the FP32 y, with x and z in `fmt`, `STAGES` advances later. Subnormals count as zero."""

    STAGES = 4

    def __init__(self, fmt: Format) -> None:
        self.format = fmt
        super().__init__({"advance": In(1), "x": In(fmt.bits), "y": In(32), "z": Out(fmt.bits)}, key=fmt)

    def build(self, m: Module) -> None:
        pipe, fmt = Pipeline(m, self.advance), self.format
        x, y = unpack(self.x, fmt), unpack(self.y, FP32)
        width = len(x.significand) + len(y.significand)
        factor = named(m, y.significand, "factor")
        rows = carry_save(m, partial_products(factor, named(m, x.significand, "multiplier")), "partial", width)
        first, second = (pipe.reg(row, f"partial{n}") for n, row in enumerate(rows))
        product = pipe.reg(add(m, first, second, "partials", width), "product")
        exponent = pipe.delay(x.exponent + y.exponent, 2, "exponent") + product[-1]
        significand = Mux(product[-1], product, product.shift_left(1))[: len(product)]
        size = round_normalised(pipe, significand, exponent, fmt, "rounded", flush=True)

        # A NaN's significand is zero too, so a special with a zero is NaN in every case.
        zero = pipe.delay(~(x.significand[-1] & y.significand[-1]), 3, "zero")
        special = pipe.delay(x.special | y.special, 3, "special")
        negative = pipe.delay(x.negative ^ y.negative, 3, "negative")
        size = Mux(special, fmt.infinity_code, Mux(zero, 0, size))[: fmt.magnitude_bits]
        m.d.comb += self.z.eq(pipe.reg(Mux(special & zero, fmt.nan_code, Cat(size, negative)), "result", fmt.bits))


class Converter(Part):
    """z = x in another format, `STAGES` advances later; zero if x is below its normal range. x must not be NaN."""

    STAGES = NORMALISE_STAGES + 1

    def __init__(self, source: Format, target: Format) -> None:
        self.source, self.target = source, target
        super().__init__({"advance": In(1), "x": In(source.bits), "z": Out(target.bits)}, key=(source, target))

    def build(self, m: Module) -> None:
        pipe, target = Pipeline(m, self.advance), self.target
        x = unpack(self.x, self.source)
        if target.min_exponent < self.source.min_exponent:  # the source's subnormals become normal
            excess = named(m, x.exponent - target.min_exponent, "excess", target.exponent_bits)
            size = round_magnitude(m, normalise(pipe, x.significand, excess), target, nearest_even=True)
            size = Mux(pipe.delay(x.special, 2, "infinite"), target.infinity_code, size)[: len(size)]
        else:
            size = pipe.reg(round_normalised(pipe, x.significand, x.exponent, target, "rounded", flush=True), "size")
        m.d.comb += self.z.eq(pipe.reg(Cat(size, pipe.delay(x.negative, 2, "negative")), "result"))


def apply(pipe: Pipeline, part: Part, name: str, **inputs: ValueLike) -> Value:
    """The output `z` of one of the parts above, placed in `pipe`."""
    pipe.m.submodules[name] = part
    pipe.m.d.comb += [getattr(part, port).eq(value) for port, value in (inputs | {"advance": pipe.advance}).items()]
    return part.z


def ceiling(m: Module, x: Value) -> Value:
    """The least integer that is not below the FP32 x, and never -0. Combinational."""
    field, negative = x[23:31], x[31]
    mask = Mux(field >= FP32.bias + 23, 0, Const((1 << 23) - 1) >> (field - FP32.bias)[:5])
    mask = named(m, mask, "fraction_mask", 32)
    # With the fraction all ones, adding 1 carries into the integer part, and on into the exponent.
    rounded = Mux(~negative & (x & mask).any(), increment(m, x | mask, Const(1), "next_integer"), x & ~mask)
    below_one = Mux(negative | ~x[:31].any(), 0, FP32.bias << 23)
    return Mux(field < FP32.bias, below_one, rounded)[:32]


def scale_down(x: Value, shift: Value) -> Value:
    """The FP32 x times 2^-shift, and +0 where that is not normal. A shift of 255 discards anything. Combinational."""
    field = x[23:31]
    return Mux(shift.all() | (field <= shift), 0, Mux(field.all(), x, Cat(x[:23], (field - shift)[:8], x[31])))


RECIPROCAL_STAGES = 14


def reciprocal(pipe: Pipeline, x: Value) -> Value:
    """1 / x for a positive FP32 x well inside the normal range, by restoring division at two bits a stage.

    A reciprocal is never half-way between two values, so one extra bit rounds it. The dividend is all ones,
    one less than a power of two, so that x = 2^n needs no case of its own.
    """
    m, divisor = pipe.m, Cat(x[:23], 1)
    # The divisor lies between 2^23 and the first 24 ones, so the first bit is 1.
    quotient, remainder = Const(1), pipe.reg(~divisor, "remainder0")
    triple = pipe.reg(add(m, divisor, divisor.shift_left(1), "triple", 26), "triple0")
    divisor = pipe.reg(divisor, "divisor0")
    for step in range(1, RECIPROCAL_STAGES - 1):
        widened = Cat(Const(3, 2), remainder)
        multiples = (divisor, divisor.shift_left(1), triple)
        once, twice, thrice = named(m, Cat(widened >= multiple for multiple in multiples), f"fits{step}")
        taken = Mux(twice, Mux(thrice, triple, multiples[1]), Mux(once, divisor, 0))
        quotient = pipe.reg(Cat(Mux(twice, thrice, once), twice, quotient), f"quotient{step}")
        remainder = pipe.reg(subtract(m, widened, taken, f"step{step}", 24), f"remainder{step}")
        divisor, triple = pipe.reg(divisor, f"divisor{step}"), pipe.reg(triple, f"triple{step}")
    # The quotient's top bit, always set, would add 1 to the field.
    field = 2 * FP32.bias - 1 - pipe.delay(x[23:31], RECIPROCAL_STAGES - 1, "divisor_field")
    code = Cat(quotient[1:24], field[:9])
    return pipe.reg(increment(m, code, quotient[0], "round_reciprocal"), "reciprocal")
