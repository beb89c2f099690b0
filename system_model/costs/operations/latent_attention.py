"""Latent attention without its projections."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from ...models.layers.latent_attention import LatentAttention
from ..attention import latent_attention
from ..cost import Cost
from ..device import Device
from .attention import Attention, causal_scores


@dataclass(slots=True)
class LatentCoreAttention(Attention):
    layer: LatentAttention

    @property
    def flops(self) -> float:
        layer, batch = self.layer, self.batch
        scores = causal_scores(batch.context, layer.selected) - causal_scores(batch.past_tokens, layer.selected)
        # Decode multiplies with the latent itself, and prefill with the keys and values that it expands to.
        key_and_value = 2 * layer.kv_rank if batch.decode else layer.nope_dim + layer.value_dim
        return 2 * batch.sequences * scores * layer.heads * (key_and_value + layer.rope_dim)

    @property
    def moved_bytes(self) -> float:
        layer, batch = self.layer, self.batch
        keys = layer.selected if layer.selects(batch.context) else ceil(batch.context)
        return batch.sequences * layer.cache_bytes(keys, self.dtype)

    def kernels(self, device: Device) -> Sequence[Cost]:
        layer, batch = self.layer, self.batch
        sequences, new, past, absorbed = batch.sequences, batch.new_tokens, batch.past_tokens, batch.decode
        if layer.selects(past + new):
            # Each query gathers its own keys, so it is a decode of its own. Early ones have fewer to choose from.
            early = min(new, max(layer.selected - past, 0))
            mean_keys = layer.selected - early * (early - 1) / 2 / new
            sequences, new, past, absorbed = batch.tokens, 1, mean_keys - 1, True
        cost = latent_attention(
            device, sequences, new, past, layer.heads, self.dtype, kv_rank=layer.kv_rank,
            rope_dim=layer.rope_dim, nope_dim=layer.nope_dim, value_dim=layer.value_dim, decode=absorbed,
        )  # fmt: skip
        return (cost,)
