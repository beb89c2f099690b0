"""Multi-head latent attention, with or without an indexer."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import Field

from ..config import ConfigKeys, Count, PerLayer, Size
from ..dtypes import BF16, FP32_BYTES
from ..reader import ConfigReader
from ..sublayer import Matrix, Split, Sublayer, divide


class LatentConfig(ConfigKeys):
    q_lora_rank: Size | None
    kv_lora_rank: Size
    qk_nope_head_dim: Size
    qk_rope_head_dim: Count
    v_head_dim: Size
    mla_use_output_gate: bool | None = False


class IndexConfig(ConfigKeys):
    index_topk: Size
    index_n_heads: Size
    index_head_dim: Size
    index_kpool: Count | None = None
    indexer_types: PerLayer[Literal["full", "shared"]] | None = None
    index_topk_pattern: Annotated[str, Field(pattern="^[FS]+$")] | PerLayer[Literal["full", "shared"]] | None = None
    index_topk_freq: Size = 1
    index_skip_topk_offset: Count = 2

    def has_indexer(self, layer: int) -> bool:
        if listed := self.indexer_types or self.index_topk_pattern:
            return layer >= len(listed) or listed[layer] in ("full", "F")
        return max(layer - self.index_skip_topk_offset + 1, 0) % self.index_topk_freq == 0


class Indexer(NamedTuple):
    """Scores every cached token cheaply, to choose those that attention reads. Each GPU runs all its heads."""

    heads: int
    head_dim: int

    @property
    def key_bytes(self) -> int:
        """Cached for each token: one FP8 key and its FP32 scale."""
        return self.head_dim + FP32_BYTES


@dataclass(frozen=True)
class LatentAttention(Sublayer):
    """MLA. All heads share one cached latent, so every GPU of a TP group holds all of it."""

    checkpoint_modules = ("self_attn",)
    checkpoint_names: ClassVar = {
        "down": ("kv_a_proj_with_mqa",),
        "q_up": ("q_b_proj", "q_proj"),
        "kv_up": ("kv_b_proj",),
        "output": ("o_proj",),
        "index_query": ("indexer.wq_b",),
        "index_key": ("indexer.wk",),
    }
    fused_names: ClassVar = {"down": (("q_a_proj",),)}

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
    """A layer that reuses an earlier layer's choice of keys has no indexer."""
    index_pool: int = 0
    """If not 0, a gate pools this many tokens into each index key, and they are chosen together."""
    output_gate: bool = False

    def selects(self, context: float) -> bool:
        """Whether a context has more keys than a query reads."""
        return 0 < self.selected < context

    def matrices(self) -> dict[str, Matrix]:
        gates = self.heads * self.value_dim if self.output_gate else 0  # engines fuse them with the way down
        matrices = {
            "down": Matrix(self.hidden, self.q_rank + self.kv_rank + self.rope_dim + gates),
            "q_up": Matrix(self.q_rank or self.hidden, self.heads * (self.nope_dim + self.rope_dim)),
            "kv_up": Matrix(self.kv_rank, self.heads * (self.nope_dim + self.value_dim)),
            "output": Matrix(self.heads * self.value_dim, self.hidden),
        }
        if self.indexer:
            heads, head_dim = self.indexer
            matrices["index_query"] = Matrix(self.q_rank or self.hidden, heads * head_dim)
            key_outputs = 2 * head_dim if self.index_pool else head_dim
            matrices["index_key"] = Matrix(self.hidden, key_outputs + heads)  # with a weight for each head
        return matrices

    def checkpoint_parts(self, experts: Collection[int]) -> dict[str, list[list[str]]]:
        return {name: parts if self.q_rank else parts[:1] for name, parts in super().checkpoint_parts(experts).items()}

    def unquantised_params(self) -> int:
        return super().unquantised_params() + self.q_rank + self.kv_rank

    def kv_elements(self, context: int) -> int:
        return context * (self.kv_rank + self.rope_dim)

    def fixed_format_bytes(self, context: int) -> int:
        """Pooled index keys come with the keys and gates of the tokens that the next one will pool."""
        if not self.indexer:
            return 0
        waiting_bytes = self.index_pool * 2 * self.indexer.head_dim * BF16.element_bytes
        return round(context / (self.index_pool or 1) * self.indexer.key_bytes + waiting_bytes)

    def shard(self, split: Split) -> Self:
        return replace(self, heads=divide(self.heads, "attention heads", split.tp, "tp"))

    def describe(self) -> str:
        chooser = "its own" if self.indexer else "a shared"
        reach = f", top {self.selected} by {chooser} indexer" if self.selected else ""
        pools = f" in pools of {self.index_pool}" if self.index_pool else ""
        kind = "gated MLA" if self.output_gate else "MLA"
        return f"{kind}: {self.heads} heads, latent {self.kv_rank} + {self.rope_dim}{reach}{pools}"


def read_latent_attention(reader: ConfigReader, index: int) -> LatentAttention:
    config = reader.config
    if config.attention_bias:
        raise reader.refusal("MLA with attention_bias is not modelled")
    keys, selected, indexer, pool = reader.read(LatentConfig), 0, None, 0
    if reader.family.indexed or reader.document.get("index_topk"):
        indexing = reader.read(IndexConfig)
        selected = indexing.index_topk
        if indexing.has_indexer(index):
            indexer = Indexer(indexing.index_n_heads, indexing.index_head_dim)
            pool = indexing.index_kpool or 0
        if pool and selected % pool:
            raise reader.refusal(f"index_kpool ({pool}) must divide index_topk ({selected})")
    return LatentAttention(
        hidden=config.hidden_size,
        heads=config.num_attention_heads,
        q_rank=keys.q_lora_rank or 0,
        kv_rank=keys.kv_lora_rank,
        nope_dim=keys.qk_nope_head_dim,
        rope_dim=keys.qk_rope_head_dim,
        value_dim=keys.v_head_dim,
        selected=selected,
        indexer=indexer,
        index_pool=pool,
        output_gate=bool(keys.mla_use_output_gate),
        small_params=(2 + pool) * indexer.head_dim if indexer else 0,  # the index key's layer norm and position biases
    )
