"""What an output gate and pooled index keys change in latent attention."""

from dataclasses import replace

from ...costs.operations.compute import Elementwise
from ...costs.operations.indexer import IndexScoring
from ...models.layers.latent_attention import LatentAttention
from ...workloads.batch import Load
from ..shard import Operations, Shard
from .latent_attention import latent_attention


def any_latent_attention(layer: LatentAttention, shard: Shard, load: Load) -> Operations:
    *operations, output = latent_attention(layer, shard, load)
    for operation in operations:
        if layer.index_pool and isinstance(operation, IndexScoring):
            yield replace(operation, tokens_per_key=layer.index_pool, chosen=layer.selected // layer.index_pool)
        else:
            yield operation
    if layer.output_gate:
        gates = load.tokens * layer.heads * layer.value_dim
        yield Elementwise("output_gate", 3 * gates, sigmoids=gates)
    yield output
