"""Reading `.safetensors` a tensor at a time, so that one layer of a large checkpoint costs only its own bytes."""

import json
from collections.abc import Iterator, Mapping
from math import prod
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import SafetensorError, safe_open

from ...common.errors import InputError
from ...common.files import PathLike, protect_input

_DTYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "U8": "u1",
}
_LENGTH_BYTES = 8


class SafetensorsFile(Mapping[str, np.ndarray]):
    """The library checks the file. We read the bytes, because its numpy loader has no FP8."""

    def __init__(self, path: PathLike) -> None:
        protect_input(path)
        self._path = Path(path)
        try:
            with self._path.open("rb") as file, safe_open(self._path, "numpy"):
                self._entries = json.loads(file.read(int.from_bytes(file.read(_LENGTH_BYTES), "little")))
                self._data_start = file.tell()
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror or error}") from error
        except SafetensorError as error:
            raise InputError(f"{path} is truncated, damaged or not a safetensors file ({error})") from error
        self._entries.pop("__metadata__", None)

    def __getitem__(self, name: str) -> np.ndarray:
        entry = self._entries[name]
        if entry["dtype"] not in _DTYPES:
            raise InputError(
                f"{self._path}:{name} has the unsupported dtype {entry['dtype']}; use one of {', '.join(_DTYPES)}"
            )
        offset = self._data_start + entry["data_offsets"][0]
        flat = np.fromfile(self._path, _DTYPES[entry["dtype"]], prod(entry["shape"]), offset=offset)
        return flat.reshape(entry["shape"])

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
