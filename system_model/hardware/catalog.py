"""Finding a system by name or path, and following its `extends` chain."""

import datetime
from functools import cache
from pathlib import Path
from typing import Any

from ...common.errors import InputError, unknown_name
from ...common.files import PathLike
from ...common.schema import require_version, validate
from ...common.toml_file import read_toml
from .schema import VERSION, Figure, Parts, System

_FOLDER = Path(__file__).with_name("systems")
_DEFAULTS = Path(__file__).parents[1] / "constants" / "system_defaults.toml"
_HEADER_KEYS = ("version", "extends", "description")
_LABEL_KEYS = ("name", "preset")
_MAX_EXTENDS = 16

Tables = dict[str, dict[str, Any]]


def system_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_system(name: PathLike | System) -> System:
    if isinstance(name, System):
        return name
    path = _locate(str(name), Path())
    description, tables = _read(path, ())
    values = {
        title: {key: entry.value if isinstance(entry, Figure) else entry for key, entry in table.items()}
        for title, table in tables.items()
    }
    for title, assumed in _defaults().items():
        values[title] = assumed | values.get(title, {})
    figures = {
        f"{title}.{key}": entry
        for title, table in tables.items()
        for key, entry in table.items()
        if isinstance(entry, Figure)
    }
    return System(path.stem, description, validate(Parts, values, path), figures)


def _locate(name: str, folder: Path) -> Path:
    if name.lower() in system_names():
        return _FOLDER / f"{name.lower()}.toml"
    if Path(name).suffix or Path(name).name != name:
        return folder / name
    raise unknown_name("system", name, system_names())


def _read(path: Path, children: tuple[Path, ...]) -> tuple[str, Tables]:
    document = read_toml(path)
    if path.resolve() in children:
        raise InputError(f"{path} extends itself")
    if len(children) > _MAX_EXTENDS:
        raise InputError(f"{children[0]} extends through more than {_MAX_EXTENDS} files")
    require_version({"version": VERSION} | document, VERSION, path)
    for key in ("extends", "description"):
        if not isinstance(document.get(key, ""), str):
            raise InputError(f"{path}: {key} must be text, not {document[key]!r:.60}")

    description, tables = "", {}
    if "extends" in document:
        parent = _locate(document["extends"], path.parent)
        _, tables = _read(parent, (*children, path.resolve()))
        description = f"Extends {parent.stem}"
        tables.pop("published", None)  # the parent's totals describe other hardware
    for title, table in document.items():
        if title in _HEADER_KEYS:
            continue
        if title not in Parts.model_fields:
            raise InputError(f"{path}: {unknown_name('key', title, (*_HEADER_KEYS, *Parts.model_fields))}")
        if not isinstance(table, dict):
            raise InputError(f"{path}: {title} must be a table, written [{title}]")
        if "memory_gb" in table:  # the parent's real size describes other memory
            tables.get(title, {}).pop("device_memory_gb", None)
        for key, entry in table.items():
            is_label = key in _LABEL_KEYS
            tables.setdefault(title, {})[key] = entry if is_label else _figure(entry, path, f"{title}.{key}")
    return document.get("description", description), tables


def _figure(entry: Any, path: Path, key: str) -> Figure:
    """A plain value is its author's assumption; a table also gives its status, source and date."""
    fields = {"source": path.name} | (entry if isinstance(entry, dict) else {"value": entry})
    if isinstance(fields.get("date"), datetime.date):
        fields["date"] = str(fields["date"])
    figure = validate(Figure, fields, f"{path}: {key}")
    if path.parent == _FOLDER:
        return figure.model_copy(update=_sources()[figure.source])
    return figure


@cache
def _sources() -> Tables:
    return read_toml(Path(__file__).with_name("sources.toml"))["sources"]


@cache
def _defaults() -> Tables:
    return read_toml(_DEFAULTS)
