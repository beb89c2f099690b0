"""Every number of the rack model that comes from neither the RTL, a system file nor a model."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constants:
    """All are round assumptions. None is fitted to a measurement."""

    gemm_efficiency: float = 0.7
    """The share of the tensor peak that a large GEMM reaches."""
    attention_efficiency: float = 0.5
    """The share of its slowest unit's peak that attention reaches, be that the tensor core or another."""
    memory_efficiency: float = 0.8
    tile_rows: int = 16
    """A matmul's rows and columns are padded to whole tiles."""
    tile_columns: int = 64
    sm_tile_side: int = 128
    """An SM computes a square of this many rows and columns of a matmul at a time."""
    kernel_launch_s: float = 2.5e-6
    """What a kernel in a CUDA graph costs before it does any work."""
    host_step_s: float = 200e-6
    """Scheduling and sampling that the GPU's work doesn't hide."""
    prefill_chunk_tokens: int = 8192
    usable_memory_share: float = 0.9
    activation_buffers: int = 16
    """Live BF16 tensors of tokens x hidden size at a step's peak."""
