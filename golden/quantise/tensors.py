"""A quantised matrix: its values, and its packed form."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...common.arguments import checked, checked_fields
from ...common.errors import InputError, require_range
from ..lut import LutOperand
from ..numbers import Codes, Numbers, decode
from ..operands import Operand, checked_codes, pad_last_axis
from .chunks import CHUNK_ELEMENTS, Chunk, chunks, for_each_row, tile_counts, tile_numbers


def row_chunks(shape: tuple[int, ...], elements: int = CHUNK_ELEMENTS) -> Iterator[slice]:
    step = max(1, elements // shape[-1])
    return (slice(start, start + step) for start in range(0, shape[0], step))


@checked_fields
@dataclass(frozen=True)
class TileScales:
    """An FP32 scale for each tile of `rows` x `k` elements. The last tile of either axis may be short."""

    values: np.ndarray
    """Their shape is [..., tiles down, tiles across]."""
    rows: int
    k: int

    def __post_init__(self) -> None:
        require_range("a tile's rows", self.rows, 1)
        require_range("a tile's k", self.k, 1)
        if not self.values.dtype.name.startswith(("float", "bfloat")):
            raise InputError(f"tile scales must be floating-point numbers, not {self.values.dtype}")
        if self.values.ndim < 2 or self.values.size == 0:
            raise InputError(f"tile scales need the shape [..., tiles down, tiles across], not {self.values.shape}")

    def for_each_element(self, chunk: Chunk, k: int) -> np.ndarray:
        """The scales of a chunk of matrices whose rows have `k` elements."""
        return for_each_row(self.values, chunk, self.rows).take(tile_numbers(slice(0, k), self.k), axis=-1)


@checked_fields
@dataclass(frozen=True)
class Quantised:
    """Matrices [..., rows, K] whose values are element x block scale x tile scale x `tensor_scale`."""

    operand: Operand
    tensor_scale: float = 1.0
    """An FP32 number, which the tensor core never sees."""
    tile_scales: TileScales | None = None
    """The tensor core never sees these either. Scales by channel are tiles of one row and all of K."""
    lut: LutOperand | None = None
    """The indices and tables from which `operand` was looked up."""

    def __post_init__(self) -> None:
        operand, tiles = self.operand, self.tile_scales
        if operand.scales is not None and operand.scale_format is not None:
            covered = operand.scales.shape[-1] * operand.scale_format.elements_per_scale
            if covered < operand.k:
                raise InputError(f"the {operand.scale_format.name} scales cover {covered} of K = {operand.k}")
        if tiles and tiles.values.shape != (wanted := tile_counts(self.shape, tiles.rows, tiles.k)):
            raise InputError(
                f"codes of shape {self.shape} in tiles of {tiles.rows} x {tiles.k} need tile scales of shape {wanted}, "
                f"not {tiles.values.shape}"
            )
        if self.lut and self.lut.indices.shape != self.shape:
            raise InputError(f"indices of shape {self.lut.indices.shape} cannot belong to codes of shape {self.shape}")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operand.codes.shape

    def dequantise(self) -> NDArray[np.float64]:
        """The exact values."""
        values = np.empty(self.shape)
        for chunk in chunks(self.shape):
            part = self.operand.select(chunk)
            values[chunk] = decode(part.codes, part.format) * self.tensor_scale
            if part.scales is not None and part.scale_format is not None:
                scales = decode(part.scales, part.scale_format).repeat(part.scale_format.elements_per_scale, axis=-1)
                values[chunk] *= scales[..., : part.k]
            if self.tile_scales:
                values[chunk] *= self.tile_scales.for_each_element(chunk, part.k)
        return values


@checked
def pack_nibbles(codes: Numbers) -> Codes:
    """Two FP4 codes a byte, the even element in the low nibble. An odd row ends in a zero."""
    codes = checked_codes("an FP4 tensor", np.atleast_1d(codes), 4).astype(np.uint8)
    codes = pad_last_axis(codes, codes.shape[-1] + codes.shape[-1] % 2)
    return codes[..., 0::2] | codes[..., 1::2] << 4


@checked
def unpack_nibbles(packed: Numbers) -> Codes:
    """The FP4 codes in the bytes that `pack_nibbles` made, two for each byte."""
    packed = checked_codes("a packed FP4 tensor", np.atleast_1d(packed), 8).astype(np.uint8, copy=False)
    return np.stack([packed & 0xF, packed >> 4], axis=-1).reshape(*packed.shape[:-1], 2 * packed.shape[-1])
