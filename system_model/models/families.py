"""Each `model_type` that is modelled, with its types of layer, and the structures that are refused."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from . import library_defaults
from .dtypes import FP8
from .layers import compressed_attention as compressed
from .layers.block_sparse_attention import BLOCK_SPARSE, block_sparse_kinds, read_block_sparse_attention
from .layers.experts import read_experts
from .layers.feed_forward import read_feed_forward
from .layers.grouped_attention import read_chunked_attention, read_full_attention, read_sliding_attention
from .layers.kimi_delta import LINEAR, glm_kinds, kimi_kinds, read_kimi_delta
from .layers.latent_attention import read_latent_attention
from .layers.mimo_attention import mimo_kinds, read_mimo_full, read_mimo_sliding
from .layers.recurrent import read_linear_attention, read_mamba
from .reader import Family, LayerReader

_GROUPED_TYPES = {
    "full_attention": read_full_attention,
    "sliding_attention": read_sliding_attention,
    "chunked_attention": read_chunked_attention,
}
_HYBRID_TYPES = _GROUPED_TYPES | {"linear_attention": read_linear_attention}
_LATENT_TYPES: dict[str, LayerReader] = dict.fromkeys(
    ("full_attention", "indexed_attention", "deepseek_sparse_attention"), read_latent_attention
)
# Nemotron-H's pattern spells each type with one letter.
_NEMOTRON_TYPES = {
    **dict.fromkeys(("M", "mamba", "linear_attention"), read_mamba),
    **dict.fromkeys(("*", "attention", "full_attention"), read_full_attention),
    **dict.fromkeys(("-", "mlp"), read_feed_forward),
    **dict.fromkeys(("E", "moe"), read_experts),
}

_GROUPED = Family(_GROUPED_TYPES)
_LLAMA = _GROUPED.assuming(num_key_value_heads=None)
_MISTRAL = _GROUPED.assuming(num_key_value_heads=8)
_MIXTRAL = replace(_MISTRAL, experts=True, own_words=("block_sparse_moe", "w1", "w2", "w3"))
_QWEN = _GROUPED.assuming(use_sliding_window=False, max_window_layers=28)
_QWEN2 = replace(_QWEN, qkv_bias=True)
_QWEN3 = replace(_QWEN, qk_norm="per_head")
_QWEN3_MOE = replace(_QWEN3, experts=True)
_QWEN3_HYBRID = replace(_QWEN3, layer_types=_HYBRID_TYPES, recurrent="linear_attention").assuming(
    head_dim=256, attn_output_gate=True, full_attention_interval=4
)
_QWEN3_HYBRID_MOE = replace(_QWEN3_HYBRID, experts=True, shared_gate=True)
_GEMMA = _GROUPED.assuming(head_dim=256, tie_word_embeddings=True, vocab_size=256000)
_GEMMA2 = replace(_GEMMA, post_norms=True).assuming(
    hidden_size=2304,
    intermediate_size=9216,
    num_hidden_layers=26,
    num_attention_heads=8,
    num_key_value_heads=4,
    sliding_window=4096,
    sliding_window_pattern=2,
)
_GLM = replace(_GROUPED, output_bias=False, own_words=("gate_up_proj",)).assuming(
    head_dim=128, attention_bias=True, num_key_value_heads=2
)
_GLM_MOE = replace(_GROUPED, experts=True, qk_norm="per_head", output_bias=False).assuming(
    use_qk_norm=False, use_routing_bias=True, n_shared_experts=1, first_k_dense_replace=1
)
_DEEPSEEK = Family(_LATENT_TYPES, latent=True, experts=True)
_DEEPSEEK_V3 = _DEEPSEEK.assuming(topk_method="noaux_tc", n_shared_experts=1)
_INDEXED = replace(_DEEPSEEK_V3, indexed=True)
_OLMO = replace(_LLAMA, qk_norm="per_layer")
_DEEPSEEK_V4 = Family(
    {
        compressed.WINDOW_ONLY: compressed.read_window_only,
        compressed.SPARSE: compressed.read_compressed_sparse,
        compressed.HEAVY: compressed.read_heavily_compressed,
    },
    read_kinds=compressed.compressed_kinds,
    draft_kind=compressed.WINDOW_ONLY,
    structures=("compress_ratios", "hc_mult", "o_lora_rank"),
    indexed=True,
    experts=True,
    weighs_last_streams=True,
    kv=FP8,
    own_words=("attn", "ffn", "w1", "w2", "w3"),
    defaults=library_defaults.DEEPSEEK_V4,
)
_MINIMAX_M3 = Family(
    {"full_attention": read_full_attention, BLOCK_SPARSE: read_block_sparse_attention},
    read_kinds=block_sparse_kinds,
    draft_kind=BLOCK_SPARSE,
    structures=("sparse_attention_config",),
    experts=True,
    qk_norm="per_head",
    own_words=_MIXTRAL.own_words,
    own_keys={"intermediate_size": "moe_intermediate_size", "dense_intermediate_size": "intermediate_size_mlp"},
    defaults=library_defaults.MINIMAX_M3,
)
_DELTA_AND_LATENT = replace(_DEEPSEEK, layer_types=_LATENT_TYPES | {LINEAR: read_kimi_delta}, recurrent=LINEAR)
_KIMI_LINEAR = replace(
    _DELTA_AND_LATENT,
    read_kinds=kimi_kinds,
    structures=("linear_attn_config", "attn_res_block_size"),
    mxfp4_is_for_experts=True,
    own_words=_MIXTRAL.own_words,
    own_keys={
        "num_experts_per_token": "num_experts_per_tok",
        "num_shared_experts": "n_shared_experts",
        "routed_expert_hidden_size": "moe_latent_size",
        "model_max_length": "max_position_embeddings",
    },
    defaults=library_defaults.KIMI_LINEAR,
)
_GLM5_NEXT = replace(
    _DELTA_AND_LATENT,
    read_kinds=glm_kinds,
    structures=("linear_attn_config", "hc_mult", "index_kpool"),
    indexed=True,
    defaults=library_defaults.GLM5_NEXT,
)
# Its configs say nothing of the prediction layers, of which engines run one.
_MIMO_V2 = Family(
    {"full_attention": read_mimo_full, "sliding_attention": read_mimo_sliding},
    read_kinds=mimo_kinds,
    draft_kind="sliding_attention",
    dense_draft=True,
    structures=("swa_num_key_value_heads", "hybrid_layer_pattern"),
    experts=True,
    output_bias=False,
    own_keys={"sliding_window_size": "sliding_window"},
    defaults=library_defaults.MIMO_V2,
).assuming(mtp_num_hidden_layers=1)

FAMILIES = {
    "llama": _LLAMA,
    "llama4_text": replace(_GROUPED, experts=True, own_words=("feed_forward",)).assuming(
        head_dim=128, num_key_value_heads=8, n_shared_experts=1, attention_chunk_size=8192, no_rope_layer_interval=4
    ),
    "mistral": _MISTRAL.assuming(sliding_window=4096),
    "ministral": _MISTRAL.assuming(sliding_window=4096),
    "ministral3": _MISTRAL.assuming(head_dim=128),
    "mixtral": _MIXTRAL,
    "mistral4": _DEEPSEEK,
    "qwen2": _QWEN2,
    "qwen2_vl": _QWEN2,
    "qwen2_5_vl": _QWEN2,
    "qwen2_moe": replace(_QWEN2, experts=True, shared_gate=True),
    "qwen3": _QWEN3.assuming(head_dim=128),
    "qwen3_vl": _QWEN3.assuming(head_dim=128),
    "qwen3_moe": _QWEN3_MOE,
    "qwen3_vl_moe": _QWEN3_MOE,
    # Its checkpoints hold one prediction layer, of which their configs say nothing.
    "qwen3_next": _QWEN3_HYBRID_MOE.assuming(mtp_num_hidden_layers=1),
    "qwen3_5": _QWEN3_HYBRID,
    "qwen3_5_moe": _QWEN3_HYBRID_MOE,
    "gemma": _GEMMA,
    "gemma2": _GEMMA2,
    "gemma3_text": replace(_GEMMA2, qk_norm="per_head").assuming(
        vocab_size=262208, sliding_window_pattern=6, max_position_embeddings=131072
    ),
    "gemma4_text": replace(_GEMMA2, qk_norm="per_head").assuming(
        vocab_size=262144,
        sliding_window=512,
        sliding_window_pattern=6,
        global_head_dim=512,
        hidden_size_per_layer_input=256,
    ),
    "phi3": replace(_LLAMA, own_words=("qkv_proj", "gate_up_proj")),
    "phimoe": _MIXTRAL,
    "glm": _GLM,
    "glm4": replace(_GLM, post_norms=True),
    "glm4_moe": _GLM_MOE,
    "glm4v_moe": _GLM_MOE,
    "glm4_moe_lite": _DEEPSEEK_V3.assuming(first_k_dense_replace=1),
    "glm_moe_dsa": _INDEXED,
    "glm5_next": _GLM5_NEXT,
    "deepseek_v2": _DEEPSEEK,
    "deepseek_v3": _DEEPSEEK_V3,
    "deepseek_v32": _INDEXED,
    "deepseek_v4": _DEEPSEEK_V4,
    "kimi_k2": _DEEPSEEK_V3,
    "kimi_linear": _KIMI_LINEAR,
    "kimi_k3": _KIMI_LINEAR,
    "mimo_v2_flash": _MIMO_V2,
    "mimo_v2": _MIMO_V2,
    "minimax_m2": replace(_GROUPED, experts=True, qk_norm="per_layer", own_words=_MIXTRAL.own_words),
    "minimax_m3": _MINIMAX_M3,
    "minimax_m3_vl": _MINIMAX_M3,
    "gpt_oss": replace(_GROUPED, experts=True, sinks=True, expert_biases=True).assuming(
        head_dim=64, attention_bias=True, use_routing_bias=True, sliding_window=128, sliding_window_pattern=2
    ),
    "nemotron_h": Family(
        _NEMOTRON_TYPES, single_branch=True, recurrent="mamba", gated=False, own_words=("mixer",)
    ).assuming(use_routing_bias=True),
    "granite": _LLAMA,
    "granitemoe": replace(_LLAMA, experts=True, own_words=("block_sparse_moe",)),
    "olmo2": _OLMO,
    "olmo3": _OLMO.assuming(sliding_window=4096, sliding_window_pattern=4),
    "olmoe": replace(_OLMO, experts=True),
    "seed_oss": replace(_GROUPED, output_bias=False).assuming(head_dim=128, attention_bias=True),
    "smollm3": _GROUPED.assuming(tie_word_embeddings=True, use_sliding_window=False),
}


def find_family(model_type: str) -> Family | None:
    """A multimodal model's language part may carry its name with or without `_text`."""
    stem = model_type.removesuffix("_text")
    return FAMILIES.get(stem) or FAMILIES.get(f"{stem}_text")


