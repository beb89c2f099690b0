"""Turning many priced workers into one whose figures are arrays, so that one formula serves them all at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def stack(items: Sequence[Any]) -> Any:
    """Tuples of numbers become one tuple, of the same type, of arrays. A short ladder repeats its last step."""
    if not isinstance(first := items[0], tuple):
        return np.array(items, float)
    columns = ([item[min(n, len(item) - 1)] for item in items] for n in range(max(map(len, items))))
    return tuple.__new__(type(first), map(stack, columns))
