"""What each `model_type` implies but its `config.json` doesn't say."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Family:
    latent: bool = False
    indexed: bool = False
    experts: bool = False
    recurrent: Literal["linear_attention", "mamba"] | None = None
    gated: bool = True
    """Of feed-forwards and experts."""
    qk_norm: Literal["per_head", "per_layer"] | None = None
    qkv_bias: bool = False
    output_bias: bool = True
    """Whether `attention_bias` reaches the output projection too."""
    post_norms: bool = False
    """A second norm after each branch."""
    sinks: bool = False
    expert_biases: bool = False
    shared_gate: bool = False
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """What the transformers library takes for a key that is left out."""

    def assuming(self, **defaults: Any) -> "Family":
        return replace(self, defaults={**self.defaults, **defaults})


_LLAMA = Family().assuming(num_key_value_heads=None)
_MISTRAL = Family().assuming(num_key_value_heads=8)
_QWEN = Family().assuming(use_sliding_window=False, max_window_layers=28)
_QWEN2 = replace(_QWEN, qkv_bias=True)
_QWEN3 = replace(_QWEN, qk_norm="per_head")
_QWEN3_MOE = replace(_QWEN3, experts=True)
_QWEN3_HYBRID = replace(_QWEN3, recurrent="linear_attention").assuming(
    head_dim=256, attn_output_gate=True, full_attention_interval=4
)
_QWEN3_HYBRID_MOE = replace(_QWEN3_HYBRID, experts=True, shared_gate=True)
_GEMMA = Family().assuming(head_dim=256, tie_word_embeddings=True, vocab_size=256000)
_GEMMA2 = replace(_GEMMA, post_norms=True).assuming(
    hidden_size=2304,
    intermediate_size=9216,
    num_hidden_layers=26,
    num_attention_heads=8,
    num_key_value_heads=4,
    sliding_window=4096,
    sliding_window_pattern=2,
)
_GLM = Family(output_bias=False).assuming(head_dim=128, attention_bias=True, num_key_value_heads=2)
_GLM_MOE = Family(experts=True, qk_norm="per_head", output_bias=False).assuming(
    use_qk_norm=False, use_routing_bias=True, n_shared_experts=1, first_k_dense_replace=1
)
_DEEPSEEK = Family(latent=True, experts=True)
_DEEPSEEK_V3 = _DEEPSEEK.assuming(topk_method="noaux_tc", n_shared_experts=1)
_INDEXED = replace(_DEEPSEEK_V3, indexed=True)
_OLMO = replace(_LLAMA, qk_norm="per_layer")

FAMILIES = {
    "llama": _LLAMA,
    "llama4_text": Family(experts=True).assuming(
        head_dim=128, num_key_value_heads=8, n_shared_experts=1, attention_chunk_size=8192, no_rope_layer_interval=4
    ),
    "mistral": _MISTRAL.assuming(sliding_window=4096),
    "ministral": _MISTRAL.assuming(sliding_window=4096),
    "ministral3": _MISTRAL.assuming(head_dim=128),
    "mixtral": replace(_MISTRAL, experts=True),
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
    "phi3": _LLAMA,
    "phimoe": replace(_MISTRAL, experts=True),
    "glm": _GLM,
    "glm4": replace(_GLM, post_norms=True),
    "glm4_moe": _GLM_MOE,
    "glm4v_moe": _GLM_MOE,
    "glm4_moe_lite": _DEEPSEEK_V3.assuming(first_k_dense_replace=1),
    "glm_moe_dsa": _INDEXED,
    "deepseek_v2": _DEEPSEEK,
    "deepseek_v3": _DEEPSEEK_V3,
    "deepseek_v32": _INDEXED,
    "kimi_k2": _DEEPSEEK_V3,
    "minimax_m2": Family(experts=True, qk_norm="per_layer"),
    "gpt_oss": Family(experts=True, sinks=True, expert_biases=True).assuming(
        head_dim=64, attention_bias=True, use_routing_bias=True, sliding_window=128, sliding_window_pattern=2
    ),
    "nemotron_h": Family(recurrent="mamba", gated=False).assuming(use_routing_bias=True),
    "granite": _LLAMA,
    "granitemoe": replace(_LLAMA, experts=True),
    "olmo2": _OLMO,
    "olmo3": _OLMO.assuming(sliding_window=4096, sliding_window_pattern=4),
    "olmoe": replace(_OLMO, experts=True),
    "seed_oss": Family(output_bias=False).assuming(head_dim=128, attention_bias=True),
    "smollm3": Family().assuming(tie_word_embeddings=True, use_sliding_window=False),
}


def find_family(model_type: str) -> Family | None:
    """A multimodal model's language part may carry its name with or without `_text`."""
    stem = model_type.removesuffix("_text")
    return FAMILIES.get(stem) or FAMILIES.get(f"{stem}_text")
