"""The payloads of the tensor copy unit. Dimension 0 is contiguous, so `strides` starts at dimension 1."""

from amaranth.lib.data import StructLayout

from ...common.parameters.tma import ALIGNMENT_BYTES, MAX_BOX, MAX_RANK, STRIDE_BITS
from ..toolkit.streams import array, struct

ALIGNMENT_BITS = ALIGNMENT_BYTES.bit_length() - 1
MAX_ROW_BYTES = 8 * MAX_BOX
_ERROR_BITS = 3

INSTRUCTION = struct(
    descriptor_address=64,
    start=array(32, MAX_RANK),
    base=64,
    sizes=array(32, MAX_RANK),
    strides=array(64, MAX_RANK - 1),
    override_base=1,
    override_shape=1,
    invalidate=1,
)
FETCH = struct(address=64)
DESCRIPTOR = struct(
    base_units=64 - ALIGNMENT_BITS,
    sizes=array(32, MAX_RANK),
    stride_units=array(STRIDE_BITS, MAX_RANK - 1),
    box_last=array(range(MAX_BOX), MAX_RANK),
    rank=3,
    element_log2=2,
)
DESCRIBED = struct(instruction=INSTRUCTION, descriptor=DESCRIPTOR)

# Of the box, the positions from `low` up to but not including `high` lie in the tensor.
_ROW = struct(bytes=range(MAX_ROW_BYTES + 1), low=range(MAX_ROW_BYTES + 1), high=range(MAX_ROW_BYTES + 1))
_OUTER = struct(stride_units=STRIDE_BITS, last=range(MAX_BOX), low=range(MAX_BOX + 1), high=range(MAX_BOX + 1))
TILE = struct(origin=64, row=_ROW, outer=array(_OUTER, MAX_RANK - 1), error=_ERROR_BITS)


def request_layout(request_bytes: int) -> StructLayout:
    count = range(request_bytes + 1)
    return struct(address=64, fill_before=count, read_bytes=count, fill_after=count, error=_ERROR_BITS, last=1)