_TELLTALE_KEYS = {
    "add_cross_attention": "cross-attention",
    "cross_attention_layers": "cross-attention",
    "is_encoder_decoder": "an encoder",
    "block_configs": "layers of searched shapes (block_configs)",
    "num_kv_shared_layers": "a KV cache shared between layers",
    "kv_source_layer_ids": "a KV cache shared between layers (kv_source_layer_ids)",
    "index_source_layer_ids": "index keys shared between layers (index_source_layer_ids)",
    "engram_layer_ids": "n-gram memory layers (engram_layer_ids)",
    "sparse_attention_config": "block-sparse attention of an unknown kind (sparse_attention_config)",
    "o_lora_rank": "a low-rank output projection of an unknown kind (o_lora_rank)",
    "hybrid_layer_pattern": "a pattern of layers of an unknown kind (hybrid_layer_pattern)",
    "hidden_size_per_layer_input": "per-layer embeddings",
    "compress_ratios": "compressed attention of an unknown kind",
    "hc_mult": "hyper-connections of an unknown kind",
    "attn_res_block_size": "attention residuals of an unknown kind",
    "index_kpool": "pooled index keys of an unknown kind",
    "dsa_config": "indexed attention of an unknown kind (dsa_config)",
    "zero_expert_num": "zero-computation experts",
    "mamba_dt_rank": "Mamba-1 layers",
    "linear_attn_config": "linear attention of an unknown kind",
    "swa_num_key_value_heads": "windowed heads of an unknown kind",
}


_RECURRENT_KEYS = {
    "linear_num_key_heads": "linear attention of an unknown kind",
    "mamba_num_heads": "Mamba layers of an unknown kind",
    "mamba_d_state": "Mamba layers of an unknown kind",
}


def unmodelled_structures(document: Mapping[str, Any], family: Family | None) -> list[str]:
    keys = _TELLTALE_KEYS if family and family.recurrent else _TELLTALE_KEYS | _RECURRENT_KEYS
    known = family.structures if family else ()
    return list(dict.fromkeys(name for key, name in keys.items() if document.get(key) and key not in known))
