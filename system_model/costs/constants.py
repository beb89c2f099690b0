"""Every number of the rack model that comes from neither the RTL, a system file nor a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """All are round assumptions. None is fitted to a measurement."""

    kernel_launch_s: float = 2.5e-6
    """What a kernel in a CUDA graph costs before it does any work."""
    prefill_chunk_tokens: int = 8192
    usable_memory_share: float = 0.9
    activation_buffers: int = 16
    """Live BF16 tensors of tokens x hidden size at a step's peak."""
