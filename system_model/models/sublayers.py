"""Reading the shape of each kind of sublayer from a config."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...common.errors import InputError
from ...common.schema import ModelT, validate
from .config import Config, DeltaConfig, ExpertsConfig, GroupedConfig, IndexConfig, LatentConfig, MambaConfig
from .families import Family
from .layers import FeedForward, GroupedAttention, Indexer, LatentAttention, MixtureOfExperts, Recurrent


class Shapes:
    """Each is read when a layer first needs it, so a config need only describe the kinds that it has."""

    def __init__(self, family: Family, document: Mapping[str, Any], source: object) -> None:
        self.family, self.source, self._document = family, source, document
        self.config = self.read(Config)
        self.hidden = self.config.hidden_size
        self._post_norm = self.hidden * family.post_norms

    def read(self, schema: type[ModelT]) -> ModelT:
        return validate(schema, self._document, self.source)

    def refusal(self, cause: str) -> InputError:
        return InputError(f"{self.source}: {cause}")

    @cached_property
    def local(self) -> GroupedAttention:
        """The heads of a layer with a window."""
        return self._grouped(self.read(GroupedConfig))

    @cached_property
    def grouped(self) -> GroupedAttention:
        """The heads of a layer that sees the whole context."""
        read = self.read(GroupedConfig)
        own = {
            "head_dim": read.global_head_dim,
            "num_key_value_heads": read.attention_k_eq_v and read.num_global_key_value_heads,
        }
        layer = self._grouped(read.model_copy(update={key: size for key, size in own.items() if size}))
        return replace(layer, values_from_keys=read.attention_k_eq_v)

    def _grouped(self, grouped: GroupedConfig) -> GroupedAttention:
        family, config = self.family, self.config
        hidden, heads = self.hidden, config.num_attention_heads
        kv_heads = grouped.num_key_value_heads or heads
        if heads % kv_heads:
            raise self.refusal(f"num_key_value_heads ({kv_heads}) must divide the {heads} heads")
        if grouped.head_dim is None and hidden % heads:
            raise self.refusal(f"{heads} heads don't divide hidden_size ({hidden}), so give head_dim")
        head_dim = grouped.head_dim or hidden // heads
        norms = {None: 0, "per_head": 2, "per_layer": heads + kv_heads}[family.qk_norm] * head_dim * grouped.use_qk_norm
        biases = (heads + 2 * kv_heads) * head_dim * (family.qkv_bias or config.attention_bias)
        biases += hidden * (config.attention_bias and family.output_bias)
        small = norms + biases + heads * family.sinks + self._post_norm
        return GroupedAttention(
            hidden,
            heads,
            kv_heads,
            head_dim,
            output_gate=grouped.attn_output_gate,
            qk_norm=norms > 0,
            qk_norm_spans_heads=norms > 0 and family.qk_norm == "per_layer",
            small_params=small,
        )

    def latent(self, layer: int) -> LatentAttention:
        if self.config.attention_bias:
            raise self.refusal("MLA with attention_bias is not modelled")
        latent, index = self._latent_configs
        indexer = Indexer(index.index_n_heads, index.index_head_dim) if index and index.has_indexer(layer) else None
        return LatentAttention(
            hidden=self.hidden,
            heads=self.config.num_attention_heads,
            q_rank=latent.q_lora_rank or 0,
            kv_rank=latent.kv_lora_rank,
            nope_dim=latent.qk_nope_head_dim,
            rope_dim=latent.qk_rope_head_dim,
            value_dim=latent.v_head_dim,
            selected=index.index_topk if index else 0,
            indexer=indexer,
            small_params=2 * indexer.head_dim if indexer else 0,  # the index key's layer norm
        )

    @cached_property
    def _latent_configs(self) -> tuple[LatentConfig, IndexConfig | None]:
        indexed = self.family.indexed or self._document.get("index_topk")
        return self.read(LatentConfig), self.read(IndexConfig) if indexed else None

    @cached_property
    def linear_attention(self) -> Recurrent:
        delta = self.read(DeltaConfig)
        return Recurrent(
            hidden=self.hidden,
            heads=delta.linear_num_value_heads,
            head_dim=delta.linear_value_head_dim,
            groups=delta.linear_num_key_heads,
            state_dim=delta.linear_key_head_dim,
            conv_taps=delta.linear_conv_kernel_dim,
            state_element_bytes=4 if delta.mamba_ssm_dtype == "float32" else 2,
            delta_rule=True,
            small_params=2 * delta.linear_num_value_heads + delta.linear_value_head_dim,  # decays, and a norm
        )

    @cached_property
    def mamba(self) -> Recurrent:
        mamba = self.read(MambaConfig)
        inner = mamba.mamba_num_heads * mamba.mamba_head_dim
        conv_biases = (inner + 2 * mamba.n_groups * mamba.ssm_state_size) * mamba.use_conv_bias
        return Recurrent(
            hidden=self.hidden,
            heads=mamba.mamba_num_heads,
            head_dim=mamba.mamba_head_dim,
            groups=mamba.n_groups,
            state_dim=mamba.ssm_state_size,
            conv_taps=mamba.conv_kernel,
            state_element_bytes=4 if mamba.mamba_ssm_cache_dtype == "float32" else 2,
            delta_rule=False,
            small_params=3 * mamba.mamba_num_heads + inner + conv_biases,  # decays and skips, and a norm
        )

    @cached_property
    def dense(self) -> FeedForward:
        width, gated = self.config.intermediate_size_mlp or self.config.intermediate_size, self.family.gated
        if width is None:
            raise self.refusal("a dense feed-forward layer needs intermediate_size")
        biases = ((1 + gated) * width + self.hidden) * self.config.mlp_bias
        return FeedForward(self.hidden, width, gated, small_params=biases + self._post_norm)

    @cached_property
    def routing(self) -> ExpertsConfig:
        return self.read(ExpertsConfig)

    @cached_property
    def experts(self) -> MixtureOfExperts:
        moe, family = self.routing, self.family
        if moe.num_experts_per_tok > moe.experts:
            raise self.refusal(f"num_experts_per_tok exceeds the {moe.experts} experts")
        shared_width = moe.shared_width or (moe.n_shared_experts or 0) * moe.width
        small = moe.experts * (moe.use_routing_bias or moe.topk_method == "noaux_tc")
        small += self.hidden * (family.shared_gate and shared_width > 0) + self._post_norm
        if self.config.enable_moe_block:
            shared_width = self.dense.width
            small += 4 * self.hidden + moe.experts  # three more norms, and the router's two scales
        return MixtureOfExperts(
            hidden=self.hidden,
            experts=moe.experts,
            resident_experts=moe.experts,
            experts_per_token=moe.num_experts_per_tok,
            width=moe.width,
            shared_width=shared_width,
            gated=family.gated,
            latent=moe.moe_latent_size or 0,
            expert_biases=family.expert_biases,
            small_params=small,
        )
