"""One forward pass as a list of named operations, seen from the busiest GPU."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from ..costs.collectives import all_reduce, collective, send
from ..costs.device import Cost
from ..costs.gemm import gemm
from ..dtypes import ACTIVATION_BYTES, BF16
from .batch import Batch, Load, load_of
from .branches import branch_kernels, stream
from .worker import Part, Worker

ASSUMED_OPERATIONS = ("scan", "indexer")
"""No measured table backs their cost."""


class Operation(NamedTuple):
    name: str
    repeats: float
    cost: Cost


def step(worker: Worker, *batches: Batch) -> list[Operation]:
    """The GPUs' work through every pipeline stage, without the host's. Operations run one after another."""
    device, layout, load = worker.device, worker.layout, load_of(batches)
    operations = _forward(worker, worker.parts, load)
    sent_bytes = load.tokens * worker.model.hidden * ACTIVATION_BYTES / layout.tp
    stage_domains = (gpu // device.domain_gpus for gpu in range(0, layout.gpus, layout.stage_gpus))
    for sender, receiver in pairwise(stage_domains):
        operations.append(Operation("pipeline_send", 1, send(device, sent_bytes, leaves_domain=sender != receiver)))
    return operations


def draft_step(worker: Worker, *batches: Batch) -> list[Operation]:
    """Drafting one token: a multi-token prediction module, then the output head."""
    load, hidden = load_of(batches), worker.model.hidden
    joining = gemm(worker.device, load.tokens, 2 * hidden, hidden, BF16)
    return [Operation("feed_forward", 1, joining), *_forward(worker, worker.draft_parts, load)]


def _forward(worker: Worker, parts: list[Part], load: Load) -> list[Operation]:
    device, tp, hidden = worker.device, worker.layout.tp, worker.model.hidden
    operations = [
        Operation(name, part.repeats, cost) for part in parts for name, cost in branch_kernels(part, worker, load)
    ]

    # Every branch ends by adding to the residual and normalising, as does the embedding.
    branches, residual = sum(part.repeats for part in parts), load.tokens * hidden
    name, norm = stream(worker, 4 * residual)
    operations.append(Operation(name, branches + 1 if tp == 1 else 1, norm))
    if tp > 1:
        # The all-reduce's kernel does both, and adds only the residual's read and write: half their traffic.
        operations.append(Operation(name, branches, Cost(norm.busy_s / 2, norm.bound)))
        operations.append(Operation("all_reduce", branches, all_reduce(device, residual * ACTIVATION_BYTES, tp)))

    operations.append(Operation("output_head", 1, gemm(device, load.sampled, hidden, worker.vocabulary_shard, BF16)))
    if tp > 1:
        logits_bytes = load.sampled * worker.model.vocabulary * ACTIVATION_BYTES
        operations.append(Operation("all_gather", 1, collective(device, "all_gather", logits_bytes, tp)))
    return operations


def bounds_by_name(operations: Iterable[Operation]) -> dict[str, str]:
    """For each name, what bounds the kernel that takes most of its time."""
    ranked = sorted(operations, key=lambda operation: operation.repeats * operation.cost.busy_s)
    return {operation.name: operation.cost.bound for operation in ranked}
