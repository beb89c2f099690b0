"""The kernels and transfers of one micro-batch, each priced as if it ran alone."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from ..costs.collectives import collective
from ..costs.device import Cost
from ..costs.expert_exchange import expert_combine, expert_dispatch
from ..costs.gemm import elementwise, gemm
from ..dtypes import ACTIVATION_BYTES, BF16, Dtype, Precision
from ..inference.batch import Batch
from ..inference.step import step
from ..inference.worker import Layout, Worker
from ..models.layers import Matrix, MixtureOfExperts, Sublayer
from .job import Job

GRADIENT_BYTES = BF16.element_bytes
# Five matmuls against the forward pass's two, since the scores are computed again.
_MIXER_BACKWARD_RATIO = 2.5
# Logits are read for their maximum and their sum, and replaced by their gradient, partly in FP32.
_LOSS_BYTES_PER_LOGIT = 12


class Kind(Enum):
    """How the engine's constants apply to a task."""

    TENSOR = auto()
    SCAN = auto()
    GLUE = auto()
    UNFUSED_ROUTING = auto()
    TRANSFER = auto()


_MIXERS = {"attention": Kind.TENSOR, "indexer": Kind.TENSOR, "scan": Kind.SCAN}


class Task(NamedTuple):
    phase: str
    name: str
    kind: Kind
    cost: Cost
    repeats: float = 1


def layer_tasks(job: Job) -> list[Task]:
    """Through every layer of the model, on one GPU of each stage."""
    tasks = [
        task._replace(repeats=task.repeats * count) for shard, count in job.shards for task in _sublayer(job, shard)
    ]
    again = {"none": (), "selective": (Kind.GLUE, Kind.UNFUSED_ROUTING), "full": tuple(Kind)}[job.layout.recompute]
    return tasks + [
        task._replace(phase="recompute") for task in tasks if task.phase == "forward" and task.kind in again
    ]


def head_tasks(job: Job) -> list[Task]:
    loss = elementwise(job.device, job.tokens * job.vocabulary_shard * _LOSS_BYTES_PER_LOGIT)
    head = Matrix(job.model.hidden, job.vocabulary_shard)
    return [*_linear(job, "output_head", head, job.tokens, BF16), Task("forward", "loss", Kind.GLUE, loss)]


def expert_matrices(layer: MixtureOfExperts) -> tuple[Matrix, Matrix]:
    """One expert's way up, gated or not, and its way down."""
    return Matrix(layer.expert_hidden, (1 + layer.gated) * layer.width), Matrix(layer.width, layer.expert_hidden)


def inner_elements(matrices: Iterable[Matrix], hidden: int) -> int:
    """A token's values between a branch's matrices: all that they read and write, but for the residual's."""
    sides = [side for matrix in matrices for side in matrix]
    return max(0, sum(sides) - 2 * hidden)


def _sublayer(job: Job, layer: Sublayer) -> Iterator[Task]:
    device, tp, tokens = job.device, job.layout.tp, job.tokens
    matrices, mixers = layer.matrices().values(), list(_mixers(job, layer))
    name = "projections" if mixers else "shared_experts" if layer.routed_params() else "feed_forward"
    for matrix in matrices:
        yield from _linear(job, name, matrix, tokens, job.dtype)
    yield from mixers

    # The norm reads and writes the residual, and the sum reads two and writes one. TP splits both by token.
    residual_bytes = tokens * layer.hidden * ACTIVATION_BYTES
    yield from _glue(job, "elementwise", Kind.GLUE, 5 * residual_bytes / tp)
    if matrices:
        inner_bytes = tokens * inner_elements(matrices, layer.hidden) * ACTIVATION_BYTES
        yield from _glue(job, "elementwise", Kind.GLUE, inner_bytes)
    if tp > 1 and matrices:
        # The backward pass gathers the input a second time, for the weights' gradient.
        for op, backward in (("all_gather", 2), ("reduce_scatter", 1)):
            yield from _transfer("tensor_parallel", collective(device, op, residual_bytes, tp), backward)
    if job.layout.cp > 1 and (kv_elements := layer.kv_elements(job.seq)):
        # Keys and values go round the ring, and on the way back their gradients go with them.
        kv_bytes = job.layout.micro_batch * kv_elements * ACTIVATION_BYTES
        yield from _transfer(
            "context_parallel", collective(device, "all_gather", kv_bytes, job.layout.cp, stride=tp), 2
        )
    if isinstance(layer, MixtureOfExperts):
        yield from _experts(job, layer)


