"""Context parallelism: the GPUs of a group deal out a step's tokens, and each keeps a part of every sequence's cache.

It knows a layer only by its `cache_bytes` and its `Attention` operations.
docs/architecture/rack/long-contexts.md explains it.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from math import ceil

from ..costs.operations.attention import Attention
from ..costs.operations.collectives import ContextExchange
from ..costs.operations.compute import Elementwise
from ..costs.operations.indexer import IndexScoring
from ..models.dtypes import ACTIVATION_BYTES, FP32_BYTES, Dtype
from ..models.sublayer import Sublayer
from ..workloads.batch import Batch, Load
from .layers import layer_operations
from .layout import Layout
from .shard import Operations, Shard

BEYOND_ANY_WINDOW_TOKENS = 1 << 24
_ONE_SCORE = Batch(1, 1, new_tokens=1, past_tokens=0, decode=True)
_CANDIDATE_BYTES = 2 * FP32_BYTES
"""A key's score and its position."""


def held_cache_bytes(layer: Sublayer, context: int, kv: Dtype, cp: int) -> float:
    """One GPU's part of a sequence's cache. Each keeps room for the whole of a window or a state."""
    whole = layer.cache_bytes(context, kv)
    return whole if cp == 1 else whole - min(_bytes_per_token(layer, kv) * context, whole) * (1 - 1 / cp)


def own_batch(batch: Batch, cp: int) -> Batch:
    """The tokens that the fullest GPU of the group takes through the matmuls."""
    if cp == 1:
        return batch
    if batch.decode:
        return batch._replace(sequences=ceil(batch.sequences / cp))
    # A prompt's tokens are dealt so that those of every GPU lie, on average, in the middle of the chunk.
    new_tokens = max(batch.new_tokens / cp, 1)
    all_sequences = batch.all_sequences * batch.new_tokens / new_tokens
    return Batch(batch.sequences, all_sequences, new_tokens, batch.past_tokens + (batch.new_tokens - new_tokens) / 2)


def group_operations(shard: Shard, load: Load, batches: Iterable[Batch], layout: Layout) -> Operations:
    """One branch with its exchanges. `batches` are the whole group's, and `load` is made of their `own_batch`."""
    whole_of = {own_batch(batch, layout.cp): batch for batch in batches}
    operations = list(layer_operations(shard, load))
    attending = [each for each in operations if isinstance(each, Attention)]
    is_spread = bool(attending) and _bytes_per_token(shard.layer, shard.kv_dtype) > 0
    exchange = partial(ContextExchange, gpus=layout.cp, stride=layout.tp)
    for operation in operations:
        if not isinstance(operation, Attention):
            yield operation
            continue
        whole = whole_of[operation.batch]
        together = [each for each in attending if each.batch == operation.batch]
        if not whole.decode:
            if operation is together[0]:
                # Every GPU needs what the others hold of the context, and the state or the window that they leave.
                held = held_cache_bytes(shard.layer, ceil(whole.context), shard.kv_dtype, layout.cp)
                yield exchange("gather_context", "all_gather", whole.sequences * held * layout.cp)
            yield operation
        elif is_spread:
            if operation is together[0]:
                query_bytes = sum(map(_query_elements, together)) * ACTIVATION_BYTES
                yield exchange("gather_queries", "all_gather", whole.tokens * query_bytes)
            yield _over_own_keys(operation, whole, layout.cp)
            if isinstance(operation, IndexScoring):
                candidates = whole.tokens * operation.chosen * layout.cp
                yield exchange("gather_candidates", "all_gather", candidates * _CANDIDATE_BYTES)
                yield Elementwise("merge_candidates", candidates * _CANDIDATE_BYTES / ACTIVATION_BYTES)
            else:
                partial_outputs = whole.tokens * _query_elements(operation)
                yield exchange("return_partial_outputs", "alltoall", partial_outputs * ACTIVATION_BYTES)
                yield Elementwise("merge_partial_outputs", partial_outputs * (1 + 1 / layout.cp), in_all_reduce=True)
        else:
            yield operation


def _bytes_per_token(layer: Sublayer, kv: Dtype) -> float:
    """What each token adds to a long sequence's cache."""
    far = BEYOND_ANY_WINDOW_TOKENS
    return (layer.cache_bytes(2 * far, kv) - layer.cache_bytes(far, kv)) / far


def _query_elements(operation: Attention) -> float:
    """A score takes a multiply-add for each element of the query, and for about as many of the output."""
    if isinstance(operation, IndexScoring):
        return operation.indexer.heads * operation.indexer.head_dim
    return replace(operation, batch=_ONE_SCORE).flops / 4


def _over_own_keys(operation: Attention, whole: Batch, cp: int) -> Attention:
    """All the group's queries meet the keys that one GPU holds.

    If a query reads a fixed number of keys, a GPU holds 1 / cp of those, which is as much work as its own queries are.
    """
    near, far = (
        replace(operation, batch=_ONE_SCORE._replace(past_tokens=n * BEYOND_ANY_WINDOW_TOKENS)).flops for n in (1, 4)
    )
    if far < 2 * near:
        return operation
    return replace(operation, batch=whole._replace(past_tokens=whole.past_tokens / cp))
