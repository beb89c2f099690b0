"""The kernels and transfers of one micro-batch, forward and backward, each priced as if it ran alone."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from ..constants.assumed_training import (
    ATTENTION_BACKWARD_RATIO,
    CHUNKED_SCAN_RATIO,
    ELEMENTWISE_BACKWARD_RATIO,
    LOSS_BYTES_PER_LOGIT,
    RESIDUAL_PASSES,
)
from ..costs.collectives import collective
from ..costs.cost import Cost
from ..costs.energy import Work, streaming_work, transfer_work
from ..costs.gemm import elementwise, gemm
from ..costs.operations.attention import Attention
from ..costs.operations.base import Operation, unknown_operation
from ..costs.operations.collectives import Collective, ExpertExchange
from ..costs.operations.compute import Experts, Matmul
from ..costs.operations.scan import Scan
from ..forward.layers import layer_operations
from ..forward.policies import TRAINING, TRAINING_EXCHANGE_DTYPE, TRAINING_SEQUENCE_PARALLEL
from ..forward.shard import Shard
from ..forward.step import output_head
from ..models.dtypes import ACTIVATION_BYTES, BF16, Precision
from ..models.sublayer import Matrix, Sublayer
from ..workloads.batch import Batch, Load
from .job import Job


class TaskKind(Enum):
    """How the engine's constants apply to a task."""

    TENSOR = auto()
    SCAN = auto()
    ELEMENTWISE = auto()
    UNFUSED_ROUTING = auto()
    TRANSFER = auto()


_RECOMPUTED = {"none": (), "selective": (TaskKind.ELEMENTWISE, TaskKind.UNFUSED_ROUTING), "full": tuple(TaskKind)}


class Task(NamedTuple):
    phase: str
    name: str
    kind: TaskKind
    cost: Cost
    work: Work
    repeats: float = 1


def layer_tasks(job: Job) -> list[Task]:
    """The tasks of every layer of the model, on one GPU of each stage."""
    tasks = [task._replace(repeats=task.repeats * count) for layer, count in job.shards for task in _branch(job, layer)]
    recomputed = [task for task in tasks if task.phase == "forward" and task.kind in _RECOMPUTED[job.layout.recompute]]
    return tasks + [task._replace(phase="recompute") for task in recomputed]


def head_tasks(job: Job) -> list[Task]:
    head = output_head(job.model, job.layout.tp, job.tokens)
    loss = streaming_task(job, "forward", "loss", head.rows * head.outputs * LOSS_BYTES_PER_LOGIT)
    return [*_matmul(job, head, head.entry), loss]


def streaming_task(job: Job, phase: str, name: str, moved_bytes: float, kind: TaskKind = TaskKind.ELEMENTWISE) -> Task:
    return Task(phase, name, kind, elementwise(job.device, moved_bytes), streaming_work(job.device, moved_bytes))


def gather_task(job: Job, name: str, op: str, size_bytes: float, gpus: int, stride: int = 1) -> Task:
    """An all-gather or a reduce-scatter."""
    cost = collective(job.device, op, size_bytes, gpus, stride=stride)
    return Task("forward", name, TaskKind.TRANSFER, cost, transfer_work(size_bytes * (1 - 1 / gpus)))


def _operations(job: Job, layer: Sublayer) -> list[Operation]:
    """Training computes in the job's dtype whatever a checkpoint left unquantised, and attends in BF16."""
    layout, sequences = job.layout, job.layout.micro_batch
    precision = Precision(job.dtype, job.dtype, BF16)
    shard = Shard(replace(layer, stored=()), job.split, precision, exchanges_tokens=layout.ep > 1)
    # The matmuls see this GPU's part of each sequence. Attention sees them whole, and CP then splits it evenly.
    batch = Batch(sequences, sequences, job.seq, 0)
    load = Load((batch,), job.tokens, all_tokens=job.tokens / layout.tp * layout.ep, sampled=job.tokens)
    return [operation for operation, _ in TRAINING.select((each, 1) for each in layer_operations(shard, load))]


def _branch(job: Job, layer: Sublayer) -> Iterator[Task]:
    operations = _operations(job, layer)
    # A training step's breakdown has its own names for these entries.
    renamed = {"attention_projections": "projections"}
    if any(operation.kind == "experts" for operation in operations):
        renamed["feed_forward"] = "shared_experts"
    matrices = []
    for operation in operations:
        match operation:
            case Matmul() if operation.name in TRAINING_SEQUENCE_PARALLEL:
                yield from _matmul(job, replace(operation, rows=operation.rows / job.layout.tp), operation.entry)
            case Matmul():
                matrices.append(Matrix(operation.inputs, operation.outputs))
                yield from _matmul(job, operation, renamed.get(operation.entry, operation.entry))
            case Attention():
                yield from _attention(job, operation)
            case Experts():
                yield from _experts(job, operation)
            case ExpertExchange():
                yield from _sent(job, "expert_parallel", replace(operation, dtype=TRAINING_EXCHANGE_DTYPE, beside=None))
            case Collective():
                yield from _sent(job, operation.entry, operation)
            case _:
                raise unknown_operation(operation, TRAINING.reader)
    yield from _around_branch(job, layer, matrices)


