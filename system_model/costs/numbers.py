"""Arithmetic that takes plain numbers or numpy arrays alike.

One cost function then serves a single estimate at Python's speed, and thousands of rows of a fit at numpy's.
"""

import math
from typing import Any

Number = Any
"""A float, an int, or an array of floats."""


def _is_plain(x: Number, y: Number = 0) -> bool:
    return isinstance(x, (int, float)) and isinstance(y, (int, float))


def larger(x: Number, y: Number) -> Number:
    return max(x, y) if _is_plain(x, y) else (x + y).__array_namespace__().maximum(x, y)


def smaller(x: Number, y: Number) -> Number:
    return min(x, y) if _is_plain(x, y) else (x + y).__array_namespace__().minimum(x, y)


def log(x: Number) -> Number:
    return math.log(x) if _is_plain(x) else x.__array_namespace__().log(x)


def whole(x: Number, unit: Number = 1) -> Number:
    """How many `unit`s it takes to hold x."""
    return -(-x // unit)
