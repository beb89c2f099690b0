"""A builder of programs: it hands out barriers and memory, and collects the commands of each queue."""

from dataclasses import dataclass

import numpy as np

from ...common.errors import InputError, look_up, require_choice, require_range
from ...common.parameters.sm import SmParameters
from ...common.parameters.tma import ALIGNMENT_BYTES, MAX_BOX
from ...common.sm_interface import GROUP_ROWS, LINE_BYTES, PITCHES, QUEUES, TMEM_WORD_COLUMNS
from ..tma import Copy, Descriptor
from .commands import Arrive, Command, Commit, Queues, Tile, Wait
from .descriptors import descriptor_bytes


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


@dataclass(frozen=True)
class Barrier:
    """A barrier whose phases each need `arrivals` arrivals."""

    index: int
    arrivals: int

    def wait(self, phase: int) -> Wait:
        """Wait until this phase, counted from 0, is complete. Phase -1 is complete from the start."""
        return Wait(self.index, phase % 2)

    def arrive(self, expect_bytes: int = 0) -> Arrive:
        return Arrive(self.index, self.arrivals, expect_bytes)

    def commit(self, *, early: bool = False) -> Commit:
        return Commit(self.index, self.arrivals, early)


@dataclass(frozen=True)
class Tensor:
    """A matrix in global memory, and the descriptor through which boxes of it are copied."""

    descriptor_address: int
    descriptor: Descriptor
    dtype: np.dtype

    @property
    def box_bytes(self) -> int:
        columns, rows = self.descriptor.box
        return rows * columns * self.dtype.itemsize

    def box_at(self, row: int, column: int) -> Copy:
        return Copy(self.descriptor_address, (column, row, 0, 0, 0))

    def read(self, memory: np.ndarray) -> np.ndarray:
        """The matrix as it stands in `memory`, such as the one that a run returns."""
        (columns, rows), (stride,), base = self.descriptor.sizes, self.descriptor.strides, self.descriptor.base
        padded = memory[base : base + rows * stride].reshape(rows, stride)
        return padded[:, : columns * self.dtype.itemsize].copy().view(self.dtype)


class Program:
    """The commands and the global memory of one run. In a pair, what is handed out is the same on both SMs."""

    def __init__(self, parameters: SmParameters) -> None:
        parameters.require_buildable()
        self.parameters = parameters
        self.queues: list[Queues] = [{name: [] for name in QUEUES} for _ in range(parameters.sms)]
        self.barrier_names: list[str] = []
        self._memory = bytearray()
        self._smem_bytes = self._tmem_columns = 0

    @property
    def memory(self) -> np.ndarray:
        """The bytes of global memory at the start, from address 0 on."""
        return np.frombuffer(self._memory, np.uint8).copy()

    def add(self, queue: str, *commands: Command, sm: int = 0) -> None:
        require_range("sm", sm, 0, len(self.queues) - 1)
        look_up("queue", queue, self.queues[sm]).extend(commands)

    def barrier(self, name: str, arrivals: int = 1) -> Barrier:
        if len(self.barrier_names) == self.parameters.barriers:
            raise InputError(f"the program needs more than this SM's {self.parameters.barriers} barriers")
        self.barrier_names.append(name)
        return Barrier(len(self.barrier_names) - 1, arrivals)

    def tile(self, rows: int, row_bytes: int, pitch: int) -> Tile:
        """Room in shared memory for `rows` rows, in as many blocks of `pitch` bytes a row as they need."""
        require_choice("a tile's pitch", pitch, PITCHES)
        address = round_up(self._smem_bytes, GROUP_ROWS * pitch)
        end = address + round_up(rows, GROUP_ROWS) * round_up(row_bytes, pitch)
        if end > self.parameters.smem_bytes:
            raise InputError(f"the program needs more than this SM's {self.parameters.smem_kib} KiB of shared memory")
        self._smem_bytes = end
        return Tile(address, pitch)

    def columns(self, count: int) -> int:
        """Room in tensor memory. Returns its first column."""
        first, end = self._tmem_columns, self._tmem_columns + round_up(count, TMEM_WORD_COLUMNS)
        if end > self.parameters.tmem_columns:
            raise InputError(f"the program needs more than this SM's {self.parameters.tmem_columns} TMEM columns")
        self._tmem_columns = end
        return first

    def tensor(self, matrix: np.ndarray, box: tuple[int, int]) -> Tensor:
        """Put a matrix in global memory, with a descriptor for boxes of that many rows and columns."""
        if matrix.ndim != 2 or matrix.itemsize not in (1, 2, 4, 8):
            raise InputError(f"a tensor must be a matrix of 1 to 8 bytes an element, not {matrix.dtype}{matrix.shape}")
        for extent in box:
            require_range("each side of a box", extent, 1, MAX_BOX)
        rows, columns = matrix.shape
        row_bytes = columns * matrix.itemsize
        # A row that starts within a line takes two reads for every line of it.
        stride = round_up(row_bytes, LINE_BYTES if row_bytes > LINE_BYTES // 2 else ALIGNMENT_BYTES)
        padded = np.zeros((rows, stride), np.uint8)
        padded[:, :row_bytes] = np.ascontiguousarray(matrix).view(np.uint8)
        descriptor = Descriptor(
            base=self.place(padded.tobytes()),
            rank=2,
            element_bytes=matrix.itemsize,
            sizes=(columns, rows),
            strides=(stride,),
            box=box[::-1],
        )
        return Tensor(self.place(descriptor_bytes(descriptor)), descriptor, matrix.dtype)

    def place(self, data: bytes) -> int:
        """Put bytes in global memory, at the start of a line. Returns their address."""
        address = len(self._memory)
        self._memory += data + bytes(-len(data) % LINE_BYTES)
        return address
