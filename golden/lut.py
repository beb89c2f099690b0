"""Rubin's look-up-table B: each weight is a 3-bit index into its tile's table of eight E4M3 values."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from ..common.arguments import checked, checked_fields
from ..common.errors import InputError
from ..common.formats import E4M3, LUT_ENTRIES, LUT_INDEX_BITS, LUT_TILE_K, LUT_TILE_ROWS, UE8M0
from .numbers import Codes, Numbers
from .operands import GivenCodes, Operand, checked_codes

LUT_TILE_BYTES = LUT_TILE_ROWS * LUT_TILE_K * LUT_INDEX_BITS // 8


@checked_fields
@dataclass(frozen=True)
class LutOperand:
    """Indices [..., rows, K], tables [..., rows / 8, K / 64, 8], and any UE8M0 scales [..., rows, K / 32].

    The last tile of either axis may be short.
    """

    indices: GivenCodes
    tables: GivenCodes
    scales: GivenCodes | None = None

    def __post_init__(self) -> None:
        for name, bits in (("indices", LUT_INDEX_BITS), ("tables", 8), ("scales", 8)):
            if (array := getattr(self, name)) is not None:
                object.__setattr__(self, name, checked_codes(name, array, bits).astype(np.uint8, copy=False))
        shape = self.indices.shape
        if len(shape) < 2 or 0 in shape:
            raise InputError(f"indices need rows and a K, not the shape {shape}")
        wanted = (*shape[:-2], ceil(shape[-2] / LUT_TILE_ROWS), ceil(shape[-1] / LUT_TILE_K), LUT_ENTRIES)
        if self.tables.shape != wanted:
            raise InputError(f"indices of shape {shape} need tables of shape {wanted}, not {self.tables.shape}")
        wanted = (*shape[:-1], ceil(shape[-1] / UE8M0.elements_per_scale))
        if self.scales is not None and self.scales.shape != wanted:
            raise InputError(f"indices of shape {shape} need scales of shape {wanted}, not {self.scales.shape}")

    @property
    def looked_up(self) -> Operand:
        """The E4M3 operand that the multipliers see."""
        rows, k = self.indices.shape[-2:]
        codes = np.empty_like(self.indices)
        table_start = np.arange(k) // LUT_TILE_K * LUT_ENTRIES
        for tile in range(ceil(rows / LUT_TILE_ROWS)):
            band = np.s_[..., tile * LUT_TILE_ROWS : (tile + 1) * LUT_TILE_ROWS, :]
            entries = self.tables[..., tile, :, :].reshape(*self.indices.shape[:-2], 1, -1)
            codes[band] = np.take_along_axis(entries, table_start + self.indices[band], axis=-1)
        return Operand(codes, E4M3, self.scales, None if self.scales is None else UE8M0)

    def select(self, index: Any) -> "LutOperand":
        """Some jobs: `index` applies to the leading axes alone, since rows share their tables."""
        return replace(
            self,
            **{name: x[index] for name in ("indices", "tables", "scales") if (x := getattr(self, name)) is not None},
        )


@checked
def pack_indices(indices: Numbers) -> Codes:
    """Whole tiles [..., rows, K] as vLLM stores them, in bytes [..., rows / 8, K / 64, 192].

    A tile is row-major, and its indices follow each other from the lowest bit of its first byte.
    """
    indices = checked_codes("indices", indices, LUT_INDEX_BITS).astype(np.uint8, copy=False)
    if indices.ndim < 2 or indices.shape[-2] % LUT_TILE_ROWS or indices.shape[-1] % LUT_TILE_K:
        raise InputError(f"indices of shape {indices.shape} are not whole tiles of {LUT_TILE_ROWS} x {LUT_TILE_K}")
    *jobs, rows, k = indices.shape
    tiles = indices.reshape(*jobs, rows // LUT_TILE_ROWS, LUT_TILE_ROWS, k // LUT_TILE_K, LUT_TILE_K).swapaxes(-3, -2)
    bits = np.unpackbits(tiles[..., None], axis=-1, count=LUT_INDEX_BITS, bitorder="little")
    return np.packbits(bits.reshape(*tiles.shape[:-2], 8 * LUT_TILE_BYTES), axis=-1, bitorder="little")


@checked
def unpack_indices(packed: Numbers) -> Codes:
    """The indices [..., rows, K] in the bytes that `pack_indices` made."""
    packed = checked_codes("packed indices", packed, 8).astype(np.uint8, copy=False)
    if packed.ndim < 3 or packed.shape[-1] != LUT_TILE_BYTES:
        raise InputError(f"packed indices need the shape [..., rows / 8, K / 64, {LUT_TILE_BYTES}], not {packed.shape}")
    *jobs, down, across, _ = packed.shape
    bits = np.unpackbits(packed, axis=-1, bitorder="little")
    bits = bits.reshape(*jobs, down, across, LUT_TILE_ROWS, LUT_TILE_K, LUT_INDEX_BITS)
    tiles = np.packbits(bits, axis=-1, bitorder="little")[..., 0]
    return tiles.swapaxes(-3, -2).reshape(*jobs, down * LUT_TILE_ROWS, across * LUT_TILE_K)
