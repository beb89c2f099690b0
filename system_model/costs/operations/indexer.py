"""Choosing the keys that sparse attention reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...constants.assumed_kernels import TOP_K_PASSES
from ...models.dtypes import FP8, FP32_BYTES
from ...models.layers.latent_attention import Indexer
from ..cost import Cost
from ..device import Device
from ..energy import Work, product_work
from ..indexer import index_scores, top_k
from .attention import Attention


@dataclass(slots=True)
class IndexScoring(Attention):
    """Scores every earlier token for each new one, and keeps the best."""

    indexer: Indexer
    tokens_per_key: int = 1
    """Compressed attention keeps one key for this many tokens."""
    chosen: int = 2048
    """The keys that it keeps for each query."""

    @property
    def _scores(self) -> float:
        batch = self.batch
        return batch.tokens * (batch.past_tokens + (batch.new_tokens + 1) / 2) / self.tokens_per_key

    @property
    def flops(self) -> float:
        return 2 * self._scores * self.indexer.heads * self.indexer.head_dim

    @property
    def moved_bytes(self) -> float:
        key_bytes = self.batch.sequences * self.batch.context / self.tokens_per_key * self.indexer.key_bytes
        return key_bytes + (1 + TOP_K_PASSES) * self._scores * FP32_BYTES

    def work(self, device: Device) -> Work:
        return product_work(device, FP8, self.flops / 2, self.moved_bytes)

    def kernels(self, device: Device) -> Sequence[Cost]:
        batch = self.batch
        step = (batch.sequences, batch.new_tokens, batch.past_tokens)
        return (
            index_scores(device, *step, self.indexer, self.tokens_per_key, decode=batch.decode),
            top_k(device, *step, self.chosen, self.tokens_per_key, decode=batch.decode),
        )
