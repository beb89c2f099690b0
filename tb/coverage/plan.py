"""The format of a test plan. Wherever a plan refers to tests, bins, builds or ports, it may use globs."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from ...common.errors import InputError
from ...common.presets import DEFAULT_PRESET, Design, Setting, overrides_for
from ...common.schema import Document, require_version, validate
from ...common.toml_file import read_toml
from ..env.bench import Bench

VERSION = 1
_EVERY_BLOCK = Path(__file__).with_name("every_block.toml")

Text = Annotated[str, Field(min_length=1)]
Globs = Annotated[list[str], Field(min_length=1)]


def matching(names: Iterable[str], globs: Iterable[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, glob) for glob in globs)]


class Build(Document):
    preset: str = DEFAULT_PRESET
    set: dict[str, Setting] = Field(default_factory=dict)
    """The block's own parameters, on top of the preset at its everyday size."""

    def bench(self, block: type[Bench]) -> Bench:
        return block.of(Design.of(self.preset, overrides_for(block.name, self.set), {block.name: block.presets}))


class Feature(Document):
    """Its bins count only where its own tests hit them, in its own builds."""

    says: Text
    tests: Globs
    bins: Globs
    """Each is `point.bin`."""
    builds: Globs = Field(default_factory=lambda: ["*"])
    proofs: list[str] = Field(default_factory=list)
    """Each is `group.proof`, where `prove` takes the group."""
    checks: list[str] = Field(default_factory=list)
    """pytest's node ids."""


class Exclusion(Document):
    """Points that no stimulus can reach: port bits, or lines."""

    reason: Text
    builds: Globs = Field(default_factory=lambda: ["*"])
    ports: list[str] = Field(default_factory=list)
    """Each is a wire, or `wire.field`."""
    bits: list[int] = Field(default_factory=list)
    """The bits of each element of those fields. An empty list means all of them."""
    lines: list[str] = Field(default_factory=list)
    """Regular expressions, sought in `module: text`."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.ports) == bool(self.lines) or (self.bits and self.lines):
            raise ValueError("an exclusion names either ports (and perhaps their bits) or lines")
        for pattern in self.lines:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern} is no regular expression: {error}") from error
        return self

    @property
    def names(self) -> list[str]:
        return self.ports or self.lines

    def picks(self, name: str, group: str) -> bool:
        """Whether one of `names` stands for this port field or line."""
        return bool(re.search(name, group)) if self.lines else fnmatchcase(group, name)


class Plan(Document):
    version: int
    builds: Annotated[dict[str, Build], Field(min_length=1)]
    features: dict[str, Feature] = Field(default_factory=dict)
    exclusions: list[Exclusion] = Field(default_factory=list)


def load_plan(block: type[Bench]) -> Plan:
    """The plan holds the block's own features, and then those that every block has."""
    own, shared = _read(block.plan), _read(_EVERY_BLOCK)
    plan = validate(Plan, own, block.plan)
    if taken := plan.features.keys() & shared["features"].keys():
        raise InputError(f"{block.plan}: every block has the feature {min(taken)} already; choose another name")
    return validate(Plan, own | {"features": own.get("features", {}) | shared["features"]}, _EVERY_BLOCK)


def _read(path: Path) -> dict:
    document = read_toml(path)
    require_version(document, VERSION, path)
    return document
