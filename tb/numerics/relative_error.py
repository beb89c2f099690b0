"""How far a result is from its float64 reference, in the Frobenius norm."""

from math import hypot, inf, nan, sqrt

import numpy as np

from ...golden.quantise.tensors import row_chunks


def relative_error(d: np.ndarray, reference: np.ndarray) -> float:
    """The error is infinite if D lost a finite output, and NaN if the reference has none."""
    lost = total = compared = 0.0
    for rows in row_chunks(d.shape):
        finite = np.isfinite(reference[rows])
        got, exact = d[rows][finite], reference[rows][finite]
        if not np.isfinite(got).all():
            return inf
        compared += exact.size
        lost, total = hypot(lost, _norm(got - exact)), hypot(total, _norm(exact))
    if not compared:
        return nan
    if not total:
        return inf if lost else 0.0
    return lost / total


def _norm(values: np.ndarray) -> float:
    """The values are scaled first, so that no square overflows or vanishes."""
    largest = float(np.abs(values).max(initial=0))
    return largest * sqrt(np.square(values / largest).sum()) if largest else 0.0
