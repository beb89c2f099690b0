"""The block-scaled FP4 multiply-accumulate: a tensor core's product with one row and one column."""

import numpy as np

from ..common.formats import E2M1, UE4M3, Format
from .numbers import Codes
from .operands import Operand
from .tensor_core import mma


def nvfp4_mac(
    a: Codes,
    b: Codes,
    scales_a: Codes,
    scales_b: Codes,
    c: Codes | int = 0,
    *,
    scale_format: Format = UE4M3,
    instruction_k: int = 64,
    fused: bool = False,
) -> Codes:
    """The FP32 codes [...] of c plus the dot products of the E2M1 codes `a` and `b` [..., K]."""
    left, right = (
        Operand(np.asarray(codes)[..., None, :], E2M1, np.asarray(scales)[..., None, :], scale_format)
        for codes, scales in ((a, scales_a), (b, scales_b))
    )
    addend = np.broadcast_to(c, left.codes.shape[:-2])[..., None, None]
    return mma(left, right, addend, profile="rubin", instruction_k=instruction_k, fused=fused)[..., 0, 0]
