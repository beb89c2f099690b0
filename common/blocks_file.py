"""`blocks.json`: what the benches measured, and all that the rack model knows of the RTL."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, SerializerFunctionWrapHandler, model_serializer

from .asic_figures import AsicFigures
from .block_schemas import check_entry, is_built_in
from .errors import InputError, unknown_name
from .files import PathLike, read_json_object, write_text
from .presets import PRESETS, Setting
from .result import Result
from .rows import FlatRow, row_of
from .schema import Document, require_version, validate
from .short_form import ShortForm

VERSION = 1
SHIPPED_FOLDER = Path(__file__).with_name("blocks")


def _refuse_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"a number is needed, not {value}")
    return value


_NUMBER = BeforeValidator(_refuse_bool)
Cycles = Annotated[float, Field(ge=0), _NUMBER]
Sizing = Literal["scaled_to_preset", "another_size", "one_cell"]
"""A user's small array scaled to the preset's, an array of another size, or a user's cell of the FP4 array."""


class UserDesign(Document):
    """The user's RTL that an entry was measured on."""

    top: str
    build: dict[str, Setting] = Field(default_factory=dict)
    """The build that it replaces, if the block has several. The figures of the others are the project's."""
    ulps: int | None = None
    """The error that was allowed in its results."""
    rates: dict[str, Annotated[float, Field(gt=0), _NUMBER]] | None = None
    """What the design itself sustained, if the entry's rates are scaled up from that."""
    checked_against: str | None = None
    """What its results were compared with, unless that is the golden model, bit for bit."""
    not_tested: list[str] = Field(default_factory=list)
    """What the design does not support."""

    @model_serializer(mode="wrap")
    def _without_unused_key(self, serialise: SerializerFunctionWrapHandler) -> Any:
        optional = ("rates", "checked_against", "not_tested")
        return {key: value for key, value in serialise(self).items() if key not in optional or value}


class BlockTiming(Document):
    """The measurements of one block."""

    latency_cycles: Annotated[int, Field(ge=0), _NUMBER]
    """The cycles from a lone transaction entering the idle block to its result leaving."""
    initiation_interval_cycles: Cycles = 1
    """The cycles between input beats in steady state."""
    rates: dict[str, Annotated[float, Field(gt=0), _NUMBER]]
    """Sustained work per cycle. A missing key means that the hardware lacks that mode."""
    cycles: dict[str, Cycles] = Field(default_factory=dict)
    """Further measured durations."""
    parameters: dict[str, Setting] = Field(default_factory=dict)
    scaled_from: dict[str, Setting] | None = None
    """The smaller parameters that were simulated, if the figures are scaled up from those."""
    sizing: Sizing | None = None
    """How a size other than the preset's was taken: scaled up to it, as another size, or as one cell of the array."""
    user_rtl: UserDesign | None = None
    kernels_simulator: str | None = None
    """What measured the SM's figures of whole kernels, if the entry has them."""

    @model_serializer(mode="wrap")
    def _without_unused_key(self, serialise: SerializerFunctionWrapHandler) -> Any:
        optional = ("sizing", "user_rtl", "kernels_simulator")
        return {key: value for key, value in serialise(self).items() if key not in optional or value is not None}


class BlocksFile(Result, Document):
    """The measured cycles and rates of blocks, as in `blocks.json`. The rack functions take it as `blocks`."""

    version: int = VERSION
    preset: str | None = None
    overrides: dict[str, Setting] = Field(default_factory=dict)
    blocks: dict[str, BlockTiming]
    left_out: dict[str, str] = Field(default_factory=dict)
    """The blocks that were not named and that the overrides rule out, each with the reason."""
    asic: dict[str, AsicFigures] = Field(default_factory=dict)
    """The area and energy of builds, in place of the shipped ones."""

    @model_serializer(mode="wrap")
    def _without_unused_key(self, serialise: SerializerFunctionWrapHandler) -> Any:
        return {key: value for key, value in serialise(self).items() if key not in ("left_out", "asic") or value}

    def save(self, path: PathLike) -> None:
        write_text(path, self.model_dump_json(indent=2) + "\n")

    def to_rows(self) -> list[FlatRow]:
        """A row for each block. Blocks differ in their rates and parameters, so the rows differ in their keys."""
        return [{"preset": self.preset, "block": name} | row_of(timing) for name, timing in self.blocks.items()]

    def _short_form(self) -> ShortForm:
        rows = self.to_rows()
        for row, timing in zip(rows, self.blocks.values(), strict=True):
            row["rates"] = ", ".join(f"{name} {rate:g}" for name, rate in timing.rates.items())
        status = [f"{name} is scaled from a smaller build." for name, each in self.blocks.items() if each.scaled_from]
        for name, timing in self.blocks.items():
            if design := timing.user_rtl:
                if design.checked_against:
                    status.append(f"{name}'s results were compared with {design.checked_against}.")
                status += [f"Not tested in {name}: {line}" for line in design.not_tested]
        columns = ("block", "user_rtl.top", "latency_cycles", "initiation_interval_cycles", "rates")
        return ShortForm(f"The cycles of {self.preset or 'the'} blocks", self.overrides, rows, columns, status)


def load_blocks(path: PathLike) -> BlocksFile:
    return _checked(_read(path), path)


def _read(path: PathLike) -> BlocksFile:
    document = read_json_object(path)
    require_version(document, VERSION, path)
    return validate(BlocksFile, document, path)


def _checked(blocks: BlocksFile, source: object) -> BlocksFile:
    """Each built-in block's entry against its own schema. A user's own block has none."""
    if blocks.preset is not None and blocks.preset not in PRESETS:
        raise InputError(f"{source}: {unknown_name('preset', blocks.preset[:60], PRESETS)}")
    for name, entry in blocks.blocks.items():
        if is_built_in(name, entry.parameters):
            try:
                check_entry(name, vars(entry), blocks.preset)
            except InputError as error:
                raise InputError(f"{source}: blocks.{name}: {error}") from error
    return blocks


@cache
def shipped_blocks(preset: str) -> BlocksFile:
    """The measurements of a preset that come with the package; a test holds them to the RTL."""
    return _read(SHIPPED_FOLDER / f"{preset}.json")


def given_blocks(source: PathLike | BlocksFile | None) -> BlocksFile | None:
    """What a `blocks` argument stands for."""
    if isinstance(source, BlocksFile):
        return _checked(source, "the given blocks")
    return None if source is None else load_blocks(source)
