"""How a block gets its scale. Every step is in FP32 and in the recipe's own order, since the order moves ties.

A rule takes blocks [..., elements] and their largest magnitudes [..., 1].
It returns the scale codes [..., 1] and the scaled elements, not yet rounded.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ...common.formats import E2M1, UE4M3, UE8M0, Format
from ..numbers import Codes, decode, encode, largest_code
from .chunks import Floats

Scaled = tuple[Codes, Floats]
Rule = Callable[[Floats, Floats], Scaled]

_ONE, _E2M1_MAX = np.float32(1), np.float32(6)
_FP32_MAX, _FP32_LEAST_NORMAL = np.finfo(np.float32).max, np.finfo(np.float32).smallest_normal
_LEAST_MX_EXPONENT = -UE8M0.bias


@dataclass(frozen=True)
class Recipe:
    """An NVFP4 recipe, fitted to one tensor."""

    tensor_scale: np.float32
    scale_blocks: Rule


@cache
def largest_value(fmt: Format) -> np.float32:
    return np.float32(decode(largest_code(fmt), fmt))


def _least_value(fmt: Format) -> np.float32:
    return np.float32(2.0 ** (fmt.min_exponent - fmt.fraction_bits))


def fp32_scale_for(largest: Floats | np.float32, target: np.float32, block_scale: Format = UE4M3) -> Floats:
    """The scale under which the magnitude `largest` becomes `target`, or 1 for zero.

    Times the least block scale it is still a normal FP32 number, so no recipe divides by zero.
    """
    least = _FP32_LEAST_NORMAL / _least_value(block_scale)
    return np.where(largest == 0, _ONE, np.maximum(largest / target, least))


def _nvfp4_tensor_scale(largest: np.float32, scale: Format) -> np.float32:
    return np.float32(fp32_scale_for(largest, _E2M1_MAX * largest_value(scale), scale))


def _cast_scale(values: np.ndarray, scale: Format) -> tuple[Codes, Floats]:
    codes = encode(values, scale, saturate=True)
    return codes, decode(codes, scale).astype(np.float32)


def _with_zeros_as(zero: float, values: Floats) -> Floats:
    """A library that finds the sign by a comparison gives +0 and -0 the same code."""
    return np.where(values == 0, zero, values)


def _modelopt(tensor_largest: np.float32, scale: Format = UE4M3) -> Recipe:
    t = _nvfp4_tensor_scale(tensor_largest, scale)

    def scale_blocks(blocks: Floats, largest: Floats) -> Scaled:
        wanted = largest / (_E2M1_MAX * t)
        codes, s = _cast_scale(np.where(wanted == 0, _ONE, np.maximum(wanted, _least_value(scale))), scale)
        return codes, _with_zeros_as(0.0, blocks / (s * t))

    return Recipe(t, scale_blocks)


def _transformer_engine(tensor_largest: np.float32, scale: Format = UE4M3) -> Recipe:
    with np.errstate(over="ignore"):
        g = np.minimum(_E2M1_MAX * largest_value(scale) / tensor_largest, _FP32_MAX) if tensor_largest else _ONE

    def scale_blocks(blocks: Floats, largest: Floats) -> Scaled:
        codes, s = _cast_scale(largest * (g * (_ONE / _E2M1_MAX)), scale)
        with np.errstate(divide="ignore", over="ignore"):
            return codes, _with_zeros_as(0.0, blocks * np.minimum(_ONE / (s * (_ONE / g)), _FP32_MAX))

    return Recipe(_ONE / g, scale_blocks)


def _torchao(tensor_largest: np.float32, scale: Format = UE4M3) -> Recipe:
    t = _nvfp4_tensor_scale(tensor_largest, scale)

    def scale_blocks(blocks: Floats, largest: Floats) -> Scaled:
        codes, s = _cast_scale(np.maximum(largest / _E2M1_MAX / t, 2.0**scale.min_exponent), scale)
        return codes, blocks * (_ONE / t / s)

    return Recipe(t, scale_blocks)


RECIPES = {"modelopt": _modelopt, "transformer-engine": _transformer_engine, "torchao": _torchao}
DEFAULT_RECIPE = "modelopt"


def _under_exponent(blocks: Floats, exponent: np.ndarray) -> Scaled:
    return exponent + UE8M0.bias, np.ldexp(blocks, -exponent)


def _log2(values: Floats) -> NDArray[np.float64]:
    """Exact at a power of two, and off the whole number beside one. It stops at UE8M0's least exponent."""
    fraction, exponent = np.frexp(np.maximum(values.astype(np.float64), 2.0**_LEAST_MX_EXPONENT))
    return exponent - 1 + np.log2(2 * fraction)


def _ceil_of_fp32_log2(values: Floats) -> Codes:
    """Just above a power of two the FP32 logarithm is still a whole number, so the scale is not rounded up."""
    return np.ceil(_log2(values).astype(np.float32)).astype(np.int32)


def _mx_ocp(element: Format, blocks: Floats, largest: Floats) -> Scaled:
    """The power of two that puts the block's largest magnitude in the element's top binade."""
    floor_log2 = np.floor(_log2(largest)).astype(np.int32)
    return _under_exponent(blocks, np.maximum(floor_log2 - element.max_exponent, _LEAST_MX_EXPONENT))


def _mx_modelopt(element: Format, blocks: Floats, largest: Floats) -> Scaled:
    codes, scaled = _under_exponent(blocks, _ceil_of_fp32_log2(largest / largest_value(element)))
    if element == E2M1:
        # ModelOpt's MXFP4 rounds ties toward zero. A step of float64 changes the rounding of ties alone.
        scaled = _with_zeros_as(-0.0, np.nextafter(scaled.astype(np.float64), 0))
    return codes, scaled


def _mx_transformer_engine(element: Format, blocks: Floats, largest: Floats) -> Scaled:
    wanted = largest * (_ONE / largest_value(element))
    return _under_exponent(blocks, np.ceil(_log2(wanted)).astype(np.int32))


def _mx_torchao(element: Format, blocks: Floats, largest: Floats) -> Scaled:
    codes, scaled = _under_exponent(blocks, _ceil_of_fp32_log2(largest / largest_value(element)))
    # Under the least scale torchao leaves the elements as they are, so they round to zero.
    return codes, np.where(codes == 0, blocks, scaled)


MX_RECIPES = {
    "ocp": _mx_ocp,
    "modelopt": _mx_modelopt,
    "transformer-engine": _mx_transformer_engine,
    "torchao": _mx_torchao,
}
DEFAULT_MX_RECIPE = "ocp"
