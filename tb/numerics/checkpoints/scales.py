"""The values of a weight's scales, and the tiles that they cover."""

import ml_dtypes
import numpy as np

from ....common.errors import InputError
from ....common.formats import UE8M0, Format
from ....golden.numbers import Codes
from ....golden.quantise.chunks import tile_counts
from .config import Config, Tile
from .layouts import WIDE_DTYPES

_USUAL_SIDE, _LEAST_SIDE = 128, 8
_CUSTOMARY_TILES = [tile for side in (_USUAL_SIDE, 64, 32, 16, 256) for tile in ((side, side), (1, side))]
# cuBLAS stores scales in panels of 128 rows by 4 blocks, whose rows it interleaves 32 apart.
SWIZZLE_ROWS, _SWIZZLE_BLOCKS, _SWIZZLE_STRIDE = 128, 4, 32


def float_scales(name: str, array: np.ndarray) -> np.ndarray:
    """The exact values, once they are known to be possible. Bytes are E8M0."""
    array = array.view(ml_dtypes.float8_e8m0fnu) if array.dtype == np.uint8 else array
    with np.errstate(invalid="ignore"):
        values = array.astype(np.float64)
    if (bad := ~((values >= 0) & (values <= np.finfo(np.float32).max))).any():
        raise InputError(f"{name} holds {values[bad][0]}, but a scale must be finite in FP32 and not negative")
    return values if array.dtype.itemsize > 4 else values.astype(np.float32)


def scale_codes(name: str, array: np.ndarray, scale_format: Format) -> Codes:
    # The tensor core would drop the sign of an E4M3 scale, so it is looked at here.
    float_scales(name, array.view(ml_dtypes.float8_e8m0fnu if scale_format == UE8M0 else ml_dtypes.float8_e4m3fn))
    return array.view(np.uint8)


def wide_scales(name: str, array: np.ndarray, count: int) -> np.ndarray:
    """One row of `count` ordinary floats."""
    if array.dtype.name not in WIDE_DTYPES:
        raise InputError(f"{name} must hold floats of 16 bits or more, not {array.dtype}")
    if array.size != count or (count > 1 and array.shape[-1] != count):
        wanted = "one number" if count == 1 else f"{count} numbers, one for each of K"
        raise InputError(f"{name} must be {wanted}, not of shape {array.shape}")
    return float_scales(name, array).reshape(count)


def unswizzled(array: np.ndarray, counts: tuple[int, ...]) -> np.ndarray:
    """The scales as [rows, blocks] if they have the shape that torchao gives cuBLAS's order, or else as they are."""
    down, across = tile_counts(counts, SWIZZLE_ROWS, _SWIZZLE_BLOCKS)
    interleaved = SWIZZLE_ROWS // _SWIZZLE_STRIDE
    if array.shape != (down * _SWIZZLE_STRIDE, across * interleaved * _SWIZZLE_BLOCKS):
        return array
    panels = array.reshape(down, across, _SWIZZLE_STRIDE, interleaved, _SWIZZLE_BLOCKS)
    return panels.transpose(0, 3, 2, 1, 4).reshape(down * SWIZZLE_ROWS, -1)[: counts[0], : counts[1]]


def as_grid(array: np.ndarray, rows: int) -> np.ndarray:
    """Float scales as [tiles down, tiles across], if their shape is one that a library writes."""
    if array.size == 1 or array.shape == (rows,):
        return array.reshape(-1, 1)
    if array.ndim == 4 and array.shape[1] == array.shape[3] == 1:  # ModelOpt keeps the axes within a tile
        return array[:, 0, :, 0]
    return array


def find_tile(name: str, counts: tuple[int, ...], shape: tuple[int, ...], config: Config) -> tuple[Tile, bool]:
    """The tile of `counts` scales on a matrix of `shape`, and whether it rests on custom alone.

    The last tile may be short, so dividing does not give it: 576 rows under 5 scales have tiles of 128.
    """
    subject = f"{name} of shape {counts} on a weight of shape {shape}"
    if len(counts) != 2 or not all(1 <= count <= length for count, length in zip(counts, shape, strict=True)):
        raise InputError(f"{subject} is no scale by tensor, channel or tile")
    even = (shape[0] // counts[0], shape[1] // counts[1])
    if counts == (shape[0], 1):
        return even, False

    def fitting(tiles: list[Tile]) -> list[Tile]:
        return [tile for tile in tiles if tile_counts(shape, *tile) == counts]

    if config.problem:
        raise InputError(f"{subject} needs the size of a tile, but {config.problem}")
    if declared := sorted(config.fp8_tiles):
        fits = fitting(declared)
        if len({(min(rows, shape[0]), min(k, shape[1])) for rows, k in fits}) != 1:
            tiles = ", ".join(f"{rows} x {k}" for rows, k in fits or declared)
            raise InputError(f"{subject} fits {'several' if fits else 'none'} of the config's tiles: {tiles}")
        return fits[0], False
    divides = shape[0] % counts[0] == shape[1] % counts[1] == 0
    # At most one power of two gives an axis its count. Short tiles yield to even ones, unless they are the usual.
    in_powers = divides and all(count == 1 or side.bit_count() == 1 for count, side in zip(counts, even, strict=True))
    if (fits := fitting(_CUSTOMARY_TILES)) and (in_powers or not divides or fits[0][1] == _USUAL_SIDE):
        return fits[0], not in_powers
    # A sliver of a tile is more likely a scale by channel on a weight that is stored as [K, N].
    if min(even[0] if even[0] > 1 else _LEAST_SIDE, even[1]) < _LEAST_SIDE:
        raise InputError(f"{subject} is no scale by tensor, channel or tile; the weight may be stored as [K, N]")
    if in_powers:
        return even, False
    raise InputError(
        f"{subject} leaves the size of a tile open; "
        'put {"quantization_config": {"weight_block_size": [ROWS, K]}} in a config.json beside it'
    )
