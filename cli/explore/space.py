"""From `--vary` to the designs that it spans."""

from collections.abc import Iterable, Mapping
from itertools import product
from math import prod

from ...common.arguments import as_list
from ...common.errors import InputError
from ...common.presets import Design, Setting

_MOST_DESIGNS = 10_000
_NOT_IN_A_GPU = {
    "nvfp4_mac": "its area and energy are counted in the tensor core's, so vary tensor_core.k_fp4",
    "attention": "no SM contains it",
    "sparse_decompressor": "no SM contains it",
}


def varied_values(vary: str | Iterable[str]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for text in as_list(vary):
        name, equals, listed = (part.strip() for part in text.partition("="))
        choices = [value.strip() for value in listed.split(",")]
        if not (equals and all(choices)):
            raise InputError(f"--vary is written BLOCK.KEY=A,B,..., not {text!r}")
        values[name] = values.get(name, []) + choices
    if not values:
        raise InputError("name a parameter and its values, as in --vary tensor_core.k_fp4=64,128")
    if (count := prod(map(len, values.values()))) > _MOST_DESIGNS:
        raise InputError(f"--vary spans {count:,} designs, and {_MOST_DESIGNS:,} is the most")
    return values


def designs_of(preset: str, fixed: Mapping[str, Setting], values: Mapping[str, list[str]]) -> list[Design]:
    """Every combination, once. A value that a block refuses is found here, before anything is measured."""
    if both := sorted(fixed.keys() & values.keys()):
        raise InputError(f"{both[0]} is both varied and fixed, by --set or by the blocks file")
    for name in (*fixed, *values):
        if why := _NOT_IN_A_GPU.get(name.partition(".")[0]):
            raise InputError(f"explore cannot change {name}: {why}")
    designs = (Design.of(preset, {**fixed, **dict(zip(values, row, strict=True))}) for row in product(*values.values()))
    return list({tuple(design.overrides.items()): design for design in designs}.values())
