"""DeepSeek-V4's attention, as vLLM runs it."""

from ...costs.operations.compressed_attention import CompressedCoreAttention
from ...costs.operations.compute import Elementwise, SideStream
from ...costs.operations.indexer import IndexScoring
from ...models.dtypes import ACTIVATION_BYTES, BF16, FP32_BYTES
from ...models.layers.compressed_attention import CompressedAttention
from ...workloads.batch import Load
from ..shard import PROJECTIONS, Operations, Shard


def compressed_attention(layer: CompressedAttention, shard: Shard, load: Load) -> Operations:
    down, q_up, output_down, output = shard.matmuls(PROJECTIONS, load.tokens, ("down", "q_up", "output_down", "output"))
    queries = load.tokens * layer.heads * layer.head_dim
    yield down
    yield Elementwise("latent_norms", 2 * load.tokens * down.outputs)
    if layer.tokens_per_key:
        yield SideStream(PROJECTIONS, list(_compressing(layer, shard, load)))
    yield q_up
    yield Elementwise("query_norm_and_rope", 2 * queries)
    for batch in load.batches:
        # Decode replays one CUDA graph, so it runs the indexer even while every key is chosen.
        if layer.indexer and (batch.decode or layer.compressed_keys(batch.context) > layer.selected):
            yield IndexScoring("indexer", batch, shard.kv_dtype, layer.indexer, layer.tokens_per_key, layer.selected)
        if not batch.decode:
            # Prefill's kernel reads a BF16 copy of the cache.
            yield Elementwise("gather_keys", 2 * batch.sequences * layer.kv_elements(round(batch.context)))
        if layer.indexer or not batch.decode:
            yield Elementwise("key_addresses", 2 * batch.tokens * (layer.window + layer.selected))
        yield CompressedCoreAttention("attention", batch, shard.kv_dtype if batch.decode else BF16, layer)
    # The keys are the values too, so the output must be rotated back.
    yield Elementwise("inverse_rope", 2 * queries)
    yield output_down  # the groups' matrices side by side make the same tiles as a batched matmul
    yield output


def _compressing(layer: CompressedAttention, shard: Shard, load: Load) -> Operations:
    yield from shard.matmuls(PROJECTIONS, load.tokens, ("compressor",))
    # Each token's FP32 values and gates are copied to the sequence's state, and read once more to be pooled.
    yield Elementwise("pooling", 3 * load.tokens * layer.compressor_outputs * FP32_BYTES / ACTIVATION_BYTES)
    if layer.indexer:
        (index_query,) = shard.matmuls(PROJECTIONS, load.tokens, ("index_query",))
        yield index_query
        yield Elementwise("index_rope", 2 * load.tokens * index_query.outputs)
