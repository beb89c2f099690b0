"""Attention whose heads share keys and values in groups."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from pydantic import AliasChoices, Field

from ..config import ConfigKeys, PatternConfig, Size
from ..reader import ConfigReader
from ..sublayer import Matrix, Split, Sublayer, divide, divide_or_copy


class GroupedConfig(ConfigKeys):
    num_key_value_heads: Size | None
    head_dim: Size | None = Field(default=None, validation_alias=AliasChoices("head_dim", "attention_head_dim"))
    use_qk_norm: bool = True
    attn_output_gate: bool = False
    global_head_dim: Size | None = None
    num_global_key_value_heads: Size | None = None
    attention_k_eq_v: bool = False


@dataclass(frozen=True)
class GroupedAttention(Sublayer):
    """GQA, with MHA and MQA as its two ends."""

    checkpoint_modules = ("self_attn", "mixer")
    checkpoint_names: ClassVar = {"qkv": ("q_proj", "qkv_proj"), "output": ("o_proj",)}
    fused_names: ClassVar = {"qkv": (("k_proj", "qkv_proj"), ("v_proj", "qkv_proj"))}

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
    own_value_dim: int | None = None

    @property
    def value_dim(self) -> int:
        return self.own_value_dim or self.head_dim

    def matrices(self) -> dict[str, Matrix]:
        query_heads = 2 * self.heads if self.output_gate else self.heads
        values = 0 if self.values_from_keys else self.kv_heads * self.value_dim
        return {
            "qkv": Matrix(self.hidden, (query_heads + self.kv_heads) * self.head_dim + values),
            "output": Matrix(self.heads * self.value_dim, self.hidden),
        }

    def checkpoint_parts(self, experts: Collection[int]) -> dict[str, list[list[str]]]:
        parts = super().checkpoint_parts(experts)
        return parts | {"qkv": parts["qkv"][:2]} if self.values_from_keys else parts

    def unfused_matrices(self) -> Iterator[tuple[str, Matrix]]:
        yield "output", self.matrices()["output"]
        for outputs in (self.heads * self.head_dim, self.kv_heads * self.head_dim, self.kv_heads * self.value_dim):
            yield "qkv", Matrix(self.hidden, outputs)

    def kv_elements(self, context: int) -> int:
        return min(context, self.window or context) * self.kv_heads * (self.head_dim + self.value_dim)

    def shard(self, split: Split) -> Self:
        heads = divide(self.heads, "attention heads", split.tp, "tp")
        return replace(self, heads=heads, kv_heads=divide_or_copy(self.kv_heads, "KV heads", split.tp))

    def describe(self) -> str:
        reach = f", {'chunks' if self.chunked else 'window'} of {self.window}" if self.window else ""
        values = f" with values of {self.value_dim}" if self.value_dim != self.head_dim else ""
        return f"GQA: {self.heads} heads of {self.head_dim}{values}, {self.kv_heads} KV heads{reach}"


def read_full_attention(reader: ConfigReader, _index: int) -> GroupedAttention:
    """A layer that sees the whole context may have heads of its own shape."""
    keys = reader.read(GroupedConfig)
    own = {
        "head_dim": keys.global_head_dim,
        "num_key_value_heads": keys.attention_k_eq_v and keys.num_global_key_value_heads,
    }
    layer = _read_heads(reader, keys.model_copy(update={key: size for key, size in own.items() if size}))
    return replace(layer, values_from_keys=keys.attention_k_eq_v)


def read_sliding_attention(reader: ConfigReader, _index: int) -> GroupedAttention:
    if not (window := reader.read(PatternConfig).sliding_window):
        raise reader.refusal("sliding_attention needs sliding_window")
    return _read_windowed(reader, window, chunked=False)


def read_chunked_attention(reader: ConfigReader, _index: int) -> GroupedAttention:
    if not (window := reader.read(PatternConfig).attention_chunk_size):
        raise reader.refusal("chunked_attention needs attention_chunk_size")
    return _read_windowed(reader, window, chunked=True)


def _read_windowed(reader: ConfigReader, window: int, *, chunked: bool) -> GroupedAttention:
    layer, max_context = _read_heads(reader, reader.read(GroupedConfig)), reader.config.max_position_embeddings
    if max_context and window >= max_context:
        return layer
    return replace(layer, window=window, chunked=chunked)


def _read_heads(reader: ConfigReader, keys: GroupedConfig) -> GroupedAttention:
    family, config = reader.family, reader.config
    hidden, heads = config.hidden_size, config.num_attention_heads
    kv_heads = keys.num_key_value_heads or heads
    if heads % kv_heads:
        raise reader.refusal(f"num_key_value_heads ({kv_heads}) must divide the {heads} heads")
    if keys.head_dim is None and hidden % heads:
        raise reader.refusal(f"{heads} heads don't divide hidden_size ({hidden}), so give head_dim")
    head_dim = keys.head_dim or hidden // heads
    qk_norm = family.qk_norm if keys.use_qk_norm else None

    small_params = reader.post_norm_params + {None: 0, "per_head": 2, "per_layer": heads + kv_heads}[qk_norm] * head_dim
    if family.qkv_bias or config.attention_bias:
        small_params += (heads + 2 * kv_heads) * head_dim
    if config.attention_bias and family.output_bias:
        small_params += hidden
    if family.sinks:
        small_params += heads
    return GroupedAttention(
        hidden,
        heads,
        kv_heads,
        head_dim,
        output_gate=keys.attn_output_gate,
        qk_norm=qk_norm is not None,
        qk_norm_spans_heads=qk_norm == "per_layer",
        small_params=small_params,
    )
