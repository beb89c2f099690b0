"""The convolution and the scan of a recurrent layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from ...models.dtypes import ACTIVATION_BYTES
from ...models.layers.recurrent import Recurrent
from ...workloads.batch import Batch
from ..cost import Cost
from ..device import Device
from ..recurrent import GATED_DELTA, KIMI_DELTA, MAMBA, ScanShape, convolution, scan
from .attention import Attention
from .base import Streaming


@dataclass(slots=True)
class Convolution(Streaming):
    """It mixes each channel's last few tokens."""

    name: str
    batch: Batch
    layer: Recurrent

    @property
    def moved_bytes(self) -> float:
        return 2 * self.batch.tokens * self.layer.conv_channels * ACTIVATION_BYTES

    def kernels(self, device: Device) -> Sequence[Cost]:
        layer, batch = self.layer, self.batch
        shape = (layer.conv_channels, layer.conv_taps)
        return (convolution(device, batch.sequences, batch.new_tokens, *shape, decode=batch.decode),)


@dataclass(slots=True)
class Scan(Attention):
    """Each token updates the state and reads it out."""

    layer: Recurrent

    @property
    def is_measured(self) -> bool:
        return self.layer.delta_rule

    @property
    def flops(self) -> float:
        return 2 * self.batch.tokens * 2 * self.layer.state_elements

    @property
    def moved_bytes(self) -> float:
        return self.batch.sequences * self.layer.cache_bytes(ceil(self.batch.context), self.dtype)

    def kernels(self, device: Device) -> Sequence[Cost]:
        layer, batch = self.layer, self.batch
        rule = KIMI_DELTA if layer.channel_decay else GATED_DELTA if layer.delta_rule else MAMBA
        shape = ScanShape(rule, layer.heads, layer.head_dim, layer.groups, layer.state_dim, layer.state_element_bytes)
        return (scan(device, batch.sequences, batch.new_tokens, shape, decode=batch.decode),)
