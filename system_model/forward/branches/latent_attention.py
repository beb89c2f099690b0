"""Multi-head latent attention, with or without an indexer."""

from ...costs.operations.compute import Elementwise, Matmul
from ...costs.operations.indexer import IndexScoring
from ...costs.operations.latent_attention import LatentCoreAttention
from ...models.dtypes import BF16
from ...models.layers.latent_attention import LatentAttention
from ...workloads.batch import Load
from ..shard import PROJECTIONS, Operations, Shard

_INDEXER_PASSES = ("index_scaling", "index_rope", "index_hadamard", "index_quantising")


def latent_attention(layer: LatentAttention, shard: Shard, load: Load) -> Operations:
    """`kv_up` is listed twice: as the model defines it, and as engines run it. Each reader counts one of the two."""
    kv_up = shard.weights["kv_up"]
    yield from shard.matmuls(PROJECTIONS, load.tokens, ("down",))
    yield Elementwise("latent_norms", 2 * load.tokens * (layer.q_rank + layer.kv_rank))
    yield from shard.matmuls(PROJECTIONS, load.tokens, ("q_up",))
    yield Matmul("kv_up_as_defined", PROJECTIONS, load.tokens, *kv_up)
    if layer.indexer:
        yield from shard.matmuls(PROJECTIONS, load.tokens, ("index_query", "index_key"))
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
            yield Matmul("kv_up_as_run", PROJECTIONS, batch.tokens, layer.nope_dim, layer.kv_rank, dtype, layer.heads)
            yield core
            yield Matmul("kv_up_as_run", PROJECTIONS, batch.tokens, layer.kv_rank, layer.value_dim, dtype, layer.heads)
        else:
            # The whole context's latents are expanded into keys and values for each head, the cached ones too.
            yield Matmul("kv_up_as_run", PROJECTIONS, batch.sequences * batch.context, *kv_up)
            yield core
    yield from shard.matmuls(PROJECTIONS, load.tokens, ("output",))
