"""One forward pass as a list of operations, and the kernels that run them on the busiest GPU."""

from collections.abc import Iterable
from itertools import pairwise
from math import inf
from typing import NamedTuple

from ...common.kernel_time.launch import starts_early
from ..costs.cost import Cost
from ..costs.device import Device
from ..costs.energy import Work, total_work
from ..costs.operations.base import Operation, Repeated
from ..costs.operations.collectives import AllGather, AllReduce, Send
from ..costs.operations.compute import Elementwise, Matmul
from ..models.dtypes import ACTIVATION_BYTES, BF16, Dtype
from ..models.model import Model
from ..workloads.batch import Batch, Load, load_of
from .context_parallel import group_operations, own_batch
from .layers import layer_operations
from .policies import TIME_LEAVES_OUT
from .shard import Shard
from .worker import Worker

RESIDUAL_NORM = "residual_norm"


class Kernel(NamedTuple):
    operation: Operation
    repeats: float
    cost: Cost
    early: bool = False
    """It starts while the kernel before it still runs."""


def forward_pass(worker: Worker, *batches: Batch) -> list[Repeated]:
    """The GPUs' work through every pipeline stage, without the host's."""
    return [*layers_pass(worker, *batches), *pipeline_sends(worker, *batches)]


def layers_pass(worker: Worker, *batches: Batch) -> list[Repeated]:
    """The work within the stages, in the order in which it runs. It is the same however many they are."""
    return _layers_and_head(worker, worker.shards, batches)


def pipeline_sends(worker: Worker, *batches: Batch) -> list[Repeated]:
    layout = worker.layout
    sent_bytes = _own_load(worker, batches).tokens * worker.model.residual_width * ACTIVATION_BYTES / layout.tp
    domains = (gpu // worker.device.domain_gpus for gpu in range(0, layout.gpus, layout.stage_gpus))
    return [
        (Send("pipeline_send", sent_bytes, leaves_domain=one != next_one), 1) for one, next_one in pairwise(domains)
    ]


def draft_pass(worker: Worker, *batches: Batch) -> list[Repeated]:
    """Drafting one token: a multi-token prediction module, then the output head."""
    load, hidden = _own_load(worker, batches), worker.model.hidden
    join = Matmul("draft_join", "feed_forward", load.tokens, 2 * hidden, hidden, BF16)
    return [(join, 1), *_layers_and_head(worker, worker.draft_shards, batches)]


def output_head(model: Model, tp: int, tokens: float, dtype: Dtype = BF16) -> Matmul:
    return Matmul("output_head", "output_head", tokens, model.hidden, model.vocabulary_shard(tp), dtype)


def price(device: Device, operations: Iterable[Repeated]) -> list[Kernel]:
    """Each kernel depends on the one before. The first follows the host, and never starts early."""
    launcher, kernels, held_share = device.launcher, [], inf
    can_start_early, is_fused = launcher.mode != "graph", launcher.mode == "persistent"
    for operation, repeats in operations:
        if operation.name not in TIME_LEAVES_OUT:
            for cost in operation.kernels(device):
                early = can_start_early and starts_early(held_share, cost.sm_share)
                kernels.append(Kernel(operation, repeats, launcher.fused(cost) if is_fused else cost, early))
                if cost.waits:  # one without any runs inside another, or beside it
                    held_share = cost.sm_share
    return kernels


def work_of(device: Device, operations: Iterable[Repeated]) -> Work:
    return total_work(
        [(each.work(device), repeats) for each, repeats in operations if each.name not in TIME_LEAVES_OUT]
    )


def bounds_by_entry(kernels: Iterable[Kernel]) -> dict[str, str]:
    """For each line of a breakdown, what bounds the kernel that takes most of its time."""
    ranked = sorted(kernels, key=lambda kernel: kernel.repeats * (kernel.cost.busy_s - kernel.cost.excess_s))
    return {kernel.operation.entry: kernel.cost.bound for kernel in ranked}


def branch_end(worker: Worker, load: Load) -> list[Operation]:
    """Every residual branch ends by adding to the residual and normalising."""
    tp, residual = worker.layout.tp, load.tokens * worker.model.hidden
    if tp == 1:
        return [_residual_norm(residual)]
    return [AllReduce("residual", residual * ACTIVATION_BYTES, tp), _residual_norm(residual, in_all_reduce=True)]


def _residual_norm(residual_elements: float, *, in_all_reduce: bool = False) -> Elementwise:
    """It reads a branch's output and the residual, and writes the sum and its norm."""
    return Elementwise(RESIDUAL_NORM, 4 * residual_elements, in_all_reduce)


def _own_load(worker: Worker, batches: Iterable[Batch]) -> Load:
    return load_of([own_batch(batch, worker.layout.cp) for batch in batches])


def _layers_and_head(worker: Worker, shards: list[tuple[Shard, int]], batches: tuple[Batch, ...]) -> list[Repeated]:
    layout, load = worker.layout, _own_load(worker, batches)
    model, tp, end = worker.model, layout.tp, branch_end(worker, load)
    operations: list[Repeated] = [(_residual_norm(load.tokens * model.hidden), 1)]  # that of the embedding
    for shard, count in shards:
        branch = group_operations(shard, load, batches, layout) if layout.cp > 1 else layer_operations(shard, load)
        operations += [(each, count) for each in (*branch, *end)]
    operations.append((output_head(model, tp, load.sampled, worker.head_dtype), 1))
    if tp > 1:
        operations.append((AllGather("logits", load.sampled * model.vocabulary * ACTIVATION_BYTES, tp), 1))
    return operations
