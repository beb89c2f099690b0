"""What the JSON files beside a checkpoint say that its tensors cannot: the size of a tile, and rotations."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, PositiveInt

from ....common.errors import InputError
from ....common.files import protect_input, read_json_object
from ....common.schema import validate

Tile = tuple[int, int]
"""Its rows and its K."""

_FILES = ("config.json", "params.json", "hf_quant_config.json")
# Older compressed-tensors files write "128x128".
_Tile = Annotated[
    tuple[PositiveInt, PositiveInt], BeforeValidator(lambda tile: tile.split("x") if isinstance(tile, str) else tile)
]


@dataclass(frozen=True)
class Config:
    fp8_tiles: frozenset[Tile] = frozenset()
    """A model may mix several, and a weight's shape tells which it has."""
    lut_tiles: frozenset[tuple[Tile, Tile]] = frozenset()
    """The tile of a table, and that of a scale."""
    rotates: bool = False
    """Some layers rotate their inputs or outputs at run time."""
    methods: frozenset[str] = frozenset()
    """Each `quant_method` that it names."""
    problem: str | None = None
    """Why a file could not be read. Only a weight that needs the file is refused for it."""


class _Keys(BaseModel):
    """Other keys don't bear on a weight's values."""

    model_config = ConfigDict(defer_build=True)


class _Format(_Keys):
    num_bits: int = 8
    type: str = "int"
    group_size: int | None = None
    block_structure: _Tile | None = None
    sub_block_structure: _Tile | None = None


class _Rotation(_Keys):
    location: str


class _Group(_Keys):
    weights: _Format | None = None
    apply: list[_Rotation] = []


class _Table(_Keys):
    """The libraries nest their settings differently, so any table may hold any of these."""

    text_config: "_Table | None" = None
    quantization: "_Table | str | None" = None
    quantization_config: "_Table | None" = None
    compression_config: "_Table | None" = None
    transform_config: "_Table | None" = None
    quantized_layers: "dict[str, _Table] | None" = None
    # DeepSeek and transformers
    quant_method: str | None = None
    weight_block_size: _Tile | None = None
    # Mistral
    block_size_out: PositiveInt | None = None
    block_size_in: PositiveInt | None = None
    # ModelOpt
    quant_algo: str | None = None
    group_size: int | None = None
    # compressed-tensors, where a group may also be a preset's list of targets
    config_groups: dict[str, Annotated[_Group, BeforeValidator(lambda g: {} if isinstance(g, list) else g)]] | None = (
        None
    )

    def tables(self) -> Iterator["_Table"]:
        """This one and all within it."""
        yield self
        for inner in (*vars(self).values(), *(self.quantized_layers or {}).values()):
            if isinstance(inner, _Table):
                yield from inner.tables()

    def fp8_tiles(self) -> Iterator[Tile]:
        if self.weight_block_size:
            yield self.weight_block_size
        if self.block_size_out and self.block_size_in:
            yield self.block_size_out, self.block_size_in
        if (self.quant_algo or "").lower() == "fp8_pb_wo" and self.group_size and self.group_size > 0:
            yield self.group_size, self.group_size
        for weights in (group.weights for group in (self.config_groups or {}).values()):
            if weights and (weights.type.lower(), weights.num_bits) == ("float", 8):
                if weights.block_structure:
                    yield weights.block_structure
                elif weights.group_size and weights.group_size > 0:
                    yield 1, weights.group_size


def read_config(folder: Path) -> Config:
    files = [folder / name for name in _FILES if os.path.lexists(folder / name)]
    for file in files:
        protect_input(file)  # before the `try`, so that a clash with an output is not taken for damage
    try:
        tables = [table for file in files for table in validate(_Table, read_json_object(file), file).tables()]
    except InputError as error:
        return Config(problem=str(error))
    groups = [group for table in tables for group in (table.config_groups or {}).values()]
    return Config(
        fp8_tiles=frozenset(tile for table in tables for tile in table.fp8_tiles()),
        lut_tiles=frozenset(
            (weights.block_structure, weights.sub_block_structure or weights.block_structure)
            for group in groups
            if (weights := group.weights) and weights.type.lower() == "codebook" and weights.block_structure
        ),
        methods=frozenset(table.quant_method.lower() for table in tables if table.quant_method),
        rotates=any(not each.location.lower().startswith("weight_") for group in groups for each in group.apply),
    )
