"""The structure of a model: its shapes, and how they split over GPUs. No timing lives here."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from ...common.errors import InputError
from ..dtypes import BF16, Dtype, Precision

ROUTED = "experts"
"""The name of the routed experts' weights, beside those of `Sublayer.matrices`."""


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


def _divide_or_copy(size: int, what: str, tp: int) -> int:
    """A head can't be cut, so where there are more GPUs than heads, several hold a copy."""
    return 1 if tp % size == 0 else _divide(size, what, tp, "tp")


@dataclass(frozen=True)
class Sublayer(ABC):
    """One residual branch, with the norm in front of it."""

    hidden: int
    small_params: int = field(default=0, kw_only=True)
    """Further norms, biases and sinks: counted, but too small to time or to split."""
    kept_bf16: frozenset[str] = field(default=frozenset(), kw_only=True)
    """The matrices, and ROUTED, that the checkpoint leaves unquantised."""

    @abstractmethod
    def matrices(self) -> dict[str, Matrix]:
        """The weights that every token meets and that a dtype quantises."""

    @abstractmethod
    def shard(self, split: Split) -> Self:
        """What the fullest GPU holds, as a smaller layer of the same type."""

    @abstractmethod
    def describe(self) -> str: ...

    def unquantised_params(self) -> int:
        return self.hidden + self.small_params

    def routed_params(self, *, active: bool = False) -> int:
        return 0

    def kv_elements(self, context: int) -> int:
        return 0

    def fixed_format_bytes(self, context: int) -> int:
        """What a sequence caches in a format of its own, whatever the KV dtype."""
        return 0

    def cache_bytes(self, context: int, kv: Dtype) -> float:
        return self.kv_elements(context) * kv.element_bytes + self.fixed_format_bytes(context)

    def dtype(self, name: str, precision: Precision) -> Dtype:
        if name in self.kept_bf16:
            return BF16
        return precision.experts if name == ROUTED else precision.weights

    def matrix_params(self) -> int:
        return sum(inputs * outputs for inputs, outputs in self.matrices().values())

    def params(self, *, active: bool = False) -> int:
        return self.matrix_params() + self.unquantised_params() + self.routed_params(active=active)

    def weight_bytes(self, precision: Precision) -> float:
        return (
            sum(m.inputs * m.outputs * self.dtype(name, precision).element_bytes for name, m in self.matrices().items())
            + self.routed_params() * self.dtype(ROUTED, precision).element_bytes
            + self.unquantised_params() * BF16.element_bytes
        )


@dataclass(frozen=True)
class GroupedAttention(Sublayer):
    """GQA, with MHA and MQA as its two ends."""

    heads: int
    kv_heads: int
    head_dim: int
    window: int = 0
    """The most keys that a query sees; 0 is all of them."""
    chunked: bool = False
    """The window doesn't slide: a query sees only its own chunk of that many tokens."""
    output_gate: bool = False
    qk_norm: bool = False
    qk_norm_spans_heads: bool = False
    """One norm covers all the heads, which TP puts on different GPUs."""
    values_from_keys: bool = False
    """One projection serves both. They are normalised differently, so both are still cached."""

    def matrices(self) -> dict[str, Matrix]:
        projected_heads = (1 + self.output_gate) * self.heads + (2 - self.values_from_keys) * self.kv_heads
        return {
            "qkv": Matrix(self.hidden, projected_heads * self.head_dim),
            "output": Matrix(self.heads * self.head_dim, self.hidden),
        }

    def kv_elements(self, context: int) -> int:
        return min(context, self.window or context) * 2 * self.kv_heads * self.head_dim

    def shard(self, split: Split) -> Self:
        heads = _divide(self.heads, "attention heads", split.tp, "tp")
        return replace(self, heads=heads, kv_heads=_divide_or_copy(self.kv_heads, "KV heads", split.tp))

    def describe(self) -> str:
        reach = f", {'chunks' if self.chunked else 'window'} of {self.window}" if self.window else ""
        return f"GQA: {self.heads} heads of {self.head_dim}, {self.kv_heads} KV heads{reach}"