def _linear(
    job: Job, name: str, matrix: Matrix, rows: float, dtype: Dtype, groups: int = 1, *, cast: bool = True
) -> Iterator[Task]:
    """The product, then the gradients of its input and of its weights."""
    device, (inputs, outputs) = job.device, matrix
    yield Task("forward", name, Kind.TENSOR, gemm(device, rows, inputs, outputs, dtype, groups))
    yield Task("backward", name, Kind.TENSOR, gemm(device, rows, outputs, inputs, dtype, groups))
    yield Task("backward", name, Kind.TENSOR, gemm(device, outputs, max(1, round(rows)), inputs, dtype, groups))
    if cast and dtype.mode != BF16.mode:
        # Scales run along the summed side, so a block format needs one copy by rows and one by columns.
        copies = 1 if dtype.element_bytes == 1 else 2
        cast_bytes = groups * rows * (ACTIVATION_BYTES + copies * dtype.input_bytes)
        yield Task("forward", "quantise", Kind.GLUE, elementwise(device, cast_bytes * inputs))
        yield Task("backward", "quantise", Kind.GLUE, elementwise(device, cast_bytes * outputs))


def _glue(job: Job, name: str, kind: Kind, moved_bytes: float) -> Iterator[Task]:
    """The backward kernel also reads the saved input: three tensors for the forward one's two."""
    yield Task("forward", name, kind, elementwise(job.device, moved_bytes))
    yield Task("backward", name, kind, elementwise(job.device, 1.5 * moved_bytes))


def _transfer(name: str, cost: Cost, backward_repeats: int = 1) -> Iterator[Task]:
    yield Task("forward", name, Kind.TRANSFER, cost)
    yield Task("backward", name, Kind.TRANSFER, cost, backward_repeats)


def _mixers(job: Job, layer: Sublayer) -> Iterator[Task]:
    """The kernels that mix tokens, as a BF16 prefill of this layer alone runs them. CP splits them evenly."""
    if not layer.cache_bytes(job.seq, BF16):
        return
    alone = Worker(
        replace(job.model, layers=((layer,),), draft_layers=()), job.device, Precision(BF16, BF16, BF16), Layout()
    )
    sequences = job.layout.micro_batch
    for name, repeats, cost in step(alone, Batch(sequences, sequences, job.seq, 0, decode=False)):
        if kind := _MIXERS.get(name):
            share = cost._replace(busy_s=cost.busy_s / job.layout.cp)
            yield Task("forward", name, kind, share, repeats)
            yield Task("backward", name, kind, share._replace(busy_s=_MIXER_BACKWARD_RATIO * share.busy_s), repeats)


def _experts(job: Job, layer: MixtureOfExperts) -> Iterator[Task]:
    """Routing is balanced, so a GPU's experts get as many rows as its own tokens send out."""
    device, ep, matrices = job.device, job.layout.ep, expert_matrices(layer)
    tokens, hidden = job.tokens / job.layout.tp, matrices[0].inputs
    rows_each = tokens * layer.experts_per_token * ep / layer.experts
    rows = rows_each * layer.resident_experts
    yield from _linear(job, "router", Matrix(layer.hidden, layer.experts), tokens, BF16)

    # Fused kernels activate and quantise as they multiply, and leave only the sorting of rows there and back.
    kind = Kind.GLUE if job.fuses_experts else Kind.UNFUSED_ROUTING
    for matrix in matrices:
        cast = not job.fuses_experts
        yield from _linear(job, "experts", matrix, rows_each, job.dtype, layer.resident_experts, cast=cast)
    moved = 2 * (tokens + rows) * hidden + (0 if job.fuses_experts else rows * inner_elements(matrices, hidden))
    yield from _glue(job, "routing", kind, moved * ACTIVATION_BYTES)
    if ep > 1:
        yield from _transfer(
            "expert_parallel", expert_dispatch(device, tokens, hidden, layer.experts_per_token, ep, BF16)
        )
        yield from _transfer("expert_parallel", expert_combine(device, tokens, hidden, layer.experts_per_token, ep))
