"""Compiling with numba, whose own cache would crash on a damaged entry or a full disk, and miss edits."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from inspect import getfile
from pathlib import Path
from typing import Any
from zlib import crc32

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.serialize import dumps

_njit: Any = numba.njit  # its stubs leave out the options below

inlined = _njit(inline="always")
"""For a short part of a kernel, which numba copies into each caller."""

subroutine = _njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
"""For a part that compiles sooner by itself. Only compiled code can call it."""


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
        # numba watches only the kernel's own file, but a kernel takes in code from the files beside it.
        sources = [crc32(path.read_bytes()) for path in sorted(Path(getfile(function)).parent.glob("[a-z]*.py"))]
        files: Any = self._cache_file
        files._source_stamp = (files._source_stamp, sources)
        self._cache_file = _CheckedEntries(files)

    def save_overload(self, sig: object, data: object) -> None:
        with suppress(Exception):  # the kernel is compiled by now, and works whether or not it can be kept
            super().save_overload(sig, data)


def compiled(function: Callable[..., Any]) -> Any:
    kernel = _njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with suppress(RuntimeError):  # numba found no folder that it can write to
        kernel._cache = _Cache(function)
    return kernel
