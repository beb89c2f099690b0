"""Arithmetic that takes plain numbers or numpy arrays alike.

One cost function then serves a single estimate at Python's speed, and thousands of rows of a fit at numpy's.
"""

import math
from typing import Any

Number = Any
"""A float, an int, or an array of floats."""

_PLAIN = (float, int)


def maximum(x: Number, y: Number) -> Number:
    if isinstance(x, _PLAIN) and isinstance(y, _PLAIN):
        return y if y > x else x
    return _numpy_of(x + y).maximum(x, y)


def minimum(x: Number, y: Number) -> Number:
    if isinstance(x, _PLAIN) and isinstance(y, _PLAIN):
        return y if y < x else x
    return _numpy_of(x + y).minimum(x, y)


def log(x: Number) -> Number:
    return math.log(x) if isinstance(x, _PLAIN) else _numpy_of(x).log(x)


def ceil_div(x: Number, divisor: Number) -> Number:
    return -(-x // divisor)


def _numpy_of(array: Any) -> Any:
    """An estimate never needs numpy, and starts faster without importing it."""
    return array.__array_namespace__()
