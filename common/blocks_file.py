"""`blocks.json`: what the benches measured, and all that the rack model knows of the RTL."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from .files import PathLike, read_json_object, write_text
from .presets import Setting
from .schema import Document, require_version, validate

VERSION = 1
SHIPPED_FOLDER = Path(__file__).with_name("blocks")

Cycles = Annotated[float, Field(ge=0)]


class UserDesign(Document):
    """The user's RTL that an entry was measured on."""

    top: str
    build: dict[str, Setting] = Field(default_factory=dict)
    """The build that it replaces, if the block has several. The figures of the others are the project's."""
    ulps: int | None = None
    """The error that was allowed in its results."""


class BlockTiming(Document):
    latency_cycles: Annotated[int, Field(ge=0)]
    """The cycles from a lone transaction entering the idle block to its result leaving."""
    initiation_interval_cycles: Cycles = 1
    """The cycles between input beats in steady state."""
    rates: dict[str, Annotated[float, Field(gt=0)]]
    """Sustained work per cycle. A missing key means that the hardware lacks that mode."""
    cycles: dict[str, Cycles] = Field(default_factory=dict)
    """Further measured durations."""
    parameters: dict[str, Setting] = Field(default_factory=dict)
    scaled_from: dict[str, Setting] | None = None
    """The smaller parameters that were simulated, if the figures are scaled up from those."""
    user_rtl: UserDesign | None = None

    @model_serializer(mode="wrap")
    def _without_unused_key(self, serialise: SerializerFunctionWrapHandler) -> Any:
        return {key: value for key, value in serialise(self).items() if key != "user_rtl" or value is not None}


class BlocksFile(Document):
    version: int = VERSION
    preset: str | None = None
    overrides: dict[str, Setting] = Field(default_factory=dict)
    blocks: dict[str, BlockTiming]

    def save(self, path: PathLike) -> None:
        write_text(path, self.model_dump_json(indent=2) + "\n")


def load_blocks(path: PathLike) -> BlocksFile:
    document = read_json_object(path)
    require_version(document, VERSION, path)
    return validate(BlocksFile, document, path)


@cache
def shipped_blocks(preset: str) -> BlocksFile:
    """The measurements of a preset that come with the package; a test holds them to the RTL."""
    return load_blocks(SHIPPED_FOLDER / f"{preset}.json")


def given_blocks(source: PathLike | BlocksFile | None) -> BlocksFile | None:
    """What a `blocks` argument stands for."""
    return source if source is None or isinstance(source, BlocksFile) else load_blocks(source)
