"""The mixture of experts."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import ClassVar, Literal, Self

from pydantic import AliasChoices, Field

from ....common.errors import InputError
from ..config import ConfigKeys, Count, PerLayer, Size
from ..reader import ConfigReader
from ..sublayer import ROUTED, Matrix, Split, Sublayer, divide
from .feed_forward import FeedForward, feed_forward_matrices, read_feed_forward

# Each matrix of a routed expert: its usual name, Mixtral's, and that of all the experts' stacked in one tensor.
_EXPERT_NAMES = (
    ("up_proj", "w3", ".gate_up_proj"),
    ("down_proj", "w2", ".down_proj"),
    ("gate_proj", "w1", ".gate_up_proj"),
)


class ExpertsConfig(ConfigKeys):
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
    latent_moe_use_norm: bool = False
    first_k_dense_replace: Count = 0
    moe_layer_freq: Size | PerLayer[Count] = 1
    step: Size = Field(default=1, validation_alias=AliasChoices("decoder_sparse_step", "interleave_moe_layer_step"))
    mlp_only_layers: PerLayer[Count] | None = None
    moe_layers: PerLayer[Count] | None = None
    mlp_layer_types: PerLayer[Literal["dense", "sparse", "moe", "hash_moe"]] | None = None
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


@dataclass(frozen=True)
class MixtureOfExperts(Sublayer):
    checkpoint_modules = FeedForward.checkpoint_modules
    checkpoint_names: ClassVar = {
        "up": ("shared_experts.up_proj", "shared_expert.up_proj", "shared_experts.w3"),
        "down": ("shared_experts.down_proj", "shared_expert.down_proj", "shared_experts.w2"),
        "to_latent": ("fc1_latent_proj", "routed_expert_down_proj"),
        "from_latent": ("fc2_latent_proj", "routed_expert_up_proj"),
    }
    fused_names: ClassVar = {"up": (("shared_experts.gate_proj", "shared_expert.gate_proj", "shared_experts.w1"),)}

    experts: int
    resident_experts: int
    """All of `experts` in a model; one GPU's share in a shard."""
    experts_per_token: int
    width: int
    shared_width: int = 0
    gated: bool = True
    latent: int = 0
    """If not 0, tokens are projected down to this size for the routed experts, and back."""
    expert_biases: bool = False
    beside_dense: bool = False
    """The shared expert is a dense feed-forward with its own name, and the routed ones stand beside it."""
    latent_norm: bool = False
    """The routed experts' sum is normalised before it is projected back."""

    @property
    def expert_hidden(self) -> int:
        return self.latent or self.hidden

    @cached_property
    def expert_matrices(self) -> list[Matrix]:
        """One routed expert's way up, and its way down."""
        return list(feed_forward_matrices(self.expert_hidden, self.width, self.gated).values())

    @cached_property
    def expert_weights(self) -> int:
        return sum(matrix.inputs * matrix.outputs for matrix in self.expert_matrices)

    @property
    def expert_bias_params(self) -> int:
        return sum(matrix.outputs for matrix in self.expert_matrices) if self.expert_biases else 0

    def matrices(self) -> dict[str, Matrix]:
        matrices = feed_forward_matrices(self.hidden, self.shared_width, self.gated) if self.shared_width else {}
        if self.latent:
            matrices["to_latent"] = Matrix(self.hidden, self.latent)
            matrices["from_latent"] = Matrix(self.latent, self.hidden)
        return matrices

    def checkpoint_parts(self, experts: Collection[int]) -> dict[str, list[list[str]]]:
        shared, modules = super().checkpoint_parts(experts), [f"{module}." for module in self.checkpoint_modules]
        if self.beside_dense:
            shared, modules = FeedForward(self.hidden, self.shared_width).checkpoint_parts(experts), ["", "moe."]
        indices = sorted({0, self.experts - 1, *(index for index in experts if index < self.experts)})
        routed = [
            [f"{module}experts{name}" for module in modules for name in (f".{n}.{own}", f".{n}.{short}", stacked, "")]
            for n in (indices if experts else [0])
            for own, short, stacked in _EXPERT_NAMES[: 3 if self.gated else 2]
        ]
        return {name: parts if self.gated else parts[:1] for name, parts in shared.items()} | {ROUTED: routed}

    def unfused_matrices(self) -> Iterator[tuple[str, Matrix]]:
        yield from feed_forward_matrices(self.hidden, self.shared_width, gated=False).items()
        for matrix in feed_forward_matrices(self.expert_hidden, self.width, gated=False).values():
            yield ROUTED, matrix

    def unquantised_params(self) -> int:
        return super().unquantised_params() + self.experts * self.hidden + (self.latent if self.latent_norm else 0)

    def routed_params(self, *, active: bool = False) -> int:
        each = self.expert_weights + self.expert_bias_params
        return (self.experts_per_token if active else self.resident_experts) * each

    def shard(self, split: Split) -> Self:
        if split.ep > self.experts:
            raise InputError(f"ep = {split.ep} exceeds the model's {self.experts} experts")
        return replace(
            self,
            resident_experts=ceil(self.experts / split.ep),
            width=divide(self.width, "columns of an expert", split.moe_tp, "tp x attn_dp / ep"),
            shared_width=divide(self.shared_width, "shared expert columns", split.tp, "tp"),
        )

    def describe(self) -> str:
        shared = f", shared width {self.shared_width}" if self.shared_width else ""
        return f"MoE: {self.experts_per_token} of {self.experts} experts of width {self.width}{shared}"


def read_experts(reader: ConfigReader, index: int) -> MixtureOfExperts:
    keys, family, hidden = reader.read(ExpertsConfig), reader.family, reader.config.hidden_size
    if keys.num_experts_per_tok > keys.experts:
        raise reader.refusal(f"num_experts_per_tok exceeds the {keys.experts} experts")
    shared_width = keys.shared_width or (keys.n_shared_experts or 0) * keys.width
    if keys.n_shared_experts not in (None, 1) and shared_width != keys.n_shared_experts * keys.width:
        reader.note_unused("n_shared_experts", f"another key gives the shared experts a width of {shared_width} in all")
    small_params = reader.post_norm_params
    if keys.use_routing_bias or keys.topk_method == "noaux_tc":
        small_params += keys.experts
    if family.shared_gate and shared_width:
        small_params += hidden
    if reader.config.enable_moe_block:
        shared_width = read_feed_forward(reader, index).width
        small_params += 4 * hidden + keys.experts  # three more norms, and the router's two scales
    return MixtureOfExperts(
        hidden=hidden,
        experts=keys.experts,
        resident_experts=keys.experts,
        experts_per_token=keys.num_experts_per_tok,
        width=keys.width,
        shared_width=shared_width,
        gated=family.gated,
        latent=keys.moe_latent_size or 0,
        expert_biases=family.expert_biases,
        beside_dense=reader.config.enable_moe_block,
        latent_norm=bool(keys.moe_latent_size and keys.latent_moe_use_norm),
        small_params=small_params,
    )
