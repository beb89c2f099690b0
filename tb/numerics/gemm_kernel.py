"""Two quantised matrices through the tensor core and the FP32 steps around it, as a GPU's kernel takes them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil, gcd

import numpy as np

from ...common.formats import LUT_TILE_K
from ...common.parameters.matrix import TensorCoreParameters
from ...common.profiles import Mode
from ...golden.epilogue import PROMOTION_K, promote, scale_sums
from ...golden.lut import LutOperand
from ...golden.numbers import Codes
from ...golden.operands import Operand
from ...golden.quantise.tensors import Quantised, row_chunks
from ...golden.tensor_core import Product
from .products import on_tensor_core

Multiply = Callable[[Product], tuple[Codes, int]]
"""Gives D [1, M, N] of a product with one job, and its cycles, which are 0 on a golden model."""


@dataclass(frozen=True)
class KernelRun:
    d: np.ndarray
    promotion_k: int | None
    """How much of K each partial sum covered, if there were several."""
    cycles: int | None


def can_run(x: Quantised, *, looks_up_b: bool) -> bool:
    """K is cut wherever a tile's scale changes, and such a cut must miss every block scale and table."""
    block = x.operand.scale_format.elements_per_scale if x.operand.scale_format else 1
    return _changes_every(x) % (LUT_TILE_K if looks_up_b else block) == 0


def multiply_on_core(core: TensorCoreParameters, on: str, product: Product) -> tuple[Codes, int]:
    if on == "golden":
        from ...golden.fast import compute_fast

        return compute_fast(product, core.datapath), 0
    run = on_tensor_core(product, core, on)
    return run.d, run.cycles


def run_kernel(a: Quantised, b: Quantised, multiply: Multiply, mode: Mode, *, promoted: bool) -> KernelRun:
    """A [M, K] x B [N, K] transposed. Scales that change along K go in with the partial sums, and the rest last."""
    k, shape = a.operand.k, (a.operand.rows, b.operand.rows)
    step = gcd(_changes_every(a), _changes_every(b), PROMOTION_K if promoted and k > PROMOTION_K else 0)
    if not step:
        total, cycles = _multiply(a, b, range(k), multiply, mode)
    else:
        total, cycles = np.zeros(shape, np.float32), 0
        for start in range(0, k, step):
            partial, more_cycles = _multiply(a, b, range(start, start + step), multiply, mode)
            cycles += more_cycles
            of_a, of_b = (_changing_scales(x, start) for x in (a, b))
            for rows in row_chunks(shape):
                total[rows] = promote(total[rows], partial[rows], np.outer(of_a[rows], of_b))

    d, of_a, of_b = np.empty(shape, np.float32), _steady_scales(a), _steady_scales(b)
    for rows in row_chunks(shape):
        d[rows] = scale_sums(total[rows], np.outer(of_a[rows], of_b))
    return KernelRun(d, step or None, cycles or None)


def _multiply(a: Quantised, b: Quantised, stretch: range, multiply: Multiply, mode: Mode) -> tuple[np.ndarray, int]:
    """The sums over a stretch of K, from a C of zero, and their cycles."""
    weights = _cut(b.operand, stretch)
    if b.lut and mode.lut:
        indices, tables = b.lut.indices[:, _part(stretch, 1)], b.lut.tables[:, _part(stretch, LUT_TILE_K)]
        weights = LutOperand(indices, tables, weights.scales)
    product = Product.of(_cut(a.operand, stretch).select(np.newaxis), weights.select(np.newaxis), result=mode.result)
    codes, cycles = multiply(product)
    return codes[0].view(f"f{mode.result.bits // 8}"), cycles


def _part(stretch: range, elements_each: int) -> slice:
    return slice(stretch.start // elements_each, ceil(stretch.stop / elements_each))


def _cut(x: Operand, stretch: range) -> Operand:
    codes = x.codes[:, _part(stretch, 1)]
    if x.scales is None or x.scale_format is None:
        return replace(x, codes=codes)
    return replace(x, codes=codes, scales=x.scales[:, _part(stretch, x.scale_format.elements_per_scale)])


def _changes_every(x: Quantised) -> int:
    """The K of a tile, or 0 if no FP32 scale changes along K."""
    return x.tile_scales.k if x.tile_scales and x.tile_scales.k < x.operand.k else 0


def _row_scales(x: Quantised, position: int) -> np.ndarray:
    if not (tiles := x.tile_scales):
        return np.ones(x.operand.rows)
    return tiles.values[np.arange(x.operand.rows) // tiles.rows, position // tiles.k].astype(np.float64)


def _changing_scales(x: Quantised, position: int) -> np.ndarray:
    return _row_scales(x, position) if _changes_every(x) else np.ones(x.operand.rows)


def _steady_scales(x: Quantised) -> np.ndarray:
    return x.tensor_scale * (np.ones(x.operand.rows) if _changes_every(x) else _row_scales(x, 0))
