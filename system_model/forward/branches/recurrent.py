"""Mamba-2 and the delta rules."""

from ...costs.operations.compute import Elementwise
from ...costs.operations.scan import Convolution, Scan
from ...models.layers.recurrent import Recurrent
from ...workloads.batch import Load
from ..shard import PROJECTIONS, Operations, Shard


def recurrent(layer: Recurrent, shard: Shard, load: Load) -> Operations:
    *projections, output = shard.matmuls(PROJECTIONS, load.tokens)
    yield from projections
    for batch in load.batches:
        yield Convolution("convolution", batch, layer)
        yield Scan("scan", batch, shard.kv_dtype, layer)
    gates = load.tokens * layer.heads * layer.head_dim
    yield Elementwise("gated_norm", 3 * gates, sigmoids=gates)
    yield output
