"""A recurrent layer's short convolution and its scan. See docs/architecture/rack/sparse-and-recurrent.md."""

from typing import NamedTuple

from ...common.kernel_time.streaming import sigmoid_cycles, value_cycles
from ..constants.assumed_kernels import SCAN_CHUNK_TOKENS, SCAN_KERNELS, SCAN_MEMORY_PASSES
from ..constants.fitted_layers import ConvolutionDecode, ConvolutionPrefill, ScanDecode, ScanPrefill
from ..models.dtypes import ACTIVATION_BYTES, BF16
from .cost import Cost
from .device import Device, cached_cost
from .engine_kernels import timed_engine
from .matmul import overlapped
from .numbers import Number, ceil_div, maximum, minimum
from .streaming import streaming_cost, timed_memory_s

MAMBA, GATED_DELTA, KIMI_DELTA = "mamba", "gated_delta", "kimi_delta"


class ScanShape(NamedTuple):
    rule: str
    heads: Number
    head_dim: Number
    groups: Number
    state_dim: Number
    state_element_bytes: Number


@cached_cost
def convolution(
    device: Device, sequences: Number, new: Number, channels: Number, taps: Number, *, decode: bool
) -> Cost:
    """Each channel mixes its last `taps` inputs, and passes a SiLU. It keeps all but one of them for the next step."""
    vector, shared_cycle_s = device.figures.sm.vector, device.cycle_s / device.sms
    rows = sequences * channels
    elements = rows * new
    moved_bytes = 2 * (elements + rows * (taps - 1)) * ACTIVATION_BYTES
    least_s = (
        elements * ((taps - 1) / vector.plain_rate + value_cycles(vector) + sigmoid_cycles(vector)) * shared_cycle_s
    )
    memory_s = timed_memory_s(device, moved_bytes)
    if decode:
        kernel = device.fitted(ConvolutionDecode, timed_engine(device))
        timed_s = overlapped(elements * taps * kernel.cycles_per_element * shared_cycle_s, memory_s)
    else:
        kernel = device.fitted(ConvolutionPrefill, timed_engine(device))
        sms_s = rows * overlapped(kernel.row_cycles, new * kernel.cycles_per_element) * shared_cycle_s
        timed_s = overlapped(sms_s, memory_s) + new * kernel.serial_cycles_per_token * device.cycle_s
    return streaming_cost(device, "vector", least_s, moved_bytes, timed_s, kernel.software_us)


@cached_cost
def scan(device: Device, sequences: Number, new: Number, shape: ScanShape, *, decode: bool) -> Cost:
    """A sequence's state is read and written once. Decode keeps one for each token, in case a draft is rejected."""
    tokens, shared_cycle_s = sequences * new, device.cycle_s / device.sms
    inner = shape.heads * shape.head_dim
    state_elements = inner * shape.state_dim
    state_bytes = state_elements * shape.state_element_bytes
    stream_bytes = tokens * 2 * (inner + shape.groups * shape.state_dim) * ACTIVATION_BYTES
    # A token updates the state and reads it out. The delta rule first reads out what the key already recalls.
    readouts = 1 if shape.rule == MAMBA else 2
    macs = (1 + readouts) * state_elements
    # No table times Mamba's scan. Its kernels are built like the gated delta rule's, whose constants it borrows.
    timed_rule = GATED_DELTA if shape.rule == MAMBA else shape.rule
    if decode:
        update = device.fitted(ScanDecode, timed_rule)
        moved_bytes = (sequences + tokens) * state_bytes + stream_bytes
        vector_s = tokens * macs / device.figures.sm.vector.plain_rate * shared_cycle_s
        sms_s = tokens * state_elements * update.cycles_per_element * shared_cycle_s
        timed_s = overlapped(sms_s, timed_memory_s(device, moved_bytes))
        return streaming_cost(device, "vector", vector_s, moved_bytes, timed_s, update.software_us)

    kernel, chunks = device.fitted(ScanPrefill, timed_rule), ceil_div(new, SCAN_CHUNK_TOKENS)
    macs = macs + readouts * SCAN_CHUNK_TOKENS * (inner + shape.heads * shape.state_dim)
    tensor_s = 2 * tokens * macs / device.peak_flops[BF16.mode]
    full_chunks = kernel.empty_chunk_share * chunks + (1 - kernel.empty_chunk_share) * new / SCAN_CHUNK_TOKENS
    elements = sequences * full_chunks * state_elements
    passing_s = maximum(
        elements * kernel.passing_cycles_per_element * shared_cycle_s, chunks * kernel.serial_cycles * device.cycle_s
    )
    # The chain's kernels hand each other every head's vectors, and each chunk's state, through memory.
    handed_bytes = SCAN_MEMORY_PASSES * tokens * 2 * (inner + shape.heads * shape.state_dim) * ACTIVATION_BYTES
    handed_bytes = handed_bytes + 2 * sequences * (state_bytes + chunks * state_elements * ACTIVATION_BYTES)
    sms_s = elements * kernel.chunk_cycles_per_element * shared_cycle_s + passing_s
    first_s = minimum(new / SCAN_CHUNK_TOKENS, 1) * kernel.first_chunk_cycles * device.cycle_s
    timed_s = overlapped(sms_s, timed_memory_s(device, handed_bytes)) + first_s
    moved_bytes = 2 * sequences * state_bytes + stream_bytes
    return streaming_cost(device, "tensor", tensor_s, moved_bytes, timed_s, kernel.software_us, SCAN_KERNELS)
