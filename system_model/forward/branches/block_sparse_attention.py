"""MiniMax M3's attention, as vLLM runs it."""

from ...costs.operations.block_sparse_attention import BlockScoring, BlockSparseCoreAttention
from ...costs.operations.compute import Elementwise
from ...models.dtypes import BF16
from ...models.layers.block_sparse_attention import BlockSparseAttention
from ...workloads.batch import Load
from ..shard import PROJECTIONS, Operations, Shard


def block_sparse_attention(layer: BlockSparseAttention, shard: Shard, load: Load) -> Operations:
    """The indexer runs however short the context is."""
    qkv, output = shard.matmuls(PROJECTIONS, load.tokens)
    yield qkv
    yield Elementwise("qk_norm", 2 * load.tokens * qkv.outputs)
    for batch in load.batches:
        yield BlockScoring("indexer", batch, BF16, layer)
        yield BlockSparseCoreAttention("attention", batch, shard.kv_dtype, layer)
    yield output
