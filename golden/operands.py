"""The operands of a matrix product, as bit patterns."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from ..common.arguments import Accepts, checked_fields
from ..common.errors import InputError
from ..common.formats import Format
from .numbers import Codes, code_dtype, holds_numbers

GivenCodes = Annotated[Codes, Accepts("an array of numbers", holds_numbers)]
"""A list will do, and becomes an array."""


def checked_codes(name: str, array: Any, bits: int) -> np.ndarray:
    """`array`, once it is known to hold bit patterns of that width."""
    array = np.asarray(array)
    if array.dtype.kind not in "ui":
        raise InputError(f"{name} must hold bit patterns as integers, not {array.dtype}")
    if array.dtype.kind == "i" and array.dtype.itemsize * 8 == bits:
        return array.view(array.dtype.str.replace("i", "u"))
    if array.size and not 0 <= int(array.min()) <= int(array.max()) < 1 << bits:
        bad = array.min() if array.min() < 0 else array.max()
        raise InputError(f"{name} holds {bad}, which is no {bits}-bit code")
    return array


def pad_last_axis(array: np.ndarray, length: int, value: int = 0) -> np.ndarray:
    missing = length - array.shape[-1]
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, missing)], constant_values=value) if missing else array


@checked_fields
@dataclass(frozen=True)
class Operand:
    """Rows of codes [..., rows, K], with their block scales [..., rows, blocks] if the format has any.

    A sparse A holds only its kept elements, and `metadata` [..., rows, nibbles] says where they came from.
    """

    codes: GivenCodes
    format: Format
    scales: GivenCodes | None = None
    scale_format: Format | None = None
    metadata: GivenCodes | None = None

    def __post_init__(self) -> None:
        codes = checked_codes(f"the {self.format.name} operand", self.codes, self.format.bits)
        if codes.ndim < 2 or 0 in codes.shape:
            raise InputError(f"an operand needs rows and a K, not the shape {codes.shape}")
        object.__setattr__(self, "codes", codes.astype(code_dtype(self.format), copy=False))
        if (self.scales is None) != (self.scale_format is None):
            raise InputError("scales and their format must be given together")
        for name, bits in (("scales", 8), ("metadata", 4)):
            if (array := getattr(self, name)) is not None:
                array = checked_codes(name, array, bits).astype(np.uint8, copy=False)
                if array.shape[:-1] != codes.shape[:-1]:
                    raise InputError(f"{name} of shape {array.shape} cannot belong to codes of shape {codes.shape}")
                object.__setattr__(self, name, array)

    @property
    def rows(self) -> int:
        return self.codes.shape[-2]

    @property
    def k(self) -> int:
        return self.codes.shape[-1]

    def select(self, index: Any) -> "Operand":
        """Some jobs or rows: `index` applies to every axis but the last."""
        arrays = {name: getattr(self, name) for name in ("codes", "scales", "metadata")}
        return replace(self, **{name: array[index] for name, array in arrays.items() if array is not None})

    def padded(self, k: int, scales: int, nibbles: int = 0) -> "Operand":
        """Lengthened with zeros, which add nothing under any finite scale."""
        return replace(
            self,
            codes=pad_last_axis(self.codes, k),
            scales=None if self.scales is None else pad_last_axis(self.scales, scales),
            metadata=None if self.metadata is None else pad_last_axis(self.metadata, nibbles, 0x4),
        )
