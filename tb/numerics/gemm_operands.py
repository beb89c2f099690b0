"""The operands of `gemm`, from arrays or from `FILE` or `FILE:NAME`."""

import os
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ...common.errors import InputError
from ...common.files import PathLike
from ...common.formats import LUT_TILE_ROWS
from ...golden.lut import LutOperand
from ...golden.numbers import Numbers
from ...golden.operands import Operand
from ...golden.quantise.tensors import Quantised
from .checkpoints.decoding import ELEMENT_FORMATS
from .checkpoints.files import Checkpoint
from .checkpoints.weights import is_narrow, read_weight

Source = PathLike | Quantised | Numbers


@dataclass(frozen=True)
class Matrix:
    values: np.ndarray
    """The values as [rows, K], in a floating-point type that holds them exactly."""
    shape: tuple[int, ...]
    """The shape that the user gave."""
    stored: Quantised | None = None
    """The codes it came in, as one matrix, if a tensor core can take them as they are."""
    pre_quant_scale: np.ndarray | None = None
    """AWQ's and SmoothQuant's factor for each of K. It is not in `values`: it multiplies the other operand."""
    layout: str | None = None
    """How a checkpoint stored it, such as "ModelOpt NVFP4"."""
    notes: tuple[str, ...] = ()
    """Whole sentences on what was assumed or not used."""


def load_matrix(label: str, source: Source) -> Matrix:
    if not isinstance(source, str | os.PathLike):
        return _as_matrix(label, source)
    path, name = _split(os.fspath(source))
    weight = read_weight(Checkpoint(path), name)
    matrix = _as_matrix(os.fspath(source), weight.data)
    notes = matrix.notes + weight.notes
    return replace(matrix, pre_quant_scale=weight.pre_quant_scale, layout=weight.layout, notes=notes)


def require_floats(label: str, dtype: np.dtype) -> None:
    if dtype.kind == "f" or dtype.name.startswith(("float", "bfloat")):
        return
    lost_type = dtype.name.startswith("void") and not dtype.names
    hint = "; numpy's files lose ml_dtypes' types, so save it as float32 or in .safetensors" if lost_type else ""
    raise InputError(f"{label} has the unsupported dtype {dtype}, which is no real floating-point type{hint}")


def _split(text: str) -> tuple[str, str | None]:
    """Both a path and a tensor's name may hold colons, so the longest part that exists is the path."""
    exists = os.path.exists  # Path's own raises on a name that is too long
    if not text:
        raise InputError("an operand needs the name of a file")
    path = text
    while ":" in path and not exists(path):
        path = path.rpartition(":")[0]
    return (path, text[len(path) + 1 :] or None) if exists(path) else (text, None)


def _as_matrix(label: str, source: Quantised | Numbers) -> Matrix:
    if isinstance(source, Quantised):
        stored = _flattened(source)
        notes = () if stored else (f"{label}'s tiles would span two of its matrices, so it is quantised again.",)
        return Matrix(_as_rows((stored or source).dequantise()), source.shape, stored, notes=notes)
    try:
        array = np.asarray(source)
    except (ValueError, TypeError) as error:
        raise InputError(f"{label} is not an array of numbers ({error})") from error
    require_floats(label, array.dtype)
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{label} has the shape {array.shape}, but needs at least one row and one column")
    values = _as_rows(array)
    element = ELEMENT_FORMATS.get(array.dtype.name)
    stored = Quantised(Operand(values.view(np.uint8), element)) if element else None
    note = f"{label} is {array.dtype} with no scale, so it is read with the scale 1."
    return Matrix(values, array.shape, stored, notes=(note,) if is_narrow(array.dtype.name) else ())


def _as_rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, array.shape[-1])


def _flattened(source: Quantised) -> Quantised | None:
    """Its matrices one below another, or None if a tile would then span two of them."""
    if len(source.shape) == 2:
        return source
    operand, tiles, lut = source.operand, source.tile_scales, source.lut
    if tiles:
        tiles = replace(tiles, values=_as_rows(tiles.values), rows=min(tiles.rows, operand.rows))
    heights = (tiles.rows if tiles else 1, LUT_TILE_ROWS if lut else 1)
    if prod(source.shape[:-2]) > 1 and any(operand.rows % height for height in heights):
        return None
    if lut:
        scales = None if lut.scales is None else _as_rows(lut.scales)
        lut = LutOperand(_as_rows(lut.indices), lut.tables.reshape(-1, *lut.tables.shape[-2:]), scales)
    arrays = {name: getattr(operand, name) for name in ("codes", "scales", "metadata")}
    operand = replace(operand, **{name: _as_rows(array) for name, array in arrays.items() if array is not None})
    return replace(source, operand=operand, tile_scales=tiles, lut=lut)
