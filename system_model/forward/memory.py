"""How a serving engine divides a GPU's memory."""

from typing import NamedTuple

from ..constants import engine_defaults as defaults
from ..costs.device import Device

_GIB = 2**30


class Memory(NamedTuple):
    """Bytes on one GPU."""

    weights: float
    kv_cache: float
    activations: float
    reserve: float
    """What the driver, communication buffers and CUDA graphs take."""


def fill_memory(device: Device, worker_gpus: int, weights: float, activations: float) -> Memory:
    """The memory with as large a cache as the engine would make. That is negative if the rest doesn't fit."""
    settings, total = device.settings, device.memory_bytes
    alone_gib, grouped_gib = defaults.RESERVE_GIB[settings.engine]
    reserve = _GIB * (grouped_gib if worker_gpus > 1 else alone_gib)
    if settings.memory_reserve_gb is not None:
        reserve = 1e9 * settings.memory_reserve_gb
    free, share = total - weights - activations - reserve, settings.memory_utilization

    if settings.engine == "sglang":
        # Its share holds no activations, which must fit in the rest.
        is_large = total >= defaults.SGLANG_LARGE_GPU_GIB * _GIB
        headroom = _GIB * (defaults.SGLANG_LARGE_HEADROOM_GIB if is_large else defaults.SGLANG_HEADROOM_GIB)
        cache = min((share * total if share else total - headroom) - weights - reserve, free)
    elif settings.engine == "trtllm" and share is None:
        cache = min(defaults.TRTLLM_FREE_MEMORY_SHARE * free, free)
    else:
        cache = free - (1 - (share or defaults.VLLM_MEMORY_SHARE)) * total
    return Memory(weights, cache, activations, reserve)
