"""The kernels of each kind of sublayer, as a fused serving stack runs them.

Quantising a matmul's input is fused into the kernel that produces it.
"""

from collections.abc import Callable, Iterable, Iterator
from math import ceil
from typing import Any

from ..costs.assumed import index, scan
from ..costs.attention import grouped_attention, latent_attention
from ..costs.collectives import all_reduce, collective
from ..costs.device import Cost
from ..costs.expert_exchange import expert_combine, expert_dispatch
from ..costs.experts import experts
from ..costs.gemm import elementwise, gemm
from ..dtypes import ACTIVATION_BYTES, BF16
from ..models.layers import FeedForward, GroupedAttention, LatentAttention, MixtureOfExperts, Recurrent
from .batch import Batch, Load
from .worker import Part, Worker

Priced = Iterator[tuple[str, Cost]]
_PROJECTIONS = "attention_projections"
_FP32_BYTES = 4
_INDEXER_PASSES = ("scale or normalise", "RoPE", "Hadamard rotation", "quantise to FP8")


def branch_kernels(part: Part, worker: Worker, load: Load) -> Priced:
    return _KERNELS[type(part.shard)](part.shard, part, worker, load)


def stream(worker: Worker, elements: float) -> tuple[str, Cost]:
    return "elementwise", elementwise(worker.device, elements * ACTIVATION_BYTES)


def _matmuls(name: str, matrices: Iterable[str], part: Part, worker: Worker, tokens: float) -> Priced:
    for matrix in matrices:
        yield name, gemm(worker.device, tokens, *part.matmuls[matrix])


def _grouped(layer: GroupedAttention, part: Part, worker: Worker, load: Load) -> Priced:
    """The attention kernel's time includes RoPE and the cache write."""
    yield from _matmuls(_PROJECTIONS, part.matmuls, part, worker, load.tokens)
    if layer.qk_norm:
        yield stream(worker, 2 * load.tokens * (layer.heads + layer.kv_heads) * layer.head_dim)
    if layer.qk_norm_spans_heads and worker.layout.tp > 1:
        # A first kernel sums the squares of this GPU's queries and keys, and the group adds them up.
        yield stream(worker, load.tokens * (layer.heads + layer.kv_heads) * layer.head_dim)
        yield "all_reduce", all_reduce(worker.device, 2 * load.tokens * _FP32_BYTES, worker.layout.tp)
    if layer.output_gate:
        yield stream(worker, 3 * load.tokens * layer.heads * layer.head_dim)
    shape = (layer.heads, layer.kv_heads, layer.head_dim, worker.precision.kv)
    for sequences, _, new, past, decode in load.batches:
        pieces, window = 1, layer.window
        if layer.chunked:
            # Each chunk that the new tokens touch is a sequence of its own.
            past, window = past % window, 0
            pieces = 1 if decode else ceil((past + new) / layer.window)
        lengths = (sequences * pieces, new / pieces, past / pieces)
        yield "attention", grouped_attention(worker.device, *lengths, *shape, window=window, decode=decode)


def _latent(layer: LatentAttention, part: Part, worker: Worker, load: Load) -> Priced:
    device, kv_up_dtype = worker.device, part.matmuls["kv_up"][2]
    yield from _matmuls(_PROJECTIONS, ("down", "q_up", "output"), part, worker, load.tokens)
    yield stream(worker, 2 * load.tokens * (layer.q_rank + layer.kv_rank))  # the latents' norms
    if layer.indexer:
        yield from _matmuls(_PROJECTIONS, ("index_query", "index_key"), part, worker, load.tokens)
        for vectors in (layer.indexer.heads, 1):  # the queries, then the key
            for _ in _INDEXER_PASSES:
                yield stream(worker, 2 * load.tokens * vectors * layer.indexer.head_dim)
    for batch in load.batches:
        sequences, _, new, past, absorbed = batch
        selecting = layer.selected and past + new > layer.selected
        # Decode replays one CUDA graph, so it runs the indexer even while every key is chosen.
        if layer.indexer and (selecting or batch.decode):
            yield "indexer", index(device, layer.indexer, sequences, new, past)
        if selecting:
            # Each query gathers its own keys, so it is a decode of its own.
            sequences, new, past, absorbed = batch.tokens, 1, _mean_selected(batch, layer.selected) - 1, True
        if absorbed:
            # The expansion is folded into the query and the output. These small matmuls have no 4-bit kernel.
            dtype = kv_up_dtype if kv_up_dtype.element_bytes >= 1 else BF16
            yield _PROJECTIONS, gemm(device, batch.tokens, layer.nope_dim, layer.kv_rank, dtype, layer.heads)
            yield _PROJECTIONS, gemm(device, batch.tokens, layer.kv_rank, layer.value_dim, dtype, layer.heads)
        else:
            # The whole context's latents are expanded into keys and values for each head.
            yield from _matmuls(_PROJECTIONS, ("kv_up",), part, worker, sequences * (past + new))
        yield "attention", latent_attention(
            device, sequences, new, past, layer.heads, worker.precision.kv, kv_rank=layer.kv_rank,
            rope_dim=layer.rope_dim, nope_dim=layer.nope_dim, value_dim=layer.value_dim, decode=absorbed,
        )  # fmt: skip


