"""Compressed attention without its projections."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...models.layers.compressed_attention import CompressedAttention
from ..cost import Cost
from ..device import Device
from ..sparse_attention import sparse_attention
from .attention import SoftmaxAttention, new_scores


@dataclass(slots=True)
class CompressedCoreAttention(SoftmaxAttention):
    """One kernel gathers each query's window and its compressed keys, whether or not an indexer chose those."""

    layer: CompressedAttention

    @property
    def _keys_each(self) -> float:
        layer, batch = self.layer, self.batch
        compressed = layer.compressed_keys(new_scores(batch, layer.selected * layer.tokens_per_key))
        return (new_scores(batch, layer.window) + compressed) / batch.new_tokens

    @property
    def scores(self) -> float:
        return self.batch.tokens * self._keys_each * self.layer.heads

    @property
    def flops(self) -> float:
        return 2 * self.scores * 2 * self.layer.head_dim

    @property
    def moved_bytes(self) -> float:
        layer, batch = self.layer, self.batch
        recent = min(batch.context, layer.window - 1 + batch.new_tokens)
        keys = min(recent + layer.compressed_keys(batch.context), batch.new_tokens * self._keys_each)
        return batch.sequences * keys * layer.key_bytes(self.dtype)

    def kernels(self, device: Device) -> Sequence[Cost]:
        layer, batch = self.layer, self.batch
        heads = (layer.heads, layer.head_dim, layer.head_dim)
        return (sparse_attention(device, batch.tokens, self._keys_each, *heads, self.dtype, decode=batch.decode),)
