"""From a wide magnitude to a code: normalise, round, pack."""

from dataclasses import dataclass

from amaranth.hdl import Cat, Const, Module, Mux, Value, signed

from ...common.formats import Format
from ..toolkit.pipeline import Pipeline, named
from .adders import increment

NORMALISE_STAGES = 2


@dataclass(frozen=True)
class Normalised:
    significand: Value
    """Its top bit is the hidden one, and is clear only for a subnormal or zero."""
    excess_exponent: Value
    """Of that bit, above the format's lowest exponent."""


def leading_zeros(value: Value) -> Value:
    """For a value that is not zero; each level of the tree decides one bit of the count."""
    if len(value) <= 2:
        return ~value[-1] if len(value) == 2 else Const(0, 0)
    half = 1 << ((len(value) - 1).bit_length() - 1)
    upper, lower = value[-half:], value[:-half]
    upper_is_zero = ~upper.any()
    return Cat(Mux(upper_is_zero, leading_zeros(lower), leading_zeros(upper)) if half > 1 else [], upper_is_zero)


def normalise(pipe: Pipeline, magnitude: Value, excess_exponent: Value, name: str = "") -> Normalised:
    """Shift left until the top bit is set or the exponent reaches its lowest, in `NORMALISE_STAGES` stages.

    `excess_exponent` belongs to the top bit of `magnitude` and is unsigned, so no right shift is ever needed.
    """
    zeros = pipe.reg(leading_zeros(magnitude), f"{name}leading_zeros")
    magnitude = pipe.reg(magnitude, f"{name}magnitude")
    room = pipe.reg(excess_exponent, f"{name}room")
    shift = named(pipe.m, Mux(room < zeros, room[: len(zeros)], zeros), f"{name}shift")
    # The long steps come first, so that the short ones need only be as wide as the bits that rounding keeps.
    for low in reversed(range(0, len(shift), 2)):
        magnitude = (magnitude << shift[low : low + 2].shift_left(low))[: len(magnitude)]
    return Normalised(
        pipe.reg(magnitude, f"{name}normalised"),
        pipe.reg(room - shift, f"{name}excess_exponent", len(room)),
    )


def round_magnitude(
    m: Module, value: Normalised, fmt: Format, *, nearest_even: bool, kept_bits: int | None = None
) -> Value:
    """The code without its sign, keeping `kept_bits` of the fraction. Overflow gives infinity."""
    kept_bits = fmt.fraction_bits if kept_bits is None else kept_bits
    significand = value.significand.shift_left(max(0, kept_bits + 3 - len(value.significand)))
    normal, fraction = significand[-1], significand[-1 - kept_bits : -1]
    below = significand[: -1 - kept_bits]
    field = Mux(normal, value.excess_exponent[: fmt.exponent_bits] + 1, 0)
    code = Cat(fraction, field)[: kept_bits + fmt.exponent_bits]
    if nearest_even:  # a carry runs into the exponent field, and from the largest value on to infinity
        code = increment(m, code, below[-1] & (below[:-1].any() | fraction[0]), f"round_{fmt.name}")
    overflow = normal & (value.excess_exponent > fmt.max_exponent - fmt.min_exponent)
    return Mux(overflow, fmt.infinity_code, code.shift_left(fmt.fraction_bits - kept_bits))[: fmt.magnitude_bits]


def shift_right_sticky(value: Value, distance: Value) -> Value:
    """As wide as `value`. Any bit that falls off sets bit 0, which is all that rounding needs to know of it."""
    lost = (value & ~(Const(-1, signed(len(value) + 1)) << _capped(distance, len(value)))).any()
    return (value >> _capped(distance, len(value))) | lost


def _capped(distance: Value, limit: int) -> Value:
    return Mux(distance > limit, limit, distance)[: limit.bit_length()]


def round_normalised(
    pipe: Pipeline, significand: Value, exponent: Value, fmt: Format, name: str, *, flush: bool
) -> Value:
    """The magnitude code, to nearest even, of a significand whose top bit is set and has the signed `exponent`.

    It follows one advance later. Below the normal range it is subnormal, or with `flush`, zero.
    """
    too_small = exponent < fmt.min_exponent
    significand = significand.shift_left(max(0, fmt.fraction_bits + 4 - len(significand)))
    small = 0 if flush else shift_right_sticky(significand, (fmt.min_exponent - exponent).as_unsigned())
    value = Normalised(
        pipe.reg(Mux(too_small, small, significand), f"{name}_significand", len(significand)),
        pipe.reg(Mux(too_small, 0, exponent - fmt.min_exponent), f"{name}_excess", len(exponent) + 1),
    )
    return round_magnitude(pipe.m, value, fmt, nearest_even=True)
