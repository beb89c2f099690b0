"""The user's cache folder: installed tools, and builds named by a hash of all that went into them."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from zlib import crc32

from filelock import FileLock

from ...common.errors import InputError
from ...common.files import DISK_FULL

_FORMAT = 2
_CHECKSUM_FILE = ".checksum"
# No design depends on these, so an edit to one keeps the cache.
_PLUMBING = {
    f"common/{name}"
    for name in ("arguments", "cluster", "csv_file", "errors", "files", "identity", "jobs", "schema", "toml_file")
}


def cache_root() -> Path:
    if chosen := os.environ.get("BIT2RACK_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "bit2rack"


def cache_folder(name: str) -> Path:
    folder = cache_root() / name
    try:
        if folder.is_file():
            discard(folder)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {folder}: {error.strerror}; set BIT2RACK_CACHE") from error
    return folder


def discard(path: Path) -> None:
    """Remove whatever stands in the place of an entry."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Inside, only this process writes the entry `name`."""
    path = cache_folder("locks") / name
    if path.is_dir():
        discard(path)
    try:
        with FileLock(path):
            yield
    except OSError as error:
        # A failed write names no file. A named one elsewhere is a temporary file, and no fault of the cache.
        written = error.filename2 or error.filename
        if not (Path(written).is_relative_to(cache_root()) if written else error.errno in DISK_FULL):
            raise
        raise InputError(f"cannot write to the cache {cache_root()}: {error.strerror}; set BIT2RACK_CACHE") from error


def is_plain(path: Path) -> bool:
    """Whether make and the simulators' scripts, which quote nothing, can cope with it. A space is the usual trouble."""
    return re.fullmatch(r"[\w/.+@-]+", str(path.resolve())) is not None


def plain_temporary_root() -> Path:
    return next(filter(is_plain, map(Path, [tempfile.gettempdir(), "/tmp", "/var/tmp"])))


def digest(*inputs: object) -> str:
    return hashlib.sha256(repr(inputs).encode()).hexdigest()[:20]


@cache
def source_digest(*layers: str) -> str:
    """A hash of our own code, so that an edit to it is never answered from the cache."""
    folders = [Path(__file__).parents[2] / layer for layer in layers]
    paths = [path for folder in folders for path in sorted(folder.rglob("*.py"))]
    return digest([path.read_bytes() for path in paths if f"{path.parent.name}/{path.stem}" not in _PLUMBING])


def cached_build(name: str, inputs: tuple[object, ...], build: Callable[[Path], None]) -> Path:
    """The folder that `build` fills for these inputs. It appears whole or not at all, and is built again if damaged."""
    folder = cache_folder("builds") / f"{name}-{digest(_FORMAT, *inputs)}"
    if _is_intact(folder):
        return folder
    with locked(folder.name):
        if not _is_intact(folder):
            prefix = f".partial-{folder.name}-"
            # A builder that was killed leaves its partial folder.
            for damaged in (folder, *folder.parent.glob(f"{prefix}*")):
                discard(damaged)
            partial = Path(tempfile.mkdtemp(prefix=prefix, dir=folder.parent))
            try:
                build(partial)
                (partial / _CHECKSUM_FILE).write_bytes(_checksum(partial, folder.name))
                partial.rename(folder)
            finally:
                discard(partial)
    return folder


def _checksum(folder: Path, entry_name: str) -> bytes:
    files = [path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != _CHECKSUM_FILE]
    facts = [(str(path.relative_to(folder)), os.access(path, os.X_OK), crc32(path.read_bytes())) for path in files]
    return digest(entry_name, facts).encode()


def _is_intact(folder: Path) -> bool:
    try:
        return (folder / _CHECKSUM_FILE).read_bytes() == _checksum(folder, folder.name)
    except OSError:
        return False


def cached_json(name: str, inputs: tuple[object, ...], compute: Callable[[], object]) -> Any:
    """What `compute` returns for these inputs, as it reads back from JSON."""

    def build(folder: Path) -> None:
        (folder / "result.json").write_text(json.dumps(compute()))

    return json.loads((cached_build(f"json-{name}", inputs, build) / "result.json").read_text())
