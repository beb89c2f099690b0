"""The format of a test plan. Wherever a plan refers to tests, bins, builds or ports, it may use globs."""

import re
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from ...common.errors import look_up
from ...common.files import read_text
from ...common.presets import DEFAULT_PRESET, Design, Setting
from ...common.schema import Document, require_version, validate
from ..catalog import BENCHES, bench_for
from ..env.bench import Bench

VERSION = 1
_FOLDER = Path(__file__).parent

Text = Annotated[str, Field(min_length=1)]
Globs = Annotated[list[str], Field(min_length=1)]


def matching(names: Iterable[str], globs: Iterable[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, glob) for glob in globs)]


class Build(Document):
    preset: str = DEFAULT_PRESET
    set: dict[str, Setting] = Field(default_factory=dict)
    """The block's own parameters, on top of the preset at its everyday size."""

    def design(self, block: str) -> Design:
        return Design.of(self.preset, {f"{block}.{key}": value for key, value in self.set.items()})

    def bench(self, block: str) -> Bench:
        return bench_for(self.design(block), block)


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
    """Of each element of those fields; all, if empty."""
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
    features: dict[str, Feature]
    exclusions: list[Exclusion] = Field(default_factory=list)


def load_plan(block: str) -> Plan:
    """The block's own features, then those that every block has."""
    look_up("block", block, BENCHES)
    own, shared = _read(_FOLDER.parent / "benches" / block / "plan.toml"), _read(_FOLDER / "every_block.toml")
    return validate(Plan, own | {"features": own["features"] | shared["features"]}, f"the test plan of {block}")


def _read(path: Path) -> dict:
    document = tomllib.loads(read_text(path))
    require_version(document, VERSION, path)
    return document
