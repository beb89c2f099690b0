"""The payloads of the SM's ports. They are the same in every build, but for the count of SMs in `activity`."""

from amaranth.hdl import ShapeLike
from amaranth.lib.data import StructLayout

from ...common.sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES, QUEUES
from ...common.vector_interface import OFFSET_BITS
from ..tma.layouts import INSTRUCTION
from ..toolkit.streams import array, struct

ADDRESS_BITS = 20
"""The width of an address in shared memory, and of a count of bytes."""
INDEX_BITS = 24
"""The width of a command's place in its queue."""
CYCLE_BITS = 40
"""The width of a count of cycles."""
CHUNK_BITS = 8 * CHUNK_BYTES
LINE = array(CHUNK_BITS, GROUP_ROWS)
"""Eight chunks: a line of memory, or one chunk from each row of a group."""


def _command(**fields: ShapeLike) -> StructLayout:
    return struct(op=4, barrier=8, arrivals=8, bytes=ADDRESS_BITS, parity=1, **fields, last=1)


_COPY = _command(smem=ADDRESS_BITS, **{name: field.shape for name, field in INSTRUCTION})
COMMANDS = {
    "load": _COPY,
    "matrix": _command(
        m=9,
        n=9,
        a=ADDRESS_BITS,
        b=ADDRESS_BITS,
        d=12,
        a_pitch=2,
        b_pitch=2,
        a_format=3,
        b_format=3,
        scale_format=2,
        result_format=1,
        scale_offset=4,
        scale_block=1,
        a_in_tmem=1,
        reuse_b=1,
        accumulate=1,
        pair=1,
        early=1,
        sparse=1,
        transposed_rows=9,
    ),
    "vector": _command(
        smem=ADDRESS_BITS,
        pitch=2,
        column=12,
        rows=9,
        columns=12,
        d=12,
        row_d=12,
        combine=3,
        finish=4,
        b_kind=2,
        ends_rows=1,
        b=32,
        offset=OFFSET_BITS,
    ),
    "store": _COPY,
}
STATUS = struct(error=3, sm=1, queue=2, index=INDEX_BITS, cycles=CYCLE_BITS)

_AXI_ADDRESS = struct(addr=64, len=8, size=3, burst=2, id=1)
AXI_REQUESTS = {
    "ar": _AXI_ADDRESS,
    "aw": _AXI_ADDRESS,
    "w": struct(data=array(8, LINE_BYTES), strb=array(1, LINE_BYTES), last=1),
}
AXI_RESPONSES = {"r": struct(data=array(8, LINE_BYTES), resp=2, id=1, last=1), "b": struct(resp=2, id=1)}


def activity_layout(sms: int) -> StructLayout:
    return struct(cycle=CYCLE_BITS, state=array(3, sms, len(QUEUES)), barrier=array(8, sms, len(QUEUES)))
