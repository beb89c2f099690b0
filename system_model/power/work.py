"""What a forward pass asks of a GPU's parts, which is what they spend energy on."""

from typing import NamedTuple

from ..costs.device import Device, cached_cost
from ..costs.operations.attention import Attention
from ..costs.operations.base import unknown_operation
from ..costs.operations.collectives import Collective
from ..costs.operations.compute import Experts, Matmul
from ..forward.policies import ENERGY, ENERGY_WEIGHTS_ONLY
from ..forward.step import forward_pass
from ..forward.worker import Worker
from ..workloads.batch import Batch


class Work(NamedTuple):
    """The seconds that each part of the mean GPU would take at its peak rate."""

    tensor_s: float
    memory_s: float
    links_s: float


def pass_work(worker: Worker, *batches: Batch, passes: float = 1) -> Work:
    work, share = _whole_pass(worker.device, worker, batches), passes / worker.layout.pp  # a GPU runs one stage
    return Work(share * work.tensor_s, share * work.memory_s, share * work.links_s)


@cached_cost
def _whole_pass(device: Device, worker: Worker, batches: tuple[Batch, ...]) -> Work:
    # Time is set by the fullest attention-DP rank, and energy by the mean one.
    mean_batches = (batch._replace(sequences=batch.all_sequences / worker.layout.attn_dp) for batch in batches)
    tensor_s = moved_bytes = sent_bytes = 0.0
    for operation, repeats in ENERGY.select(forward_pass(worker, *mean_batches)):
        match operation:
            case Matmul() if operation.name in ENERGY_WEIGHTS_ONLY:
                moved_bytes += repeats * operation.weight_bytes
            case Matmul() | Attention() | Experts():
                tensor_s += repeats * operation.flops / device.peak_flops[operation.dtype.mode]
                moved_bytes += repeats * operation.moved_bytes
            case Collective():
                sent_bytes += repeats * operation.sent_bytes
            case _:
                raise unknown_operation(operation, ENERGY.reader)
    link = device.nvlink if device.domain_gpus > 1 else device.network
    return Work(tensor_s, moved_bytes / device.peak_memory_bytes_per_s, sent_bytes / link.bytes_per_s)
