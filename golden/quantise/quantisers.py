"""The quantisers. Each takes a matrix [rows, K] of any floating-point type, and works a few rows at a time."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import numpy as np

from ...common.arguments import Accepts, checked
from ...common.errors import InputError, look_up
from ...common.formats import E2M1, E4M3, UE4M3, UE8M0, Format
from ..numbers import code_dtype, decode, encode, holds_numbers, largest_code
from ..operands import Operand, pad_last_axis
from .recipes import DEFAULT_RECIPE, RECIPES, Floats, Scaled, scale_mx_blocks, tensor_scale_for
from .tensors import Quantised, row_chunks


def _is_matrix(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim >= 2 and value.size > 0 and holds_numbers(value)


Matrix = Annotated[np.ndarray, Accepts("a numpy array of numbers, with rows and a K", _is_matrix)]


@checked
def quantise_nvfp4(values: Matrix, recipe: str = DEFAULT_RECIPE) -> Quantised:
    fitted = look_up("recipe", recipe, RECIPES)(_largest_finite(values))
    return Quantised(_in_blocks(values, E2M1, UE4M3, fitted.scale_blocks), float(fitted.tensor_scale))


@checked
def quantise_mx(values: Matrix, element: Format) -> Quantised:
    return Quantised(_in_blocks(values, element, UE8M0, partial(scale_mx_blocks, element)))


@checked
def quantise_per_tensor(values: Matrix, element: Format = E4M3, peak: float = np.inf) -> Quantised:
    """One scale takes the largest magnitude to the element's largest value, or to `peak` if that is lower."""
    target = np.float32(min(peak, float(decode(largest_code(element), element))))
    scale = tensor_scale_for(_largest_finite(values), target)
    return Quantised(_by_element(values, element, lambda rows: _as_fp32(rows) / scale, saturate=True), float(scale))


@checked
def cast(values: Matrix, element: Format) -> Quantised:
    """No scale. Overflow gives infinity, or the largest value of a format that has none."""
    return Quantised(_by_element(values, element, lambda rows: rows.astype(np.float64), saturate=False))


def _as_fp32(values: np.ndarray) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float32)


def _largest_finite(values: np.ndarray) -> np.float32:
    """NaN and infinity are left out, so that they spoil their own row and no other."""
    magnitudes = (np.abs(_as_fp32(values[rows])) for rows in row_chunks(values.shape))
    return max(np.max(chunk, where=np.isfinite(chunk), initial=0) for chunk in magnitudes)


def _by_element(
    values: np.ndarray, element: Format, scaled: Callable[[np.ndarray], np.ndarray], *, saturate: bool
) -> Operand:
    codes = np.empty(values.shape, code_dtype(element))
    for rows in row_chunks(values.shape):
        with np.errstate(invalid="ignore"):  # signalling NaNs
            chunk = scaled(values[rows])
        codes[rows] = encode(chunk, element, saturate=saturate)
        if not (finite := np.isfinite(chunk)).all():
            if element.specials == "none":
                raise InputError(f"{element.name} cannot hold the NaN or infinity in this tensor; an MX format can")
            codes[rows][~finite] = encode(chunk[~finite], element) if element.specials == "ieee" else element.nan_code
    return Operand(codes, element)


def _in_blocks(
    values: np.ndarray, element: Format, scale: Format, scale_blocks: Callable[[Floats, Floats], Scaled]
) -> Operand:
    """A block with a NaN or an infinity becomes zeros under a NaN scale. A short last block is filled with zeros."""
    if values.ndim != 2:
        raise InputError(f"values must be a matrix [rows, K], not of shape {values.shape}")
    (height, k), size = values.shape, scale.elements_per_scale
    count = -(-k // size)
    codes, scales = np.empty((height, k), np.uint8), np.empty((height, count), np.uint8)
    for rows in row_chunks(values.shape):
        blocks = pad_last_axis(_as_fp32(values[rows]), count * size).reshape(-1, count, size)
        largest = np.abs(blocks).max(axis=-1, keepdims=True)
        finite = np.isfinite(largest)
        scale_codes, scaled = scale_blocks(np.where(finite, blocks, 0), np.where(finite, largest, 0))
        scales[rows] = np.where(finite, scale_codes, scale.nan_code)[..., 0]
        codes[rows] = encode(scaled, element, saturate=True).reshape(len(blocks), -1)[:, :k]
    return Operand(codes, element, scales, scale)
