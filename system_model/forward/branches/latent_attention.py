"""Multi-head latent attention, with or without an indexer."""

from functools import partial

from ...costs.operations.compute import Elementwise, Matmul
from ...costs.operations.indexer import IndexScoring
from ...costs.operations.latent_attention import HeadMatmul, LatentCoreAttention
from ...models.layers.latent_attention import LatentAttention
from ...workloads.batch import Load
from ..shard import PROJECTIONS, Operations, Shard

_INDEXER_PASSES = ("index_scaling", "index_rope", "index_hadamard", "index_quantising")


def latent_attention(layer: LatentAttention, shard: Shard, load: Load, *, always_gathers: bool = False) -> Operations:
    """`kv_up` is listed twice: as the model defines it, and as engines run it. Each reader counts one of the two.

    Engines attend densely to a prompt whose keys are all chosen. A benchmark that does not says `always_gathers`.
    """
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
        core = LatentCoreAttention("attention", batch, shard.kv_dtype, layer, always_gathers)
        if core.gathers and layer.indexer:
            pool = layer.index_pool or 1
            yield IndexScoring("indexer", batch, shard.kv_dtype, layer.indexer, pool, layer.selected // pool)
        if batch.decode or core.gathers:
            # The expansion is folded into the query and the output.
            folded = partial(
                HeadMatmul, "kv_up_as_run", PROJECTIONS, batch.tokens, dtype=kv_up.dtype, groups=layer.heads
            )
            yield folded(layer.nope_dim, layer.kv_rank)
            yield core
            yield folded(layer.kv_rank, layer.value_dim)
        else:
            # The whole context's latents are expanded into keys and values for each head, the cached ones too.
            yield Matmul("kv_up_as_run", PROJECTIONS, batch.sequences * batch.context, *kv_up)
            yield core
    if layer.output_gate:
        gates = load.tokens * layer.heads * layer.value_dim
        yield Elementwise("output_gate", 3 * gates, sigmoids=gates)
    yield from shard.matmuls(PROJECTIONS, load.tokens, ("output",))
