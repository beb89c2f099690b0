"""The port map: a TOML file that says what each of a user's ports is joined to."""

import re
from typing import Any

from pydantic import Field, field_validator

from ...common.files import PathLike
from ...common.schema import Document, require_version, validate
from ...common.toml_file import read_toml

VERSION = 1
IDENTIFIER = re.compile(r"[A-Za-z_][\w$]*", re.ASCII)
_PLAIN_TEXT = re.compile(r"[ !#-\[\]-_a-~]*")  # printable, with no quote, backslash or backtick


class PortMap(Document):
    version: int = VERSION
    parameters: dict[str, int | str] = Field(default_factory=dict)
    """The parameters of the user's top module."""
    ports: dict[str, int | str] = Field(default_factory=dict)
    """Each of the user's ports that is not named as ours is joined to a signal, a field, a constant or `open`."""

    @field_validator("parameters", "ports", mode="before")
    @classmethod
    def _names_and_values(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        for name, value in table.items():
            if not IDENTIFIER.fullmatch(name):
                raise ValueError(f"{name!r:.60} is not a Verilog name")
            if not (isinstance(value, int) or (isinstance(value, str) and _PLAIN_TEXT.fullmatch(value))):
                raise ValueError(f"{name} must be a whole number or plain ASCII text, not {value!r:.60}")
            if isinstance(value, str) and re.fullmatch(r"\s*(-?\d+|\d*'[sS]?[bodhBODH]?\w+)\s*", value):
                raise ValueError(f"write {name} as a number without quotes, such as 5 or 0x1F, not {value!r:.60}")
        return {name: int(value) if isinstance(value, bool) else value for name, value in table.items()}

    @property
    def parameter_literals(self) -> dict[str, str]:
        return {name: _literal(value) for name, value in self.parameters.items()}


def _literal(value: int | str) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    if -(1 << 31) <= value < 1 << 31:
        return str(value)
    bits = max(64, value.bit_length() + 1)
    return f"{bits}'sh{value % (1 << bits):x}"


def load_port_map(path: PathLike) -> PortMap:
    document = read_toml(path)
    require_version(document, VERSION, path)
    return validate(PortMap, document, path)
