"""The keys of a Hugging Face `config.json` that shape a model, and the structures that are refused."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AliasChoices, BaseModel, BeforeValidator, Field

MAX_LAYERS = 4096

# Some tools save every number of a JSON file as 4096.0.
_WHOLE = BeforeValidator(lambda value: int(value) if isinstance(value, float) and value.is_integer() else value)
_T = TypeVar("_T")

Size = Annotated[int, Field(ge=1, le=1 << 24, strict=True), _WHOLE]
Count = Annotated[int, Field(ge=0, le=1 << 24, strict=True), _WHOLE]
PerLayer = Annotated[list[_T], Field(max_length=2 * MAX_LAYERS)]
"""The layers, and the multi-token prediction layers after them."""


class Config(BaseModel):
    """Other keys (token ids, RoPE, training settings) don't change a shape, and are ignored."""

    hidden_size: Size
    num_hidden_layers: Annotated[int, Field(ge=1, le=MAX_LAYERS, strict=True), _WHOLE]
    num_attention_heads: Size
    intermediate_size: Size | None = None
    intermediate_size_mlp: Size | None = None
    vocab_size: Size
    tie_word_embeddings: bool = False
    max_position_embeddings: Annotated[int, Field(ge=1, le=1 << 40)] | None = None
    attention_bias: bool = False
    mlp_bias: bool = False
    enable_moe_block: bool = False
    """Gemma 4's experts run beside its dense feed-forward, which is so a shared expert."""
    num_nextn_predict_layers: Annotated[int, Field(ge=0, le=MAX_LAYERS, strict=True), _WHOLE] = Field(
        default=0,
        validation_alias=AliasChoices("num_nextn_predict_layers", "num_mtp_modules", "mtp_num_hidden_layers"),
    )


class GroupedConfig(BaseModel):
    num_key_value_heads: Size | None
    head_dim: Size | None = Field(default=None, validation_alias=AliasChoices("head_dim", "attention_head_dim"))
    use_qk_norm: bool = True
    attn_output_gate: bool = False
    global_head_dim: Size | None = None
    num_global_key_value_heads: Size | None = None
    attention_k_eq_v: bool = False


class PatternConfig(BaseModel):
    """Which kind of mixer each layer has."""

    layer_types: PerLayer[str] | None = Field(
        default=None, validation_alias=AliasChoices("layer_types", "layers_block_type")
    )
    hybrid_override_pattern: Annotated[str, Field(max_length=MAX_LAYERS)] | None = None
    mtp_hybrid_override_pattern: Annotated[str, Field(min_length=1, max_length=16)] = "*E"
    mtp_layers_block_type: Annotated[list[str], Field(max_length=16)] | None = None
    sliding_window: Count | None = None
    use_sliding_window: bool | None = True
    max_window_layers: Count = 0
    attention_chunk_size: Size | None = None
    no_rope_layers: PerLayer[int] | None = None
    full_every: Size | None = Field(
        default=None,
        validation_alias=AliasChoices(
            "_sliding_window_pattern", "no_rope_layer_interval", "sliding_window_pattern", "full_attention_interval"
        ),
    )


class LatentConfig(BaseModel):
    q_lora_rank: Size | None
    kv_lora_rank: Size
    qk_nope_head_dim: Size
    qk_rope_head_dim: Size
    v_head_dim: Size


class IndexConfig(BaseModel):
    index_topk: Size
    index_n_heads: Size
    index_head_dim: Size
    indexer_types: PerLayer[Literal["full", "shared"]] | None = None
    index_topk_pattern: Annotated[str, Field(pattern="^[FS]+$")] | PerLayer[Literal["full", "shared"]] | None = None
    index_topk_freq: Size = 1
    index_skip_topk_offset: Count = 2

    def has_indexer(self, layer: int) -> bool:
        if listed := self.indexer_types or self.index_topk_pattern:
            return layer >= len(listed) or listed[layer] in ("full", "F")
        return max(layer - self.index_skip_topk_offset + 1, 0) % self.index_topk_freq == 0


