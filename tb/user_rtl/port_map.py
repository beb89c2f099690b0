"""The port map: a TOML file that says how a user's design is joined to a bench, and what it promises."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StrictBool, StrictInt, field_validator, model_validator

from ...common.errors import require_choice
from ...common.files import PathLike
from ...common.schema import Document, require_version, validate
from ...common.toml_file import read_toml
from ...golden.own_profile import ROUNDINGS
from ..env.support import Support

VERSION = 1
LONGEST_CYCLES = 60_000
IDENTIFIER = re.compile(r"[A-Za-z_][\w$]*", re.ASCII)
SELECTOR = re.compile(r"\.([A-Za-z_][\w$]*)|\[(-?\d{1,9})(?::(-?\d{1,9}))?\]", re.ASCII)
_PIN = re.compile(rf"{IDENTIFIER.pattern}(?:{SELECTOR.pattern})*", re.ASCII)
_PLAIN_TEXT = re.compile(r"[ !#-\[\]-_a-~]*")  # printable, with no quote, backslash or backtick

Cycles = Annotated[StrictInt, Field(ge=1, le=LONGEST_CYCLES)]
Bound = Annotated[float, Field(ge=0, lt=1, strict=True)]


class Encoded(Document):
    """An input that selects a format or a mode by codes of the design's own."""

    signal: str
    codes: dict[str, Annotated[StrictInt, Field(ge=0)]]


class Pipeline(Document):
    handshake: Literal["ready", "valid", "enable", "none"] = "ready"
    latency: Annotated[StrictInt, Field(ge=0, le=LONGEST_CYCLES)] | None = None
    """The cycles from an operand to its result, where no output says that one is valid."""
    interval: Cycles = 1
    """The least cycles from one operand to the next."""
    reset_cycles: Cycles = 1

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.handshake == "none" and self.latency is None:
            raise ValueError('with handshake = "none", give the latency in cycles')
        if self.handshake in ("ready", "valid") and self.latency is not None:
            raise ValueError(f'latency has no effect with handshake = "{self.handshake}"; it goes with none or enable')
        if self.handshake == "ready" and self.interval > 1:
            raise ValueError('interval has no effect with handshake = "ready", where the design sets its own pace')
        return self


class OwnArithmetic(Document):
    """The keys of an `OwnProfile`. One that is left out is as in the build's profile."""

    block_k: Annotated[StrictInt, Field(ge=1)] | None = None
    alignment_bits: Annotated[StrictInt, Field(ge=0, le=1024)] | Literal["exact"] | None = None
    alignment_rounding: str | None = None
    rounding: str | None = None
    zero_exponent: Annotated[StrictInt, Field(ge=-1024, le=1024)] | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for key in self.model_fields_set & {"alignment_rounding", "rounding"}:
            require_choice(key, getattr(self, key), ROUNDINGS)
        if self.alignment_bits == "exact" and (idle := self.model_fields_set & {"alignment_rounding", "zero_exponent"}):
            raise ValueError(f"{min(idle)} has no effect on an exact sum")
        return self

    @property
    def settings(self) -> dict[str, Any]:
        return {key: None if value == "exact" else value for key, value in self.model_dump(exclude_none=True).items()}


class Check(Document):
    ulps: Annotated[StrictInt, Field(ge=0)] | None = None
    error_bound: Bound | dict[str, Bound] | None = None
    reference: str | None = None
    """FILE.py:FUNCTION."""


class PortMap(Document):
    version: int = VERSION
    block: str | None = None
    top: str | None = None
    set: dict[str, StrictBool | StrictInt | str] = Field(default_factory=dict)
    """The parameters of the block that the design implements. `--set` wins over them."""
    parameters: dict[str, int | str] = Field(default_factory=dict)
    """The parameters of the user's top module."""
    ports: dict[str, int | str | Encoded] = Field(default_factory=dict)
    """Each of the user's ports that is not named as ours is joined to a signal, a field, a constant or `open`."""
    pipeline: Pipeline = Field(default_factory=Pipeline)
    supports: Support = Field(default_factory=Support)
    arithmetic: OwnArithmetic = Field(default_factory=OwnArithmetic)
    check: Check = Field(default_factory=Check)

    @field_validator("parameters", mode="before")
    @classmethod
    def _parameters(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        return {name: _plain(name, value, IDENTIFIER) for name, value in table.items()}

    @field_validator("ports", mode="before")
    @classmethod
    def _ports(cls, table: Any) -> Any:
        return dict(_pins(table, "")) if isinstance(table, dict) else table

    @property
    def parameter_literals(self) -> dict[str, str]:
        return {name: _literal(value) for name, value in self.parameters.items()}


def _pins(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    """TOML reads `req.a = ...` as a table inside a table."""
    for key, value in table.items():
        name = prefix + key.replace(" ", "")
        if isinstance(value, dict) and "codes" in value and _PIN.fullmatch(name) and isinstance(value["codes"], dict):
            yield name, validate(Encoded, value, name)
        elif isinstance(value, dict) and value:
            yield from _pins(value, f"{name}.")
        else:
            yield name, _plain(name, value, _PIN)


def _plain(name: str, value: Any, form: re.Pattern[str]) -> int | str:
    if not form.fullmatch(name):
        raise ValueError(f"{name!r:.60} is not a Verilog name")
    if not (isinstance(value, int) or (isinstance(value, str) and _PLAIN_TEXT.fullmatch(value))):
        raise ValueError(f"{name} must be a whole number or plain ASCII text, not {value!r:.60}")
    if isinstance(value, str) and re.fullmatch(r"\s*(-?\d+|\d*'[sS]?[bodhBODH]?\w+)\s*", value):
        raise ValueError(f"write {name} as a number without quotes, such as 5 or 0x1F, not {value!r:.60}")
    return int(value) if isinstance(value, bool) else value


def _literal(value: int | str) -> str:
    if isinstance(value, str):
        # A member of a package's enum is no text, and no file has such a name.
        return value if re.fullmatch(r"[A-Za-z_]\w*::[A-Za-z_]\w*", value) else f'"{value}"'
    if -(1 << 31) <= value < 1 << 31:
        return str(value)
    bits = max(64, value.bit_length() + 1)
    return f"{bits}'sh{value % (1 << bits):x}"


def load_port_map(path: PathLike) -> PortMap:
    document = read_toml(path)
    require_version(document, VERSION, path)
    return validate(PortMap, document, path)
