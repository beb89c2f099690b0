"""What the fullest GPU holds at the peak of a training step."""

from typing import NamedTuple

from ..constants.assumed_training import GRADIENT_BYTES, OPTIMISER_BYTES, USABLE_MEMORY_SHARE, WEIGHT_BYTES
from ..models.dtypes import ACTIVATION_BYTES
from ..models.layers.compressed_attention import CompressedAttention
from ..models.layers.experts import MixtureOfExperts
from ..models.sublayer import Matrix, Sublayer
from .job import Job


class Memory(NamedTuple):
    """Bytes on one GPU."""

    weights: float
    gradients: float
    optimiser: float
    activations: float


def memory(job: Job) -> Memory:
    layout, (dense, routed) = job.layout, job.params
    held = dense / layout.fsdp + routed / job.expert_fsdp
    if layout.fsdp > 1:  # the layer in use and the next one are whole
        held = min(dense + routed, held + 2 * (dense + routed) / (job.stage_share * len(job.model.layers)))
    return Memory(held * WEIGHT_BYTES, held * GRADIENT_BYTES, job.optimised_params * OPTIMISER_BYTES, _activations(job))


def usable_bytes(job: Job) -> float:
    return job.device.memory_bytes * USABLE_MEMORY_SHARE


def fits(job: Job) -> bool:
    return sum(memory(job)) <= usable_bytes(job)


def _activations(job: Job) -> float:
    """The first stage runs ahead until the first gradient returns, and keeps all of those micro-batches."""
    layout, layers = job.layout, len(job.model.layers)
    ahead = layout.pp + ((layout.pp - 1) / layout.vp if layout.vp > 1 else 0)
    in_flight = min(ahead, job.micro_batches)
    saved = sum(count * _saved_bytes(job, shard) for shard, count in job.shards)
    if layout.recompute == "full":  # each layer's input, and the whole of the one being recomputed
        input_bytes = job.model.residual_width * ACTIVATION_BYTES
        kept = in_flight * job.stage_share * layers * input_bytes / layout.tp + saved / layers
    else:
        kept = in_flight * job.stage_share * saved
    return job.tokens * (kept + job.vocabulary_shard * ACTIVATION_BYTES)


def _saved_bytes(job: Job, layer: Sublayer) -> float:
    """The bytes kept for each token: what the norm read, and what the branch's matrices read and wrote."""
    tp = job.layout.tp

    def around(matrices: list[Matrix], hidden: int, input_shards: int) -> float:
        if not matrices:
            return 0
        written = (sum(outputs for _, outputs in matrices) - hidden) * ACTIVATION_BYTES
        read = (sum(inputs for inputs, _ in matrices) - hidden + hidden / input_shards) * job.dtype.input_bytes
        return written + (0 if job.layout.recompute == "selective" else read)

    dense = layer.matrices()
    if isinstance(layer, CompressedAttention):  # each group reads its own heads
        dense["output_down"] = dense["output_down"]._replace(inputs=layer.heads * layer.head_dim)
    saved = layer.residual_width * ACTIVATION_BYTES / tp + around(list(dense.values()), layer.hidden, tp)
    if isinstance(layer, MixtureOfExperts):
        matrices = layer.expert_matrices
        saved += layer.experts_per_token / tp * around(matrices, matrices[0].inputs, 1)
    return saved