class Indexer(NamedTuple):
    """Scores every cached token cheaply, to choose those that attention reads. Each GPU runs all its heads."""

    heads: int
    head_dim: int

    @property
    def key_bytes(self) -> int:
        """Cached for each token: one FP8 key and its FP32 scale."""
        return self.head_dim + 4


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
    selected: int = 0
    """In indexed attention, the most keys that a query reads; 0 is all of them."""
    indexer: Indexer | None = None
    """None also where a layer reuses the choice of an earlier one."""

    def matrices(self) -> dict[str, Matrix]:
        matrices = {
            "down": Matrix(self.hidden, self.q_rank + self.kv_rank + self.rope_dim),
            "q_up": Matrix(self.q_rank or self.hidden, self.heads * (self.nope_dim + self.rope_dim)),
            "kv_up": Matrix(self.kv_rank, self.heads * (self.nope_dim + self.value_dim)),
            "output": Matrix(self.heads * self.value_dim, self.hidden),
        }
        if self.indexer:
            heads, head_dim = self.indexer
            matrices["index_query"] = Matrix(self.q_rank or self.hidden, heads * head_dim)
            matrices["index_key"] = Matrix(self.hidden, head_dim + heads)  # with a weight for each head
        return matrices

    def unquantised_params(self) -> int:
        return super().unquantised_params() + self.q_rank + self.kv_rank

    def kv_elements(self, context: int) -> int:
        return context * (self.kv_rank + self.rope_dim)

    def fixed_format_bytes(self, context: int) -> int:
        return context * self.indexer.key_bytes if self.indexer else 0

    def shard(self, split: Split) -> Self:
        return replace(self, heads=_divide(self.heads, "attention heads", split.tp, "tp"))

    def describe(self) -> str:
        chooser = "its own" if self.indexer else "a shared"
        reach = f", top {self.selected} by {chooser} indexer" if self.selected else ""
        return f"MLA: {self.heads} heads, latent {self.kv_rank} + {self.rope_dim}{reach}"


@dataclass(frozen=True)
class Recurrent(Sublayer):
    """Mamba-2 or a gated delta rule (linear attention): a short convolution, then a state of fixed size."""

    heads: int
    head_dim: int
    groups: int
    """Heads of a group share their keys and queries, which Mamba calls B and C."""
    state_dim: int
    conv_taps: int
    state_element_bytes: int
    delta_rule: bool

    @property
    def conv_channels(self) -> int:
        return self.heads * self.head_dim + 2 * self.groups * self.state_dim

    @property
    def state_elements(self) -> int:
        return self.heads * self.head_dim * self.state_dim

    def matrices(self) -> dict[str, Matrix]:
        inner, rates = self.heads * self.head_dim, (1 + self.delta_rule) * self.heads
        return {"input": Matrix(self.hidden, self.conv_channels + inner + rates), "output": Matrix(inner, self.hidden)}

    def unquantised_params(self) -> int:
        return super().unquantised_params() + self.conv_channels * self.conv_taps

    def fixed_format_bytes(self, context: int) -> int:
        conv_bytes = self.conv_channels * (self.conv_taps - 1) * round(BF16.element_bytes)
        return self.state_elements * self.state_element_bytes + conv_bytes

    def shard(self, split: Split) -> Self:
        heads = _divide(self.heads, "recurrent heads", split.tp, "tp")
        return replace(self, heads=heads, groups=_divide_or_copy(self.groups, "recurrent groups", split.tp))

    def describe(self) -> str:
        kind = "linear attention" if self.delta_rule else "Mamba-2"
        return f"{kind}: {self.heads} heads with a state of {self.head_dim} x {self.state_dim}"


def _feed_forward_matrices(hidden: int, width: int, gated: bool) -> dict[str, Matrix]:
    return {"up": Matrix(hidden, (1 + gated) * width), "down": Matrix(width, hidden)}


@dataclass(frozen=True)
class FeedForward(Sublayer):
    width: int
    gated: bool = True

    def matrices(self) -> dict[str, Matrix]:
        return _feed_forward_matrices(self.hidden, self.width, self.gated)

    def shard(self, split: Split) -> Self:
        return replace(self, width=_divide(self.width, "feed-forward columns", split.tp, "tp"))

    def describe(self) -> str:
        return f"{'gated ' * self.gated}feed-forward: width {self.width}"


@dataclass(frozen=True)
class MixtureOfExperts(Sublayer):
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

    @property
    def expert_hidden(self) -> int:
        return self.latent or self.hidden

    def matrices(self) -> dict[str, Matrix]:
        matrices = _feed_forward_matrices(self.hidden, self.shared_width, self.gated) if self.shared_width else {}
        if self.latent:
            matrices["to_latent"] = Matrix(self.hidden, self.latent)
            matrices["from_latent"] = Matrix(self.latent, self.hidden)
        return matrices

    def unquantised_params(self) -> int:
        return super().unquantised_params() + self.experts * self.hidden

    def routed_params(self, *, active: bool = False) -> int:
        biases = ((1 + self.gated) * self.width + self.expert_hidden) * self.expert_biases
        each = (2 + self.gated) * self.expert_hidden * self.width + biases
        return (self.experts_per_token if active else self.resident_experts) * each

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
    draft_layers: tuple[Layer, ...] = ()
    """Multi-token prediction, a module each. They are counted apart from `layers`."""
    checkpoint_dtype: Dtype | None = None
    """What the checkpoint's weights are quantised to, if they are."""
    checkpoint_kv: Dtype | None = None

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

    def draft_params(self) -> int:
        """A module also joins a hidden state to an embedding, with three norms. It borrows both tables."""
        layers = sum(sublayer.params() for layer in self.draft_layers for sublayer in layer)
        return layers + len(self.draft_layers) * (2 * self.hidden + 3) * self.hidden

    def cache_bytes(self, context: int, kv: Dtype) -> float:
        """Of one sequence: keys and values, index keys and recurrent state."""
        return sum(count * sublayer.cache_bytes(context, kv) for sublayer, count in self.sublayers.items())
