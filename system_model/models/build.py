"""From a `config.json` to a stack of typed layers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...common.errors import InputError
from .config import PatternConfig
from .families import FAMILIES, find_family, unmodelled_structures
from .layers.experts import ExpertsConfig, read_experts
from .layers.feed_forward import read_feed_forward
from .model import Layer, Model
from .quantisation.scheme import ALL_BUT_ROUTED_EXPERTS, read_scheme
from .quantisation.stored import with_stored_dtypes
from .reader import ConfigReader, Family
from .residual import AttentionResidual, HyperConnection, Residual

_FULL = "full_attention"


def model_from_config(
    name: str, whole: Mapping[str, Any], source: object, sidecar: Mapping[str, Any] | None = None
) -> Model:
    """`sidecar` is the `hf_quant_config.json` beside the config."""
    family, document = _language_model(whole, source)
    notes = _respell(document, whole.get("text_config", whole), family)
    reader = ConfigReader(family, document, source)
    config, pattern = reader.config, reader.read(PatternConfig)
    if beyond := [index for index in config.per_layer_config or () if not 0 <= index < config.num_hidden_layers]:
        raise reader.refusal(f"per_layer_config names layer {beyond[0]}, and there are {config.num_hidden_layers}")
    read_layers = _single_branch_layers if family.single_branch else _paired_layers
    layers, drafts = read_layers(reader, pattern)
    residual, small_params = _residual(reader)
    layers = _connected(layers, residual)
    drafts = _connected(drafts, residual if family.weighs_last_streams else None)

    notes += reader.notes
    if "text_config" in whole or "vision_config" in whole:
        notes.append("Only the language model is counted, without a vision or audio tower.")
    if drafts:
        notes.append("Multi-token prediction layers are counted apart, and take memory only when tokens are drafted.")
    if document.get("hypothetical") is True:
        notes.append(f"{name} is hypothetical: no such model has been published.")
    model = Model(
        name=name,
        hidden=config.hidden_size,
        vocabulary=config.vocab_size,
        tied_embeddings=config.tie_word_embeddings,
        layers=tuple(layers),
        max_context=config.max_position_embeddings,
        notes=tuple(notes),
        draft_layers=tuple(drafts),
        checkpoint_kv=family.kv,
        small_params=small_params,
    )
    scheme = read_scheme(_served_quantisation(document, family), sidecar, source)
    return with_stored_dtypes(model, scheme, family.own_words) if scheme else model


def _language_model(whole: Mapping[str, Any], source: object) -> tuple[Family, dict[str, Any]]:
    text = whole.get("text_config", whole)
    if not isinstance(text, Mapping):
        raise InputError(f"{source}: text_config must be an object")
    model_type = text.get("model_type", whole.get("model_type"))
    if not isinstance(model_type, str):
        raise InputError(f"{source} names no model_type; is it a Hugging Face config.json?")
    family = find_family(model_type)
    inherited = {key: whole[key] for key in ("tie_word_embeddings",) if key in whole}
    document = {**(family.defaults if family else {}), **inherited, **text}
    tables = (each.get(key) for key in ("quantization_config", "compression_config") for each in (text, whole))
    document["quantization_config"] = next(filter(None, tables), None)
    if "per_layer_config" in text and "global_head_dim" not in text:
        # transformers 5 spells out each layer's own sizes there, in place of Gemma 4's keys for full attention.
        document.pop("global_head_dim", None)
    if structures := unmodelled_structures(document, family):
        raise InputError(f"{source}: {model_type!r:.60} has {' and '.join(structures)}, which is not modelled")
    if family is None:
        known = ", ".join(FAMILIES)
        raise InputError(f"{source}: model_type {model_type!r:.60} is not modelled; these are: {known}")
    if document.get("index_topk") and not (family.latent or family.indexed):
        raise InputError(f"{source}: indexed attention is modelled only with MLA")
    if family.single_branch and isinstance(blocks := document.get("layers_block_type"), list):
        document.setdefault("num_hidden_layers", len(blocks))
    return family, document


def _respell(document: dict[str, Any], given: Mapping[str, Any], family: Family) -> list[str]:
    """Puts a family's own keys under the usual names, with a note on each given key that this overrules."""
    own = {key: usual for key, usual in family.own_keys.items() if given.get(key) is not None}
    document.update({usual: given[key] for key, usual in own.items()})
    overruled = [(key, usual) for key, usual in own.items() if given.get(usual) not in (None, given[key])]
    return [f"The config's {usual} has no effect, since {key} takes its place." for key, usual in overruled]


