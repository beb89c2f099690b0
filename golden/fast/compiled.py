"""Compiling with numba, whose own cache would crash on a damaged entry or a full disk."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from zlib import crc32

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps


class _CheckedEntries:
    """It stands between numba and its files, and keeps a checksum with the machine code."""

    def __init__(self, files: IndexDataCacheFile) -> None:
        self._files = files

    def flush(self) -> None:
        with suppress(OSError):
            self._files.flush()

    def load(self, key: object) -> Any:
        try:
            entry = self._files.load(key)
            return pickle.loads(entry[1]) if entry and entry[0] == crc32(entry[1]) else None
        except Exception:  # a damaged pickle can raise anything
            self.flush()
            return None

    def save(self, key: object, code: object) -> None:
        pickled = dumps(code)
        self._files.save(key, (crc32(pickled), pickled))


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _CheckedEntries(self._cache_file)  # pyright: ignore[reportArgumentType]

    def save_overload(self, sig: object, data: object) -> None:
        with suppress(Exception):  # the kernel is compiled by now, and works whether or not it can be kept
            super().save_overload(sig, data)


def compiled(function: Callable[..., Any]) -> Any:
    kernel: Any = njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # numba found no folder that it can write to
        kernel._cache = _Cache(function)
    return kernel
