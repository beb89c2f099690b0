"""The arithmetic that a model needs, whatever runs it."""

from ..costs.operations.base import Repeated
from ..costs.operations.compute import Experts
from ..forward.layers import layer_operations
from ..forward.policies import MODEL_FLOPS
from ..forward.shard import Shard
from ..forward.step import output_head
from ..models.dtypes import BF16, Precision
from ..models.model import Model
from ..models.sublayer import Split
from ..workloads.batch import Batch, load_of


def flops_per_token(model: Model, seq: int) -> float:
    """Forward and backward, with two gradients for each product of the forward pass."""
    load, precision = load_of([Batch(1, 1, seq, 0)]), Precision(BF16, BF16, BF16)
    operations: list[Repeated] = [(output_head(model, 1, seq), 1)]
    for layer, count in model.sublayers.items():
        operations += [(each, count) for each in layer_operations(Shard(layer, Split(), precision), load)]
    forward_flops = 0.0
    for operation, repeats in MODEL_FLOPS.select(operations):
        forward_flops += repeats * operation.flops
        if isinstance(operation, Experts):
            forward_flops += repeats * 2 * operation.mean_load.rows * operation.layer.expert_bias_params
    return 3 * forward_flops / seq
