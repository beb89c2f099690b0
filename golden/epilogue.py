"""What a GEMM kernel does in FP32 outside the tensor core: it adds up partial sums, and applies FP32 scales."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

PROMOTION_K = 128
"""Hopper's FP8 kernels move their sums out of the tensor core's short accumulator after this much of K."""

Sums = NDArray[np.floating]


def scale_sums(sums: Sums, scale: ArrayLike) -> Sums:
    """sums x scale, rounded to nearest even."""
    with np.errstate(all="ignore"):
        rounded = np.empty(sums.shape, np.float32)
        return np.multiply(sums, _to_fp32_precision(scale), out=rounded, dtype=np.float64, casting="same_kind")


def promote(total: Sums, partial: Sums, scale: ArrayLike) -> Sums:
    """total + partial x scale as a fused multiply-add: one rounding, to nearest even."""
    with np.errstate(all="ignore"):
        product = partial.astype(np.float64) * _to_fp32_precision(scale)  # exact: two factors of 24 bits
        nearest = product + total
        # Rounding twice goes wrong only where float64 lands on a tie of FP32. Knuth's two-sum finds what float64
        # lost, and a step toward that makes the last bit odd, which no tie is.
        of_total = nearest - product
        lost = (product - (nearest - of_total)) + (total - of_total)
        needs_step = (np.abs(lost) > 0) & (nearest.view(np.int64) & 1 == 0)
        return np.where(needs_step, np.nextafter(nearest, lost * np.inf), nearest).astype(np.float32)


def _to_fp32_precision(scale: ArrayLike) -> NDArray[np.float64]:
    """The product of A's and B's scales keeps 24 bits, but may lie outside FP32's range."""
    fraction, exponent = np.frexp(np.asarray(scale, np.float64))
    return np.ldexp(fraction.astype(np.float32).astype(np.float64), exponent)
