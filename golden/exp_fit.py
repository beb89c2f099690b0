"""Fits the default table of the exponential unit: `python -m bit2rack.golden.exp_fit > common/exp_table.csv`."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from ..common.exp_table import C0_OF_ONE, ROUNDING_BIAS, SEGMENTS, ExpTable, Row, stays_normalised
from .exp_unit import OFFSET_BITS, truncated_squares

_ULP = 1 << 15
"""One unit of the result, in units of the datapath's sum."""
_C0_UNIT = 1 << 13
_LAST_OFFSET = (1 << OFFSET_BITS) - 1
# An odd step, so that the samples meet every pattern of the low bits that the squarer drops.
_OFFSETS = np.append(np.arange(0, _LAST_OFFSET, 31), _LAST_OFFSET)


def fit_table() -> ExpTable:
    """For each segment in turn, the most accurate row that starts no lower than the one before it ended."""
    rows: list[Row] = []
    for segment in range(SEGMENTS):
        allowed = (
            (error, row)
            for error, row in _candidates(segment)
            if stays_normalised(row)
            # The first segment starts at exactly 1, so that an integer gives an exact power of two.
            and (_significand(row, 0) >= _significand(rows[-1], _LAST_OFFSET) if rows else row[0] == C0_OF_ONE)
        )
        rows.append(min(allowed)[1])
    return ExpTable(tuple(rows))


def _significand(row: Row, offset: int) -> int:
    c0, c1, c2 = row
    return (c0 * _C0_UNIT + c1 * offset + c2 * int(truncated_squares()[offset]) + ROUNDING_BIAS) // _ULP


def _candidates(segment: int) -> Iterator[tuple[int, Row]]:
    """The integer rows around the least-squares fit, each with its worst error in units of the sum."""
    squares = truncated_squares()[_OFFSETS]
    exact = np.exp2((segment + _OFFSETS / (1 << OFFSET_BITS)) / SEGMENTS) * (_ULP << 23)
    basis = np.stack([np.ones_like(squares), _OFFSETS, squares], axis=1)
    _, slope, curvature = map(round, np.linalg.lstsq(basis, exact)[0])
    for c1, c2 in product(range(slope - 2, slope + 3), range(curvature - 8, curvature + 9)):
        wanted = exact - (c1 * _OFFSETS + c2 * squares + ROUNDING_BIAS)
        # The final truncation can lose a whole unit, and never gains.
        low, high = round(wanted.min()), round(wanted.max()) + _ULP
        centre = (low + high) // (2 * _C0_UNIT)
        for c0 in range(centre - 3, centre + 5):
            yield max(c0 * _C0_UNIT - low, high - c0 * _C0_UNIT), (c0, c1, c2)


if __name__ == "__main__":
    print(fit_table().to_csv(), end="")
