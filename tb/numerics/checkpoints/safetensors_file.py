"""Reading `.safetensors` a tensor at a time, so that one layer of a large checkpoint costs only its own bytes."""

import json
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from ....common.errors import InputError
from ....common.files import protect_input
from ....golden.quantise.tensors import unpack_nibbles

_DTYPES = {
    "F64": np.dtype("<f8"),
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
    "F4": np.dtype(ml_dtypes.float4_e2m1fn),
    "U8": np.dtype("u1"),
    "I8": np.dtype("i1"),
}
_LENGTH_BYTES = 8


@dataclass(frozen=True)
class FileTensor:
    """A tensor whose bytes are still in its file."""

    name: str
    shape: tuple[int, ...]
    path: Path
    file_dtype: str
    offset: int
    metadata: Mapping[str, str]
    """The file's own."""

    @property
    def dtype(self) -> str:
        """numpy's name, or the file's for a type that is not read."""
        return _DTYPES[self.file_dtype].name if self.file_dtype in _DTYPES else self.file_dtype

    def read(self, index: int | None = None) -> np.ndarray:
        """All of it, or one entry of its first axis."""
        if self.file_dtype not in _DTYPES:
            raise InputError(f"{self.path}:{self.name} has the unsupported dtype {self.file_dtype}")
        dtype, shape = _DTYPES[self.file_dtype], self.shape if index is None else self.shape[1:]
        count = prod(shape)
        first = count * (index or 0)
        if self.file_dtype != "F4":
            return np.fromfile(self.path, dtype, count, offset=self.offset + first * dtype.itemsize).reshape(shape)
        # The file's shape counts FP4 elements, where PyTorch's counts pairs. So an entry may start in mid-byte.
        skipped = first % 2
        packed = np.fromfile(self.path, np.uint8, (skipped + count + 1) // 2, offset=self.offset + first // 2)
        return unpack_nibbles(packed)[skipped : skipped + count].view(dtype).reshape(shape)


def read_header(path: Path) -> dict[str, FileTensor]:
    """The library checks the file. We read the bytes, because its numpy loader has no FP8."""
    protect_input(path)
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe could wait for ever
            raise InputError(f"cannot read {path}: it is not a file")
        with path.open("rb") as file, safe_open(path, "numpy"):
            entries = json.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
            start = file.tell()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except SafetensorError as error:
        raise InputError(f"{path} is truncated, damaged or not a safetensors file ({error})") from error
    metadata = entries.pop("__metadata__", None) or {}
    return {
        name: FileTensor(name, tuple(entry["shape"]), path, entry["dtype"], start + entry["data_offsets"][0], metadata)
        for name, entry in entries.items()
    }
