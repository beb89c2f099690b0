"""What a dot product must give: by the golden model, or by the arithmetic that a user's design declares."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...common.formats import FP32
from ...common.profiles import Datapath
from ...golden.exact_sum import exact_sums
from ...golden.lut import LutOperand
from ...golden.operands import Operand
from ...golden.own_profile import OwnProfile, compute_own
from ...golden.sparsity import kept_positions
from ...golden.tensor_core import Product, compute
from ..env.error_bound import BOUNDED, Bounded
from ..env.narrowing import Contract
from ..env.ulps import FLOATS, Floats
from ..sim.payload import Beat
from .tensor_core.tiling import k_steps


def expected_result(product: Product, datapath: Datapath, contract: Contract) -> Beat:
    """The field `d` of a result, with how to compare it."""
    support, result = contract.support, product.mode.result
    if support.flush_to_zero:
        product = with_each(product, support.flushed)
    beat: Beat = {FLOATS: {"d": Floats(result)}}
    if (bound := contract.bound_for(result)) is not None:
        steps = product.a.k // datapath.k
        exact = exact_sums(product, datapath)
        return beat | {BOUNDED: {"d": Bounded(result, exact, steps * bound, support.flushes("d"))}}
    if not (contract.reference or contract.arithmetic or support.flushes("d")):
        return beat | {"d": compute(product, datapath)}
    d = product.c
    for step in k_steps(product, datapath.k):
        d = _step(replace(step, c=d), datapath, contract)
        flushed = support.flushed("d", d, result)
        d = np.where(flushed == d, d, 0).astype(d.dtype)  # a tensor core's zero is +0
    return beat | {"d": d}


def _step(product: Product, datapath: Datapath, contract: Contract) -> np.ndarray:
    if contract.reference:
        return _by_reference(product, datapath, contract)
    if not contract.arithmetic:
        return compute(product, datapath)
    arithmetic, result = datapath.arithmetic, product.mode.result
    profile = {
        "block_k": len(datapath.blocks[0]),
        "alignment_bits": arithmetic.alignment_bits,
        "alignment_rounding": "toward_zero",
        "rounding": "toward_zero" if result == FP32 else "nearest_even",
        "zero_exponent": arithmetic.zero_exponent(result),
    }
    return compute_own(product, datapath, OwnProfile(**profile | dict(contract.arithmetic)))


def _by_reference(product: Product, datapath: Datapath, contract: Contract) -> np.ndarray:
    """The user's model gets one dot product at a time, and of a sparse one only the elements that meet."""
    a, b, mode, reference = product.a, product.b, product.mode, contract.reference
    assert reference
    arithmetic, d = datapath.arithmetic, np.empty_like(product.c)
    names = {f"{part}_format": getattr(mode, part) for part in ("a", "b", "scale", "result")}
    names = {key: fmt.name if fmt else "none" for key, fmt in names.items()}
    everyone = np.arange(a.k)
    places = None if a.metadata is None else kept_positions(a.metadata, everyone, arithmetic.stored_per_nibble)
    for row, column in np.ndindex(d.shape):
        d[row, column] = reference(
            mode.result,
            a=a.codes[row].tolist(),
            b=b.codes[column, everyone if places is None else places[row]].tolist(),
            c=int(product.c[row, column]),
            scales_a=[] if a.scales is None else a.scales[row].tolist(),
            scales_b=[] if b.scales is None else b.scales[column].tolist(),
            **names,
        )
    d[product.rows_with_bad_metadata(arithmetic)] = mode.result.nan_code
    return d


def with_each(product: Product, change: Any) -> Product:
    """The product after `change(field, codes, format)` has rewritten each field that holds numbers."""

    def operand(side: str, x: Operand) -> Operand:
        scales = None if x.scales is None else change(f"scales_{side}", x.scales, x.scale_format)
        return replace(x, codes=change(side, x.codes, x.format), scales=scales)

    b, lut = operand("b", product.b), product.lut
    if lut:
        lut = LutOperand(lut.indices, change("b", lut.tables, product.mode.b), b.scales)
        b = lut.looked_up
    return replace(product, a=operand("a", product.a), b=b, lut=lut, c=change("c", product.c, product.mode.result))
