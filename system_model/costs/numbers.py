"""Arithmetic that takes plain numbers or numpy arrays alike.

One cost function then serves a single estimate at Python's speed, and thousands of rows of a fit at numpy's.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any

Number = Any
"""A float, an int, or an array of floats."""

_PLAIN = (float, int)


def maximum(x: Number, y: Number) -> Number:
    if isinstance(x, _PLAIN) and isinstance(y, _PLAIN):
        return y if y > x else x
    return _numpy().maximum(x, y)


def minimum(x: Number, y: Number) -> Number:
    if isinstance(x, _PLAIN) and isinstance(y, _PLAIN):
        return y if y < x else x
    return _numpy().minimum(x, y)


def log(x: Number) -> Number:
    return math.log(x) if isinstance(x, _PLAIN) else _numpy().log(x)


def ceil_div(x: Number, divisor: Number) -> Number:
    return -(-x // divisor)


def row_by_row(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Applies a function of plain values to arrays among `args`. Its named tuples become one tuple of arrays."""
    array = next(each for each in args if hasattr(each, "tolist"))
    columns = [each.tolist() if hasattr(each, "tolist") else [each] * len(array) for each in args]
    results = list(map(cache(function), *columns))
    return type(results[0])(*map(_numpy().asarray, zip(*results, strict=True)))


@cache
def _numpy() -> Any:
    """An estimate never needs numpy, and starts faster without importing it."""
    return import_module("numpy")


def is_any(condition: Any) -> bool:
    return condition if isinstance(condition, bool) else condition.any()
