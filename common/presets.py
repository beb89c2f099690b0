"""Presets, and the `BLOCK.KEY=VALUE` overrides on top of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from pkgutil import resolve_name
from typing import Any

from .errors import InputError, look_up
from .parameters.generations import PRESET_NAMES, Parameters, Presets
from .parameters.generations import Setting as Setting

Overrides = Mapping[str, Setting] | Iterable[str]
"""`{"tensor_core.k_fp4": 64}`, or as on the command line, `["tensor_core.k_fp4=64"]`."""

DEFAULT_PRESET = "rubin"

# The one table of built-in blocks. A line says where in `parameters` the block's presets are, and the catalog finds
# everything else in tb/benches/NAME/bench.py.
_BUILT_IN = {
    "nvfp4_mac": "matrix:NVFP4_MAC",
    "tensor_core": "matrix:TENSOR_CORE",
    "sparse_compressor": "attention:SPARSE",
    "sparse_decompressor": "attention:SPARSE",
    "exp_unit": "attention:EXP_UNIT",
    "softmax": "attention:SOFTMAX",
    "attention": "attention:ATTENTION",
    "counted_write": "counted_write:COUNTED_WRITE",
    "tma": "tma:TMA",
    "tile_scheduler": "tile_scheduler:TILE_SCHEDULER",
    "sm": "sm:SM",
}

BUILT_IN_BLOCKS: dict[str, Presets] = {
    block: resolve_name(f"{__package__}.parameters.{place}") for block, place in _BUILT_IN.items()
}
PRESETS = {
    preset: {block: presets[preset] for block, presets in BUILT_IN_BLOCKS.items() if preset in presets}
    for preset in PRESET_NAMES
}

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Design:
    """A preset with a user's overrides: the parameters of every block."""

    preset: str
    overrides: Mapping[str, Setting]
    more_blocks: Mapping[str, Presets] = field(default_factory=dict, repr=False)
    """The presets of blocks that are not built in."""

    @classmethod
    def of(
        cls, preset: str = DEFAULT_PRESET, overrides: Overrides = (), more_blocks: Mapping[str, Presets] = {}
    ) -> "Design":
        look_up("preset", preset, PRESETS)
        if isinstance(overrides, str):
            overrides = [overrides]
        pairs = overrides.items() if isinstance(overrides, Mapping) else map(_split, overrides)
        plain = cls(preset, {}, dict(more_blocks))
        design = replace(plain, overrides={name: plain._parse(name, str(value)) for name, value in pairs})
        for block in design.blocks:
            design.parameters(block)
        return design

    @property
    def blocks(self) -> list[str]:
        return [block for block, presets in self._all_blocks.items() if self.preset in presets]

    def overrides_of(self, block: str) -> dict[str, Setting]:
        return _settings_under(block, self.overrides)

    def parameters(self, block: str, **defaults: Setting) -> Any:
        """`defaults` take the place of the preset's values, but never of the user's.

        One that is named `block.key` is for a block inside this one, at any depth.
        """
        own = self._preset_parameters(block)
        dotted = {key: value for key, value in defaults.items() if "." in key}
        inner = {name: self.parameters(name, **dotted | _settings_under(name, defaults)) for name in inner_blocks(own)}
        own_defaults = {key: value for key, value in defaults.items() if "." not in key}
        return replace(own, **inner | own_defaults | self.overrides_of(block))

    @property
    def _all_blocks(self) -> dict[str, Presets]:
        return {**BUILT_IN_BLOCKS, **self.more_blocks}

    def _preset_parameters(self, block: str) -> Any:
        presets = look_up("block", block, self._all_blocks)
        if self.preset not in presets:
            raise InputError(f"the {self.preset} preset has no {block}")
        return presets[self.preset]

    def _parse(self, name: str, text: str) -> Setting:
        block, dot, key = name.partition(".")
        if not dot:
            raise InputError(f"an override names BLOCK.KEY, not {name!r}")
        own = self._preset_parameters(block)
        settable = {each: value for each, value in _values(own).items() if each not in inner_blocks(own)}
        value = look_up(f"{block} parameter", key, settable)
        try:
            if isinstance(value, bool):
                return _BOOLEANS[text.lower()]
            return int(text) if isinstance(value, int) else text
        except (KeyError, ValueError):
            wanted = "true or false" if isinstance(value, bool) else "a whole number"
            raise InputError(f"{name} must be {wanted}, not {text!r}") from None


def inner_blocks(parameters: Any) -> list[str]:
    """The built-in blocks inside this one. Each has its parameters in a field that is named after it."""
    return [name for name, value in _values(parameters).items() if name in BUILT_IN_BLOCKS and is_dataclass(value)]


def settings_of(parameters: Parameters) -> dict[str, Setting]:
    """A block's parameters in one flat table; those of a block inside it are named `block.key`."""
    settings, inner = {}, inner_blocks(parameters)
    for name, value in _values(parameters).items():
        if name in inner:
            settings |= {key if "." in key else f"{name}.{key}": v for key, v in settings_of(value).items()}
        else:
            settings[name] = value
    return settings


def with_settings(parameters: Any, settings: Mapping[str, Setting]) -> Any:
    """The parameters with some changed, which are named as `settings_of` names them."""
    dotted = {key: value for key, value in settings.items() if "." in key}
    inner = {
        name: with_settings(getattr(parameters, name), dotted | _settings_under(name, settings))
        for name in inner_blocks(parameters)
    }
    return replace(parameters, **inner, **{key: value for key, value in settings.items() if "." not in key})


def overrides_for(block: str, settings: Mapping[str, Setting]) -> dict[str, Setting]:
    """Name each of a block's own settings `block.key`. Those of a block inside it already have such a name."""
    return {key if "." in key else f"{block}.{key}": value for key, value in settings.items()}


def _settings_under(block: str, settings: Mapping[str, Setting]) -> dict[str, Setting]:
    prefix = f"{block}."
    return {name.removeprefix(prefix): value for name, value in settings.items() if name.startswith(prefix)}


def _values(parameters: Any) -> dict[str, Any]:
    """A block that this preset lacks is None inside another, and is no setting."""
    values = {each.name: getattr(parameters, each.name) for each in fields(parameters)}
    return {name: value for name, value in values.items() if value is not None or name not in BUILT_IN_BLOCKS}


def _split(assignment: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise InputError(f"an override is written BLOCK.KEY=VALUE, not {assignment!r}")
    return name.strip(), value.strip()