StateDtype = Literal["float32", "bfloat16", "float16", "auto"]


class DeltaConfig(BaseModel):
    linear_num_value_heads: Size
    linear_value_head_dim: Size
    linear_num_key_heads: Size
    linear_key_head_dim: Size
    linear_conv_kernel_dim: Size = 4
    mamba_ssm_dtype: StateDtype = "float32"


class MambaConfig(BaseModel):
    mamba_num_heads: Size
    mamba_head_dim: Size
    n_groups: Size = Field(default=8, validation_alias=AliasChoices("n_groups", "mamba_n_groups"))
    ssm_state_size: Size = 128
    conv_kernel: Size = Field(default=4, validation_alias=AliasChoices("conv_kernel", "mamba_d_conv"))
    use_conv_bias: bool = True
    mamba_ssm_cache_dtype: StateDtype = "auto"


class ExpertsConfig(BaseModel):
    experts: Size = Field(validation_alias=AliasChoices("num_experts", "n_routed_experts", "num_local_experts"))
    num_experts_per_tok: Size = Field(
        validation_alias=AliasChoices("num_experts_per_tok", "experts_per_token", "top_k_experts")
    )
    width: Size = Field(
        validation_alias=AliasChoices("moe_intermediate_size", "expert_intermediate_size", "intermediate_size")
    )
    n_shared_experts: Count | None = None
    shared_width: Count | None = Field(
        default=None,
        validation_alias=AliasChoices(
            "moe_shared_expert_intermediate_size", "shared_expert_intermediate_size", "shared_intermediate_size"
        ),
    )
    moe_latent_size: Size | None = None
    first_k_dense_replace: Count = 0
    moe_layer_freq: Size | PerLayer[Count] = 1
    step: Size = Field(default=1, validation_alias=AliasChoices("decoder_sparse_step", "interleave_moe_layer_step"))
    mlp_only_layers: PerLayer[Count] | None = None
    moe_layers: PerLayer[Count] | None = None
    mlp_layer_types: PerLayer[Literal["dense", "sparse"]] | None = None
    topk_method: str | None = None
    use_routing_bias: bool = False

    def routes(self, layer: int) -> bool:
        if self.mlp_layer_types:
            return self.mlp_layer_types[layer : layer + 1] != ["dense"]
        if self.moe_layers is not None:
            return layer in self.moe_layers
        if isinstance(self.moe_layer_freq, list):
            return self.moe_layer_freq[layer : layer + 1] != [0]
        return (
            layer >= self.first_k_dense_replace
            and layer % self.moe_layer_freq == 0
            and (layer + 1) % self.step == 0
            and layer not in (self.mlp_only_layers or ())
        )


_TELLTALE_KEYS = {
    "add_cross_attention": "cross-attention",
    "cross_attention_layers": "cross-attention",
    "is_encoder_decoder": "an encoder",
    "block_configs": "layers of searched shapes (block_configs)",
    "num_kv_shared_layers": "a KV cache shared between layers",
    "hidden_size_per_layer_input": "per-layer embeddings",
    "compress_ratios": "compressed attention",
    "hc_mult": "hyper-connections",
    "zero_expert_num": "zero-computation experts",
    "mamba_dt_rank": "Mamba-1 layers",
    "linear_attn_config": "linear attention with channel-wise decay",
    "swa_num_key_value_heads": "windowed layers with heads of their own shape",
    "per_layer_config": "layers with settings of their own (per_layer_config)",
}


_RECURRENT_KEYS = {
    "linear_num_key_heads": "linear attention of an unknown kind",
    "mamba_num_heads": "Mamba layers of an unknown kind",
    "mamba_d_state": "Mamba layers of an unknown kind",
}


def unmodelled_structures(document: Mapping[str, Any], *, recurrent: bool) -> list[str]:
    """`recurrent` says that the model's family is known to have such layers."""
    keys = _TELLTALE_KEYS if recurrent else _TELLTALE_KEYS | _RECURRENT_KEYS
    return list(dict.fromkeys(structure for key, structure in keys.items() if document.get(key)))
