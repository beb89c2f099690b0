"""The structure of a model: its shapes, and how they split over GPUs. No timing lives here."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from ...common.errors import InputError
from ..dtypes import BF16, Precision


class Matrix(NamedTuple):
    inputs: int
    outputs: int


class Split(NamedTuple):
    """How many ways a layer is divided: dense parts by `tp`, routed experts by `moe_tp` x `ep`."""

    tp: int = 1
    moe_tp: int = 1
    ep: int = 1


def _divide(size: int, what: str, ways: int, option: str) -> int:
    if size % ways:
        raise InputError(f"{option} = {ways} does not divide the model's {size} {what}")
    return size // ways


@dataclass(frozen=True)
class Sublayer(ABC):
    """One residual branch, with the norm in front of it."""

    hidden: int

    @abstractmethod
    def matrices(self) -> dict[str, Matrix]:
        """The weights that every token meets and that a dtype quantises."""

    @abstractmethod
    def shard(self, split: Split) -> Self:
        """What the fullest GPU holds, as a smaller layer of the same type."""

    @abstractmethod
    def describe(self) -> str: ...

    def unquantised_params(self) -> int:
        return self.hidden

    def routed_params(self, *, active: bool = False) -> int:
        return 0

    def kv_elements(self, context: int) -> int:
        return 0

    def matrix_params(self) -> int:
        return sum(inputs * outputs for inputs, outputs in self.matrices().values())

    def params(self, *, active: bool = False) -> int:
        return self.matrix_params() + self.unquantised_params() + self.routed_params(active=active)

    def weight_bytes(self, precision: Precision) -> float:
        return (
            self.matrix_params() * precision.weights.element_bytes
            + self.routed_params() * precision.experts.element_bytes
            + self.unquantised_params() * BF16.element_bytes
        )


@dataclass(frozen=True)
class GroupedAttention(Sublayer):
    """GQA, with MHA and MQA as its two ends."""

    heads: int
    kv_heads: int
    head_dim: int
    norm_and_bias_params: int = 0

    def matrices(self) -> dict[str, Matrix]:
        return {
            "qkv": Matrix(self.hidden, (self.heads + 2 * self.kv_heads) * self.head_dim),
            "output": Matrix(self.heads * self.head_dim, self.hidden),
        }

    def unquantised_params(self) -> int:
        return self.hidden + self.norm_and_bias_params

    def kv_elements(self, context: int) -> int:
        return context * 2 * self.kv_heads * self.head_dim

    def shard(self, split: Split) -> Self:
        heads = _divide(self.heads, "attention heads", split.tp, "tp")
        if split.tp % self.kv_heads == 0:  # a KV head can't be cut, so several GPUs hold a copy
            return replace(self, heads=heads, kv_heads=1)
        return replace(self, heads=heads, kv_heads=_divide(self.kv_heads, "KV heads", split.tp, "tp"))

    def describe(self) -> str:
        return f"GQA: {self.heads} heads of {self.head_dim}, {self.kv_heads} KV heads"


@dataclass(frozen=True)
class LatentAttention(Sublayer):
    """MLA. All heads share one cached latent, so every GPU of a TP group holds all of it."""

    heads: int
    q_rank: int
    """0 if queries are projected directly."""
    kv_rank: int
    nope_dim: int
    rope_dim: int
    value_dim: int

    def matrices(self) -> dict[str, Matrix]:
        return {
            "down": Matrix(self.hidden, self.q_rank + self.kv_rank + self.rope_dim),
            "q_up": Matrix(self.q_rank or self.hidden, self.heads * (self.nope_dim + self.rope_dim)),
            "kv_up": Matrix(self.kv_rank, self.heads * (self.nope_dim + self.value_dim)),
            "output": Matrix(self.heads * self.value_dim, self.hidden),
        }

    def unquantised_params(self) -> int:
        return self.hidden + self.q_rank + self.kv_rank

    def kv_elements(self, context: int) -> int:
        return context * (self.kv_rank + self.rope_dim)

    def shard(self, split: Split) -> Self:
        return replace(self, heads=_divide(self.heads, "attention heads", split.tp, "tp"))

    def describe(self) -> str:
        return f"MLA: {self.heads} heads, latent {self.kv_rank} + {self.rope_dim}"


def gated_matrices(hidden: int, width: int) -> dict[str, Matrix]:
    return {"gate_up": Matrix(hidden, 2 * width), "down": Matrix(width, hidden)}


@dataclass(frozen=True)
class FeedForward(Sublayer):
    width: int
    bias_params: int = 0

    def matrices(self) -> dict[str, Matrix]:
        return gated_matrices(self.hidden, self.width)

    def unquantised_params(self) -> int:
        return self.hidden + self.bias_params

    def shard(self, split: Split) -> Self:
        return replace(self, width=_divide(self.width, "feed-forward columns", split.tp, "tp"))

    def describe(self) -> str:
        return f"gated feed-forward: width {self.width}"


@dataclass(frozen=True)
class MixtureOfExperts(Sublayer):
    experts: int
    resident_experts: int
    """All of `experts` in a model; one GPU's share in a shard."""
    experts_per_token: int
    width: int
    shared_width: int = 0
    router_bias: bool = False

    def matrices(self) -> dict[str, Matrix]:
        return gated_matrices(self.hidden, self.shared_width) if self.shared_width else {}

    def unquantised_params(self) -> int:
        return self.hidden + self.experts * (self.hidden + self.router_bias)

    def routed_params(self, *, active: bool = False) -> int:
        return (self.experts_per_token if active else self.resident_experts) * 3 * self.hidden * self.width

    def shard(self, split: Split) -> Self:
        if split.ep > self.experts:
            raise InputError(f"ep = {split.ep} exceeds the model's {self.experts} experts")
        return replace(
            self,
            resident_experts=-(-self.experts // split.ep),
            width=_divide(self.width, "columns of an expert", split.moe_tp, "tp x attn_dp / ep"),
            shared_width=_divide(self.shared_width, "shared expert columns", split.tp, "tp"),
        )

    def describe(self) -> str:
        shared = f", shared width {self.shared_width}" if self.shared_width else ""
        return f"MoE: {self.experts_per_token} of {self.experts} experts of width {self.width}{shared}"


Layer = tuple[Sublayer, ...]


@dataclass(frozen=True)
class Model:
    name: str
    hidden: int
    vocabulary: int
    tied_embeddings: bool
    layers: tuple[Layer, ...]
    max_context: int | None = None
    notes: tuple[str, ...] = ()
    """What the checkpoint holds beyond these layers."""

    @cached_property
    def sublayers(self) -> Counter[Sublayer]:
        """Models repeat a few shapes, so each is priced once and multiplied."""
        return Counter(sublayer for layer in self.layers for sublayer in layer)

    @cached_property
    def has_experts(self) -> bool:
        return any(sublayer.routed_params() for sublayer in self.sublayers)

    def params(self, *, active: bool = False) -> int:
        embeddings = (1 if self.tied_embeddings else 2) * self.vocabulary * self.hidden
        layers = sum(count * sublayer.params(active=active) for sublayer, count in self.sublayers.items())
        return embeddings + layers + self.hidden

    def kv_elements(self, context: int) -> int:
        return sum(count * sublayer.kv_elements(context) for sublayer, count in self.sublayers.items())
