"""One forward pass as a list of operations, and the kernels that run them on the busiest GPU."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from ..costs.device import Cost, Device
from ..costs.operations.base import Operation, Repeated
from ..costs.operations.collectives import AllGather, AllReduce, Send
from ..costs.operations.compute import Elementwise, Matmul
from ..models.dtypes import ACTIVATION_BYTES, BF16, Dtype
from ..models.model import Model
from ..workloads.batch import Batch, Load, load_of
from .layers import layer_operations
from .policies import TIME_LEAVES_OUT
from .shard import Shard
from .worker import Worker


class Kernel(NamedTuple):
    operation: Operation
    repeats: float
    cost: Cost


def forward_pass(worker: Worker, *batches: Batch) -> list[Repeated]:
    """The GPUs' work through every pipeline stage, without the host's. Operations run one after another."""
    layout, load = worker.layout, load_of(batches)
    operations = _layers_and_head(worker, worker.shards, load)
    if layout.pp > 1:
        sent_bytes = load.tokens * worker.model.hidden * ACTIVATION_BYTES / layout.tp
        stage_domains = (gpu // worker.device.domain_gpus for gpu in range(0, layout.gpus, layout.stage_gpus))
        for sender, receiver in pairwise(stage_domains):
            operations.append((Send("pipeline_send", sent_bytes, leaves_domain=sender != receiver), 1))
    return operations


def draft_pass(worker: Worker, *batches: Batch) -> list[Repeated]:
    """Drafting one token: a multi-token prediction module, then the output head."""
    load, hidden = load_of(batches), worker.model.hidden
    join = Matmul("draft_join", "feed_forward", load.tokens, 2 * hidden, hidden, BF16)
    return [(join, 1), *_layers_and_head(worker, worker.draft_shards, load)]


def output_head(model: Model, tp: int, tokens: float, dtype: Dtype = BF16) -> Matmul:
    return Matmul("output_head", "output_head", tokens, model.hidden, model.vocabulary_shard(tp), dtype)


def price(device: Device, operations: Iterable[Repeated]) -> list[Kernel]:
    return [
        Kernel(operation, repeats, cost)
        for operation, repeats in operations
        if operation.name not in TIME_LEAVES_OUT
        for cost in operation.kernels(device)
    ]


def bounds_by_entry(kernels: Iterable[Kernel]) -> dict[str, str]:
    """For each line of a breakdown, what bounds the kernel that takes most of its time."""
    ranked = sorted(kernels, key=lambda kernel: kernel.repeats * kernel.cost.busy_s)
    return {kernel.operation.entry: kernel.cost.bound for kernel in ranked}


def _layers_and_head(worker: Worker, shards: list[tuple[Shard, int]], load: Load) -> list[Repeated]:
    model, tp = worker.model, worker.layout.tp
    operations: list[Repeated] = [(each, count) for shard, count in shards for each in layer_operations(shard, load)]

    # Every branch ends by adding to the residual and normalising, as does the embedding.
    # That reads the branch's output and the residual, and writes the sum and its norm.
    branches, residual = sum([count for _, count in shards]), load.tokens * model.hidden
    norm = Elementwise("residual_norm", 4 * residual)
    head = output_head(model, tp, load.sampled, worker.head_dtype)
    if tp == 1:
        return [*operations, (norm, branches + 1), (head, 1)]
    return [
        *operations,
        (norm, 1),
        (Elementwise(norm.name, norm.elements, in_all_reduce=True), branches),
        (AllReduce("residual", residual * ACTIVATION_BYTES, tp), branches),
        (head, 1),
        (AllGather("logits", load.sampled * model.vocabulary * ACTIVATION_BYTES, tp), 1),
    ]