def _mean_selected(batch: Batch, selected: int) -> float:
    """Early queries have fewer keys than the indexer may choose."""
    early = min(batch.new_tokens, max(selected - batch.past_tokens, 0))
    return selected - early * (early - 1) / 2 / batch.new_tokens


def _recurrent(layer: Recurrent, part: Part, worker: Worker, load: Load) -> Priced:
    yield from _matmuls(_PROJECTIONS, part.matmuls, part, worker, load.tokens)
    yield stream(worker, 2 * load.tokens * layer.conv_channels)  # the convolution
    for batch in load.batches:
        yield "scan", scan(worker.device, layer, batch.sequences, batch.new_tokens, decode=batch.decode)
    yield stream(worker, 3 * load.tokens * layer.heads * layer.head_dim)  # the gated norm


def _feed_forward(layer: FeedForward, part: Part, worker: Worker, load: Load) -> Priced:
    yield from _matmuls("feed_forward", part.matmuls, part, worker, load.tokens)
    yield stream(worker, (2 + layer.gated) * load.tokens * layer.width)


def _mixture(layer: MixtureOfExperts, part: Part, worker: Worker, load: Load) -> Priced:
    """The experts' time includes the top-k, the activation and the weighted sum."""
    device, layout, dtype = worker.device, worker.layout, part.expert_dtype
    hidden, per_token, gpus = layer.expert_hidden, layer.experts_per_token, layout.stage_gpus
    yield "router", gemm(device, load.tokens, layer.hidden, layer.experts, BF16)
    if layer.latent:
        yield from _matmuls("feed_forward", ("to_latent", "from_latent"), part, worker, load.tokens)
    if layer.shared_width:
        # On a second stream, whose fixed costs hide behind the routed experts.
        busy_s, bound, _ = gemm(device, load.tokens, *part.matmuls["up"])
        busy_s += gemm(device, load.tokens, *part.matmuls["down"]).busy_s
        busy_s += stream(worker, (2 + layer.gated) * load.tokens * layer.shared_width)[1].busy_s
        yield "shared_experts", Cost(busy_s, bound)
    shape = (hidden, layer.width, layer.experts, per_token, layout.ep)
    yield "experts", experts(device, load.all_tokens, *shape, dtype, gated=layer.gated)

    # Without attention DP every GPU already has every token, and the branch's all-reduce combines.
    if layout.attn_dp == 1:
        return
    tokens = load.tokens / layout.tp
    if layout.moe_tp == 1:
        yield "expert_dispatch", expert_dispatch(device, tokens, hidden, per_token, gpus, dtype)
        yield "expert_combine", expert_combine(device, tokens, hidden, per_token, gpus)
    else:  # sliced experts need every token on every GPU
        yield "expert_dispatch", collective(device, "all_gather", tokens * gpus * hidden * dtype.input_bytes, gpus)
        yield "expert_combine", collective(device, "reduce_scatter", tokens * gpus * hidden * ACTIVATION_BYTES, gpus)


_KERNELS: dict[type, Callable[[Any, Part, Worker, Load], Priced]] = {
    GroupedAttention: _grouped,
    LatentAttention: _latent,
    Recurrent: _recurrent,
    FeedForward: _feed_forward,
    MixtureOfExperts: _mixture,
}
