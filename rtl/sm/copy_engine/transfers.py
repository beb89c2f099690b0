"""A transfer, which is the part of a row that lies in one line of global memory, and what both directions share."""

from amaranth.hdl import Cat, Module, Mux, Value, ValueLike
from amaranth.lib.data import View

from ....common.parameters.sm import SmParameters
from ....common.sm_interface import COMPLETIONS_IN_FLIGHT, GROUP_ROWS, LINE_BYTES
from ...toolkit.pipeline import named
from ...toolkit.routing import DelayQueue, join, pick
from ...toolkit.streams import Queue, Stream, struct
from ..barriers import EVENT
from ..layouts import ADDRESS_BITS, INDEX_BITS
from ..tiles import CHUNK_LOG2, GROUP_LOG2, LINE_LOG2

SPAN = struct(smem_line=ADDRESS_BITS - LINE_LOG2, chunks=GROUP_ROWS, first=GROUP_LOG2, turn=GROUP_LOG2, bytes=8)
"""It covers `chunks` of a line of SMEM. Of these, `bytes` from the chunk `first` on are data, and the rest is fill.

Chunk n of the SMEM line is chunk n + `turn` of the global one.
"""
OWNER = struct(index=INDEX_BITS, barrier=8, last=1, box_bytes=ADDRESS_BITS)
"""The command that it belongs to. The `last` transfer has the bytes of the whole box."""
TRANSFER = struct(global_line=64 - LINE_LOG2, span=SPAN, owner=OWNER)

_INCREMENTING_BURST = 1


def byte_mask(m: Module, first_chunk: Value, count: Value, name: str) -> Value:
    """One bit for each byte of a line."""
    ones = named(m, (1 << count) - 1, f"{name}_ones", LINE_BYTES)
    return named(m, ones << first_chunk.shift_left(CHUNK_LOG2), name, LINE_BYTES)


def turned(m: Module, line: ValueLike, turn: Value, mask: Value, name: str) -> Value:
    """Chunk n is chunk n + `turn` of `line`, with zeros where `mask` has them."""
    value = Value.cast(line)
    for bit in range(GROUP_LOG2):
        value = named(m, pick(turn[bit], [value, value.rotate_right(8 << CHUNK_LOG2 + bit)]), f"{name}{bit}")
    return Cat(Mux(keep, value.word_select(n, 8), 0) for n, keep in enumerate(mask))


def address_queue(m: Module, channel: Stream) -> Queue:
    """A queue of lines, each of which becomes a transaction of one whole beat on an AXI4 address channel."""
    m.submodules.addresses = lines = Queue(64 - LINE_LOG2, 2)
    m.d.comb += [
        channel.valid.eq(lines.o.valid),
        lines.o.ready.eq(channel.ready),
        channel.payload.addr.eq(lines.o.payload.shift_left(LINE_LOG2)),
        channel.payload.size.eq(LINE_LOG2),
        channel.payload.burst.eq(_INCREMENTING_BURST),
    ]
    return lines


def completion_queue(m: Module, parameters: SmParameters, owner: View, ends: Value, events: Stream) -> DelayQueue:
    """When the last transfer of a box `ends`, its bytes set out for its barrier."""
    queue = DelayQueue(EVENT, cycles=parameters.copy_cycles, depth=COMPLETIONS_IN_FLIGHT)
    m.submodules.completions = queue
    join(m, queue.o, events)
    m.d.comb += [
        queue.i.valid.eq(ends & owner.last),
        queue.i.payload.barrier.eq(owner.barrier),
        queue.i.payload.bytes.eq(-owner.box_bytes),
    ]
    return queue
