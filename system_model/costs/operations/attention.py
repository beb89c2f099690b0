"""Operations that mix a sequence's tokens: attention without its projections, scans, and the indexer."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from ...constants.assumed_kernels import INDEXER_SCORE_PASSES
from ...models.dtypes import FP32_BYTES, Dtype
from ...models.layers.grouped_attention import GroupedAttention
from ...models.layers.latent_attention import Indexer, LatentAttention
from ...models.layers.recurrent import Recurrent
from ...workloads.batch import Batch
from ..attention import grouped_attention, latent_attention
from ..cost import Cost
from ..device import Device
from ..unmeasured import indexer, scan
from .base import Operation


@dataclass(slots=True)
class Attention(Operation):
    """A subclass adds its layer, its FLOPs, its bytes and its kernels."""

    kind = "attention"

    name: str
    batch: Batch
    dtype: Dtype
    """The KV cache's format, in which the kernels also multiply."""

    @property
    def entry(self) -> str:
        return self.name


@dataclass(slots=True)
class GroupedCoreAttention(Attention):
    """Its kernel includes RoPE and the cache write."""

    layer: GroupedAttention

    @property
    def flops(self) -> float:
        layer, batch = self.layer, self.batch
        scores = self._scores(batch.context) - self._scores(batch.past_tokens)
        return 2 * batch.sequences * scores * layer.heads * 2 * layer.head_dim

    def _scores(self, tokens: float) -> float:
        window = self.layer.window
        if self.layer.chunked and tokens > window:
            return tokens / window * causal_scores(window)
        return causal_scores(tokens, window)

    @property
    def moved_bytes(self) -> float:
        return self.batch.sequences * self.layer.cache_bytes(ceil(self.batch.context), self.dtype)

    def kernels(self, device: Device) -> Sequence[Cost]:
        layer, batch = self.layer, self.batch
        sequences, new, past, window = batch.sequences, batch.new_tokens, batch.past_tokens, layer.window
        if layer.chunked:
            if batch.decode:
                past %= window
            elif past + new > window:
                # Each whole chunk is a sequence of its own, and a part of one lies at its mean place.
                pieces = max(new / window, 1)
                sequences, new, past = sequences * pieces, new / pieces, (window - new / pieces) / 2
            window = 0
        heads = (layer.heads, layer.kv_heads, layer.head_dim)
        return (
            grouped_attention(device, sequences, new, past, *heads, self.dtype, window=window, decode=batch.decode),
        )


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


@dataclass(slots=True)
class IndexScoring(Attention):
    """Scores every earlier token for each new one, and keeps the best."""

    is_measured = False

    indexer: Indexer

    @property
    def _scores(self) -> float:
        batch = self.batch
        return batch.tokens * (batch.past_tokens + (batch.new_tokens + 1) / 2)

    @property
    def flops(self) -> float:
        return 2 * self._scores * self.indexer.heads * self.indexer.head_dim

    @property
    def moved_bytes(self) -> float:
        key_bytes = self.batch.sequences * self.batch.context * self.indexer.key_bytes
        return key_bytes + INDEXER_SCORE_PASSES * self._scores * FP32_BYTES

    def kernels(self, device: Device) -> Sequence[Cost]:
        return (indexer(device, self.flops, self.moved_bytes),)


@dataclass(slots=True)
class Scan(Attention):
    """Each token updates the state and reads it out."""

    is_measured = False

    layer: Recurrent

    @property
    def flops(self) -> float:
        return 2 * self.batch.tokens * 2 * self.layer.state_elements

    @property
    def moved_bytes(self) -> float:
        return self.batch.sequences * self.layer.cache_bytes(ceil(self.batch.context), self.dtype)

    def kernels(self, device: Device) -> Sequence[Cost]:
        return (scan(device, self.layer, self.batch.sequences, self.batch.new_tokens, decode=self.batch.decode),)


def causal_scores(tokens: float, most_keys: float = 0) -> float:
    """The query-key pairs among a sequence's first `tokens`, if a query sees at most `most_keys`; 0 is no limit."""
    keys = min(tokens, most_keys or tokens)
    return tokens * keys - keys * (keys - 1) / 2
