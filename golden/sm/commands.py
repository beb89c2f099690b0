"""The SM's commands. docs/reference/sm/programs.md says what each does and when it is refused."""

from dataclasses import dataclass
from typing import NamedTuple

from ...common.formats import FP32
from ...common.profiles import Mode
from ...common.vector_interface import Combine, Finish
from ..numbers import encode
from ..tma import Copy


class Tile(NamedTuple):
    """Rows in shared memory, `pitch` bytes apart. A row goes on in the next block, which follows the last row."""

    address: int
    pitch: int

    def at(self, offset_bytes: int, rows: int) -> "Tile":
        """The same `rows` rows, that many bytes further along."""
        block, within = divmod(self.address % self.pitch + offset_bytes, self.pitch)
        return Tile(self.address - self.address % self.pitch + block * rows * self.pitch + within, self.pitch)


@dataclass(frozen=True)
class Nop:
    """Does nothing. It ends a queue that has no work."""


@dataclass(frozen=True)
class Wait:
    """Holds its queue until the barrier's latest completed phase has this parity."""

    barrier: int
    parity: int


@dataclass(frozen=True)
class Arrive:
    """One of the `arrivals` that a phase needs, which also makes it wait for `bytes` more from copies."""

    barrier: int
    arrivals: int = 1
    bytes: int = 0


@dataclass(frozen=True)
class Load:
    """Copies a box from global memory to the address `smem`, and then counts its bytes at the barrier."""

    copy: Copy
    smem: int
    barrier: int


@dataclass(frozen=True)
class Store:
    """Copies a box from the address `smem` to global memory, and then counts its bytes at the barrier."""

    copy: Copy
    smem: int
    barrier: int


@dataclass(frozen=True, kw_only=True)
class Mma:
    """D = A x B^T, plus D if `accumulate`, for one instruction's K. D is `n` columns of tensor memory from `d`."""

    m: int
    n: int
    a: Tile | int
    """A tile of shared memory, or a column of tensor memory."""
    b: Tile | None
    """None reuses the B of the instruction before."""
    d: int
    mode: Mode
    accumulate: bool = True
    pair: bool = False
    """Both SMs give the instruction, each with its own A and D and with half of B's rows."""
    scale_offset: int = 0
    """Where this instruction's scales begin among the 16 of each row."""
    scale_block: int = 0
    """0 takes A's scales from row 0 on, and 1 from row `lanes` on."""
    sparse: bool = False
    """A holds two of every four elements, and then a chunk with their metadata. B's K is twice as long."""
    transposed_rows: int = 0
    """If it is not 0, B's K runs down the rows of a tile whose blocks hold this many rows, and its N along them."""


@dataclass(frozen=True, kw_only=True)
class Scales:
    """Loads 16 scale bytes for each of `m` rows of A and `n` rows of B, from these addresses of shared memory."""

    m: int
    n: int
    a: int
    b: int


@dataclass(frozen=True)
class Commit:
    """Arrives once all earlier matrix commands are complete or, if `early`, have read their A."""

    barrier: int
    arrivals: int = 1
    early: bool = False


@dataclass(frozen=True, kw_only=True)
class Move:
    """Copies `columns` columns of the first `rows` lanes of tensor memory to or from a tile."""

    to_tmem: bool
    column: int
    tile: Tile
    rows: int
    columns: int


@dataclass(frozen=True)
class PerRow:
    """An operand that is the same along each row: what the row's lane holds in this column of tensor memory."""

    column: int


@dataclass(frozen=True)
class Constant:
    """An operand that is the same 32 bits everywhere."""

    code: int


def constant(value: float) -> Constant:
    """The FP32 value that is nearest to this one."""
    return Constant(int(encode(value, FP32)))


@dataclass(frozen=True, kw_only=True)
class Vector:
    """Combines `columns` columns of tensor memory from `a` with B, and finishes the rows.

    See docs/reference/sm/vector.md.
    """

    rows: int
    columns: int
    a: int
    combine: Combine = Combine.COPY
    b: int | PerRow | Constant | None = None
    finish: Finish = Finish.FP32
    d: int | None = None
    row_d: int | None = None
    offset: int = 0
    """What `MASK` adds to a column's number."""
    ends_rows: bool = False
    """The softmax forgets these rows after this command."""


Command = Nop | Wait | Arrive | Load | Store | Mma | Scales | Commit | Move | Vector
Queues = dict[str, list[Command]]
"""One SM's commands, by the name of their queue."""
