"""Attention whose heads share keys and values in groups."""

from ...costs.operations.attention import GroupedCoreAttention
from ...costs.operations.collectives import AllReduce
from ...costs.operations.compute import Elementwise
from ...models.dtypes import FP32_BYTES
from ...models.layers.grouped_attention import GroupedAttention
from ...workloads.batch import Load
from ..shard import PROJECTIONS, Operations, Shard


def grouped_attention(layer: GroupedAttention, shard: Shard, load: Load) -> Operations:
    *projections, output = shard.matmuls(PROJECTIONS, load.tokens)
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
