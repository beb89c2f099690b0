"""Reading a `quantization_config` or an `hf_quant_config.json` into rules: which modules have which dtype."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import AliasChoices, Field

from ....common.schema import validate
from ..config import ConfigKeys
from ..dtypes import BF16, DTYPES, FP8, Dtype, ScaleBlock
from .encodings import Encoding, floats, integers, matmul_dtype
from .formats import (
    USUAL_GROUP_SIZE,
    Bits,
    BlockShape,
    Format,
    Group,
    GroupSize,
    algorithm_dtype,
    block_fp8,
    preset_dtype,
)
from .patterns import Patterns

SIDECAR = "hf_quant_config.json"
EVERY_LAYER, ROUTED_EXPERTS = "re:.*layers", r"re:.*\.experts\."
"""The targets of a method that lists none."""
ALL_BUT_ROUTED_EXPERTS = r"re:(?!.*\.experts\b)"
HEAD = "lm_head"

# A plain name has dots too, and a wildcard has stars.
_EXPRESSION = re.compile(r"^(?!re:|\*)(\.\*|.*[\\(\[|^$+])")
_MIXED = "mixed_precision"
# A table that names only its tool, and a KV cache's scheme or a null algorithm, leaves the weights unquantised.
_TOOLS = ("", "modelopt", "compressed-tensors")
_UNMODELLED_KEYS = {
    "sparsity_config": "The checkpoint's sparsity is not modelled, so its weights are priced as dense.",
    "transform_config": "The checkpoint's rotations are not modelled, and cost nothing here.",
    "dynamic": "The checkpoint's settings for single modules (dynamic) are ignored.",
    "extra_config": "The checkpoint's settings for single modules (extra_config) are ignored.",
    "block_name_to_quantize": "The checkpoint's block_name_to_quantize is ignored, so every layer is quantised.",
    "modules_in_block_to_quantize": "The checkpoint's modules_in_block_to_quantize is ignored.",
}


class _Algorithm(ConfigKeys):
    quant_algo: str
    group_size: GroupSize | None = None


class _Keys(ConfigKeys):
    """The union of the layouts of transformers, compressed-tensors and Model Optimizer."""

    quant_method: str | None = None
    quant_algo: str | None = None
    moe_quant_algo: str | None = None
    expert_dtype: Literal["fp4", "fp8"] | None = None
    bits: Bits | None = Field(default=None, validation_alias=AliasChoices("bits", "w_bit"))
    group_size: GroupSize | None = Field(default=None, validation_alias=AliasChoices("group_size", "q_group_size"))
    data_type: str | None = None
    act_bits: Bits | None = None
    lm_head: bool | None = None
    checkpoint_format: str | None = None
    weight_block_size: BlockShape | None = None
    config_groups: dict[str, Group | list[str]] | None = None
    quantized_layers: dict[str, _Algorithm] | None = None
    kv_cache_quant_algo: str | None = None
    kv_cache_scheme: Format | str | None = None
    ignore: list[str] | None = None
    exclude: list[str] | None = None
    exclude_modules: list[str] | None = None
    ignored_layers: list[str] | None = None
    modules_to_not_convert: list[str] | None = None

    @property
    def algorithm(self) -> str:
        return (self.quant_algo or self.quant_method or "").lower()

    @property
    def excluded(self) -> list[str]:
        # transformers also reads each of its entries as a regular expression, up to a module's end.
        skipped = [
            rf"re:(?:{each})(?:(?<=\.)|\.|$)" if _EXPRESSION.match(each) else each
            for each in self.modules_to_not_convert or ()
        ]
        lists = (self.ignore, self.exclude, self.exclude_modules, self.ignored_layers, skipped)
        return [entry for entries in lists for entry in entries or () if entry]


@dataclass(frozen=True)
class Rule:
    target: str
    dtype: Dtype | None
    """None if the format is not modelled."""
    format_name: str


@dataclass(frozen=True)
class Scheme:
    rules: dict[str, Rule]
    targets: Patterns
    excluded: Patterns
    """A module stays BF16 if it is excluded, or if it is no target."""
    kv: Dtype | None
    engine_picks_inputs: bool
    """The checkpoint has MXFP4 weights, and says nothing of the activations."""
    notes: tuple[str, ...]


def read_scheme(config: Mapping[str, Any] | None, sidecar: Mapping[str, Any] | None, source: object) -> Scheme | None:
    """Engines read the sidecar first, so `config`, which is the `quantization_config`, only fills its gaps."""
    tables = {f"{SIDECAR} beside {source}": sidecar and sidecar.get("quantization", sidecar)}
    tables[f"{source}: quantization_config"] = config
    read = [validate(_Keys, table, where) for where, table in tables.items() if table]
    if not read:
        return None
    keys = next((each for each in read if each.algorithm or each.config_groups), read[0])
    rules = {rule.target: rule for rule in _rules(keys, read[-1])}
    kv, kv_notes = _cache_dtype(
        next(filter(None, (each.kv_cache_quant_algo or each.kv_cache_scheme for each in read)), "")
    )
    unknown = dict.fromkeys(rule.format_name for rule in rules.values() if rule.dtype is None)
    notes = [f"The checkpoint's quantisation, {name!r:.40}, is not modelled, and is ignored." for name in unknown]
    notes += [note for key, note in _UNMODELLED_KEYS.items() if (config or {}).get(key)]
    if any(isinstance(group, Group) and group.output_activations for group in (keys.config_groups or {}).values()):
        notes.append("The checkpoint's output_activations are not modelled, so every matmul writes BF16.")
    if keys.checkpoint_format == "marlin_24":
        notes.append(_UNMODELLED_KEYS["sparsity_config"])
    globs = keys.algorithm not in ("compressed-tensors", "compressed_tensors")
    return Scheme(
        rules=rules,
        targets=Patterns(rules, source, globs=globs),
        excluded=Patterns(keys.excluded or read[-1].excluded, source, globs=globs),
        kv=kv,
        engine_picks_inputs=keys.quant_algo is None and (keys.algorithm == "mxfp4" or keys.expert_dtype == "fp4"),
        notes=(*notes, *kv_notes),
    )


def _rules(keys: _Keys, base: _Keys) -> Iterator[Rule]:
    """`base` is the config's own table, which a sidecar may only refine."""
    algorithm, experts = keys.algorithm, keys.moe_quant_algo
    if keys.quantized_layers:
        for target, layer in keys.quantized_layers.items():
            yield Rule(target, algorithm_dtype(layer.quant_algo, layer.group_size), layer.quant_algo)
    elif keys.config_groups and algorithm != "fp8_pb_wo":  # whose group leaves out the activations that engines use
        for name, group in keys.config_groups.items():
            if isinstance(group, Group):
                yield from (Rule(target, group.dtype(), name) for target in group.targets)
            else:
                yield from (Rule(target, preset_dtype(name), name) for target in group)
    elif algorithm == "w4afp8" or (algorithm == _MIXED and base.algorithm == "fp8" and base.weight_block_size):
        # With no list of layers, engines read this as DeepSeek's FP8 with 4-bit routed experts.
        yield Rule(ROUTED_EXPERTS, algorithm_dtype(experts or "w4afp8", keys.group_size), experts or algorithm)
        yield Rule(EVERY_LAYER, _only_dtype(base) if base.weight_block_size else block_fp8(), algorithm)
    elif algorithm not in _TOOLS or not keys.model_fields_set & {
        "quant_algo",
        "kv_cache_quant_algo",
        "kv_cache_scheme",
    }:
        if keys.lm_head:
            yield Rule(HEAD, _only_dtype(keys), algorithm)
        if experts:
            yield Rule(ROUTED_EXPERTS, algorithm_dtype(experts, keys.group_size), experts)
        elif keys.expert_dtype == "fp4" and algorithm == "fp8":
            yield Rule(ROUTED_EXPERTS, DTYPES["w4a8_mxfp4_mxfp8"], keys.expert_dtype)
        yield Rule(EVERY_LAYER, _only_dtype(keys), algorithm or "unnamed")


