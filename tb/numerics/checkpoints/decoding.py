"""From the stored tensors of one matrix to a `Quantised`."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ....common.errors import InputError
from ....common.formats import E2M1, E2M3, E3M2, E4M3, E5M2, LUT_TILE_K, LUT_TILE_ROWS, UE8M0, Format
from ....golden.lut import LUT_TILE_BYTES, LutOperand, unpack_indices
from ....golden.operands import Operand
from ....golden.quantise.chunks import tile_counts
from ....golden.quantise.tensors import Quantised, TileScales, unpack_nibbles
from .config import Config
from .layouts import Encoding, Packing
from .scales import as_grid, find_tile, float_scales, scale_codes, unswizzled

ELEMENT_FORMATS = {"float8_e4m3fn": E4M3, "float8_e5m2": E5M2, "float6_e2m3fn": E2M3, "float6_e3m2fn": E3M2}
_MX_BLOCK = UE8M0.elements_per_scale
_LUT_TILE = (LUT_TILE_ROWS, LUT_TILE_K)


class Misfit(InputError):
    """The shapes rule out this encoding, though another may fit."""


@dataclass(frozen=True)
class Stored:
    elements: np.ndarray
    scales: np.ndarray
    scale_name: str
    tables: np.ndarray | None
    may_swizzle: bool
    config: Config


@dataclass(frozen=True)
class Decoded:
    quantised: Quantised
    name: str
    notes: tuple[str, ...] = ()


def decode_matrix(encoding: Encoding, stored: Stored) -> Decoded:
    if stored.tables is not None:
        lut = _look_up_tables(stored, stored.tables)
        return Decoded(Quantised(lut.looked_up, lut=lut), encoding.name)
    operand = _unpacked(encoding.packing, stored.elements)
    if encoding.scale_format is None:
        return _with_float_scales(operand, encoding.name, stored)
    return Decoded(Quantised(_with_block_scales(operand, encoding.scale_format, stored)), encoding.name)


def _unpacked(packing: Packing, elements: np.ndarray) -> Operand:
    rows, data = len(elements), elements.view(np.uint8)
    if packing is Packing.BYTES:
        return Operand(data, ELEMENT_FORMATS[elements.dtype.name])
    if packing is Packing.SIX_BITS:
        if data.shape[1] % 3:
            raise Misfit(f"rows of {data.shape[1]} bytes are not packed FP6")
        bits = np.unpackbits(data, axis=-1, bitorder="little").reshape(rows, -1, E2M3.bits)
        return Operand(np.packbits(bits, axis=-1, bitorder="little")[..., 0], E2M3)
    codes = data if elements.dtype.name == "float4_e2m1fn" else unpack_nibbles(data)
    if packing is Packing.NIBBLE_BLOCKS and codes.shape[-1] != _MX_BLOCK:
        raise Misfit(f"a weight of shape {elements.shape} is not in blocks of {_MX_BLOCK} FP4 elements")
    return Operand(codes.reshape(rows, -1), E2M1)


def _with_block_scales(operand: Operand, scale_format: Format, stored: Stored) -> Operand:
    shape, block = operand.codes.shape, scale_format.elements_per_scale
    counts = tile_counts(shape, 1, block)
    scales = unswizzled(stored.scales, counts) if stored.may_swizzle else stored.scales
    if scales.shape != counts:
        raise Misfit(
            f"{operand.format.name.upper()} of shape {shape} in blocks of {block} "
            f"needs {stored.scale_name} of shape {counts}, not {stored.scales.shape}"
        )
    # Only the shapes tell what bytes under bytes are, and no library writes a short MX block.
    if scale_format == UE8M0 and stored.elements.dtype.kind in "ui" and operand.k % block:
        raise Misfit(f"{stored.scale_name} would make it MX, but its K of {operand.k} is no multiple of {block}")
    return replace(operand, scales=scale_codes(stored.scale_name, scales, scale_format), scale_format=scale_format)


def _with_float_scales(operand: Operand, name: str, stored: Stored) -> Decoded:
    grid = as_grid(float_scales(stored.scale_name, stored.scales), operand.rows)
    if grid.size == 1:
        return Decoded(with_tensor_scale(Quantised(operand), stored.scale_name, grid.item()), f"{name} by tensor")
    (rows, k), assumed = find_tile(stored.scale_name, grid.shape, operand.codes.shape, stored.config)
    by_channel = grid.shape == (operand.rows, 1)
    note = f"No config gives the tiles of {stored.scale_name}, so they are taken to be the customary {rows} x {k}."
    return Decoded(
        Quantised(operand, tile_scales=TileScales(grid, rows, k)),
        f"{name} by channel" if by_channel else f"{name} by tile of {rows} x {k}",
        (note,) if assumed else (),
    )


def with_tensor_scale(quantised: Quantised, name: str, scale: float, *, reciprocal: bool = False) -> Quantised:
    if reciprocal:
        with np.errstate(divide="ignore", over="ignore"):
            inverse = float(np.float32(1) / np.float32(scale))  # engines multiply by this
        if not np.isfinite(inverse):
            raise InputError(f"{name} holds {scale}, which has no reciprocal in FP32")
        return replace(quantised, tensor_scale=inverse)
    if scale == 0 and quantised.dequantise().any():
        raise InputError(f"{name} is 0, though the weight's elements are not")
    return replace(quantised, tensor_scale=scale)


def _look_up_tables(stored: Stored, tables: np.ndarray) -> LutOperand:
    if stored.config.problem:
        raise InputError(f"{stored.scale_name} needs the size of a tile, but {stored.config.problem}")
    if other := stored.config.lut_tiles - {(_LUT_TILE, _LUT_TILE), (_LUT_TILE, (1, _MX_BLOCK))}:
        raise InputError(f"the config's block_structure and sub_block_structure, {min(other)}, are not supported")
    if stored.elements.shape[-1] != LUT_TILE_BYTES or tables.dtype.name not in ("uint8", "float8_e4m3fn"):
        raise InputError(
            f"a look-up-table weight needs tiles of {LUT_TILE_BYTES} bytes and a codebook of E4M3, "
            f"not {stored.elements.shape[-1]} and {tables.dtype}"
        )
    down, across, _ = stored.elements.shape
    in_tile = tile_counts(_LUT_TILE, 1, _MX_BLOCK)
    by_row = (down * in_tile[0], across * in_tile[1])
    scales = scale_codes(stored.scale_name, stored.scales, UE8M0)
    # compressed-tensors keeps a tile's scales together, and may have only one. vLLM keeps them by row.
    if scales.shape == (down, across):
        scales = scales.repeat(in_tile[0], axis=0).repeat(in_tile[1], axis=1)
    elif scales.shape == (down, across, prod(in_tile)):
        scales = scales.reshape(down, across, *in_tile).swapaxes(1, 2).reshape(by_row)
    elif scales.shape != by_row:
        raise InputError(f"{stored.scale_name} of shape {scales.shape} does not fit {down} x {across} tiles")
    return LutOperand(unpack_indices(stored.elements), tables.view(np.uint8), scales)
