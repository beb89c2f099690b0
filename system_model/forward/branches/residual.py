"""What a residual connection runs beyond the add and the norm that every branch ends with."""

from ...costs.operations.compute import Elementwise
from ...models.dtypes import ACTIVATION_BYTES, FP32_BYTES
from ...models.residual import HyperConnection
from ...workloads.batch import Load
from ..shard import Operations


def hyper_connection(connection: HyperConnection, hidden: int, load: Load) -> Operations:
    """Every GPU of a TP group repeats these. The projection has so few outputs that it only streams."""
    one_stream, streams = load.tokens * hidden, connection.streams
    weights = connection.params(hidden) * FP32_BYTES / ACTIVATION_BYTES
    # The streams are read, mixed and written, and read again for the projection. A plain residual has two of those.
    yield Elementwise("mix_streams", (3 * streams - 2) * one_stream + weights)
    yield Elementwise("read_streams", streams * one_stream)
