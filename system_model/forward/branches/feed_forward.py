"""The dense feed-forward layer, and the mixture of experts."""

from ...costs.operations.base import Operation
from ...costs.operations.collectives import AllReduce, ExpertExchange
from ...costs.operations.compute import Elementwise, Experts, Matmul, SideStream
from ...models.dtypes import ACTIVATION_BYTES, BF16
from ...models.layers.experts import MixtureOfExperts
from ...models.layers.feed_forward import FeedForward
from ...workloads.batch import Load
from ..shard import Operations, Shard


def feed_forward(layer: FeedForward, shard: Shard, load: Load) -> Operations:
    yield from _up_and_down("feed_forward", shard, load, gated=layer.gated)


def mixture_of_experts(layer: MixtureOfExperts, shard: Shard, load: Load) -> Operations:
    split, dtype, tokens = shard.split, shard.expert_dtype, load.tokens / shard.split.tp
    yield Matmul("router", "router", load.tokens, layer.hidden, layer.experts, BF16)
    if layer.latent:
        yield from shard.matmuls("feed_forward", load.tokens, ("to_latent",))
    shared = None
    if layer.shared_width:
        shared = SideStream("shared_experts", _up_and_down("shared_experts", shard, load, gated=layer.gated))
    if shard.exchanges_tokens:
        yield ExpertExchange("expert_dispatch", layer, tokens, split, dtype, returning=False, beside=shared)
    if shared:
        yield shared
    yield Experts("experts", layer, load.all_tokens, split.ep, dtype)
    if shard.exchanges_tokens:
        yield ExpertExchange("expert_combine", layer, tokens, split, BF16, returning=True)
    if layer.latent_norm:
        if split.tp > 1 and not shard.exchanges_tokens:  # the norm needs the whole sum
            yield AllReduce("latent_sum", load.tokens * layer.latent * ACTIVATION_BYTES, split.tp)
        yield Elementwise("latent_norm", 2 * load.tokens * layer.latent)
    if layer.latent:
        yield from shard.matmuls("feed_forward", load.tokens, ("from_latent",))


def _up_and_down(entry: str, shard: Shard, load: Load, *, gated: bool) -> list[Operation]:
    up, down = shard.matmuls(entry, load.tokens, ("up", "down"))
    results = load.tokens * down.inputs
    return [up, Elementwise("activation", (3 if gated else 2) * results, sigmoids=results), down]