def _around_branch(job: Job, layer: Sublayer, matrices: list[Matrix]) -> Iterator[Task]:
    """The norms and activations, and what tensor and context parallelism send."""
    tp, cp = job.layout.tp, job.layout.cp
    residual_bytes = job.tokens * layer.hidden * ACTIVATION_BYTES
    # TP splits the norm and the residual's sum by token.
    streams_bytes = job.tokens * layer.residual_width * ACTIVATION_BYTES
    yield from _elementwise(job, "elementwise", TaskKind.ELEMENTWISE, RESIDUAL_PASSES * streams_bytes / tp)
    if matrices:
        inner_bytes = job.tokens * _inner_elements(matrices, layer.hidden) * ACTIVATION_BYTES
        yield from _elementwise(job, "elementwise", TaskKind.ELEMENTWISE, inner_bytes)
    if matrices and tp > 1:
        # The backward pass gathers the input a second time, for the weights' gradient.
        yield from _both_ways(gather_task(job, "tensor_parallel", "all_gather", residual_bytes, tp), backward_repeats=2)
        yield from _both_ways(gather_task(job, "tensor_parallel", "reduce_scatter", residual_bytes, tp))
    if cp > 1 and (kv_elements := layer.kv_elements(job.seq)):
        # Keys and values go round the ring, and on the way back their gradients go with them.
        kv_bytes = job.layout.micro_batch * kv_elements * ACTIVATION_BYTES
        yield from _both_ways(gather_task(job, "context_parallel", "all_gather", kv_bytes, cp, tp), backward_repeats=2)


def _matmul(job: Job, matmul: Matmul, entry: str, *, casts: bool = True) -> Iterator[Task]:
    """The product, then the gradients of its input and of its weights."""
    device, dtype, groups = job.device, matmul.dtype, matmul.groups
    rows, inputs, outputs = matmul.rows, matmul.inputs, matmul.outputs
    work = matmul.work(device)
    yield Task("forward", entry, TaskKind.TENSOR, gemm(device, rows, inputs, outputs, dtype, groups), work)
    yield Task("backward", entry, TaskKind.TENSOR, gemm(device, rows, outputs, inputs, dtype, groups), work)
    summed = max(1, round(rows))
    yield Task("backward", entry, TaskKind.TENSOR, gemm(device, outputs, summed, inputs, dtype, groups), work)
    if casts and dtype.mode != BF16.mode:
        # Scales run along the summed side, so a block format needs one copy by rows and one by columns.
        copies = 1 if dtype.element_bytes == 1 else 2
        cast_bytes = groups * rows * (ACTIVATION_BYTES + copies * dtype.input_bytes)
        yield streaming_task(job, "forward", "quantise", cast_bytes * inputs)
        yield streaming_task(job, "backward", "quantise", cast_bytes * outputs)


def _attention(job: Job, operation: Attention) -> Iterator[Task]:
    kind = TaskKind.SCAN if isinstance(operation, Scan) else TaskKind.TENSOR
    costs = operation.kernels(job.device)
    work = operation.work(job.device).times(1 / job.layout.cp / len(costs))
    for cost in costs:
        busy_s = CHUNKED_SCAN_RATIO * (cost.busy_s - cost.excess_s) if kind == TaskKind.SCAN else cost.busy_s
        forward_s = busy_s / job.layout.cp
        for phase, ratio in (("forward", 1), ("backward", ATTENTION_BACKWARD_RATIO)):
            yield Task(phase, operation.entry, kind, cost._replace(busy_s=ratio * forward_s), work.times(ratio))


def _experts(job: Job, operation: Experts) -> Iterator[Task]:
    """Routing is balanced, so every expert gets as many rows, and each matrix is one grouped matmul."""
    layer, fused = operation.layer, job.fuses_experts
    rows_each = operation.tokens * layer.experts_per_token / layer.experts
    for matrix in layer.expert_matrices:
        matmul = Matmul(operation.name, operation.entry, rows_each, *matrix, operation.dtype, layer.resident_experts)
        yield from _matmul(job, matmul, matmul.entry, casts=not fused)

    # Fused kernels activate and quantise as they multiply, and leave only the sorting of rows there and back.
    own_tokens, rows = operation.tokens / operation.ep, rows_each * layer.resident_experts
    elements, kind = 2 * (own_tokens + rows) * layer.expert_hidden, TaskKind.ELEMENTWISE
    if not fused:
        elements += rows * _inner_elements(layer.expert_matrices, layer.expert_hidden)
        kind = TaskKind.UNFUSED_ROUTING
    yield from _elementwise(job, "routing", kind, elements * ACTIVATION_BYTES)


def _elementwise(job: Job, name: str, kind: TaskKind, moved_bytes: float) -> Iterator[Task]:
    yield streaming_task(job, "forward", name, moved_bytes, kind)
    yield streaming_task(job, "backward", name, ELEMENTWISE_BACKWARD_RATIO * moved_bytes, kind)


def _sent(job: Job, name: str, operation: Collective) -> Iterator[Task]:
    (cost,) = operation.kernels(job.device)
    return _both_ways(Task("forward", name, TaskKind.TRANSFER, cost, operation.work(job.device)))


def _both_ways(forward: Task, backward_repeats: int = 1) -> Iterator[Task]:
    yield forward
    yield forward._replace(phase="backward", repeats=backward_repeats)


def _inner_elements(matrices: Iterable[Matrix], hidden: int) -> int:
    """A token's values between a branch's matrices: all that they read and write, but for the residual's."""
    return max(0, sum(matrix.inputs + matrix.outputs for matrix in matrices) - 2 * hidden)
