"""From a `config.json` to typed layers. A family holds what its `model_type` implies but doesn't say."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ...common.errors import InputError
from ...common.schema import validate
from .config import Config, ExpertsConfig, GroupedConfig, LatentConfig, unmodelled_structures
from .layers import FeedForward, GroupedAttention, LatentAttention, MixtureOfExperts, Model, Sublayer


@dataclass(frozen=True)
class Family:
    latent: bool = False
    qk_norm: Literal["per_head", "per_layer"] | None = None
    qkv_bias: bool = False
    expert_width_key: str | None = None
    """None in a dense family."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What the transformers library takes for a key that is left out."""


_DEEPSEEK = Family(latent=True, expert_width_key="moe_intermediate_size")
_NO_WINDOW = {"use_sliding_window": False}

FAMILIES = {
    "llama": Family(defaults={"num_key_value_heads": None}),
    "mistral": Family(defaults={"sliding_window": 4096}),
    "mixtral": Family(expert_width_key="intermediate_size"),
    "qwen2": Family(qkv_bias=True, defaults=_NO_WINDOW),
    "qwen3": Family(qk_norm="per_head", defaults={"head_dim": 128} | _NO_WINDOW),
    "qwen3_moe": Family(qk_norm="per_head", expert_width_key="moe_intermediate_size", defaults=_NO_WINDOW),
    "minimax_m2": Family(qk_norm="per_layer", expert_width_key="intermediate_size"),
    "deepseek_v2": _DEEPSEEK,
    "deepseek_v3": _DEEPSEEK,
    "kimi_k2": _DEEPSEEK,
}


def model_from_config(name: str, whole: Mapping[str, Any], source: object) -> Model:
    family, document = _language_model(whole, source)
    config = validate(Config, document, source)
    attention = (_latent if family.latent else _grouped)(family, config, document, source)
    bias_params = (2 * config.intermediate_size + config.hidden_size) * config.mlp_bias
    dense = FeedForward(config.hidden_size, config.intermediate_size, bias_params)
    feed_forwards: list[Sublayer] = [dense] * config.num_hidden_layers
    if family.expert_width_key:
        width = document.get(family.expert_width_key)
        experts = validate(ExpertsConfig, document | {"moe_intermediate_size": width}, source)
        sparse = _experts(config, experts, source)
        feed_forwards = [sparse if experts.routes(layer) else dense for layer in range(len(feed_forwards))]

    notes = []
    if "text_config" in whole:
        notes.append("Only the language model is counted, without a vision or audio tower.")
    if config.num_nextn_predict_layers:
        notes.append("Multi-token prediction layers are not counted.")
    return Model(
        name=name,
        hidden=config.hidden_size,
        vocabulary=config.vocab_size,
        tied_embeddings=config.tie_word_embeddings,
        layers=tuple((attention, feed_forward) for feed_forward in feed_forwards),
        max_context=config.max_position_embeddings,
        notes=tuple(notes),
    )


def _language_model(whole: Mapping[str, Any], source: object) -> tuple[Family, dict[str, Any]]:
    text = whole.get("text_config", whole)
    if not isinstance(text, Mapping):
        raise InputError(f"{source}: text_config must be an object")
    model_type = text.get("model_type")
    if not isinstance(model_type, str):
        raise InputError(f"{source} names no model_type; is it a Hugging Face config.json?")
    family = FAMILIES.get(model_type)
    inherited = {key: whole[key] for key in ("tie_word_embeddings",) if key in whole}
    document = {**(family.defaults if family else {}), **inherited, **text}
    if structures := unmodelled_structures(document):
        raise InputError(f"{source}: {model_type!r} has {' and '.join(structures)}, which is not modelled")
    if family is None:
        known = ", ".join(FAMILIES)
        raise InputError(f"{source}: model_type {model_type!r:.60} is not modelled; these are: {known}")
    return family, document


def _grouped(family: Family, config: Config, document: Mapping[str, Any], source: object) -> Sublayer:
    grouped = validate(GroupedConfig, document, source)
    hidden, heads = config.hidden_size, config.num_attention_heads
    kv_heads = grouped.num_key_value_heads or heads
    if heads % kv_heads:
        raise InputError(f"{source}: num_key_value_heads ({kv_heads}) must divide the {heads} heads")
    if grouped.head_dim is None and hidden % heads:
        raise InputError(f"{source}: {heads} heads don't divide hidden_size ({hidden}), so give head_dim")
    head_dim = grouped.head_dim or hidden // heads
    norms = {None: 0, "per_head": 2, "per_layer": heads + kv_heads}[family.qk_norm] * head_dim
    qkv_biases = (heads + 2 * kv_heads) * head_dim * (family.qkv_bias or config.attention_bias)
    output_biases = hidden * config.attention_bias
    return GroupedAttention(hidden, heads, kv_heads, head_dim, norms + qkv_biases + output_biases)


def _latent(family: Family, config: Config, document: Mapping[str, Any], source: object) -> Sublayer:
    if config.attention_bias:
        raise InputError(f"{source}: MLA with attention_bias is not modelled")
    latent = validate(LatentConfig, document, source)
    return LatentAttention(
        hidden=config.hidden_size,
        heads=config.num_attention_heads,
        q_rank=latent.q_lora_rank or 0,
        kv_rank=latent.kv_lora_rank,
        nope_dim=latent.qk_nope_head_dim,
        rope_dim=latent.qk_rope_head_dim,
        value_dim=latent.v_head_dim,
    )


def _experts(config: Config, moe: ExpertsConfig, source: object) -> MixtureOfExperts:
    if moe.num_experts_per_tok > moe.experts:
        raise InputError(f"{source}: num_experts_per_tok exceeds the {moe.experts} experts")
    return MixtureOfExperts(
        hidden=config.hidden_size,
        experts=moe.experts,
        resident_experts=moe.experts,
        experts_per_token=moe.num_experts_per_tok,
        width=moe.moe_intermediate_size,
        shared_width=(moe.n_shared_experts or 0) * moe.moe_intermediate_size + moe.shared_intermediate_size,
        router_bias=moe.use_routing_bias or moe.topk_method == "noaux_tc",
    )
