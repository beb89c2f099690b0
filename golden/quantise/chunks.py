"""Working through matrices [..., rows, K] a few rows at a time, so that no temporary is as large as they are."""

from collections.abc import Iterator
from math import prod
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from ...common.arguments import Accepts
from ..numbers import holds_numbers

CHUNK_ELEMENTS = 1 << 15
"""Small enough that a chunk's float64 temporaries stay in the cache."""

Chunk = tuple[slice, ...]
"""A slice of every axis but K. The last one picks the rows, and the others the matrices."""
Floats = NDArray[np.floating]


def _is_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.ndim >= 1 and value.size > 0 and holds_numbers(value)


Tensor = Annotated[np.ndarray, Accepts("a numpy array of numbers, [..., K] and not empty", _is_tensor)]


def chunks(shape: tuple[int, ...]) -> Iterator[Chunk]:
    """Whole rows, in row-major order. Small matrices share a chunk, and a large one is split."""
    row_axis = len(shape) - 2
    split = next((axis for axis in range(row_axis) if prod(shape[axis + 1 :]) <= CHUNK_ELEMENTS), row_axis)
    step = max(1, CHUNK_ELEMENTS // prod(shape[split + 1 :]))
    inner = [slice(0, length) for length in shape[split + 1 : -1]]
    for position in np.ndindex(shape[:split]):
        outer = [slice(index, index + 1) for index in position]
        for start in range(0, shape[split], step):
            yield (*outer, slice(start, min(start + step, shape[split])), *inner)


def as_fp32(values: np.ndarray) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(np.float32)


def tile_counts(shape: tuple[int, ...], rows: int, k: int) -> tuple[int, ...]:
    """[..., tiles down, tiles across] for tiles of `rows` x `k`."""
    return (*shape[:-2], -(-shape[-2] // rows), -(-shape[-1] // k))


def tile_numbers(span: slice, tile_length: int) -> NDArray[np.integer]:
    """The tile that each position of `span` lies in."""
    return np.arange(span.start, span.stop) // min(tile_length, span.stop)


def for_each_row(by_tile: np.ndarray, chunk: Chunk, rows: int) -> np.ndarray:
    """From [..., tiles down, tiles across] to the chunk's [..., rows, tiles across]."""
    return by_tile[chunk[:-1]].take(tile_numbers(chunk[-1], rows), axis=-2)


def finite_magnitudes(values: np.ndarray) -> Floats:
    """NaN and infinity count as zero, so that they spoil their own row and no other."""
    magnitudes = np.abs(as_fp32(values))
    return np.where(np.isfinite(magnitudes), magnitudes, 0)


def largest_in_tiles(values: np.ndarray, rows: int, k: int) -> Floats:
    """The largest finite magnitude of each tile of `rows` x `k`. A tile may span several chunks."""
    largest = np.zeros(tile_counts(values.shape, rows, k), np.float32)
    first_columns = np.array(range(0, values.shape[-1], k))
    for chunk in chunks(values.shape):
        by_row = np.maximum.reduceat(finite_magnitudes(values[chunk]), first_columns, axis=-1)
        tiles, first_rows = np.unique(tile_numbers(chunk[-1], rows), return_index=True)
        so_far = largest[(*chunk[:-1], slice(tiles[0], tiles[-1] + 1))]
        np.maximum(so_far, np.maximum.reduceat(by_row, first_rows, axis=-2), out=so_far)
    return largest
