"""The keys of a Hugging Face `config.json` that shape a model, and the structures that are refused."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field

Size = Annotated[int, Field(ge=1, le=1 << 24, strict=True)]
Count = Annotated[int, Field(ge=0, le=1 << 24, strict=True)]

MAX_LAYERS = 4096


class Config(BaseModel):
    """Other keys (token ids, RoPE, training settings) don't change a shape, and are ignored."""

    hidden_size: Size
    num_hidden_layers: Annotated[int, Field(ge=1, le=MAX_LAYERS, strict=True)]
    num_attention_heads: Size
    intermediate_size: Size
    vocab_size: Size
    tie_word_embeddings: bool = False
    max_position_embeddings: Annotated[int, Field(ge=1)] | None = None
    attention_bias: bool = False
    mlp_bias: bool = False
    num_nextn_predict_layers: Count = Field(
        default=0, validation_alias=AliasChoices("num_nextn_predict_layers", "num_mtp_modules")
    )


class GroupedConfig(BaseModel):
    num_key_value_heads: Size | None
    head_dim: Size | None = None


class LatentConfig(BaseModel):
    q_lora_rank: Size | None
    kv_lora_rank: Size
    qk_nope_head_dim: Size
    qk_rope_head_dim: Size
    v_head_dim: Size


class ExpertsConfig(BaseModel):
    experts: Size = Field(validation_alias=AliasChoices("num_experts", "n_routed_experts", "num_local_experts"))
    num_experts_per_tok: Size
    moe_intermediate_size: Size
    n_shared_experts: Count | None = None
    shared_intermediate_size: Count = 0
    first_k_dense_replace: Count = 0
    moe_layer_freq: Size = 1
    decoder_sparse_step: Size = 1
    mlp_only_layers: list[Count] | None = None
    topk_method: str | None = None
    use_routing_bias: bool = False

    def routes(self, layer: int) -> bool:
        return (
            layer >= self.first_k_dense_replace
            and layer % self.moe_layer_freq == 0
            and (layer + 1) % self.decoder_sparse_step == 0
            and layer not in (self.mlp_only_layers or ())
        )


_TELLTALE_KEYS = {
    "attention_chunk_size": "chunked attention",
    "index_topk": "indexed (sparse) attention",
    "linear_num_key_heads": "linear attention",
    "mamba_num_heads": "Mamba layers",
    "mamba_d_state": "Mamba layers",
    "hybrid_override_pattern": "Mamba layers",
    "attn_output_gate": "gated attention",
    "add_cross_attention": "cross-attention",
    "cross_attention_layers": "cross-attention",
    "is_encoder_decoder": "an encoder",
}


def unmodelled_structures(document: Mapping[str, Any]) -> list[str]:
    found = [structure for key, structure in _TELLTALE_KEYS.items() if document.get(key)]
    window, context = document.get("sliding_window"), document.get("max_position_embeddings")
    never_slides = isinstance(window, int) and isinstance(context, int) and window >= context
    if window and document.get("use_sliding_window", True) and not never_slides:
        found.append("sliding-window attention")
    layer_types = document.get("layer_types")
    if not found and isinstance(layer_types, list):
        found += [f"layers of type {kind!r:.40}" for kind in layer_types if kind != "full_attention"]
    return list(dict.fromkeys(found))
