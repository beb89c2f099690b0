"""The operands of `gemm`, from arrays or from `FILE` or `FILE:NAME`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np

from ...common.errors import InputError, unknown_name
from ...common.files import PathLike
from ...common.formats import E2M3, E3M2, E4M3, E5M2
from ...golden.numbers import Numbers
from ...golden.operands import Operand
from ...golden.quantise.tensors import Quantised, from_modelopt
from .arrays import load_arrays
from .safetensors_file import SafetensorsFile

Source = PathLike | Quantised | Numbers

_ELEMENT_FORMATS = {"float8_e4m3fn": E4M3, "float8_e5m2": E5M2, "float6_e2m3fn": E2M3, "float6_e3m2fn": E3M2}
_SCALE_SUFFIXES = ("_scale", "_scale_2", "_scale_inv")
_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Matrix:
    values: np.ndarray
    """The values as [rows, K], in a floating-point type that holds them exactly."""
    shape: tuple[int, ...]
    """The shape that the user gave."""
    stored: Quantised | None = None
    """The codes it came in, if a tensor core can take them as they are."""


def load_matrix(label: str, source: Source) -> Matrix:
    if isinstance(source, str | os.PathLike):
        label = os.fspath(source)
        source = _load(label)
    if isinstance(source, Quantised):
        return Matrix(source.dequantise(), source.shape, source)
    try:
        array = np.asarray(source)
    except (ValueError, TypeError) as error:
        raise InputError(f"{label} is not an array of numbers ({error})") from error
    require_floats(label, array.dtype)
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{label} has the shape {array.shape}, but needs at least one row and one column")
    values = array.reshape(-1, array.shape[-1])
    element = _ELEMENT_FORMATS.get(array.dtype.name)
    return Matrix(values, array.shape, Quantised(Operand(values.view(np.uint8), element)) if element else None)


def require_floats(label: str, dtype: np.dtype) -> None:
    if dtype.kind == "f" or dtype.name.startswith(("float", "bfloat")):
        return
    lost_type = dtype.name.startswith("void") and not dtype.names
    hint = "; numpy's files lose ml_dtypes' types, so save it as float32 or in .safetensors" if lost_type else ""
    raise InputError(f"{label} has the unsupported dtype {dtype}, which is no real floating-point type{hint}")


def _load(text: str) -> np.ndarray | Quantised:
    path, name = _split(text)
    tensors = SafetensorsFile(path) if path.lower().endswith(".safetensors") else load_arrays(path)
    name = _pick(path, name, tensors)
    try:
        return _with_scales(name, tensors)
    except InputError as error:
        raise error if path in str(error) else InputError(f"{path}:{name}: {error}") from None


def _split(text: str) -> tuple[str, str | None]:
    """Both a path and a tensor's name may hold colons, so the longest part that is a file is the path."""
    path = text
    while ":" in path and not Path(path).exists():
        path = path.rpartition(":")[0]
    return (path, text[len(path) + 1 :] or None) if Path(path).is_file() else (text, None)


def _pick(path: str, name: str | None, tensors: Mapping[str, np.ndarray]) -> str:
    scales = {owner + suffix for owner in tensors for suffix in _SCALE_SUFFIXES}
    scales |= {owner.removesuffix("weight") + "input_scale" for owner in tensors if owner.endswith("weight")}
    choices = sorted(set(tensors) - scales)
    if not choices:
        raise InputError(f"{path} holds no tensor")
    if name is not None:
        if name not in tensors:
            raise InputError(f"{path}: {unknown_name('tensor', name, choices)}")
        return name
    if len(choices) > 1:
        more = f" and {len(choices) - _NAMES_SHOWN} more" if len(choices) > _NAMES_SHOWN else ""
        shown = ", ".join(map(repr, choices[:_NAMES_SHOWN]))
        raise InputError(f"{path} holds {len(choices)} tensors; write {path}:NAME with one of {shown}{more}")
    return choices[0]


def _with_scales(name: str, tensors: Mapping[str, np.ndarray]) -> np.ndarray | Quantised:
    """A checkpoint's quantised weight means nothing without the scales stored beside it."""
    array = tensors[name]
    if array.dtype.itemsize > 1:
        return array
    scale, scale_2, inverse = (tensors.get(name + suffix) for suffix in _SCALE_SUFFIXES)
    if array.dtype == np.uint8:
        if scale is None or scale_2 is None:
            raise InputError(f"the dtype uint8 is read only as packed NVFP4, beside {name}_scale and {name}_scale_2")
        if scale.dtype not in (np.uint8, ml_dtypes.float8_e4m3fn):
            raise InputError(f"{name}_scale must hold E4M3, not {scale.dtype}")
        return from_modelopt(array, scale.view(np.uint8), _one_number(f"{name}_scale_2", scale_2))
    if inverse is not None:
        raise InputError(f"FP8 scaled in tiles by {name}_scale_inv is not supported; dequantise it first")
    if scale is None or array.dtype.name not in _ELEMENT_FORMATS:
        return array
    if array.ndim != 2:
        raise InputError(f"a scaled FP8 weight must be a matrix, not of shape {array.shape}")
    codes = Operand(array.view(np.uint8), _ELEMENT_FORMATS[array.dtype.name])
    return Quantised(codes, _one_number(f"{name}_scale", scale))


def _one_number(name: str, array: np.ndarray) -> float:
    require_floats(name, array.dtype)
    if array.size != 1:
        raise InputError(f"{name} must be one number, not of shape {array.shape}")
    if not np.isfinite(number := float(array.item())):
        raise InputError(f"{name} must be finite, not {number}")
    return number
