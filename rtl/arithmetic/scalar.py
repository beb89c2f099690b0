"""Pipelined scalar floating point, for the attention path. All of it rounds to nearest even."""

from typing import Any

from amaranth.hdl import Cat, Const, Mux, signed
from amaranth.lib.wiring import In, Out

from ...common.formats import FP32, Format
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named
from .rounding import NORMALISE_STAGES, normalise, round_magnitude, round_normalised, shift_right_sticky
from .unpack import unpack


class Subtractor(Part):
    """z = x - y for finite FP32 operands, `STAGES` advances later."""

    STAGES = 4 + NORMALISE_STAGES

    def __init__(self) -> None:
        super().__init__({"advance": In(1), "x": In(32), "y": In(32), "z": Out(32)}, key=())

    def build(self, m: Any) -> None:
        pipe = Pipeline(m, self.advance)
        minus_y, y_is_larger = self.y ^ 1 << 31, self.y[:31] > self.x[:31]
        big = unpack(pipe.reg(Mux(y_is_larger, minus_y, self.x), "big", 32), FP32)
        small = unpack(pipe.reg(Mux(y_is_larger, self.x, minus_y), "small", 32), FP32)

        # Guard, round and sticky bits.
        distance = (big.exponent - small.exponent)[:8]
        aligned = pipe.reg(shift_right_sticky(small.significand.shift_left(3), distance), "aligned")
        leading = pipe.reg(big.significand.shift_left(3), "leading")
        opposite = pipe.reg(big.negative ^ small.negative, "opposite")
        total = pipe.reg(Mux(opposite, leading - aligned, leading + aligned), "total", 28)

        excess = pipe.delay((big.exponent + 1 - FP32.min_exponent)[:8], 2, "top_excess")
        size = round_magnitude(normalise(pipe, total, excess), FP32, nearest_even=True)
        negative = pipe.delay(big.negative, 2 + NORMALISE_STAGES, "negative")
        m.d.comb += self.z.eq(pipe.reg(Cat(size, negative & size.any()), "difference"))


class Multiplier(Part):
    """z = x times the FP32 y, with x and z in `fmt`, `STAGES` advances later. Subnormals count as zero."""

    STAGES = 4

    def __init__(self, fmt: Format) -> None:
        self.format = fmt
        super().__init__({"advance": In(1), "x": In(fmt.bits), "y": In(32), "z": Out(fmt.bits)}, key=fmt)

    def build(self, m: Any) -> None:
        pipe, fmt = Pipeline(m, self.advance), self.format
        x, y = unpack(self.x, fmt), unpack(self.y, FP32)
        # Half of y in each partial product keeps this stage as shallow as the others.
        low, high = (pipe.reg(x.significand * y.significand[n : n + 12], f"partial{n}") for n in (0, 12))
        product = pipe.reg(low + high.shift_left(12), "product", len(x.significand) + 24)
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
    """z = x in another format, `STAGES` advances later. x must not be NaN."""

    STAGES = NORMALISE_STAGES + 1

    def __init__(self, source: Format, target: Format) -> None:
        self.source, self.target = source, target
        super().__init__({"advance": In(1), "x": In(source.bits), "z": Out(target.bits)}, key=(source, target))

    def build(self, m: Any) -> None:
        pipe, target = Pipeline(m, self.advance), self.target
        x = unpack(self.x, self.source)
        if target.min_exponent < self.source.min_exponent:  # the source's subnormals become normal
            excess = named(m, x.exponent - target.min_exponent, "excess", target.exponent_bits)
            size = round_magnitude(normalise(pipe, x.significand, excess), target, nearest_even=True)
            size = Mux(pipe.delay(x.special, 2, "infinite"), target.infinity_code, size)[: len(size)]
        else:
            size = pipe.reg(round_normalised(pipe, x.significand, x.exponent, target, "rounded", flush=False), "size")
        m.d.comb += self.z.eq(pipe.reg(Cat(size, pipe.delay(x.negative, 2, "negative")), "result"))


def apply(pipe: Pipeline, part: Part, name: str, **inputs: Any) -> Any:
    """The output `z` of one of the parts above, placed in `pipe`."""
    pipe.m.submodules[name] = part
    pipe.m.d.comb += [getattr(part, port).eq(value) for port, value in (inputs | {"advance": pipe.advance}).items()]
    return part.z


def ceiling(x: Any) -> Any:
    """The least integer that is not below the FP32 x, and never -0. Combinational."""
    field, negative = x[23:31], x[31]
    fraction_mask = Mux(field >= FP32.bias + 23, 0, Const((1 << 23) - 1) >> (field - FP32.bias)[:5])
    # Adding the mask carries into the integer part, and on into the exponent, unless the fraction is zero.
    rounded = (x + Mux(negative, 0, fraction_mask))[:32] & ~Cat(fraction_mask, Const(0, 9))
    below_one = Mux(negative | ~x[:31].any(), 0, FP32.bias << 23)
    return Mux(field < FP32.bias, below_one, rounded)[:32]


def scale_down(x: Any, shift: Any) -> Any:
    """The FP32 x times 2^-shift, and +0 where that is not normal. A shift of 255 discards anything. Combinational."""
    field = x[23:31]
    return Mux(shift.all() | (field <= shift), 0, Mux(field.all(), x, Cat(x[:23], (field - shift)[:8], x[31])))


RECIPROCAL_STAGES = 14


def reciprocal(pipe: Pipeline, x: Any) -> Any:
    """1 / x for a positive FP32 x well inside the normal range, by restoring division at two bits a stage.

    A reciprocal is never half-way between two values, so one extra bit rounds it. The dividend is all ones,
    one less than a power of two, so that x = 2^n needs no case of its own.
    """
    divisor, remainder, quotient = Cat(x[:23], 1), Const((1 << 23) - 1, 24), Const(0, 0)
    for bit in range(25):
        widened = Cat(1, remainder)
        difference = named(pipe.m, widened - divisor, f"difference{bit}", signed(26))
        remainder, quotient = Mux(difference[-1], widened, difference)[:24], Cat(~difference[-1], quotient)
        if bit % 2 == 0:
            quotient = pipe.reg(quotient, f"quotient{bit}")
            remainder, divisor = pipe.reg(remainder, f"remainder{bit}"), pipe.reg(divisor, f"divisor{bit}")
    field = 2 * FP32.bias - 2 - pipe.delay(x[23:31], RECIPROCAL_STAGES - 1, "divisor_field")
    return pipe.reg(field.shift_left(23) + (quotient + 1)[1:], "reciprocal", 32)