def _served_quantisation(document: Mapping[str, Any], family: Family) -> Any:
    """The `quantization_config`, with what engines add to it from outside."""
    if not isinstance(table := document["quantization_config"], Mapping):
        return table
    if family.mxfp4_is_for_experts and table.get("format") == "mxfp4-pack-quantized":
        return {**table, "quant_method": "mxfp4", "config_groups": None, "ignore": [ALL_BUT_ROUTED_EXPERTS]}
    return {"expert_dtype": document["expert_dtype"], **table} if "expert_dtype" in document else table


def _residual(reader: ConfigReader) -> tuple[Residual | None, int]:
    """Each branch's connection, and the parameters of the last reading before the output head."""
    config = reader.config
    if config.attn_res_block_size:
        blocks = AttentionResidual.in_blocks(config.attn_res_block_size, config.num_hidden_layers)
        return blocks, blocks.params(config.hidden_size)
    if config.hc_mult and config.mhc:
        streams = HyperConnection(config.hc_mult)
        return streams, streams.output_params(config.hidden_size) if reader.family.weighs_last_streams else 0
    return None, 0


def _connected(layers: list[Layer], residual: Residual | None) -> list[Layer]:
    return [tuple(replace(branch, residual=residual) for branch in layer) for layer in layers] if residual else layers


def _paired_layers(reader: ConfigReader, pattern: PatternConfig) -> tuple[list[Layer], list[Layer]]:
    """A mixer and then a feed-forward in each. Draft layers usually route if the model does."""
    depth, has_experts = reader.config.num_hidden_layers, reader.family.experts or reader.config.enable_moe_block
    if reader.family.read_kinds:
        kinds = reader.family.read_kinds(reader)
    else:
        kinds = pattern.layer_types or [_implied_kind(reader.family, pattern, index) for index in range(depth)]
    _require_depth(reader, kinds)
    layers: list[Layer] = []
    for index, kind in enumerate([*kinds, *[reader.family.draft_kind] * reader.config.num_nextn_predict_layers]):
        own = reader.of_layer(index)
        routes = has_experts and (
            own.read(ExpertsConfig).routes(index) if index < depth else not reader.family.dense_draft
        )
        layers.append((own.branch(kind, index), read_experts(own, index) if routes else read_feed_forward(own, index)))
    return layers[:depth], layers[depth:]


def _implied_kind(family: Family, pattern: PatternConfig, index: int) -> str:
    if pattern.attention_chunk_size and pattern.no_rope_layers:
        # Despite the key's name, a 1 marks a layer with RoPE, and those are the chunked ones.
        return _FULL if pattern.no_rope_layers[index : index + 1] == [0] else "chunked_attention"
    if pattern.full_every and (index + 1) % pattern.full_every == 0:
        return _FULL
    if family.recurrent:
        return family.recurrent
    if pattern.attention_chunk_size:
        return "chunked_attention"
    slides = pattern.sliding_window and pattern.use_sliding_window and index >= pattern.max_window_layers
    return "sliding_attention" if slides else _FULL


def _single_branch_layers(reader: ConfigReader, pattern: PatternConfig) -> tuple[list[Layer], list[Layer]]:
    """Nemotron-H spells out its layers, and each is one branch."""
    kinds = pattern.layer_types or list(pattern.hybrid_override_pattern or "")
    _require_depth(reader, kinds)
    draft_kinds = pattern.mtp_layers_block_type or pattern.mtp_hybrid_override_pattern
    drafts = [
        tuple(reader.branch(kind, len(kinds) + module) for kind in draft_kinds)
        for module in range(reader.config.num_nextn_predict_layers)
    ]
    return [(reader.of_layer(index).branch(kind, index),) for index, kind in enumerate(kinds)], drafts


def _require_depth(reader: ConfigReader, kinds: list[str]) -> None:
    depth = reader.config.num_hidden_layers
    if len(kinds) != depth:
        raise reader.refusal(f"the list of layer types has {len(kinds)} entries, but num_hidden_layers is {depth}")
