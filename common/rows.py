"""A result's records as flat rows, which a dataframe or a CSV writer takes as they are."""

import dataclasses
from collections.abc import Collection, Iterator
from functools import cache
from os import PathLike, fspath
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

Cell = bool | int | float | str | None
FlatRow = dict[str, Cell]


def row_of(record: object, *, without: Collection[str] = ()) -> FlatRow:
    """A cell for each field of a dataclass or a pydantic model, under its path, as in `layout.tp`.

    A list of scalars becomes one text. Arrays, lists of records and the paths in `without` are left out.
    """
    return dict(_cells("", record, type(record), without))


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or issubclass(kind, BaseModel))


@cache
def field_types(kind: Any) -> dict[str, Any]:
    if issubclass(kind, BaseModel):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    hints = get_type_hints(kind)
    return {field.name: hints[field.name] for field in dataclasses.fields(kind)}


def _cells(path: str, value: Any, annotation: Any, without: Collection[str]) -> Iterator[tuple[str, Cell]]:
    """The walk follows the types and not the values, so that a record that is None still has its columns."""
    if path in without:
        return
    annotation = _without_none(annotation)
    kind, inner = get_origin(annotation) or annotation, get_args(annotation)
    if is_record(kind):
        for name, hint in field_types(kind).items():
            item = None if value is None else getattr(value, name)
            yield from _cells(f"{path}.{name}" if path else name, item, hint, without)
    elif kind is dict:
        for key, item in (value or {}).items():
            yield from _cells(f"{path}.{key}", item, inner[1], without)
    elif kind in (list, tuple):
        if _is_scalar(inner[0]):
            yield path, None if value is None else "; ".join(map(str, value))
    elif _is_scalar(annotation):
        yield path, _cell(value)


def _without_none(annotation: Any) -> Any:
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    members = [member for member in get_args(annotation) if member is not NoneType]
    return members[0] if len(members) == 1 else annotation


def _is_scalar(annotation: Any) -> bool:
    kind = get_origin(annotation) or annotation
    if kind in (Union, UnionType, Literal):
        return True
    return not is_record(kind) and kind not in (dict, list, tuple) and not hasattr(kind, "ndim")


def _cell(value: Any) -> Cell:
    if isinstance(value, PathLike):
        return fspath(value)
    return value.item() if hasattr(value, "item") else value  # numpy's scalars become Python's
