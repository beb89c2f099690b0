"""What a checkpoint says of its own quantisation: the formats, and the matrices that it leaves in BF16."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import AliasChoices, Field

from ...common.errors import InputError
from ...common.schema import validate
from .config import ConfigKeys
from .dtypes import DTYPES, FP8, Dtype
from .model import Layer

_LANGUAGE_PREFIX = re.compile(r"^((model|language_model|backbone|transformer)\.)+(?=layers)")
_ALGORITHMS = {
    "fp8": "fp8",
    "fbgemm_fp8": "fp8",
    "fp8_per_channel_per_token": "fp8",
    "fp8_block_scales": "fp8_block",
    "fp8_pb_wo": "fp8_block",
    "mxfp8": "mxfp8",
    "nvfp4": "nvfp4",
    "nvfp4_awq": "nvfp4",
    "mxfp4": "w4a16_mxfp4",
    "w4a16_mxfp4": "w4a16_mxfp4",
    "w4a8_mxfp4_mxfp8": "w4a8_mxfp4_mxfp8",
    "w4a16_awq": "int4_wo",
    "int4_wo": "int4_wo",
}


class _Format(ConfigKeys):
    num_bits: int
    type: str = "int"
    group_size: int | None = None
    strategy: str | None = None


class _Group(ConfigKeys):
    weights: _Format | None = None


class _Scheme(ConfigKeys):
    """The union of the layouts of transformers, compressed-tensors and Model Optimizer."""

    quant_method: str | None = None
    quant_algo: str | None = None
    bits: int | None = None
    weight_block_size: list[int] | None = None
    config_groups: dict[str, _Group] | None = None
    kv_cache_quant_algo: str | None = None
    kv_cache_scheme: _Format | str | None = None
    excluded: list[str] | None = Field(
        default=None,
        validation_alias=AliasChoices(
            "exclude_modules", "ignore", "modules_to_not_convert", "ignored_layers", "exclude"
        ),
    )

    @property
    def algorithm(self) -> str:
        return (self.quant_algo or self.quant_method or "").lower()

    def dtype_name(self) -> str:
        if self.algorithm == "fp8" and self.weight_block_size:
            return "fp8_block"
        if self.algorithm in ("awq", "gptq") and self.bits == 4:
            return "int4_wo"
        if self.algorithm in _ALGORITHMS:
            return _ALGORITHMS[self.algorithm]
        match [group.weights for group in (self.config_groups or {}).values()]:
            case [_Format(num_bits=8, type="float", group_size=32)]:
                return "mxfp8"
            case [_Format(num_bits=8, type="float", strategy=strategy)]:
                return "fp8_block" if strategy == "block" else "fp8"
            case [_Format(num_bits=4, type="float", group_size=size)]:
                return "nvfp4" if size == 16 else "w4a16_mxfp4"
            case [_Format(num_bits=4)]:
                return "int4_wo"
        return ""

    def has_fp8_cache(self) -> bool:
        scheme = self.kv_cache_quant_algo or self.kv_cache_scheme
        return scheme.num_bits == 8 if isinstance(scheme, _Format) else (scheme or "").lower() == "fp8"


@dataclass(frozen=True)
class Quantisation:
    weights: Dtype | None = None
    kv: Dtype | None = None
    excluded: re.Pattern[str] | None = None
    """Matches the full names of the modules that stay BF16."""
    notes: tuple[str, ...] = ()

    def mark(self, index: int, layer: Layer) -> Layer:
        """The layer at that depth, knowing which of its matrices stay BF16."""
        if self.excluded is None:
            return layer
        marked = []
        for sublayer in layer:
            kept = frozenset(
                matrix
                for matrix, names in sublayer.checkpoint_names.items()
                for module in sublayer.checkpoint_modules
                if any(self.excluded.match(f"model.layers.{index}.{module}.{name}") for name in names)
            )
            marked.append(replace(sublayer, kept_bf16=kept))
        return tuple(marked)


def read_quantisation(document: Mapping[str, Any], sidecar: Mapping[str, Any] | None, source: object) -> Quantisation:
    if sidecar:
        scheme = validate(_Scheme, sidecar.get("quantization", sidecar), f"hf_quant_config.json beside {source}")
    elif table := document.get("quantization_config"):
        scheme = validate(_Scheme, table, f"{source}: quantization_config")
    else:
        return Quantisation()
    weights = DTYPES.get(scheme.dtype_name())
    notes = () if weights else (f"The checkpoint's quantisation, {scheme.algorithm!r:.40}, is not modelled.",)
    patterns = list(filter(None, map(_pattern, scheme.excluded or ())))
    try:
        excluded = re.compile("|".join(f"(?:{pattern})" for pattern in patterns)) if patterns else None
    except re.error as error:
        raise InputError(f"{source}: a pattern of unquantised modules is malformed: {error.msg}") from error
    return Quantisation(weights, FP8 if scheme.has_fp8_cache() else None, excluded, notes)


def _pattern(entry: str) -> str:
    """An entry is a regular expression, or a glob over whole parts of a dotted name."""
    if entry.startswith("re:"):
        return entry.removeprefix("re:").replace("language_model\\.", "").replace("language_model.", "")
    entry = _LANGUAGE_PREFIX.sub("", entry)
    if re.match(r"[\w.]+\.layers\.", entry):  # the layers of a tower or a drafter
        return ""
    start = r"model\." if entry.startswith("layers") else r"(?:.*\.)?"
    return start + ".*".join(map(re.escape, entry.split("*"))) + r"(?:\.|$)"
