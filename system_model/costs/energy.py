"""What an operation asks of a GPU's parts, which is what they spend energy on."""

from collections.abc import Iterable
from operator import add
from typing import NamedTuple

from ..constants.assumed_energy import SMEM_TILE, SPARSE_MAC_SHARE
from ..models.dtypes import Dtype
from .device import Device
from .numbers import Number


class Work(NamedTuple):
    """The joules are those of the RTL's netlists."""

    tensor_j: Number = 0
    exp_j: Number = 0
    smem_bytes: Number = 0
    memory_bytes: Number = 0
    link_bytes: Number = 0

    def plus(self, other: "Work") -> "Work":
        return Work._make(map(add, self, other))

    def times(self, factor: Number) -> "Work":
        return Work._make(each * factor for each in self)


def total_work(repeated: Iterable[tuple[Work, float]]) -> Work:
    tensor_j = exp_j = smem_bytes = memory_bytes = link_bytes = 0.0
    for (tensor, exp, smem, memory, link), repeats in repeated:
        tensor_j += repeats * tensor
        exp_j += repeats * exp
        smem_bytes += repeats * smem
        memory_bytes += repeats * memory
        link_bytes += repeats * link
    return Work(tensor_j, exp_j, smem_bytes, memory_bytes, link_bytes)


def product_work(device: Device, dtype: Dtype, macs: Number, moved_bytes: Number, exp_j: Number = 0) -> Work:
    """Each byte from memory is written to SMEM and read again, and so are both operands for each further tile."""
    tiled_bytes = 2 * macs * dtype.input_bytes / SMEM_TILE
    return Work(macs * device.mac_j[dtype.mode], exp_j, 2 * (moved_bytes + tiled_bytes), moved_bytes)


def attention_work(device: Device, dtype: Dtype, macs: Number, moved_bytes: Number, scores: Number) -> Work:
    """Each of the `scores` passes through the softmax."""
    if device.settings.sparse_attention:
        macs, scores = macs * SPARSE_MAC_SHARE, scores / 2
    return product_work(device, dtype, macs, moved_bytes, scores * device.score_j)


def streaming_work(device: Device, moved_bytes: Number, sigmoids: Number = 0) -> Work:
    return Work(0, sigmoids * device.exp_j, 2 * moved_bytes, moved_bytes)


def transfer_work(sent_bytes: Number) -> Work:
    """What is sent is read from memory, and as much arrives and is written."""
    return Work(memory_bytes=2 * sent_bytes, link_bytes=sent_bytes)
