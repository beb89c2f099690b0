"""Kernels that no table measures: recurrent scans, and sparse attention's indexer. Their constants are assumed."""

from ..constants.assumed_kernels import (
    INDEXER_TENSOR_SHARE,
    SCAN_CHUNK_TOKENS,
    SCAN_KERNELS,
    SCAN_MEMORY_PASSES,
    SCAN_TENSOR_SHARE,
)
from ..models.dtypes import ACTIVATION_BYTES, BF16, FP8
from ..models.layers.recurrent import Recurrent
from .cost import Cost, times
from .device import Device
from .gemm import elementwise
from .matmul import bound_of


def scan(device: Device, layer: Recurrent, sequences: float, new: float, *, decode: bool) -> Cost:
    """A sequence's state is read and written once. Decode keeps one for each token, in case a draft is rejected."""
    tokens, inner = sequences * new, layer.heads * layer.head_dim
    state_bytes = layer.state_elements * layer.state_element_bytes
    stream_bytes = tokens * (layer.conv_channels + inner) * ACTIVATION_BYTES
    # A token updates the state and reads it out. The delta rule first reads out what the key already recalls.
    readouts = 2 if layer.delta_rule else 1
    macs = (1 + readouts) * layer.state_elements
    peak = device.peak_flops[BF16.mode]
    if decode:
        return _kernels(device, 1, (sequences + tokens) * state_bytes + stream_bytes, 2 * tokens * macs / peak, 1)
    macs += readouts * SCAN_CHUNK_TOKENS * layer.heads * (layer.head_dim + layer.state_dim)
    chunk_states_bytes = tokens / SCAN_CHUNK_TOKENS * layer.state_elements * ACTIVATION_BYTES
    moved_bytes = 2 * (sequences * state_bytes + chunk_states_bytes) + SCAN_MEMORY_PASSES * stream_bytes
    return _kernels(device, SCAN_KERNELS, moved_bytes, 2 * tokens * macs / peak, SCAN_TENSOR_SHARE)


def indexer(device: Device, flops: float, moved_bytes: float) -> Cost:
    """One kernel scores every earlier token for each new one, and a second keeps the best."""
    peak = device.peak_flops.get(FP8.mode) or device.peak_flops[BF16.mode]
    return _kernels(device, 2, moved_bytes, flops / peak, INDEXER_TENSOR_SHARE)


def _kernels(device: Device, count: int, moved_bytes: float, peak_s: float, tensor_share: float) -> Cost:
    """`peak_s` is the tensor cores' time at their peak."""
    stream, tensor_s = elementwise(device, moved_bytes), peak_s / tensor_share
    busy_s, least_s = max(stream.busy_s, tensor_s), max(stream.busy_s - stream.excess_s, peak_s)
    bound = bound_of("tensor", tensor_s, stream.busy_s)
    return Cost(busy_s, bound, times(count, stream.waits), busy_s - least_s, least_s, times(count, stream.saved_early))
