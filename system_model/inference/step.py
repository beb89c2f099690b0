"""One forward pass as a list of named operations, seen from the busiest GPU.

Each type of layer registers its operations with `_operations`.
"""

from collections.abc import Iterable, Iterator
from functools import singledispatch
from itertools import pairwise
from typing import NamedTuple

from ..costs.collectives import all_reduce, all_to_all, send
from ..costs.device import Cost
from ..costs.kernels import ACTIVATION_BYTES, Heads, attention, elementwise, expert_load, gemm
from ..dtypes import BF16
from ..models.layers import FeedForward, GroupedAttention, LatentAttention, Matrix, MixtureOfExperts, Sublayer
from .worker import Worker


class Batch(NamedTuple):
    sequences: int
    """On the fullest attention-DP rank."""
    all_sequences: int
    """On all ranks together; these meet in the experts."""
    new_tokens: float
    past_tokens: float

    @property
    def tokens(self) -> float:
        return self.sequences * self.new_tokens


class Operation(NamedTuple):
    name: str
    repeats: int
    cost: Cost


Priced = Iterator[tuple[str, Cost]]


def step(worker: Worker, batch: Batch) -> list[Operation]:
    """Through every pipeline stage. Operations run one after another, and none overlaps the next."""
    device, layout, hidden = worker.device, worker.layout, worker.model.hidden
    residual_bytes = batch.tokens * hidden * ACTIVATION_BYTES
    operations = [
        Operation(name, count, cost)
        for shard, count in worker.shards
        for name, cost in _operations(shard, worker, batch)
    ]

    # Every branch ends by summing over its TP group, then adding to the residual and normalising.
    branches = sum(count for _, count in worker.shards)
    operations.append(Operation("elementwise", branches + 1, elementwise(device, 4 * residual_bytes)))
    if layout.tp > 1:
        operations.append(Operation("all_reduce", branches, all_reduce(device, residual_bytes, layout.tp)))
    stage_domains = (gpu // device.domain_gpus for gpu in range(0, layout.gpus, layout.stage_gpus))
    for sender, receiver in pairwise(stage_domains):
        cost = send(device, residual_bytes / layout.tp, leaves_domain=sender != receiver)
        operations.append(Operation("pipeline_send", 1, cost))
    head = gemm(device, batch.sequences, hidden, worker.vocabulary_shard, BF16)
    operations.append(Operation("output_head", 1, head))
    operations.append(Operation("host", 1, Cost(device.constants.host_step_s, "host")))
    return operations


def seconds_by_name(operations: Iterable[Operation]) -> dict[str, float]:
    """The operations' busy times, then the waits on top of them. The values add up to the step."""
    busy: dict[str, float] = {}
    waits: dict[str, float] = {}
    for name, repeats, cost in operations:
        busy[name] = busy.get(name, 0) + repeats * cost.busy_s
        for wait, seconds in cost.waits:
            waits[wait] = waits.get(wait, 0) + repeats * seconds
    return busy | waits


def bounds_by_name(operations: Iterable[Operation]) -> dict[str, str]:
    """For each name, what bounds the kernel that takes most of its time."""
    ranked = sorted(operations, key=lambda operation: operation.repeats * operation.cost.busy_s)
    return {operation.name: operation.cost.bound for operation in ranked}


@singledispatch
def _operations(layer: Sublayer, worker: Worker, batch: Batch) -> Priced:
    raise TypeError(f"no operations are registered for {type(layer).__name__}")


def _projections(name: str, matrices: Iterable[Matrix], worker: Worker, tokens: float) -> Priced:
    """Quantising an input is taken as fused into the kernel that produces it."""
    for inputs, outputs in matrices:
        yield name, gemm(worker.device, tokens, inputs, outputs, worker.precision.weights)


def _stream(worker: Worker, elements: float) -> tuple[str, Cost]:
    return "elementwise", elementwise(worker.device, elements * ACTIVATION_BYTES)


def _attend(heads: Heads, worker: Worker, batch: Batch) -> tuple[str, Cost]:
    sequences, _, new, past = batch
    return "attention", attention(worker.device, heads, sequences, new, past, worker.precision.kv)


@_operations.register
def _grouped_attention(layer: GroupedAttention, worker: Worker, batch: Batch) -> Priced:
    matrices = layer.matrices()
    yield from _projections("attention_projections", matrices.values(), worker, batch.tokens)
    yield _stream(worker, 2 * batch.tokens * matrices["qkv"].outputs)  # RoPE, and the cache write
    heads = Heads(layer.heads, layer.kv_heads, layer.head_dim, layer.head_dim, layer.kv_elements(1))
    yield _attend(heads, worker, batch)


@_operations.register
def _latent_attention(layer: LatentAttention, worker: Worker, batch: Batch) -> Priced:
    name, matrices = "attention_projections", layer.matrices()
    kv_up = matrices.pop("kv_up")
    yield from _projections(name, matrices.values(), worker, batch.tokens)
    # The latents' norms, RoPE, and the cache write.
    yield _stream(worker, 2 * batch.tokens * (matrices["down"].outputs + layer.heads * layer.rope_dim))
    if batch.new_tokens > 1:
        # Prefill expands the whole context's latents into keys and values for each head.
        yield from _projections(name, [kv_up], worker, batch.tokens + batch.sequences * batch.past_tokens)
        key_dim = layer.nope_dim + layer.rope_dim
        heads = Heads(layer.heads, layer.heads, key_dim, layer.value_dim, kv_up.outputs + layer.rope_dim)
    else:
        # Decode folds that expansion into the query and the output, and attends to the latent itself.
        device, dtype = worker.device, worker.precision.weights
        yield name, gemm(device, batch.tokens, layer.nope_dim, layer.kv_rank, dtype, layer.heads)
        yield name, gemm(device, batch.tokens, layer.kv_rank, layer.value_dim, dtype, layer.heads)
        latent = layer.kv_elements(1)
        heads = Heads(layer.heads, 1, latent, layer.kv_rank, latent)
    yield _attend(heads, worker, batch)


@_operations.register
def _feed_forward(layer: FeedForward, worker: Worker, batch: Batch) -> Priced:
    yield from _projections("feed_forward", layer.matrices().values(), worker, batch.tokens)
    yield _stream(worker, 3 * batch.tokens * layer.width)


@_operations.register
def _mixture_of_experts(layer: MixtureOfExperts, worker: Worker, batch: Batch) -> Priced:
    device, layout, dtype = worker.device, worker.layout, worker.precision.experts
    yield "router", gemm(device, batch.tokens, layer.hidden, layer.experts, BF16)
    if layer.shared_width:
        yield from _projections("shared_experts", layer.matrices().values(), worker, batch.tokens)
        yield _stream(worker, 3 * batch.tokens * layer.shared_width)

    all_tokens = batch.all_sequences * batch.new_tokens
    touched, rows = expert_load(all_tokens, layer.experts, layer.experts_per_token, layer.resident_experts, layout.ep)
    yield "experts", gemm(device, rows, layer.hidden, 2 * layer.width, dtype, touched, routed=True)
    yield "experts", gemm(device, rows, layer.width, layer.hidden, dtype, touched, routed=True)
    yield _stream(worker, 2 * batch.tokens * layer.experts)  # top-k
    yield _stream(worker, 3 * touched * rows * layer.width)  # the activation
    yield _stream(worker, (touched * rows + batch.tokens) * layer.hidden)  # the weighted sum

    # Without attention DP every GPU already has every token, and the branch's all-reduce combines.
    if layout.attn_dp > 1:
        destinations = layout.stage_gpus * (1 - (1 - 1 / layout.ep) ** layer.experts_per_token)
        elements = batch.tokens / layout.tp * destinations * layer.hidden
        yield "expert_dispatch", all_to_all(device, elements * dtype.input_bytes, layout.stage_gpus)
        yield "expert_combine", all_to_all(device, elements * ACTIVATION_BYTES, layout.stage_gpus)
