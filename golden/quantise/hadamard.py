"""Transformer Engine's random Hadamard transform, which spreads an outlier over its block before quantising."""

from functools import reduce

import ml_dtypes
import numpy as np

from ...common.arguments import checked
from ..operands import pad_last_axis
from .chunks import Tensor, as_fp32, chunks

HADAMARD_POINTS = 16
_SIGNS = np.array([1, 1, 1, -1, 1, -1, -1, -1, -1, -1, -1, 1, -1, 1, -1, -1])
"""Transformer Engine drew these once, and uses them for every tensor."""
_SYLVESTER = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 4)
_ORTHOGONAL = (_SIGNS[:, None] * _SYLVESTER / np.sqrt(HADAMARD_POINTS)).astype(np.float32)


@checked
def hadamard_transform(values: Tensor) -> np.ndarray:
    """Each 16 elements x of the last axis become x diag(signs) H / 4. K is first filled up with zeros.

    The matrix is orthogonal, so transforming both operands keeps A x B transposed but for rounding.
    The sums are in FP32. BF16 values give BF16, and all others FP32.
    """
    matrices = np.atleast_2d(values)
    k = -(-values.shape[-1] // HADAMARD_POINTS) * HADAMARD_POINTS
    dtype = values.dtype if values.dtype == ml_dtypes.bfloat16 else np.float32
    result = np.empty((*matrices.shape[:-1], k), dtype)
    for chunk in chunks(matrices.shape):
        rows = pad_last_axis(as_fp32(matrices[chunk]), k)
        blocks = rows.reshape(-1, HADAMARD_POINTS)
        sums = np.zeros_like(blocks)
        with np.errstate(over="ignore", invalid="ignore"):
            # A matrix product would leave the order of the sums, and so the bits, to the machine's BLAS.
            for point in range(HADAMARD_POINTS):
                sums += blocks[:, point, None] * _ORTHOGONAL[point]
            result[chunk] = sums.reshape(rows.shape)
    return result.reshape(*values.shape[:-1], k)
