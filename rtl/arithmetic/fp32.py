"""FP32 operations that take any code, infinities and NaNs included. Each gives `z` after `STAGES` advances."""

from amaranth.hdl import Cat, Const, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from ...common.formats import FP32, Format
from ..toolkit.part import Part
from ..toolkit.pipeline import Pipeline, named
from ..toolkit.routing import first_set
from .adders import increment, subtract
from .rounding import round_normalised
from .scalar import RECIPROCAL_STAGES, Subtractor, apply, reciprocal
from .unpack import unpack

SIGN = 1 << 31
MINUS_INFINITY = SIGN | FP32.infinity_code
ONE = FP32.bias << FP32.fraction_bits


def exponent_field(x: Value) -> Value:
    return x[FP32.fraction_bits : FP32.magnitude_bits]


def is_nan(x: Value) -> Value:
    return exponent_field(x).all() & x[: FP32.fraction_bits].any()


def order(x: Value) -> Value:
    """Between an FP32 code and a signed integer that sorts as its value does; it is its own inverse."""
    return Cat(Mux(x[31], ~x[:31], x[:31]), x[31]).as_signed()


def larger(x: Value, y: Value) -> Value:
    return Mux(x > y, x, y)


class Adder(Part):
    """z = x + y, or with `takes_larger` the larger of the two, or with `takes_x` just x. A zero sum is +0."""

    STAGES = Subtractor.STAGES + 1

    def __init__(self) -> None:
        members = {"advance": In(1), "x": In(32), "y": In(32), "takes_larger": In(1), "takes_x": In(1), "z": Out(32)}
        super().__init__(members, key=())

    def build(self, m: Module) -> None:
        pipe, x, y = Pipeline(m, self.advance), self.x, self.y
        x_special, y_special = exponent_field(x).all(), exponent_field(y).all()
        cancels = x_special & y_special & (x[31] != y[31]) & ~self.takes_larger
        # All that needs no sum is known at once, and goes round the subtractor.
        direct = first_set(
            [
                (self.takes_x, x),
                (is_nan(x) | is_nan(y) | cancels, FP32.nan_code),
                (Mux(self.takes_larger, order(x) > order(y), x_special), x),
            ],
            y,
        )
        is_direct = self.takes_x | self.takes_larger | x_special | y_special
        total = apply(pipe, Subtractor(), "sum", x=x, y=y ^ SIGN)
        is_direct = pipe.delay(is_direct, Subtractor.STAGES, "is_direct")
        m.d.comb += self.z.eq(
            pipe.reg(Mux(is_direct, pipe.delay(direct, Subtractor.STAGES, "direct"), total), "result")
        )


class Reciprocal(Part):
    """z = 1 / x, to nearest even. Subnormal operands and results count as zero."""

    STAGES = RECIPROCAL_STAGES + 1

    def __init__(self) -> None:
        super().__init__({"advance": In(1), "x": In(32), "z": Out(32)}, key=())

    def build(self, m: Module) -> None:
        pipe, x = Pipeline(m, self.advance), self.x
        largest_with_a_normal_result = FP32.bias - FP32.min_exponent << FP32.fraction_bits
        flags = Cat(is_nan(x), exponent_field(x) == 0, x[:31] > largest_with_a_normal_result, x[31])
        nan, infinite, zero, negative = pipe.delay(flags, RECIPROCAL_STAGES, "flags")
        size = first_set([(infinite, FP32.infinity_code), (zero, 0)], reciprocal(pipe, x))[:31]
        m.d.comb += self.z.eq(pipe.reg(Mux(nan, FP32.nan_code, Cat(size, negative)), "result"))


class SquareRoot(Part):
    """z = the square root of x, to nearest even, a bit a stage. A subnormal x counts as zero.

    A root is never half-way between two values, so one extra bit rounds it.
    """

    ROOT_BITS = FP32.fraction_bits + 2
    STAGES = ROOT_BITS + 1

    def __init__(self) -> None:
        super().__init__({"advance": In(1), "x": In(32), "z": Out(32)}, key=())

    def build(self, m: Module) -> None:
        pipe, x, field = Pipeline(m, self.advance), self.x, exponent_field(self.x)
        # An odd exponent, which has an even field, gives a factor of two to the significand.
        significand = Cat(Const(0), x[: FP32.fraction_bits], 1)
        digits: Value = named(m, Mux(field[0], significand, significand.shift_left(1)), "radicand")
        root = remainder = Cat()
        for step in range(self.ROOT_BITS):
            widened = Cat(digits[-2:] if len(digits) else Const(0, 2), remainder)
            difference = subtract(m, widened, Cat(Const(1, 2), root), f"step{step}", len(widened) + 1)
            fits = ~difference[-1]
            remainder = pipe.reg(Mux(fits, difference, widened), f"remainder{step}", step + 2)
            root = pipe.reg(Cat(fits, root), f"root{step}")
            digits = pipe.reg(digits[:-2], f"digits{step}") if len(digits) > 2 else Cat()

        flags = Cat(is_nan(x), field == 0, field.all(), x[31])
        nan, zero, infinite, negative = pipe.delay(flags, self.ROOT_BITS, "flags")
        halved = pipe.delay((field + FP32.bias)[1:9], self.ROOT_BITS, "field")
        rounded = increment(m, Cat(root[1:-1], halved), root[0], "round_root")
        specials = [(zero, negative.shift_left(31)), (nan | negative, FP32.nan_code), (infinite, FP32.infinity_code)]
        m.d.comb += self.z.eq(pipe.reg(first_set(specials, rounded), "result"))


class Narrower(Part):
    """z = x in `fmt`, to nearest even. It saturates if `fmt` has no infinity. x must not be subnormal."""

    STAGES = 3

    def __init__(self, fmt: Format) -> None:
        self.format = fmt
        super().__init__({"advance": In(1), "x": In(32), "z": Out(fmt.bits)}, key=fmt)

    def build(self, m: Module) -> None:
        pipe, fmt, size = Pipeline(m, self.advance), self.format, self.x[:31]
        if fmt.specials != "ieee":
            top_fraction = (1 << fmt.fraction_bits) - 1 - (fmt.specials == "nan")
            top_field = fmt.max_exponent + FP32.bias
            largest = (top_field << fmt.fraction_bits | top_fraction) << FP32.fraction_bits - fmt.fraction_bits
            size = Mux(size > largest, largest, size)
        x = unpack(pipe.reg(size, "size", 32), FP32)
        rounded = round_normalised(pipe, x.significand, x.exponent, fmt, "rounded", flush=False)
        nan, negative = pipe.delay(Cat(is_nan(self.x), self.x[31]), 2, "flags")
        nan_code = 0 if fmt.specials == "none" else fmt.nan_code
        m.d.comb += self.z.eq(pipe.reg(Mux(nan, nan_code, Cat(rounded, negative)), "result", fmt.bits))
