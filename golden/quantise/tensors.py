"""A quantised matrix: its values, and its packed form."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...common.arguments import checked, checked_fields
from ..lut import LutOperand
from ..numbers import Codes, Numbers, decode
from ..operands import Operand, checked_codes, pad_last_axis

_CHUNK_ELEMENTS = 1 << 15
"""Small enough that a chunk's float64 temporaries stay in the cache."""


def row_chunks(shape: tuple[int, ...], elements: int = _CHUNK_ELEMENTS) -> Iterator[slice]:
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

    @property
    def shape(self) -> tuple[int, ...]:
        return self.operand.codes.shape

    def dequantise(self) -> NDArray[np.float64]:
        """The exact values."""
        values = np.empty(self.shape)
        for rows in row_chunks(self.shape):
            part = self.operand.select(rows)
            values[rows] = decode(part.codes, part.format) * self.tensor_scale
            if part.scales is not None and part.scale_format is not None:
                scales = decode(part.scales, part.scale_format).repeat(part.scale_format.elements_per_scale, axis=-1)
                values[rows] *= scales[:, : part.k]
        if tiles := self.tile_scales:
            for tile, start in enumerate(range(0, self.operand.rows, tiles.rows)):
                by_column = tiles.values[..., tile, None, np.arange(self.operand.k) // tiles.k]
                values[..., start : start + tiles.rows, :] *= by_column
        return values


@checked
def pack_nibbles(codes: Numbers) -> Codes:
    """Two FP4 codes a byte, the even element in the low nibble. An odd row ends in a zero."""
    codes = checked_codes("an FP4 tensor", np.atleast_1d(codes), 4).astype(np.uint8)
    codes = pad_last_axis(codes, codes.shape[-1] + codes.shape[-1] % 2)
    return codes[..., 0::2] | codes[..., 1::2] << 4


@checked
def unpack_nibbles(packed: Numbers) -> Codes:
    packed = checked_codes("a packed FP4 tensor", np.atleast_1d(packed), 8).astype(np.uint8, copy=False)
    return np.stack([packed & 0xF, packed >> 4], axis=-1).reshape(*packed.shape[:-1], 2 * packed.shape[-1])
