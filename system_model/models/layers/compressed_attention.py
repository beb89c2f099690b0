"""DeepSeek-V4's attention: a window of recent tokens, and one compressed key for every few earlier ones."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Annotated, ClassVar, Self

from pydantic import AliasChoices, AliasPath, Field

from ..config import ConfigKeys, Count, PatternConfig, PerLayer, Size
from ..dtypes import BF16, FP8, FP32_BYTES, Dtype
from ..reader import ConfigReader
from ..sublayer import Matrix, Split, Sublayer, divide
from .latent_attention import IndexConfig, Indexer

WINDOW_ONLY, SPARSE, HEAVY = "sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"
_KIND_OF_RATIO = {0: WINDOW_ONLY, 4: SPARSE, 128: HEAVY}
_ELEMENTS_PER_SCALE, _SCALES_ALIGNMENT = 64, 8


class CompressedConfig(ConfigKeys):
    head_dim: Size
    num_key_value_heads: Size
    q_lora_rank: Size
    o_groups: Size
    o_lora_rank: Size
    sliding_window: Size
    qk_rope_head_dim: Count | None = None
    partial_rotary_factor: Annotated[float, Field(ge=0, le=1)] | None = None
    compress_ratios: PerLayer[Count] | None = None
    sparse_ratio: Size = Field(
        default=4, validation_alias=AliasChoices("compress_rate_csa", AliasPath("compress_rates", SPARSE))
    )
    heavy_ratio: Size = Field(
        default=128, validation_alias=AliasChoices("compress_rate_hca", AliasPath("compress_rates", HEAVY))
    )

    @property
    def rope_dim(self) -> int:
        if self.partial_rotary_factor is not None:
            return int(self.head_dim * self.partial_rotary_factor)
        return self.head_dim // 8 if self.qk_rope_head_dim is None else self.qk_rope_head_dim


@dataclass(frozen=True)
class CompressedAttention(Sublayer):
    """All heads share one vector as both key and value, so every GPU of a TP group holds the whole cache."""

    checkpoint_modules = ("attn", "self_attn")
    checkpoint_names: ClassVar = {
        "down": ("wq_a", "q_a_proj"),
        "q_up": ("wq_b", "q_b_proj"),
        "index_query": ("indexer.wq_b", "compressor.indexer.q_b_proj"),
        "output_down": ("wo_a", "o_a_proj"),
        "output": ("wo_b", "o_b_proj"),
    }
    fused_names: ClassVar = {"down": (("wkv", "kv_proj"),)}

    heads: int
    head_dim: int
    rope_dim: int
    q_rank: int
    output_groups: int
    output_rank: int
    """The heads of each group are projected down to this size together, before the output projection."""
    window: int
    tokens_per_key: int = 0
    """0 if the layer sees only its window."""
    selected: int = 0
    """With an indexer, the most compressed keys that a query reads; 0 is all of them."""
    indexer: Indexer | None = None

    @property
    def pooled_groups(self) -> int:
        """With an indexer, a key pools the group of tokens before its own as well."""
        return 2 if self.indexer else 1

    @property
    def pooled_dim(self) -> int:
        """The elements of a compressed key and of its index key."""
        return self.head_dim + (self.indexer.head_dim if self.indexer else 0) if self.tokens_per_key else 0

    @property
    def compressor_outputs(self) -> int:
        """A value and a gate for each element that a token adds to."""
        return 2 * self.pooled_groups * self.pooled_dim

    def compressed_keys(self, context: float) -> float:
        """An unfinished key counts in part, so that the cache grows evenly."""
        return context / self.tokens_per_key if self.tokens_per_key else 0

    def key_bytes(self, kv: Dtype) -> float:
        """FlashMLA's layout: the rotary part stays BF16, and FP8 has a byte of scale for every 64 elements."""
        plain = self.head_dim - self.rope_dim
        scales = _SCALES_ALIGNMENT * ceil(plain / _ELEMENTS_PER_SCALE / _SCALES_ALIGNMENT) if kv == FP8 else 0
        return plain * kv.element_bytes + self.rope_dim * BF16.element_bytes + scales

    def matrices(self) -> dict[str, Matrix]:
        queries, grouped = self.heads * self.head_dim, self.output_groups * self.output_rank
        matrices = {
            "down": Matrix(self.hidden, self.q_rank + self.head_dim),
            "q_up": Matrix(self.q_rank, queries),
            "output_down": Matrix(queries // self.output_groups, grouped),
            "output": Matrix(grouped, self.hidden),
        }
        if self.tokens_per_key:  # it also weighs the indexer's heads
            head_weights = self.indexer.heads if self.indexer else 0
            matrices["compressor"] = Matrix(self.hidden, self.compressor_outputs + head_weights)
        if self.indexer:
            matrices["index_query"] = Matrix(self.q_rank, self.indexer.heads * self.indexer.head_dim)
        return matrices

    def stored_dtype(self, name: str) -> Dtype | None:
        """Engines never quantise the compressor."""
        return BF16 if name == "compressor" else super().stored_dtype(name)

    def unquantised_params(self) -> int:
        norms, sinks = self.q_rank + self.head_dim + self.pooled_dim, self.heads
        position_biases = self.tokens_per_key * self.pooled_groups * self.pooled_dim
        return super().unquantised_params() + position_biases + norms + sinks

    def kv_elements(self, context: int) -> int:
        return round(self._cached_keys(context) * self.head_dim)

    def fixed_format_bytes(self, context: int) -> int:
        """The index keys, and the compressor's outputs for the tokens that its next key will pool."""
        waiting_tokens = min(context, self.pooled_groups * self.tokens_per_key)
        index_bytes = self.compressed_keys(context) * self.indexer.key_bytes if self.indexer else 0
        return round(index_bytes) + waiting_tokens * self.compressor_outputs * FP32_BYTES

    def cache_bytes(self, context: int, kv: Dtype) -> float:
        return self._cached_keys(context) * self.key_bytes(kv) + self.fixed_format_bytes(context)

    def _cached_keys(self, context: int) -> float:
        return min(context, self.window) + self.compressed_keys(context)

    def shard(self, split: Split) -> Self:
        heads = divide(self.heads, "attention heads", split.tp, "tp")
        return replace(self, heads=heads, output_groups=divide(self.output_groups, "output groups", split.tp, "tp"))

    def describe(self) -> str:
        reach = f", a key for every {self.tokens_per_key} tokens" if self.tokens_per_key else ""
        chosen = f", top {self.selected} by its own indexer" if self.indexer else ""
        return f"compressed attention: {self.heads} heads of {self.head_dim}, window of {self.window}{reach}{chosen}"


def compressed_kinds(reader: ConfigReader) -> list[str]:
    """The lists may go on to the draft layers."""
    depth, ratios = reader.config.num_hidden_layers, reader.read(CompressedConfig).compress_ratios
    for key in ("indexer_types", "index_topk_pattern", "index_topk_freq"):
        if reader.document.get(key) not in (None, 1):
            reader.note_unused(key, "every layer of compressed sparse attention is priced with its own indexer")
    if listed := reader.read(PatternConfig).layer_types:
        return listed[:depth]
    if ratios is None:
        return [SPARSE if index > 2 and index % 2 else HEAVY for index in range(depth)]
    if unknown := [ratio for ratio in ratios if ratio not in _KIND_OF_RATIO]:
        raise reader.refusal(f"compressed attention with {unknown[0]} in compress_ratios is not modelled")
    return [_KIND_OF_RATIO[ratio] for ratio in ratios[:depth]]


def read_window_only(reader: ConfigReader, _index: int) -> CompressedAttention:
    keys, heads = reader.read(CompressedConfig), reader.config.num_attention_heads
    if keys.num_key_value_heads != 1 or reader.config.attention_bias:
        raise reader.refusal("compressed attention is modelled only with num_key_value_heads 1, and no attention_bias")
    if heads % keys.o_groups:
        raise reader.refusal(f"o_groups ({keys.o_groups}) must divide the {heads} heads")
    if keys.rope_dim > keys.head_dim:
        raise reader.refusal(f"qk_rope_head_dim exceeds head_dim ({keys.head_dim})")
    return CompressedAttention(
        hidden=reader.config.hidden_size,
        heads=heads,
        head_dim=keys.head_dim,
        rope_dim=keys.rope_dim,
        q_rank=keys.q_lora_rank,
        output_groups=keys.o_groups,
        output_rank=keys.o_lora_rank,
        window=keys.sliding_window,
    )


def read_heavily_compressed(reader: ConfigReader, index: int) -> CompressedAttention:
    return replace(read_window_only(reader, index), tokens_per_key=reader.read(CompressedConfig).heavy_ratio)


def read_compressed_sparse(reader: ConfigReader, index: int) -> CompressedAttention:
    indexing = reader.read(IndexConfig)
    return replace(
        read_window_only(reader, index),
        tokens_per_key=reader.read(CompressedConfig).sparse_ratio,
        selected=indexing.index_topk,
        indexer=Indexer(indexing.index_n_heads, indexing.index_head_dim),
    )
