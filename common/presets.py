"""Presets, and the `BLOCK.KEY=VALUE` overrides on top of them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from .errors import InputError, look_up
from .parameters.attention import AttentionParameters, ExpUnitParameters, SoftmaxParameters, SparseParameters
from .parameters.counted_write import CountedWriteParameters
from .parameters.matrix import Nvfp4MacParameters, TensorCoreParameters
from .parameters.tile_scheduler import TileSchedulerParameters
from .parameters.tma import TmaParameters

Setting = bool | int | str
Overrides = Mapping[str, Setting] | Iterable[str]
"""`{"tensor_core.k_fp4": 64}`, or as on the command line, `["tensor_core.k_fp4=64"]`."""

DEFAULT_PRESET = "rubin"

_RUBIN: dict[str, Any] = {
    "nvfp4_mac": Nvfp4MacParameters(),
    "tensor_core": TensorCoreParameters(),
    "sparse_compressor": SparseParameters(),
    "sparse_decompressor": SparseParameters(),
    "exp_unit": ExpUnitParameters(),
    "softmax": SoftmaxParameters(),
    "attention": AttentionParameters(),
    "counted_write": CountedWriteParameters(),
    "tma": TmaParameters(),
    "tile_scheduler": TileSchedulerParameters(),
}


def _derive(parent: dict[str, Any], **changes: dict[str, Setting] | None) -> dict[str, Any]:
    """`parent` with some parameters changed, and without the blocks given as None."""
    kept = {block: changes.get(block, {}) for block in parent}
    return {block: replace(parent[block], **change) for block, change in kept.items() if change is not None}


_BLACKWELL_ULTRA = _derive(
    _RUBIN,
    nvfp4_mac={"k": 96},
    tensor_core={"k_fp4": 96, "k_fp4_sparse": 128, "k_fp8": 32, "k_fp8_sparse": 64},
    sparse_compressor=None,
    sparse_decompressor=None,
    exp_unit={"packed": False},
    softmax={"exp_format": "fp32"},
    counted_write={"counted": False},
    tma={"override": False},
    tile_scheduler={"tile_launch": False},
)
_BLACKWELL = _derive(_BLACKWELL_ULTRA, nvfp4_mac={"k": 64}, tensor_core={"k_fp4": 64}, exp_unit={"lanes": 4})
_HOPPER = _derive(
    _BLACKWELL,
    nvfp4_mac=None,
    tensor_core={"cols": 4, "profile": "hopper", "family": "fp8"},
    attention={"profile": "hopper"},
)

PRESETS = {"rubin": _RUBIN, "blackwell-ultra": _BLACKWELL_ULTRA, "blackwell": _BLACKWELL, "hopper": _HOPPER}

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclass(frozen=True)
class Design:
    """A preset with a user's overrides: the parameters of every block."""

    preset: str
    overrides: Mapping[str, Setting]

    @classmethod
    def of(cls, preset: str = DEFAULT_PRESET, overrides: Overrides = ()) -> "Design":
        look_up("preset", preset, PRESETS)
        if isinstance(overrides, str):
            overrides = [overrides]
        pairs = overrides.items() if isinstance(overrides, Mapping) else map(_split, overrides)
        design = cls(preset, {name: _parse(preset, name, str(value)) for name, value in pairs})
        for block in design.blocks:
            design.parameters(block)
        return design

    @property
    def blocks(self) -> list[str]:
        return list(PRESETS[self.preset])

    def overrides_of(self, block: str) -> dict[str, Setting]:
        prefix = f"{block}."
        return {name.removeprefix(prefix): v for name, v in self.overrides.items() if name.startswith(prefix)}

    def parameters(self, block: str, **defaults: Setting) -> Any:
        """`defaults` take the place of the preset's values, but never of the user's."""
        own = _preset_parameters(self.preset, block)
        inner = {field.name: self.parameters(field.name) for field in fields(own) if field.name in _RUBIN}
        return replace(own, **inner | defaults | self.overrides_of(block))


def settings_of(parameters: Any) -> dict[str, Setting]:
    """A block's parameters in one flat table; those of a block inside it are named `block.key`."""
    settings = {}
    for name, value in vars(parameters).items():
        if name in _RUBIN:
            settings |= {key if "." in key else f"{name}.{key}": v for key, v in settings_of(value).items()}
        else:
            settings[name] = value
    return settings


def _preset_parameters(preset: str, block: str) -> Any:
    look_up("block", block, _RUBIN)
    if block not in PRESETS[preset]:
        raise InputError(f"the {preset} preset has no {block}")
    return PRESETS[preset][block]


def _split(assignment: str) -> tuple[str, str]:
    name, equals, value = assignment.partition("=")
    if not equals:
        raise InputError(f"an override is written BLOCK.KEY=VALUE, not {assignment!r}")
    return name.strip(), value.strip()


def _parse(preset: str, name: str, text: str) -> Setting:
    block, dot, key = name.partition(".")
    if not dot:
        raise InputError(f"an override names BLOCK.KEY, not {name!r}")
    types = {field.name: field.type for field in fields(_preset_parameters(preset, block)) if field.name not in _RUBIN}
    kind = look_up(f"{block} parameter", key, types)
    try:
        return _BOOLEANS[text.lower()] if kind is bool else int(text) if kind is int else text
    except (KeyError, ValueError):
        wanted = "true or false" if kind is bool else "a whole number"
        raise InputError(f"{name} must be {wanted}, not {text!r}") from None
