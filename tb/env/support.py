"""What a user's design says that it supports, and which numbers that leaves."""

from functools import cache
from typing import Literal, Self, get_args

import numpy as np
from pydantic import Field, StrictBool, StrictFloat, model_validator

from ...common.formats import Format
from ...common.schema import Document
from ...golden.numbers import decode, encode, largest_code

Special = Literal["nan", "infinity", "subnormal"]
SPECIALS: tuple[Special, ...] = get_args(Special)
_NARROWEST_WITH_SUBNORMALS = 8  # in FP4 and FP6, the lowest exponent holds everyday values such as 0.5
_LISTED_BITS = 16


class Support(Document):
    """A key that is left out narrows nothing."""

    formats: tuple[str, ...] | None = None
    mixed_formats: StrictBool = True
    """Whether A and B may differ in format."""
    result_formats: tuple[str, ...] | None = None
    scale_formats: tuple[str, ...] | None = None
    modes: tuple[str, ...] | None = None
    special_values: tuple[Special, ...] | None = None
    ranges: dict[str, tuple[StrictFloat, StrictFloat]] = Field(default_factory=dict)
    """The lowest and the highest value of an input field."""
    flush_to_zero: StrictBool | tuple[str, ...] = False
    """The fields whose subnormals count as zero. `true` names all but the scales."""
    lacks: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for field, (low, high) in self.ranges.items():
            if low > high:
                raise ValueError(f"the range of {field} must go from low to high, not from {low:g} to {high:g}")
        return self

    def takes(self, special: Special, field: str | None = None) -> bool:
        """A range rules out NaN and infinity, unless they are listed. A design that flushes takes subnormals."""
        if special == "subnormal" and field is not None and self.flushes(field):
            return True
        if self.special_values is not None:
            return special in self.special_values
        return special == "subnormal" or field not in self.ranges

    def flushes(self, field: str) -> bool:
        if isinstance(self.flush_to_zero, bool):
            return self.flush_to_zero and not field.startswith("scales")
        return field in self.flush_to_zero

    @property
    def narrows_values(self) -> bool:
        return self.special_values is not None or bool(self.ranges)

    def allows(self, field: str, codes: np.ndarray, fmt: Format) -> np.ndarray:
        x = decode(np.asarray(codes, np.int64) % (1 << fmt.bits), fmt)
        low, high = self.ranges.get(field, (-np.inf, np.inf))
        allowed = (low <= x) & (x <= high) & (self.takes("subnormal", field) | ~is_subnormal(x, fmt))
        return np.select([np.isnan(x), np.isinf(x)], [self.takes("nan", field), self.takes("infinity", field)], allowed)

    def flushed(self, field: str, codes: np.ndarray, fmt: Format) -> np.ndarray:
        """A subnormal keeps its sign."""
        codes = np.asarray(codes)
        if not self.flushes(field):
            return codes
        sign = (1 << fmt.bits - 1) * fmt.signed
        return np.where(is_subnormal(decode(codes, fmt), fmt), codes & sign, codes).astype(codes.dtype)

    def candidates(self, field: str, fmt: Format) -> np.ndarray:
        """The finite codes that the field may hold, by value. Of a 32-bit format they are a sample, with the ends."""
        codes = _sample_of(fmt)
        if field in self.ranges and fmt.signed:
            ends = encode(self.ranges[field], fmt, saturate=True).astype(np.int64)
            codes = np.concatenate([codes, *((ends + step) % (1 << fmt.bits) for step in (-1, 0, 1))])
        x = decode(codes, fmt)
        kept = self.allows(field, codes, fmt) & np.isfinite(x)
        return codes[kept][np.argsort(x[kept], kind="stable")]


def is_subnormal(x: np.ndarray, fmt: Format) -> np.ndarray:
    return (x != 0) & (np.abs(x) < 2.0**fmt.min_exponent) & (fmt.bits >= _NARROWEST_WITH_SUBNORMALS)


def largest_value(fmt: Format) -> float:
    return float(decode(largest_code(fmt), fmt))


@cache
def _sample_of(fmt: Format) -> np.ndarray:
    if fmt.bits <= _LISTED_BITS:
        return np.arange(1 << fmt.bits)
    upper = np.arange(1 << _LISTED_BITS) << _LISTED_BITS
    return np.concatenate([upper[::8], upper | np.random.default_rng(0).integers(1 << _LISTED_BITS, size=len(upper))])


def redrawn(
    rng: np.random.Generator, codes: np.ndarray, allowed: np.ndarray, candidates: np.ndarray, fmt: Format
) -> np.ndarray:
    """`codes`, with each that is not `allowed` replaced: by an end of the range, by a neighbour, or by any candidate.

    Most codes are tiny, so half of the candidates are drawn evenly by value.
    """
    if not (count := int(np.count_nonzero(~allowed))):
        return codes
    values = decode(candidates, fmt)
    by_value = candidates[np.searchsorted(values, rng.uniform(values[0], values[-1], count)).clip(0, len(values) - 1)]
    new = np.where(rng.random(count) < 0.5, by_value, rng.choice(candidates, count))
    if allowed.any():
        new = np.where(rng.random(count) < 0.3, rng.choice(codes[allowed], count), new)
    new = np.where(rng.random(count) < 0.1, rng.choice(candidates[[0, -1]], count), new)
    codes = np.array(codes)
    codes[~allowed] = new
    return codes
