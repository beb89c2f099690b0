"""Global memory as the host lays it out: matrices, and the descriptors through which programs copy them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from ...common.arguments import checked
from ...common.errors import InputError, require_range
from ...common.formats import BF16, E4M3, E5M2, FP16, FP32, Format
from ...common.parameters.tma import ALIGNMENT_BYTES, MAX_BOX
from ...common.sm_interface import LINE_BYTES
from ..numbers import holds_numbers
from ..tma import Copy, Descriptor
from .descriptors import descriptor_bytes

DTYPES = {
    FP32: np.dtype(np.float32),
    BF16: np.dtype(ml_dtypes.bfloat16),
    FP16: np.dtype(np.float16),
    E4M3: np.dtype(ml_dtypes.float8_e4m3fn),
    E5M2: np.dtype(ml_dtypes.float8_e5m2),
}
"""The `dtype` of a matrix of numbers in each format."""


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _is_plain_slice(part: object) -> bool:
    if not isinstance(part, slice):
        return False
    return part.step is None and all(
        end is None or isinstance(end, int | np.integer) for end in (part.start, part.stop)
    )


@dataclass(frozen=True)
class Matrix:
    """Rows in global memory, `stride` bytes apart. `matrix[2:4, 64:128]` is a view of some of them."""

    base: int
    rows: int
    columns: int
    stride: int
    dtype: np.dtype
    owner: object = field(default=None, compare=False, repr=False)
    """The memory that handed it out, if one did."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def row_bytes(self) -> int:
        return self.columns * self.dtype.itemsize

    @property
    def format(self) -> Format:
        for element, dtype in DTYPES.items():
            if dtype == self.dtype:
                return element
        raise InputError(f"a matrix of numbers is one of {', '.join(map(str, DTYPES.values()))}, not {self.dtype}")

    def __getitem__(self, index: slice | tuple[slice, slice]) -> "Matrix":
        parts = index if isinstance(index, tuple) else (index, slice(None))
        if len(parts) != 2 or not all(map(_is_plain_slice, parts)):
            raise InputError(f"a view of a matrix takes a slice of rows and one of columns, without steps, not {index}")
        rows, columns = (range(size)[part] for size, part in zip(self.shape, parts, strict=True))
        base = self.base + rows.start * self.stride + columns.start * self.dtype.itemsize
        return Matrix(base, len(rows), len(columns), self.stride, self.dtype, self.owner)

    def repeated(self, rows: int) -> "Matrix":
        """This one row as every row of a matrix, which is how a copy broadcasts it."""
        if self.rows != 1:
            raise InputError(f"only a single row can be repeated, not {self.rows}")
        return replace(self, rows=rows, stride=0)

    def viewed_as(self, dtype: DTypeLike) -> "Matrix":
        """The same bytes as elements of another type."""
        return replace(self, columns=self.row_bytes // np.dtype(dtype).itemsize, dtype=np.dtype(dtype))

    def within(self, memory: np.ndarray) -> np.ndarray:
        """The matrix as a view of the bytes of `memory`, so that an assignment changes them."""
        if self.rows and self.base + (self.rows - 1) * self.stride + self.row_bytes > memory.nbytes:
            raise InputError(f"{self} ends beyond this memory of {memory.nbytes:,} bytes")
        return np.ndarray(self.shape, self.dtype, memory, self.base, (self.stride, self.dtype.itemsize))

    @checked
    def read(self, memory: np.ndarray) -> np.ndarray:
        """The matrix as it stands in `memory`, such as the one that a run returns."""
        return self.within(memory).copy()


@dataclass(frozen=True)
class Tensor:
    """A matrix in global memory, and the descriptor through which boxes of it are copied."""

    descriptor_address: int
    descriptor: Descriptor
    matrix: Matrix

    @property
    def box_bytes(self) -> int:
        columns, rows = self.descriptor.box
        return rows * columns * self.descriptor.element_bytes

    def box_at(self, row: int, column: int) -> Copy:
        """The copy of the box that starts at this row and column, for a `Load` or a `Store`."""
        return Copy(self.descriptor_address, (column, row, 0, 0, 0))

    def read(self, memory: np.ndarray) -> np.ndarray:
        """The matrix as it stands in `memory`, such as the one that a run returns."""
        return self.matrix.read(memory)


Locate = Callable[[Matrix, tuple[int, int], int, int], Copy]
"""Gives the copy of a box of that many rows and columns, at a row and a column of a matrix."""


class HostMemory:
    """Global memory from address 0 on, which grows by whole lines. Several programs may share one."""

    def __init__(self) -> None:
        self._room = np.zeros(0, np.uint8)
        self._size_bytes = 0
        self._tensors: dict[tuple[Matrix, tuple[int, int]], Tensor] = {}

    @property
    def data(self) -> np.ndarray:
        """The bytes themselves. The view is good until memory next grows."""
        return self._room[: self._size_bytes]

    def place(self, data: bytes | bytearray) -> int:
        """Put bytes at the start of a line. Returns their address."""
        address = self._allocate(len(data))
        self._room[address : address + len(data)] = np.frombuffer(data, np.uint8)
        return address

    @checked
    def zeros(self, rows: int, columns: int, dtype: Format | np.dtype | type) -> Matrix:
        """A new matrix that is filled with zeros."""
        require_range("rows", rows, 0)
        require_range("columns", columns, 0)
        if isinstance(dtype, Format) and dtype not in DTYPES:
            raise InputError(f"a plain matrix cannot hold {dtype.name}; use Packed")
        dtype = DTYPES[dtype] if isinstance(dtype, Format) else np.dtype(dtype)
        row_bytes = columns * dtype.itemsize
        # A row that starts within a line takes two reads for every line of it.
        stride = round_up(row_bytes, LINE_BYTES if row_bytes > LINE_BYTES // 2 else ALIGNMENT_BYTES)
        return Matrix(self._allocate(rows * stride), rows, columns, stride, dtype, self)

    @checked
    def matrix(self, values: np.ndarray, element: Format | None = None) -> Matrix:
        """A copy of a numpy matrix, in its own `dtype` or else rounded to `element`."""
        if values.ndim != 2 or values.itemsize not in (1, 2, 4, 8) or values.dtype.hasobject:
            raise InputError(f"a tensor must be a matrix of 1 to 8 bytes an element, not {values.dtype}{values.shape}")
        if element and not holds_numbers(values):
            raise InputError(f"only numbers can be rounded to {element.name}, not {values.dtype}")
        matrix = self.zeros(len(values), values.shape[1], element or values.dtype)
        matrix.within(self.data)[:] = values
        # E4M3 has no infinity, and the cast would give a NaN in its place.
        if element == E4M3 and (np.isnan(matrix.within(self.data)) & ~np.isnan(values)).any():
            raise InputError(
                f"e4m3 holds nothing beyond 448, and the values reach {np.nanmax(abs(values)):g}; scale them"
            )
        return matrix

    def tensor(self, matrix: Matrix, box: tuple[int, int]) -> Tensor:
        """A descriptor for boxes of that many rows and columns. To ask again gives the same one."""
        self.require_copyable(matrix)
        if (matrix, box) not in self._tensors:
            for extent in box:
                require_range("each side of a box", extent, 1, MAX_BOX)
            descriptor = Descriptor(
                base=matrix.base,
                rank=2,
                element_bytes=matrix.dtype.itemsize,
                sizes=(matrix.columns, matrix.rows),
                strides=(matrix.stride,),
                box=box[::-1],
            )
            self._tensors[matrix, box] = Tensor(self.place(descriptor_bytes(descriptor)), descriptor, matrix)
        return self._tensors[matrix, box]

    def require_copyable(self, matrix: Matrix) -> None:
        if matrix.owner not in (None, self):
            raise InputError(f"a matrix of {matrix.rows} x {matrix.columns} lies in another HostMemory")
        if matrix.base % ALIGNMENT_BYTES or matrix.stride % ALIGNMENT_BYTES:
            raise InputError(f"a copy needs rows that start at multiples of {ALIGNMENT_BYTES} bytes, not {matrix}")

    def locate(self, matrix: Matrix, box: tuple[int, int], row: int, column: int) -> Copy:
        """The plain `Locate`, with a descriptor for each matrix."""
        return self.tensor(matrix, box).box_at(row, column)

    def _allocate(self, size_bytes: int) -> int:
        address, end = self._size_bytes, self._size_bytes + round_up(size_bytes, LINE_BYTES)
        if end > len(self._room):
            room = np.zeros(2 * end, np.uint8)
            room[:address] = self.data
            self._room = room
        self._size_bytes = end
        return address
