"""The user's cache folder: installed tools, and builds named by a hash of all that went into them."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock

from ...common.errors import InputError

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
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot create {folder}: {error.strerror}; set BIT2RACK_CACHE") from error
    return folder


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
    """The folder that `build` fills for these inputs. It appears whole or not at all, and is built once."""
    folder = cache_folder("builds") / f"{name}-{digest(*inputs)}"
    if folder.is_dir():
        return folder
    with FileLock(cache_folder("locks") / folder.name):
        if not folder.is_dir():
            prefix = f".partial-{folder.name}-"
            for abandoned in folder.parent.glob(f"{prefix}*"):  # by a builder that was killed
                shutil.rmtree(abandoned, ignore_errors=True)
            partial = Path(tempfile.mkdtemp(prefix=prefix, dir=folder.parent))
            try:
                build(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


def cached_json(name: str, inputs: tuple[object, ...], compute: Callable[[], object]) -> Any:
    """What `compute` returns for these inputs, as it reads back from JSON."""

    def build(folder: Path) -> None:
        (folder / "result.json").write_text(json.dumps(compute()))

    return json.loads((cached_build(f"json-{name}", inputs, build) / "result.json").read_text())
