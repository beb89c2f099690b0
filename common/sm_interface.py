"""The constants of the SM's interface, which docs/reference/sm/programs.md describes."""

from enum import IntEnum

CHUNK_BYTES = 16
"""The width of a bank of shared memory, and the unit in which rows are read."""
GROUP_ROWS = 8
"""Operands move as one chunk from each of this many rows."""
LINE_BYTES = CHUNK_BYTES * GROUP_ROWS
"""What shared memory and the AXI4 bus carry in a cycle."""
COMPLETIONS_IN_FLIGHT = 8
"""The finished copies that can be on their way to their barriers at once."""
PITCHES = (16, 32, 64, 128)
"""The bytes from one row of a tile to the next. A command holds the index of one."""
TMEM_WORD_COLUMNS = 8
"""Accumulators, and an A in tensor memory, start at a multiple of this many 32-bit columns."""
MAX_N = 256
"""The most columns of one matrix instruction."""
QUEUES = ("load", "matrix", "vector", "store")
"""Each SM's command queues, in the order in which a status numbers them."""


class Op(IntEnum):
    """The `op` of a command."""

    NOP = 0
    WAIT = 1
    ARRIVE = 2
    LOAD = 3
    STORE = 4
    MMA = 5
    COMMIT = 6
    SCALES = 7
    TO_SMEM = 8
    TO_TMEM = 9
    VECTOR = 10


class SmError(IntEnum):
    """The `error` of a status."""

    NONE = 0
    BAD_COMMAND = 1
    BAD_COPY = 2
    BUS_ERROR = 3
    BARRIER_OVERRUN = 4


class Activity(IntEnum):
    """What the engine behind a queue is doing. Only the matrix engine has those after `BARRIER`."""

    IDLE = 0
    BUSY = 1
    BARRIER = 2
    OPERANDS = 3
    ACCUMULATOR = 4
    PARTNER = 5
    PIPELINE = 6


def stream_name(kind: str, sm: int) -> str:
    """The stream of a queue, or of an AXI4 channel such as `ar`, on the first or the second SM."""
    suffix = str(sm) if sm else ""
    return f"{kind}{suffix}" if kind in QUEUES else f"m_axi{suffix}_{kind}"
