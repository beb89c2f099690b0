"""Fitting Rubin's look-up tables to weights. PTX gives the format; the choice of tables and scales is ours."""

from math import ceil

import numpy as np

from ...common.arguments import checked
from ...common.errors import InputError
from ...common.formats import E4M3, LUT_ENTRIES, LUT_TILE_K, LUT_TILE_ROWS, UE8M0
from ..lut import LutOperand
from ..numbers import Codes, Flags, Integers, decode, encode
from .chunks import Floats, Matrix, as_fp32, largest_in_tiles
from .levels import fit_levels, nearest_level
from .recipes import fp32_scale_for, largest_value
from .tensors import Quantised

_BLOCK = UE8M0.elements_per_scale
_RMS_EXPONENT = 4
"""A block's RMS is scaled to about 2^4. No element exceeds six times the RMS, so all stay within E4M3."""
_LEAST_WEIGHT = 2.0**-20
"""A block counts at least this much beside its tile's largest, so that running sums keep their precision."""
_SCALE_ROUNDS = 2
_BANDS_ELEMENTS = 1 << 18


@checked
def quantise_lut3(values: Matrix, *, mx: bool = True) -> Quantised:
    """A table for each tile of 8 x 64 that makes its squared error small, and the nearest index for each weight.

    With `mx` every 32 weights of a row have a UE8M0 scale. Without it the tensor has one FP32 scale.
    """
    values = np.atleast_2d(values)
    *jobs, rows, k = values.shape
    tensor_scale = 1.0 if mx else float(fp32_scale_for(largest_in_tiles(values, rows, k).max(), largest_value(E4M3)))
    down, across = ceil(rows / LUT_TILE_ROWS), ceil(k / LUT_TILE_K)
    indices = np.empty(values.shape, np.uint8)
    tables = np.empty((*jobs, down, across, LUT_ENTRIES), np.uint8)
    scales = np.empty((*jobs, rows, ceil(k / _BLOCK)), np.uint8)
    step = max(1, _BANDS_ELEMENTS // (LUT_TILE_ROWS * k))
    for job in np.ndindex(*jobs):
        for first in range(0, down, step):
            band = (*job, slice(first * LUT_TILE_ROWS, (first + step) * LUT_TILE_ROWS))
            with np.errstate(invalid="ignore"):  # signalling NaNs
                part = as_fp32(values[band]).astype(np.float64) / tensor_scale
            indices[band], tables[job][first : first + step], scales[band] = _quantise_rows(part, mx)
    lut = LutOperand(indices, tables, scales if mx else None)
    return Quantised(lut.looked_up, tensor_scale, lut=lut)


def _quantise_rows(values: Floats, mx: bool) -> tuple[Codes, Codes, Codes]:
    """The indices, tables and scales of some whole bands of eight rows."""
    rows, k = values.shape
    blocks, inside = _as_tiles(values), _as_tiles(np.ones(values.shape, bool))
    finite = np.isfinite(blocks).all(axis=-1, keepdims=True)
    if not (mx or finite.all()):
        raise InputError("a table has no room for the NaN or infinity in this tensor; with MX scales, a scale holds it")
    blocks, inside = np.where(finite, blocks, 0), inside & finite

    exponents = _first_exponents(blocks, inside) if mx else np.zeros(finite.shape, np.int64)
    levels = _fit_tables(blocks, inside, exponents)
    for _ in range(_SCALE_ROUNDS if mx else 0):
        exponents = _better_exponents(blocks, inside, exponents, levels)
        levels = _fit_tables(blocks, inside, exponents)

    across = ceil(k / LUT_TILE_K)
    indices = nearest_level(np.ldexp(blocks, -exponents), levels)
    scales = np.where(finite, exponents + UE8M0.bias, UE8M0.nan_code)
    return (
        _as_rows(indices, across)[:rows, :k],
        encode(levels, E4M3).reshape(-1, across, LUT_ENTRIES),
        _as_rows(scales, across)[:rows, : ceil(k / _BLOCK)],
    )


def _as_tiles(matrix: np.ndarray) -> np.ndarray:
    """[tile, block, element], filled up with zeros."""
    matrix = np.pad(matrix, ((0, -len(matrix) % LUT_TILE_ROWS), (0, -matrix.shape[1] % LUT_TILE_K)))
    tiles = matrix.reshape(-1, LUT_TILE_ROWS, matrix.shape[1] // LUT_TILE_K, LUT_TILE_K).swapaxes(1, 2)
    return tiles.reshape(-1, LUT_TILE_ROWS * LUT_TILE_K // _BLOCK, _BLOCK)


def _as_rows(tiles: np.ndarray, across: int) -> np.ndarray:
    bands = tiles.reshape(len(tiles) // across, across, LUT_TILE_ROWS, -1).swapaxes(1, 2)
    return bands.reshape(len(bands) * LUT_TILE_ROWS, -1)


def _first_exponents(blocks: Floats, inside: Flags) -> Integers:
    """Blocks are measured against their tile's RMS, so that blocks of about one size share one scale."""

    def log2_rms(axes: tuple[int, ...]) -> Floats:
        mean_square = np.square(blocks).sum(axes, keepdims=True) / np.maximum(inside.sum(axes, keepdims=True), 1)
        return np.log2(np.maximum(mean_square, np.finfo(np.float64).tiny)) / 2

    of_tile, of_block = log2_rms((1, 2)), log2_rms((2,))
    return _in_range(np.floor(of_tile) + np.rint(of_block - of_tile) - _RMS_EXPONENT)


def _in_range(exponents: np.ndarray) -> Integers:
    return np.clip(exponents, UE8M0.min_exponent, UE8M0.max_exponent).astype(np.int64)


def _fit_tables(blocks: Floats, inside: Flags, exponents: Integers) -> Floats:
    """An error in a table counts by the square of the scale that multiplies it."""
    largest = np.max(exponents, axis=1, keepdims=True)
    weights = inside * np.maximum(np.ldexp(1.0, 2 * (exponents - largest)), _LEAST_WEIGHT)
    return fit_levels(
        np.ldexp(blocks, -exponents).reshape(len(blocks), -1),
        weights.reshape(len(blocks), -1),
        LUT_ENTRIES,
        lambda levels: decode(encode(levels, E4M3, saturate=True), E4M3),
    )


def _better_exponents(blocks: Floats, inside: Flags, exponents: Integers, levels: Floats) -> Integers:
    """Each block keeps its scale, halves it or doubles it, whichever its tile's table serves best."""

    def squared_error(tried: Integers) -> Floats:
        nearest = nearest_level(np.ldexp(blocks, -tried), levels)
        rounded = np.ldexp(np.take_along_axis(levels[:, None], nearest, axis=-1), tried)
        return (np.square(rounded - blocks) * inside).sum(axis=-1, keepdims=True)

    choices = [_in_range(exponents + change) for change in (0, -1, 1)]
    return np.choose(np.argmin([squared_error(each) for each in choices], axis=0), choices)