def _only_dtype(keys: _Keys) -> Dtype | None:
    """The dtype of a method that quantises every layer alike."""
    if keys.algorithm == "fp8" and keys.weight_block_size:
        return DTYPES["mxfp8"] if keys.weight_block_size == (1, 32) else block_fp8(keys.weight_block_size)
    if keys.algorithm in ("awq", "gptq", "auto-round") and keys.bits:
        size, is_float = keys.group_size or USUAL_GROUP_SIZE, "fp" in (keys.data_type or "")

        def encoding(bits: int) -> Encoding:
            return floats(bits, ScaleBlock(size) if size > 0 else None) if is_float else integers(bits, size)

        return matmul_dtype(encoding(keys.bits), encoding(keys.act_bits) if keys.act_bits else None)
    if keys.algorithm == "mxfp4" and keys.quant_algo is None:
        return DTYPES["w4a16_mxfp4"]
    return algorithm_dtype(keys.algorithm, keys.group_size)


def _cache_dtype(scheme: Format | str) -> tuple[Dtype | None, list[str]]:
    name = (
        scheme.lower() if isinstance(scheme, str) else f"{scheme.type.lower().replace('float', 'fp')}{scheme.num_bits}"
    )
    if name in ("", "none", "no_quant"):
        return None, []
    if name in ("bf16", "fp16"):
        return BF16, []
    if name == "fp8":
        return FP8, []
    return FP8, [f"The checkpoint's KV cache, in {name!r:.40}, is not modelled; it is taken as FP8."]
