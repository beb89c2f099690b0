"""How a block's parameters change from one generation of GPU to the next."""

from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from typing import Annotated, Any

from ..arguments import Accepts
from ..errors import require_choice

Setting = bool | int | str
Parameters = Annotated[Any, Accepts("a dataclass of parameters", is_dataclass)]
Presets = Mapping[str, Any]
"""A block's parameters in each preset that has the block."""

PRESET_NAMES = ("rubin", "blackwell-ultra", "blackwell", "hopper")
"""The newest generation comes first."""


def by_preset(rubin: Parameters, changes: Mapping[str, Mapping[str, Setting] | None] = {}) -> Presets:
    """Give each preset the parameters of the next newer one, with the `changes` listed under its name.

    None in place of the changes means that this preset and the older ones lack the block.
    """
    for name in changes:
        require_choice("a preset with changes", name, PRESET_NAMES[1:])
    presets, parameters = {}, rubin
    for name in PRESET_NAMES:
        if (change := changes.get(name, {})) is None:
            break
        presets[name] = parameters = replace(parameters, **change)
    return presets
