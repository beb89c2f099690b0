"""Judging rounded results by their distance from the exact value, which suits sums better than ulps do."""

from dataclasses import dataclass

import numpy as np

from ...common.formats import Format
from ...golden.exact_sum import ExactSums
from ...golden.numbers import decode
from .support import largest_value

BOUNDED = "bounded"
"""The key under which a model's beat has a `Bounded` for some of its fields, in place of their bits."""


@dataclass(frozen=True)
class Bounded:
    """A result is right if |result - exact| <= bound x magnitude + terms x step.

    The magnitude is the sum of the terms' magnitudes. The step is the smallest number that the design can give, and
    allows for underflow. Where the terms of one sign alone would overflow, that infinity is right too.
    """

    format: Format
    exact: ExactSums
    bound: float
    flushes: bool

    def errors(self, codes: np.ndarray) -> np.ndarray:
        """Each as a share of the magnitude. A result of the wrong kind has an infinite error."""
        fmt, exact = self.format, self.exact
        got = decode(codes, fmt)
        step = 2.0 ** (fmt.min_exponent - (0 if self.flushes else fmt.fraction_bits))
        may_rise, may_fall = (side > largest_value(fmt) / (1 + self.bound) for side in (exact.positive, exact.negative))
        must_rise, must_fall = np.isinf(exact.positive), np.isinf(exact.negative)
        with np.errstate(all="ignore"):
            excess = np.abs(got - exact.finite_part) - exact.terms * step
            errors = np.where(excess > 0, excess / (exact.positive + exact.negative), 0.0)
        right_kind = np.select(
            [np.isnan(got), exact.nan, got == np.inf, got == -np.inf],
            [exact.nan | (may_rise & may_fall), False, may_rise & ~must_fall, may_fall & ~must_rise],
            ~must_rise & ~must_fall,
        )
        return np.where(right_kind, np.where(np.isfinite(got), errors, 0.0), np.inf)

    def judge(self, name: str, words: np.ndarray) -> tuple[float, str | None]:
        """The worst error in a field, and what is wrong with it. A word may hold several numbers, from its bit 0 up."""
        words, bits = np.asarray(words, np.int64), self.format.bits
        shape = self.exact.nan.shape
        per_word = self.exact.nan.size // words.size
        if (words >> bits * per_word).any():
            return np.inf, f"{name} has a bit set above its {self.format.name} value"
        codes = (words[..., None] >> bits * np.arange(per_word)).reshape(shape) % (1 << bits)
        errors = self.errors(codes)
        worst = np.unravel_index(np.argmax(errors), shape)
        error = float(errors[worst])
        if error <= self.bound:
            return error, None
        wanted = self.exact.value[worst]
        position = "".join(f"[{n}]" for n in worst)
        text = f"{name}{position} is {codes[worst]:#x} ({decode(codes[worst], self.format):.9g}), exactly {wanted:.9g}"
        if np.isfinite(error):
            text += f": off by {error:.3g} of the terms' magnitude, where the bound is {self.bound:.3g}"
        return error, text
