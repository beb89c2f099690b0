"""The quantisers. Each takes matrices [..., rows, K] of any floating-point type, and a vector as one row."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...common.arguments import checked
from ...common.errors import InputError, look_up, require_range
from ...common.formats import E2M1, E2M3, E3M2, E4M3, E5M2, FP4_SCALES, UE4M3, UE8M0, Format
from ..numbers import code_dtype, encode
from ..operands import Operand, pad_last_axis
from .chunks import Chunk, Floats, Matrix, as_fp32, chunks, finite_magnitudes, for_each_row, largest_in_tiles
from .recipes import DEFAULT_MX_RECIPE, DEFAULT_RECIPE, MX_RECIPES, RECIPES, Rule, fp32_scale_for, largest_value
from .stochastic import round_stochastically
from .tensors import Quantised, TileScales

_NARROW_ELEMENTS = (E2M1, E2M3, E3M2, E4M3, E5M2)
_NVFP4_SCALES = tuple(scale for scale in FP4_SCALES if scale != UE8M0)


@checked
def quantise_nvfp4(
    values: Matrix, recipe: str = DEFAULT_RECIPE, *, scale: Format = UE4M3, tile_rows: int = 1, seed: int | None = None
) -> Quantised:
    """E2M1 elements under block scales of the format `scale`, and one FP32 scale for the whole array.

    The blocks of `tile_rows` rows get the same scale. With a `seed`, the elements round stochastically.
    """
    fit = look_up("recipe", recipe, RECIPES)
    _require_format("scale", scale, _NVFP4_SCALES)
    size = scale.elements_per_scale
    if tile_rows not in (1, size):
        raise InputError(
            f"tile_rows must be 1 or {size} with {scale.name} scales, not {tile_rows}: "
            "only a square tile gives a matrix and its transpose the same values"
        )
    if seed is not None:
        require_range("seed", seed, 0)
    values = np.atleast_2d(values)
    largest = largest_in_tiles(values, tile_rows, size)
    fitted = fit(largest.max(), scale)
    operand = _in_blocks(values, E2M1, scale, fitted.scale_blocks, largest, tile_rows=tile_rows, seed=seed)
    return Quantised(operand, float(fitted.tensor_scale))


@checked
def quantise_mx(values: Matrix, element: Format, recipe: str = DEFAULT_MX_RECIPE) -> Quantised:
    """A power of two scales each 32 elements. `ocp` rounds it down, and the libraries' recipes round it up."""
    rule = partial(look_up("MX recipe", recipe, MX_RECIPES), element)
    _require_format("element", element, _NARROW_ELEMENTS)
    values = np.atleast_2d(values)
    return Quantised(_in_blocks(values, element, UE8M0, rule, largest_in_tiles(values, 1, UE8M0.elements_per_scale)))


@checked
def quantise_per_tensor(values: Matrix, element: Format = E4M3, peak: float = np.inf) -> Quantised:
    """One scale takes the largest magnitude to the element's largest value, or to `peak` if that is lower."""
    if peak <= 0:
        raise InputError(f"peak must be above 0, not {peak!r}")
    values = np.atleast_2d(values)
    largest = max(finite_magnitudes(values[chunk]).max() for chunk in chunks(values.shape))
    scale = fp32_scale_for(largest, np.float32(min(peak, float(largest_value(element)))))
    operand = _by_element(values.shape, element, lambda chunk: as_fp32(values[chunk]) / scale, saturate=True)
    return Quantised(operand, float(scale))


@checked
def quantise_per_channel(values: Matrix, element: Format = E4M3) -> Quantised:
    """An FP32 scale for each row takes its largest magnitude to the element's largest value."""
    return quantise_in_tiles(values, element, rows=1, k=values.shape[-1])


@checked
def quantise_in_tiles(values: Matrix, element: Format = E4M3, rows: int = 128, k: int = 128) -> Quantised:
    """An FP32 scale for each tile of `rows` x `k` takes its largest magnitude to the element's largest value."""
    _require_format("element", element, _NARROW_ELEMENTS)
    require_range("rows", rows, 1)
    require_range("k", k, 1)
    values = np.atleast_2d(values)
    tiles = TileScales(fp32_scale_for(largest_in_tiles(values, rows, k), largest_value(element)), rows, k)

    def scaled(chunk: Chunk) -> Floats:
        return as_fp32(values[chunk]) / tiles.for_each_element(chunk, values.shape[-1])

    return Quantised(_by_element(values.shape, element, scaled, saturate=True), tile_scales=tiles)


@checked
def cast(values: Matrix, element: Format) -> Quantised:
    """Round to `element`, with no scale. Overflow gives infinity, or the largest value of a format that has none."""
    values = np.atleast_2d(values)
    return Quantised(_by_element(values.shape, element, lambda chunk: values[chunk].astype(np.float64), saturate=False))


def _require_format(name: str, given: Format, choices: tuple[Format, ...]) -> None:
    if given not in choices:
        raise InputError(f"{name} must be one of {', '.join(choice.name for choice in choices)}, not {given.name}")


def _by_element(
    shape: tuple[int, ...], element: Format, scaled: Callable[[Chunk], Floats], *, saturate: bool
) -> Operand:
    codes = np.empty(shape, code_dtype(element))
    for chunk in chunks(shape):
        with np.errstate(invalid="ignore"):  # signalling NaNs
            part = scaled(chunk)
        codes[chunk] = encode(part, element, saturate=saturate)
        if not (finite := np.isfinite(part)).all():
            if element.specials == "none":
                raise InputError(f"{element.name} cannot hold the NaN or infinity in this tensor; an MX format can")
            codes[chunk][~finite] = encode(part[~finite], element) if element.specials == "ieee" else element.nan_code
    return Operand(codes, element)


def _in_blocks(
    values: np.ndarray,
    element: Format,
    scale: Format,
    rule: Rule,
    largest_by_tile: Floats,
    *,
    tile_rows: int = 1,
    seed: int | None = None,
) -> Operand:
    """A block with a NaN or an infinity becomes zeros under a NaN scale. A short last block is filled with zeros."""
    k, size, count = values.shape[-1], scale.elements_per_scale, largest_by_tile.shape[-1]
    codes, scales = np.empty(values.shape, np.uint8), np.empty((*values.shape[:-1], count), np.uint8)
    stream = None if seed is None else np.random.PCG64(seed)
    for chunk in chunks(values.shape):
        rows = pad_last_axis(as_fp32(values[chunk]), count * size)
        blocks = rows.reshape(*rows.shape[:-1], count, size)
        finite = np.isfinite(blocks).all(axis=-1, keepdims=True)
        largest = for_each_row(largest_by_tile, chunk, tile_rows)[..., None]
        scale_codes, scaled = rule(np.where(finite, blocks, 0), largest)
        scales[chunk] = np.where(finite, scale_codes, scale.nan_code)[..., 0]
        scaled = scaled.reshape(rows.shape)[..., :k]
        if stream is not None:
            scaled = round_stochastically(scaled, element, stream)
        codes[chunk] = encode(scaled, element, saturate=True)
    return Operand(codes, element, scales, scale)
