"""Choosing the keys that sparse attention reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...constants.assumed_kernels import INDEXER_SCORE_PASSES
from ...models.dtypes import FP32_BYTES
from ...models.layers.latent_attention import Indexer
from ..cost import Cost
from ..device import Device
from ..unmeasured import indexer
from .attention import Attention


@dataclass(slots=True)
class IndexScoring(Attention):
    """Scores every earlier token for each new one, and keeps the best."""

    is_measured = False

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
        return key_bytes + INDEXER_SCORE_PASSES * self._scores * FP32_BYTES

    def kernels(self, device: Device) -> Sequence[Cost]:
        return (indexer(device, self.flops, self.moved_bytes),)
