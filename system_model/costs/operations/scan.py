"""The scan of a recurrent layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from ...models.layers.recurrent import Recurrent
from ..cost import Cost
from ..device import Device
from ..unmeasured import scan
from .attention import Attention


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
