"""The kinds of value that cover points tell apart."""

import numpy as np

from ...common.formats import Format
from ...golden.numbers import decode

VALUE_CLASSES = ("zero", "subnormal", "positive", "negative", "plus_infinity", "minus_infinity", "nan")


def value_classes(codes: np.ndarray | int, fmt: Format) -> list[str]:
    x = decode(np.asarray(codes, np.int64) % (1 << fmt.bits), fmt)
    normal = np.isfinite(x) & (np.abs(x) >= 2.0**fmt.min_exponent)
    tests = (
        x == 0,
        (x != 0) & np.isfinite(x) & ~normal,
        normal & (x > 0),
        normal & (x < 0),
        x == np.inf,
        x == -np.inf,
        np.isnan(x),
    )
    return [name for name, holds in zip(VALUE_CLASSES, tests, strict=True) if holds.any()]


def classes_of(fmt: Format) -> list[str]:
    """The classes of value that a signed format has."""
    if fmt.specials == "ieee":
        return list(VALUE_CLASSES)
    finite = ["zero", "subnormal", "positive", "negative"]
    return finite if fmt.specials == "none" else [*finite, "nan"]
