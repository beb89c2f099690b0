"""What the operations that mix a sequence's tokens share, and grouped attention without its projections."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from ...models.dtypes import Dtype
from ...models.layers.grouped_attention import GroupedAttention
from ...workloads.batch import Batch
from ..attention import grouped_attention
from ..cost import Cost
from ..device import Device
from ..energy import Work, attention_work, product_work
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

    def work(self, device: Device) -> Work:
        return product_work(device, self.dtype, self.flops / 2, self.moved_bytes)


@dataclass(slots=True)
class SoftmaxAttention(Attention):
    @property
    @abstractmethod
    def scores(self) -> float:
        """The query-key pairs of all its heads."""

    def work(self, device: Device) -> Work:
        return attention_work(device, self.dtype, self.flops / 2, self.moved_bytes, self.scores)


@dataclass(slots=True)
class GroupedCoreAttention(SoftmaxAttention):
    """Its kernel includes RoPE and the cache write."""

    layer: GroupedAttention

    @property
    def scores(self) -> float:
        batch = self.batch
        return batch.sequences * (self._scores(batch.context) - self._scores(batch.past_tokens)) * self.layer.heads

    @property
    def flops(self) -> float:
        return 2 * self.scores * (self.layer.head_dim + self.layer.value_dim)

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
        # Keys and values of their mean size take as many bytes and products.
        heads = (layer.heads, layer.kv_heads, (layer.head_dim + layer.value_dim) // 2)
        return (
            grouped_attention(device, sequences, new, past, *heads, self.dtype, window=window, decode=batch.decode),
        )


def new_scores(batch: Batch, most_keys: float = 0) -> float:
    """The query-key pairs of one sequence's new tokens."""
    return causal_scores(batch.context, most_keys) - causal_scores(batch.past_tokens, most_keys)


def causal_scores(tokens: float, most_keys: float = 0) -> float:
    """The query-key pairs among a sequence's first `tokens`, if a query sees at most `most_keys`; 0 is no limit."""
    keys = min(tokens, most_keys or tokens)
    return tokens * keys - keys * (keys - 1) / 2
