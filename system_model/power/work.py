"""What a forward pass asks of a GPU's parts, which is what they spend energy on."""

from math import ceil
from typing import NamedTuple

from ..dtypes import ACTIVATION_BYTES, BF16
from ..inference.batch import Batch
from ..inference.worker import Worker
from ..models.layers import LatentAttention, MixtureOfExperts, Sublayer
from ..training.flops import mixing_macs


class Work(NamedTuple):
    """The seconds that each part of the mean GPU would take at its peak rate."""

    tensor_s: float
    memory_s: float
    links_s: float


def pass_work(worker: Worker, *batches: Batch, passes: float = 1) -> Work:
    device, layout, kv, hidden = worker.device, worker.layout, worker.precision.kv, worker.model.hidden
    all_tokens = sum(batch.all_sequences * batch.new_tokens for batch in batches)
    tokens, peaks = all_tokens / layout.attn_dp, device.peak_flops
    tensor_s, moved_bytes, sent_bytes = 0.0, worker.vocabulary_shard * hidden * BF16.element_bytes, 0.0
    for layer, repeats, matmuls, dtype in worker.parts:
        products = [(tokens, 1.0, *matmul) for matmul in matmuls.values()]
        sent_bytes += repeats * 2 * tokens * hidden * ACTIVATION_BYTES * (1 - 1 / layout.tp)
        if isinstance(layer, MixtureOfExperts):
            rows = all_tokens * layer.experts_per_token / layout.ep
            touched = layer.resident_experts * (1 - (1 - layer.experts_per_token / layer.experts) ** all_tokens)
            products.append((rows, touched, layer.expert_hidden, (2 + layer.gated) * layer.width, dtype))
            if layout.attn_dp > 1:
                sent_bytes += repeats * rows * layer.expert_hidden * (dtype.input_bytes + ACTIVATION_BYTES)
        for rows, matrices, inputs, outputs, weights in products:
            tensor_s += repeats * 2 * rows * inputs * outputs / peaks[weights.mode]
            moved_bytes += repeats * matrices * inputs * outputs * weights.element_bytes
            moved_bytes += repeats * rows * (inputs + outputs) * ACTIVATION_BYTES
        for batch in batches:
            sequences, context = batch.all_sequences / layout.attn_dp, batch.past_tokens + batch.new_tokens
            tensor_s += repeats * 2 * sequences * _attention_macs(layer, batch) / peaks[kv.mode]
            read = min(context, getattr(layer, "selected", 0) or context)
            moved_bytes += repeats * sequences * layer.cache_bytes(ceil(read), kv)
    link = device.nvlink if device.domain_gpus > 1 else device.network
    seconds = (tensor_s, moved_bytes / device.peak_memory_bytes_per_s, sent_bytes / link.bytes_per_s)
    return Work(*(each * passes / layout.pp for each in seconds))


def _attention_macs(layer: Sublayer, batch: Batch) -> float:
    past, context = batch.past_tokens, batch.past_tokens + batch.new_tokens
    macs = context * mixing_macs(layer, context) - (past * mixing_macs(layer, past) if past else 0)
    if batch.decode and isinstance(layer, LatentAttention):  # it multiplies with the latent itself
        return macs * (2 * layer.kv_rank + layer.rope_dim) / (layer.nope_dim + layer.rope_dim + layer.value_dim)
    return macs
