"""Real numbers as the matrix product on which a matrix block's energy is measured."""

from dataclasses import replace

import numpy as np

from ...common.formats import BF16, E4M3, UE8M0
from ...common.profiles import Arithmetic, Datapath
from ...golden.operands import Operand
from ...golden.quantise.lut import quantise_lut3
from ...golden.quantise.quantisers import cast, quantise_mx, quantise_nvfp4, quantise_per_tensor
from ...golden.tensor_core import Product, compute
from .matrix_stimulus import random_metadata


def usual_product(
    a: np.ndarray, b: np.ndarray, datapath: Datapath, *, sparse: bool = False, among: Arithmetic | None = None
) -> Product:
    """A [jobs, M, K] x B [jobs, N, K] in the family's usual format. Each job's C is the D of the job before.

    If `sparse`, A holds the stored half of each row, and their places are drawn at random. `among` has the formats
    to choose from, if those are fewer than the datapath's.
    """
    arithmetic = among or datapath.arithmetic
    of_a = _quantised(a, arithmetic)
    of_b = quantise_lut3(b, mx=False).lut if arithmetic.looks_up_b else _quantised(b, arithmetic)
    assert of_b is not None
    if sparse:
        of_a = replace(of_a, metadata=random_metadata(np.random.default_rng(0), datapath, a.shape))
        if isinstance(of_b, Operand) and of_b.scales is not None:  # each scale spans twice as much of B
            of_b = replace(of_b, scales=of_b.scales[..., ::2])
    product = Product.of(of_a, of_b, result=arithmetic.result_formats[0])
    return replace(product, c=np.roll(compute(product, datapath), 1, axis=0))


def _quantised(values: np.ndarray, arithmetic: Arithmetic) -> Operand:
    """NVFP4, E4M3 under one scale, BF16 or TF32, or else what the build has in their place."""
    element, scale = arithmetic.formats[0], arithmetic.scale_formats[0]
    if arithmetic.family == "fp4" and scale is not None:
        return (quantise_mx(values, element) if scale == UE8M0 else quantise_nvfp4(values, scale=scale)).operand
    if scale == UE8M0:
        return quantise_mx(values, element).operand
    if E4M3 in arithmetic.formats:
        return quantise_per_tensor(values, E4M3).operand
    return cast(values, BF16 if BF16 in arithmetic.formats else element).operand
