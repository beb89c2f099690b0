"""Checking a stored document against its pydantic schema, with one readable error."""

from collections.abc import Mapping
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from .errors import InputError, unknown_name

ModelT = TypeVar("ModelT", bound=BaseModel)


class Document(BaseModel):
    """A table of a file that users edit: a misspelt key is an error, never silently a default."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls: type[Self], table: Any) -> Any:
        for key in table if isinstance(table, Mapping) else ():
            if key not in cls.model_fields:
                raise unknown_name("key", str(key)[:60], cls.model_fields)
        return table


def validate(schema: type[ModelT], document: Any, source: object) -> ModelT:
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        message = first["msg"].removeprefix("Value error, ")
        if first["type"] not in ("missing", "value_error"):
            message += f", not {first['input']!r:.60}"
        where = ".".join(map(str, first["loc"]))
        raise InputError(": ".join(filter(None, (str(source), where, message)))) from error


def require_version(document: Mapping[str, Any], newest: int, source: object) -> None:
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise InputError(f"{source}: version must be a whole number from 1 to {newest}, not {version!r:.60}")
    if version > newest:
        raise InputError(f"{source} has format version {version}; this bit2rack reads up to {newest}")
