"""Which bit2rack this is, down to the last edit."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_PACKAGE = __name__.partition(".")[0]
_SHIPPED = {".py", ".json", ".toml", ".cpp", ".h", ".csv", ".jinja"}


def files_digest(*layers: str) -> str:
    """A hash of the code and the data of these layers, as they are on disk now."""
    hashed = hashlib.sha256()
    for path in sorted(path for layer in layers for path in (_ROOT / layer).rglob("*")):
        if path.suffix in _SHIPPED and path.is_file() and not path.name.startswith("."):
            hashed.update(f"{path.relative_to(_ROOT)}\0".encode() + hashlib.sha256(path.read_bytes()).digest())
    return hashed.hexdigest()[:20]


def defined_in(kind: type, layer: str) -> bool:
    """Whether a class is ours, from this layer. No hash of our files can see an edit to any other class."""
    return kind.__module__.startswith(f"{_PACKAGE}.{layer}.")


@cache
def identity() -> str:
    """It is cached, since a long-lived worker goes on running the code that it first loaded."""
    return f"{version('bit2rack')} (code {files_digest('common', 'golden', 'rtl', 'system_model', 'tb')[:10]})"
