"""What a residual connection runs beyond the add and the norm that every branch ends with."""

from ...costs.operations.compute import Elementwise
from ...models.dtypes import ACTIVATION_BYTES, FP32_BYTES
from ...models.residual import AttentionResidual, Residual
from ...workloads.batch import Load
from ..shard import Operations, Shard


def residual_connection(residual: Residual, shard: Shard, load: Load) -> Operations:
    """Every GPU of a TP group repeats these."""
    hidden = shard.layer.hidden
    one_stream = load.tokens * hidden
    if isinstance(residual, AttentionResidual):
        yield Elementwise("weigh_blocks", residual.earlier_blocks * one_stream)
        return
    # Three kernels write the streams, project them, and read them for the branch. The projection has so few outputs
    # that it only streams. The branch's end already counts one stream's read and write.
    streams = residual.streams * one_stream
    mixed, weights = 2 * (streams - one_stream), residual.params(hidden) * FP32_BYTES / ACTIVATION_BYTES
    if shard.split.tp > 1:
        yield Elementwise("mix_streams", mixed)
        yield Elementwise("project_streams", streams + weights)
    else:  # without an all-reduce, the branch's end is one of the three
        yield Elementwise("project_streams", mixed + streams + weights)
    yield Elementwise("read_streams", streams)
