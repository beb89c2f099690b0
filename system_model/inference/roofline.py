"""The least time that a decode step's weight matmuls can take, by the names that `step` gives them.

The kernel tables time one library's general kernels. Engines bring their own for decode's few rows, which
come nearer to this.
"""

from ..costs.routing import expert_load
from ..dtypes import Dtype
from ..models.layers import FeedForward, MixtureOfExperts
from .batch import Batch
from .worker import Part, Worker

# Real tokens choose their experts independently, from popularities that are taken as gamma-distributed
# with this shape. An infinite one would be uniform routing.
_POPULARITY_SHAPE = 2


def add_rooflines(seconds: dict[str, float], worker: Worker, parts: list[Part], batch: Batch, times: int = 1) -> None:
    device, tokens = worker.device, batch.tokens

    def add(name: str, read: float, multiplied: float, dtype: Dtype) -> None:
        memory_s = read * dtype.element_bytes / device.peak_memory_bytes_per_s
        seconds[name] = seconds.get(name, 0) + times * max(memory_s, 2 * multiplied / device.peak_flops[dtype.mode])

    for layer, repeats, matmuls, expert_dtype in parts:
        name = "feed_forward" if isinstance(layer, FeedForward) else "attention_projections"
        if isinstance(layer, MixtureOfExperts):
            name, ep = "shared_experts", worker.layout.ep
            all_tokens, resident = batch.all_sequences * batch.new_tokens, -(-layer.experts // ep)
            rows = expert_load(all_tokens, layer.experts, layer.experts_per_token, ep, balanced=False)[1]
            idle_share = (1 + rows / resident / _POPULARITY_SHAPE) ** -_POPULARITY_SHAPE
            touched = max(resident * (1 - idle_share), rows / all_tokens)
            weights = repeats * (2 + layer.gated) * layer.expert_hidden * layer.width
            add("experts", touched * weights, rows * weights, expert_dtype)
        for matrix, (inputs, outputs, dtype) in matmuls.items():
            weights = repeats * inputs * outputs
            add("feed_forward" if matrix.endswith("_latent") else name, weights, tokens * weights, dtype)
