"""MiniMax M3's attention: GQA in which each query reads only the blocks of tokens that an indexer chooses."""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

from ..config import ConfigKeys, Count, PatternConfig, PerLayer, Size, nested_key
from ..dtypes import BF16
from ..reader import ConfigReader
from ..sublayer import Matrix, Split, divide_or_copy
from .grouped_attention import GroupedAttention, read_full_attention

BLOCK_SPARSE = "indexed_attention"
_TABLE = "sparse_attention_config"


class BlockSparseConfig(ConfigKeys):
    sparse_attention_config: dict[str, Any] | None = None
    attention_output_gate: bool = False
    use_sparse_attention: bool = nested_key(_TABLE, "use_sparse_attention", default=True)
    index_heads: Size = nested_key(_TABLE, "sparse_num_index_heads", "index_n_heads", default=4)
    index_dim: Size = nested_key(_TABLE, "sparse_index_dim", "index_head_dim", default=128)
    block_tokens: Size = nested_key(_TABLE, "sparse_block_size", "index_block_size", default=128)
    blocks: Size = nested_key(_TABLE, "sparse_topk_blocks", "index_topk_blocks", default=16)
    is_sparse: PerLayer[Count] | None = nested_key(_TABLE, "sparse_attention_freq", default=None)
    has_no_index_values: PerLayer[Count] | None = nested_key(_TABLE, "sparse_disable_index_value", default=None)


@dataclass(frozen=True, kw_only=True)
class BlockSparseAttention(GroupedAttention):
    """Each index head chooses for one group of queries. They share one index key, which every GPU holds."""

    index_heads: int
    index_dim: int
    block_tokens: int
    blocks: int
    """The most blocks that a query reads, with its own."""

    @property
    def selected(self) -> int:
        return self.blocks * self.block_tokens

    def matrices(self) -> dict[str, Matrix]:
        """Engines fuse the indexer's projections with the others."""
        matrices = super().matrices()
        index_outputs = (self.index_heads + 1) * self.index_dim
        return matrices | {"qkv": Matrix(self.hidden, matrices["qkv"].outputs + index_outputs)}

    def unquantised_params(self) -> int:
        return super().unquantised_params() + 2 * self.index_dim

    def fixed_format_bytes(self, context: int) -> int:
        return context * self.index_dim * round(BF16.element_bytes)

    def shard(self, split: Split) -> Self:
        return replace(super().shard(split), index_heads=divide_or_copy(self.index_heads, "index heads", split.tp))

    def describe(self) -> str:
        return f"{super().describe()}, top {self.blocks} blocks of {self.block_tokens} by its own indexer"


def block_sparse_kinds(reader: ConfigReader) -> list[str]:
    keys, depth = reader.read(BlockSparseConfig), reader.config.num_hidden_layers
    if keys.attention_output_gate:
        raise reader.refusal("attention_output_gate is not modelled in this family")
    is_sparse = keys.is_sparse[:depth] if keys.is_sparse and keys.use_sparse_attention else [0] * depth
    return reader.read(PatternConfig).layer_types or [BLOCK_SPARSE if each else "full_attention" for each in is_sparse]


def read_block_sparse_attention(reader: ConfigReader, index: int) -> BlockSparseAttention:
    keys, dense = reader.read(BlockSparseConfig), read_full_attention(reader, index)
    if (keys.has_no_index_values or [])[index : index + 1] == [0]:
        raise reader.refusal("an indexer with values of its own (sparse_disable_index_value) is not modelled")
    return BlockSparseAttention(
        **{each.name: getattr(dense, each.name) for each in fields(dense)},
        index_heads=keys.index_heads,
        index_dim=keys.index_dim,
        block_tokens=keys.block_tokens,
        blocks=keys.blocks,
    )
