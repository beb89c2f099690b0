"""Decoding and rounding for every format. A code is a bit pattern held in an unsigned integer."""

from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Annotated, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..common.arguments import Accepts, checked, fits_a_float
from ..common.formats import Format

Codes = NDArray[np.integer]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Rounding = Literal["nearest_even", "toward_zero"]


def holds_numbers(value: ArrayLike) -> bool:
    """numpy would read None as NaN and text as its number, and drop an imaginary part."""
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        return False
    if array.dtype == object:
        return all(isinstance(each, Real | Decimal) and fits_a_float(each) for each in array.flat)
    return np.can_cast(array.dtype, np.longdouble)


def _holds_whole_numbers(value: ArrayLike) -> bool:
    if not holds_numbers(value):
        return False
    array = np.asarray(value)
    with np.errstate(invalid="ignore"):
        return array.dtype.kind in "biu" or bool(np.all((array % 1 == 0) & (abs(array) < 2**63)))


Numbers = Annotated[ArrayLike, Accepts("an array of numbers", holds_numbers)]
WholeNumbers = Annotated[ArrayLike, Accepts("an array of whole numbers", _holds_whole_numbers)]


@dataclass(frozen=True)
class Unpacked:
    """significand x 2^(exponent - fraction_bits), unless a flag says otherwise."""

    significand: Integers
    """Signed. An infinity's is not zero, and so carries its sign."""
    exponent: Integers
    fraction_bits: int
    nan: Flags
    infinite: Flags

    @property
    def zero(self) -> Flags:
        return self.significand == 0


def code_dtype(fmt: Format) -> np.dtype:
    return np.min_scalar_type((1 << fmt.bits) - 1)


def is_negative(codes: ArrayLike, fmt: Format) -> Flags:
    return (np.asarray(codes, np.int64) >> (fmt.bits - 1) & fmt.signed) == 1


def unpack(codes: ArrayLike, fmt: Format) -> Unpacked:
    """A subnormal keeps the format's lowest exponent, and its significand stays below 1."""
    magnitude = (np.asarray(codes, np.int64) >> fmt.ignored_low_bits) % (1 << fmt.magnitude_bits)
    field, fraction = np.divmod(magnitude, 1 << fmt.fraction_bits)
    normal = (field > 0) | (not fmt.has_subnormals)
    significand = np.where(normal, fraction + (1 << fmt.fraction_bits), fraction)

    reserved = (field == (1 << fmt.exponent_bits) - 1) & (fmt.specials == "ieee")
    all_ones = (magnitude == (1 << fmt.magnitude_bits) - 1) & (fmt.specials == "nan")
    return Unpacked(
        significand=np.where(is_negative(codes, fmt), -significand, significand),
        exponent=np.maximum(field - fmt.bias, fmt.min_exponent),
        fraction_bits=fmt.fraction_bits,
        nan=(reserved & (fraction != 0)) | all_ones,
        infinite=reserved & (fraction == 0),
    )


@checked
def decode(codes: WholeNumbers, fmt: Format) -> NDArray[np.float64]:
    """The exact values of `codes`."""
    x = unpack(codes, fmt)
    magnitude = np.ldexp(np.abs(x.significand).astype(np.float64), x.exponent - x.fraction_bits)
    magnitude = np.select([x.nan, x.infinite], [np.nan, np.inf], magnitude)
    return np.where(is_negative(codes, fmt), -magnitude, magnitude)


def largest_code(fmt: Format) -> int:
    """The code of the largest finite value."""
    if fmt.specials == "ieee":
        return fmt.infinity_code - (1 << fmt.ignored_low_bits)
    return fmt.nan_code - (fmt.specials == "nan")


@checked
def encode(values: Numbers, fmt: Format, rounding: Rounding = "nearest_even", *, saturate: bool = False) -> Codes:
    """Round exact values to a format that has a zero.

    Overflow gives infinity in both roundings, as in the tensor core. With `saturate`, or where the format
    has no infinity, it gives the largest finite value. NaN gives the canonical NaN, or +0 if there is none.
    """
    values = np.asarray(values, np.float64)
    magnitude = np.minimum(np.abs(np.where(np.isnan(values), 0.0, values)), 2.0 ** (fmt.max_exponent + 1))
    exponent = np.frexp(np.maximum(magnitude, 2.0**fmt.min_exponent))[1].astype(np.int64) - 1
    in_ulps = np.ldexp(magnitude, fmt.fraction_bits - exponent)
    significand = (np.rint if rounding == "nearest_even" else np.floor)(in_ulps).astype(np.int64)
    # The hidden bit adds the last 1 to the exponent field, and a carry out of rounding one more.
    code = (((exponent - fmt.min_exponent) << fmt.fraction_bits) + significand) << fmt.ignored_low_bits

    ceiling = fmt.infinity_code if fmt.specials == "ieee" and not saturate else largest_code(fmt)
    code = np.minimum(code, ceiling) | (np.signbit(values) & fmt.signed).astype(np.int64) << (fmt.bits - 1)
    return np.where(np.isnan(values), 0 if fmt.specials == "none" else fmt.nan_code, code).astype(code_dtype(fmt))
