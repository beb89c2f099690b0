"""Latent attention without its projections, and the matmuls that fold its expansion away."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from ...models.layers.latent_attention import LatentAttention
from ..attention import latent_attention
from ..cost import Cost
from ..device import Device
from ..head_matmul import head_matmul
from ..sparse_attention import mean_keys, sparse_attention
from .attention import SoftmaxAttention, new_scores
from .compute import Matmul


@dataclass(slots=True)
class LatentCoreAttention(SoftmaxAttention):
    layer: LatentAttention
    always_gathers: bool = False
    """An indexed layer runs the sparse kernel even on a prompt so short that every key is chosen."""

    @property
    def scores(self) -> float:
        return self.batch.sequences * new_scores(self.batch, self.layer.selected) * self.layer.heads

    @property
    def flops(self) -> float:
        layer, batch = self.layer, self.batch
        # Decode multiplies with the latent itself, and prefill with the keys and values that it expands to.
        key_and_value = 2 * layer.kv_rank if batch.decode else layer.nope_dim + layer.value_dim
        return 2 * self.scores * (key_and_value + layer.rope_dim)

    @property
    def moved_bytes(self) -> float:
        layer, batch = self.layer, self.batch
        keys = layer.selected if layer.selects(batch.context) else ceil(batch.context)
        return batch.sequences * layer.cache_bytes(keys, self.dtype)

    @property
    def gathers(self) -> bool:
        """Decode replays one CUDA graph, so it runs the sparse kernels even while every key is chosen."""
        layer, batch = self.layer, self.batch
        return layer.selected > 0 and (batch.decode or self.always_gathers or layer.selects(batch.context))

    def kernels(self, device: Device) -> Sequence[Cost]:
        layer, batch = self.layer, self.batch
        if self.gathers:
            cost = sparse_attention(
                device, batch.tokens, mean_keys(batch.new_tokens, batch.past_tokens, layer.selected), layer.heads,
                layer.kv_rank + layer.rope_dim, layer.kv_rank, self.dtype, decode=batch.decode, slots=layer.selected,
            )  # fmt: skip
        else:
            cost = latent_attention(
                device, batch.sequences, batch.new_tokens, batch.past_tokens, layer.heads, self.dtype,
                kv_rank=layer.kv_rank, rope_dim=layer.rope_dim, nope_dim=layer.nope_dim, value_dim=layer.value_dim,
                decode=batch.decode,
            )  # fmt: skip
        return (cost,)


@dataclass(slots=True)
class HeadMatmul(Matmul):
    """Its groups are the heads."""

    def kernels(self, device: Device) -> Sequence[Cost]:
        return (head_matmul(device, self.rows, self.inputs, self.outputs, self.dtype, self.groups),)
