"""Block-sparse attention without its projections. No table times it, so it borrows the kernels of dense GQA."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from ...models.dtypes import ACTIVATION_BYTES, FP32_BYTES
from ...models.layers.block_sparse_attention import BlockSparseAttention
from ..attention import grouped_attention
from ..cost import Cost
from ..device import Device
from ..gemm import elementwise
from .attention import Attention, SoftmaxAttention, new_scores


@dataclass(slots=True)
class BlockScoring(Attention):
    """An attention kernel without values keeps each block's highest score, and a second kernel the best blocks."""

    layer: BlockSparseAttention

    @property
    def is_measured(self) -> bool:
        return False

    @property
    def _scores(self) -> float:
        return self.batch.sequences * new_scores(self.batch) * self.layer.index_heads

    @property
    def flops(self) -> float:
        return 2 * self._scores * self.layer.index_dim

    @property
    def moved_bytes(self) -> float:
        return self.batch.sequences * self.layer.fixed_format_bytes(ceil(self.batch.context))

    def kernels(self, device: Device) -> Sequence[Cost]:
        layer, batch = self.layer, self.batch
        # Keys and values of half the size take as many bytes and products as the keys alone.
        heads = (layer.index_heads, 1, ceil(layer.index_dim / 2))
        tokens = (batch.sequences, batch.new_tokens, batch.past_tokens)
        return (
            grouped_attention(device, *tokens, *heads, self.dtype, decode=batch.decode),
            elementwise(device, 2 * self._scores / layer.block_tokens * FP32_BYTES),
        )


@dataclass(slots=True)
class BlockSparseCoreAttention(SoftmaxAttention):
    layer: BlockSparseAttention

    @property
    def _keys_each(self) -> float:
        return new_scores(self.batch, self.layer.selected) / self.batch.new_tokens

    @property
    def scores(self) -> float:
        return self.batch.tokens * self._keys_each * self.layer.heads

    @property
    def flops(self) -> float:
        return 2 * self.scores * 2 * self.layer.head_dim

    @property
    def moved_bytes(self) -> float:
        keys = min(self.batch.context, self.batch.new_tokens * self._keys_each)
        return self.batch.sequences * self.layer.kv_elements(ceil(keys)) * self.dtype.element_bytes

    def kernels(self, device: Device) -> Sequence[Cost]:
        layer, batch = self.layer, self.batch
        heads = (layer.heads, layer.kv_heads, layer.head_dim)
        if batch.decode:
            # Each token of a draft has its own blocks, so it is a decode of its own.
            return (grouped_attention(device, batch.tokens, 1, self._keys_each - 1, *heads, self.dtype, decode=True),)
        # Each block meets the queries that chose it, which makes as many scores as a window of that size. A query's
        # partial outputs, one for each block, are written and then merged.
        tokens = (batch.sequences, batch.new_tokens, batch.past_tokens)
        partial_outputs = batch.tokens * self._keys_each / layer.block_tokens * layer.heads * layer.head_dim
        return (
            grouped_attention(device, *tokens, *heads, self.dtype, window=layer.selected, decode=False),
            elementwise(device, 2 * partial_outputs * ACTIVATION_BYTES),
        )
