"""From a code to sign, significand and exponent."""

from collections.abc import Sequence
from dataclasses import dataclass

from amaranth.hdl import Cat, Const, Mux, Value

from ...common.formats import Format


@dataclass(frozen=True)
class Fields:
    """significand x 2^(exponent - fraction bits). A subnormal is not normalised.

    `special` with a significand of zero is NaN, and with any other is infinity. Multiplying two such values
    then needs no further cases: infinity times zero comes out as NaN by itself.
    """

    negative: Value
    significand: Value
    exponent: Value
    special: Value

    @property
    def nan(self) -> Value:
        return self.special & (self.significand == 0)


def unpack(code: Value, fmt: Format, fraction_bits: int | None = None) -> Fields:
    """The significand is widened to `fraction_bits`, if given."""
    magnitude = code[fmt.ignored_low_bits :][: fmt.magnitude_bits]
    fraction, field = magnitude[: fmt.fraction_bits], magnitude[fmt.fraction_bits :]
    normal = field.any() if fmt.has_subnormals else Const(1)
    significand = Cat(fraction, normal)
    special = Const(0)
    if fmt.specials != "none":
        special = field.all() if fmt.specials == "ieee" else magnitude.all()
        nan = special & fraction.any() if fmt.specials == "ieee" else special
        significand = Mux(nan, 0, significand)
    return Fields(
        negative=code[fmt.bits - 1] if fmt.signed else Const(0),
        significand=significand.shift_left((fraction_bits or fmt.fraction_bits) - fmt.fraction_bits),
        exponent=(field | ~normal) + Const(-fmt.bias) if fmt.bias > 1 else field - normal,
        special=special,
    )


def choose(index: Value | int, options: Sequence[Value]) -> Value:
    """`options[index]`; an index past the end gives the last."""
    chosen = options[-1]
    for position in reversed(range(len(options) - 1)):
        chosen = Mux(index == position, options[position], chosen)
    return chosen


def choose_fields(index: Value | int, options: Sequence[Fields]) -> Fields:
    return Fields(**{name: choose(index, [vars(o)[name] for o in options]) for name in vars(options[0])})


def unpack_any(code: Value, formats: Sequence[Format], index: Value | int) -> Fields:
    """`code` read as `formats[index]`, with as many fraction bits as the widest of them has."""
    fraction_bits = max(fmt.fraction_bits for fmt in formats)
    return choose_fields(index, [unpack(code, fmt, fraction_bits) for fmt in formats])
