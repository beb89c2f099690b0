"""Each type of layer as a list of operations. Time, energy and training all read these lists.

They are a fused serving stack's operations, in the order in which they run. Quantising a matmul's input is part of the
kernel that produces it.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any

from ..models.layers.block_sparse_attention import BlockSparseAttention
from ..models.layers.compressed_attention import CompressedAttention
from ..models.layers.experts import MixtureOfExperts
from ..models.layers.feed_forward import FeedForward
from ..models.layers.grouped_attention import GroupedAttention
from ..models.layers.kimi_delta import KimiDeltaAttention
from ..models.layers.latent_attention import LatentAttention
from ..models.layers.recurrent import Recurrent
from ..models.sublayer import Sublayer
from ..workloads.batch import Load
from .branches.block_sparse_attention import block_sparse_attention
from .branches.compressed_attention import compressed_attention
from .branches.feed_forward import feed_forward, mixture_of_experts
from .branches.grouped_attention import grouped_attention
from .branches.latent_attention import latent_attention
from .branches.recurrent import recurrent
from .branches.residual import residual_connection
from .shard import Operations, Shard


def layer_operations(shard: Shard, load: Load) -> Operations:
    """One residual branch, without the norm and the all-reduce that every branch ends with."""
    layer, layer_type = shard.layer, type(shard.layer)
    if layer_type not in OPERATIONS:
        raise NotImplementedError(f"the layer type {layer_type.__name__} has no operations in {__name__}")
    operations = OPERATIONS[layer_type](layer, shard, load)
    if layer.residual:
        return chain(residual_connection(layer.residual, shard, load), operations)
    return operations


OPERATIONS: dict[type[Sublayer], Callable[[Any, Shard, Load], Operations]] = {
    GroupedAttention: grouped_attention,
    LatentAttention: latent_attention,
    BlockSparseAttention: block_sparse_attention,
    CompressedAttention: compressed_attention,
    Recurrent: recurrent,
    KimiDeltaAttention: recurrent,
    FeedForward: feed_forward,
    MixtureOfExperts: mixture_of_experts,
}
