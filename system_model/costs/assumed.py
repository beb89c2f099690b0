"""Kernels that no table measures: recurrent scans, and sparse attention's indexer. Their constants are assumed."""

from ..dtypes import ACTIVATION_BYTES, BF16, FP8
from ..models.layers import Indexer, Recurrent
from .device import Cost, Device
from .gemm import elementwise

_CHUNK_TOKENS = 64
"""A prefill scan works on chunks of this length by matmuls, and passes the state between them."""
_SCAN_TENSOR_SHARE = 0.15
"""Of the BF16 peak. A chunk's matmuls are small, and each waits for the one before."""
_SCAN_PASSES = 3
"""How often a chunked scan's kernels move its inputs and outputs through memory."""
_SCAN_KERNELS = 5
_INDEX_TENSOR_SHARE = 0.5
"""Of the peak. Each head's score also passes a ReLU and a weighted sum."""
_SCORE_BYTES = 4
_SCORE_PASSES = 3
"""The scores are written once, and a radix top-k reads them twice."""


def _kernels(device: Device, count: int, moved_bytes: float, tensor_s: float) -> Cost:
    memory_s, _, waits = elementwise(device, moved_bytes)
    waits = tuple((name, count * seconds) for name, seconds in waits)
    return Cost(max(memory_s, tensor_s), "tensor" if tensor_s > memory_s else "memory", waits)


def scan(device: Device, layer: Recurrent, sequences: float, new: float, *, decode: bool) -> Cost:
    """A sequence's state is read and written once. Decode keeps one for each token, in case a draft is rejected."""
    tokens, inner = sequences * new, layer.heads * layer.head_dim
    state_bytes = layer.state_elements * layer.state_element_bytes
    stream_bytes = tokens * (layer.conv_channels + inner) * ACTIVATION_BYTES
    # Updating the state and reading it out; the delta rule first reads out what the key already recalls.
    macs = (2 + layer.delta_rule) * layer.state_elements
    peak = device.peak_flops[BF16.mode]
    if decode:
        return _kernels(device, 1, (sequences + tokens) * state_bytes + stream_bytes, 2 * tokens * macs / peak)
    macs += (1 + layer.delta_rule) * _CHUNK_TOKENS * layer.heads * (layer.head_dim + layer.state_dim)
    chunk_states_bytes = tokens / _CHUNK_TOKENS * layer.state_elements * ACTIVATION_BYTES
    moved_bytes = 2 * (sequences * state_bytes + chunk_states_bytes) + _SCAN_PASSES * stream_bytes
    return _kernels(device, _SCAN_KERNELS, moved_bytes, 2 * tokens * macs / (peak * _SCAN_TENSOR_SHARE))


def index(device: Device, indexer: Indexer, sequences: float, new: float, past: float) -> Cost:
    """Two kernels: one scores every earlier token for each new one, and one keeps the best."""
    pairs = sequences * new * (past + (new + 1) / 2)
    peak = device.peak_flops.get(FP8.mode) or device.peak_flops[BF16.mode]
    tensor_s = 2 * pairs * indexer.heads * indexer.head_dim / (peak * _INDEX_TENSOR_SHARE)
    moved_bytes = sequences * (past + new) * indexer.key_bytes + _SCORE_PASSES * pairs * _SCORE_BYTES
    return _kernels(device, 2, moved_bytes, tensor_s)
