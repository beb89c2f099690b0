"""FP8 through the legacy `mma.sync` instruction on Hopper and Blackwell, which has no FP8 datapath behind it."""

import numpy as np

from ..common.errors import InputError
from ..common.formats import FP16
from .numbers import Codes, decode, encode
from .operands import Operand
from .tensor_core import Product, mma

_K = 32


def mma_sync_fp8(product: Product, profile: str) -> Codes:
    """Widen to FP16, chain two blocks from zero over alternate pairs, and add C last, to nearest even."""
    if product.a.k != _K:
        raise InputError(f"mma.sync takes FP8 with K = {_K}, not {product.a.k}")
    order = np.argsort(np.arange(_K) // 2 % 2, kind="stable")
    a, b = (Operand(encode(decode(x.codes, x.format), FP16)[..., order], FP16) for x in (product.a, product.b))
    result = product.mode.result
    dot = mma(a, b, result=result, profile=profile)
    # Rounding first to float64 changes nothing: it has more than twice FP32's precision.
    with np.errstate(invalid="ignore"):
        return encode(decode(dot, result) + decode(product.c, result), result)
