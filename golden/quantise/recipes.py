"""How a block gets its scale. Every step is in FP32 and in the recipe's own order, since the order moves ties.

A rule takes blocks [..., elements] and their largest magnitudes [..., 1].
It returns the scale codes [..., 1] and the scaled elements, not yet rounded.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...common.formats import UE4M3, UE8M0, Format
from ..numbers import Codes, decode, encode

Floats = NDArray[np.floating]
Scaled = tuple[Codes, Floats]

_ONE, _E2M1_MAX, _NVFP4_MAX = np.float32(1), np.float32(6), np.float32(6 * 448)
_FP32_MAX = np.finfo(np.float32).max
_LEAST_TENSOR_SCALE = np.float32(2.0**-117)
"""Times the least block scale it is still a normal FP32 number, so no recipe divides by zero."""


@dataclass(frozen=True)
class Recipe:
    """An NVFP4 recipe, fitted to one tensor."""

    tensor_scale: np.float32
    scale_blocks: Callable[[Floats, Floats], Scaled]


def tensor_scale_for(largest: np.float32, target: np.float32) -> np.float32:
    """The scale under which the tensor's largest magnitude becomes `target`."""
    return np.maximum(largest / target, _LEAST_TENSOR_SCALE) if largest else _ONE


def _cast_scale(scale: np.ndarray) -> tuple[Codes, Floats]:
    codes = encode(scale, UE4M3, saturate=True)
    return codes, decode(codes, UE4M3).astype(np.float32)


def _modelopt(tensor_largest: np.float32) -> Recipe:
    t = tensor_scale_for(tensor_largest, _NVFP4_MAX)

    def scale_blocks(blocks: Floats, largest: Floats) -> Scaled:
        codes, s = _cast_scale(np.where(largest == 0, _ONE, np.maximum(largest / (_E2M1_MAX * t), 2.0**-9)))
        return codes, blocks / (s * t)

    return Recipe(t, scale_blocks)


def _transformer_engine(tensor_largest: np.float32) -> Recipe:
    with np.errstate(over="ignore"):
        g = np.minimum(_NVFP4_MAX / tensor_largest, _FP32_MAX) if tensor_largest else _ONE

    def scale_blocks(blocks: Floats, largest: Floats) -> Scaled:
        codes, s = _cast_scale(largest * (g * (_ONE / _E2M1_MAX)))
        with np.errstate(divide="ignore", over="ignore"):
            return codes, blocks * np.minimum(_ONE / (s * (_ONE / g)), _FP32_MAX)

    return Recipe(_ONE / g, scale_blocks)


def _torchao(tensor_largest: np.float32) -> Recipe:
    t = tensor_scale_for(tensor_largest, _NVFP4_MAX)

    def scale_blocks(blocks: Floats, largest: Floats) -> Scaled:
        codes, s = _cast_scale(np.maximum(largest / _E2M1_MAX / t, 2.0**-6))
        return codes, blocks * (_ONE / t / s)

    return Recipe(t, scale_blocks)


RECIPES = {"modelopt": _modelopt, "transformer-engine": _transformer_engine, "torchao": _torchao}
DEFAULT_RECIPE = "modelopt"


def scale_mx_blocks(element: Format, blocks: Floats, largest: Floats) -> Scaled:
    """The power of two that puts the block's largest magnitude in the element's top binade."""
    floor_log2 = np.frexp(largest)[1] - 1
    exponent = np.where(largest == 0, -UE8M0.bias, np.maximum(floor_log2 - element.max_exponent, -UE8M0.bias))
    return exponent + UE8M0.bias, np.ldexp(blocks, -exponent)
