"""Each type of layer as a list of operations. Time, energy and training all read these lists.

They are a fused serving stack's operations, in the order in which they run. Quantising a matmul's input is part of the
kernel that produces it.
"""

from collections.abc import Callable, Iterator
from typing import Any

from ..costs.operations.attention import GroupedCoreAttention, IndexScoring, LatentCoreAttention, Scan
from ..costs.operations.base import Operation
from ..costs.operations.collectives import AllReduce, ExpertExchange
from ..costs.operations.compute import Elementwise, Experts, Matmul, SideStream
from ..models.dtypes import BF16, FP32_BYTES
from ..models.layers.experts import MixtureOfExperts
from ..models.layers.feed_forward import FeedForward
from ..models.layers.grouped_attention import GroupedAttention
from ..models.layers.latent_attention import LatentAttention
from ..models.layers.recurrent import Recurrent
from ..models.sublayer import Sublayer
from ..workloads.batch import Load
from .shard import Shard

Operations = Iterator[Operation]

_PROJECTIONS = "attention_projections"
_INDEXER_PASSES = ("index_scaling", "index_rope", "index_hadamard", "index_quantising")


def layer_operations(shard: Shard, load: Load) -> Operations:
    """One residual branch, without the norm and the all-reduce that every branch ends with."""
    layer_type = type(shard.layer)
    if layer_type not in OPERATIONS:
        raise NotImplementedError(f"the layer type {layer_type.__name__} has no operations in {__name__}")
    return OPERATIONS[layer_type](shard.layer, shard, load)


def _grouped_attention(layer: GroupedAttention, shard: Shard, load: Load) -> Operations:
    *projections, output = shard.matmuls(_PROJECTIONS, load.tokens)
    yield from projections
    queries_and_keys = load.tokens * (layer.heads + layer.kv_heads) * layer.head_dim
    if layer.qk_norm_spans_heads and shard.split.tp > 1:
        # A first kernel sums the squares of this GPU's queries and keys, and the group adds them up.
        yield Elementwise("qk_squares", queries_and_keys)
        yield AllReduce("qk_sums", 2 * load.tokens * FP32_BYTES, shard.split.tp)
    if layer.qk_norm:
        yield Elementwise("qk_norm", 2 * queries_and_keys)
    for batch in load.batches:
        yield GroupedCoreAttention("attention", batch, shard.kv_dtype, layer)
    if layer.output_gate:
        gates = load.tokens * layer.heads * layer.head_dim
        yield Elementwise("output_gate", 3 * gates, sigmoids=gates)
    yield output


def _latent_attention(layer: LatentAttention, shard: Shard, load: Load) -> Operations:
    """`kv_up` is listed twice: as the model defines it, and as engines run it. Each reader counts one of the two."""
    kv_up = shard.weights["kv_up"]
    yield from shard.matmuls(_PROJECTIONS, load.tokens, ("down",))
    yield Elementwise("latent_norms", 2 * load.tokens * (layer.q_rank + layer.kv_rank))
    yield from shard.matmuls(_PROJECTIONS, load.tokens, ("q_up",))
    yield Matmul("kv_up_as_defined", _PROJECTIONS, load.tokens, *kv_up)
    if layer.indexer:
        yield from shard.matmuls(_PROJECTIONS, load.tokens, ("index_query", "index_key"))
        for vectors in (layer.indexer.heads, 1):  # the queries, then the key
            for name in _INDEXER_PASSES:
                yield Elementwise(name, 2 * load.tokens * vectors * layer.indexer.head_dim)
    for batch in load.batches:
        core = LatentCoreAttention("attention", batch, shard.kv_dtype, layer)
        # Decode replays one CUDA graph, so it runs the indexer even while every key is chosen.
        absorbed = batch.decode or layer.selects(batch.context)
        if absorbed and layer.indexer:
            yield IndexScoring("indexer", batch, shard.kv_dtype, layer.indexer)
        if absorbed:
            # The expansion is folded into the query and the output. These small matmuls have no 4-bit kernel.
            dtype = kv_up.dtype if kv_up.dtype.element_bytes >= 1 else BF16
            yield Matmul("kv_up_as_run", _PROJECTIONS, batch.tokens, layer.nope_dim, layer.kv_rank, dtype, layer.heads)
            yield core
            yield Matmul("kv_up_as_run", _PROJECTIONS, batch.tokens, layer.kv_rank, layer.value_dim, dtype, layer.heads)
        else:
            # The whole context's latents are expanded into keys and values for each head, the cached ones too.
            yield Matmul("kv_up_as_run", _PROJECTIONS, batch.sequences * batch.context, *kv_up)
            yield core
    yield from shard.matmuls(_PROJECTIONS, load.tokens, ("output",))


def _recurrent(layer: Recurrent, shard: Shard, load: Load) -> Operations:
    *projections, output = shard.matmuls(_PROJECTIONS, load.tokens)
    yield from projections
    yield Elementwise("convolution", 2 * load.tokens * layer.conv_channels)
    for batch in load.batches:
        yield Scan("scan", batch, shard.kv_dtype, layer)
    gates = load.tokens * layer.heads * layer.head_dim
    yield Elementwise("gated_norm", 3 * gates, sigmoids=gates)
    yield output


def _feed_forward(layer: FeedForward, shard: Shard, load: Load) -> Operations:
    yield from _up_and_down("feed_forward", shard, load, gated=layer.gated)


def _mixture_of_experts(layer: MixtureOfExperts, shard: Shard, load: Load) -> Operations:
    split, dtype, tokens = shard.split, shard.expert_dtype, load.tokens / shard.split.tp
    yield Matmul("router", "router", load.tokens, layer.hidden, layer.experts, BF16)
    if layer.latent:
        yield from shard.matmuls("feed_forward", load.tokens, ("to_latent",))
    shared = None
    if layer.shared_width:
        shared = SideStream("shared_experts", _up_and_down("shared_experts", shard, load, gated=layer.gated))
    if shard.exchanges_tokens:
        yield ExpertExchange("expert_dispatch", layer, tokens, split, dtype, returning=False, beside=shared)
    if shared:
        yield shared
    yield Experts("experts", layer, load.all_tokens, split.ep, dtype)
    if shard.exchanges_tokens:
        yield ExpertExchange("expert_combine", layer, tokens, split, BF16, returning=True)
    if layer.latent:
        yield from shard.matmuls("feed_forward", load.tokens, ("from_latent",))


def _up_and_down(entry: str, shard: Shard, load: Load, *, gated: bool) -> list[Operation]:
    up, down = shard.matmuls(entry, load.tokens, ("up", "down"))
    results = load.tokens * down.inputs
    return [up, Elementwise("activation", (3 if gated else 2) * results, sigmoids=results), down]


OPERATIONS: dict[type[Sublayer], Callable[[Any, Shard, Load], Operations]] = {
    GroupedAttention: _grouped_attention,
    LatentAttention: _latent_attention,
    Recurrent: _recurrent,
    FeedForward: _feed_forward,
    MixtureOfExperts: _mixture_of_experts,
}
