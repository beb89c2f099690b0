"""Operands in global memory as the matrix engine reads them: packed elements, and block scales in sets."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from ....common.errors import InputError
from ....common.formats import Format
from ....common.parameters.sm import SmParameters
from ....common.sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES
from ...numbers import code_dtype
from ...operands import Operand, pad_last_axis
from ...quantise.tensors import unpack_nibbles
from ..host_memory import HostMemory, Matrix, round_up
from ..memories import element_bytes

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True, kw_only=True)
class ScaleSets:
    """A set is what one `Scales` reads, which is 16 bytes for each row. Every K tile begins a new set."""

    format: Format
    tile_k: int
    per_set: int
    """The scales that a row has in a full set. They serve a whole number of instructions."""
    count: int
    first: Matrix
    stride_bytes: int

    def __getitem__(self, index: int) -> Matrix:
        return replace(self.first, base=self.first.base + index * self.stride_bytes)

    @property
    def lines(self) -> Matrix:
        """All sets as rows of a whole line, which copy eight times as fast as rows of 16 bytes."""
        rows = (self.count - 1) * self.stride_bytes // LINE_BYTES + ceil(self.first.rows / GROUP_ROWS)
        return Matrix(self.first.base, rows, LINE_BYTES, LINE_BYTES, _BYTE)

    def places(self, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The set and the byte of each scale of a row of `k` elements."""
        per_tile = self.tile_k // self.format.elements_per_scale
        k_tile, within = np.divmod(np.arange(ceil(k / self.format.elements_per_scale)), per_tile)
        return k_tile * ceil(per_tile / self.per_set) + within // self.per_set, within % self.per_set

    def within(self, memory: np.ndarray) -> np.ndarray:
        """[rows, sets, 16], as a view of the bytes of `memory`."""
        shape = (self.first.rows, self.count, CHUNK_BYTES)
        return np.ndarray(shape, _BYTE, memory, self.first.base, (CHUNK_BYTES, self.stride_bytes, 1))


@dataclass(frozen=True)
class Packed:
    """A matrix in any format of the tensor core, with its block scales. `packed[2:4]` is a view of some rows."""

    data: Matrix
    """The bytes of the elements."""
    format: Format
    columns: int
    element_bits: int
    scales: ScaleSets | None = None

    @classmethod
    def of(cls, matrix: "Matrix | Packed") -> "Packed":
        if isinstance(matrix, Packed):
            return matrix
        return cls(matrix.viewed_as(_BYTE), matrix.format, matrix.columns, matrix.format.bits)

    @classmethod
    def zeros(
        cls,
        parameters: SmParameters,
        memory: HostMemory,
        shape: tuple[int, int],
        element: Format,
        scale: Format | None = None,
        *,
        tile_k: int | None = None,
    ) -> "Packed":
        """Room for an operand of this SM. A GEMM that reads block scales has their `tile_k`: by default, a line."""
        (rows, columns), k, arithmetic = shape, parameters.datapath.k, parameters.datapath.arithmetic
        if element not in arithmetic.formats or scale not in arithmetic.scale_formats:
            scaled = f" scaled by {scale.name}" if scale else ""
            raise InputError(f"an SM that is built for {arithmetic.family} has no {element.name}{scaled}")
        data = memory.zeros(rows, ceil(columns * arithmetic.element_bits / 8), _BYTE)
        if scale is None:
            return cls(data, element, columns, arithmetic.element_bits)
        tile_k = max(1, LINE_BYTES // parameters.k_bytes) * k if tile_k is None else tile_k
        if tile_k < k or tile_k % k:
            raise InputError(f"a tile's K must be a multiple of the instruction's {k}, not {tile_k}")
        per_step = k // scale.elements_per_scale
        per_set = CHUNK_BYTES // per_step * per_step
        count = ceil(columns / tile_k) * ceil(tile_k // scale.elements_per_scale / per_set)
        stride_bytes = round_up(rows, GROUP_ROWS) * CHUNK_BYTES
        # The lines of a view that starts within a group of rows end beyond the last set.
        first = Matrix(memory.place(bytes(count * stride_bytes + LINE_BYTES)), rows, CHUNK_BYTES, CHUNK_BYTES, _BYTE)
        sets = ScaleSets(
            format=scale, tile_k=tile_k, per_set=per_set, count=count, first=first, stride_bytes=stride_bytes
        )
        return cls(data, element, columns, arithmetic.element_bits, sets)

    @classmethod
    def place(
        cls, parameters: SmParameters, memory: HostMemory, operand: Operand, *, tile_k: int | None = None
    ) -> "Packed":
        """A copy of a dense operand."""
        if operand.codes.ndim != 2 or operand.metadata is not None:
            raise InputError("only a dense operand of rows and columns can be placed in global memory")
        shape = (operand.rows, operand.k)
        packed = cls.zeros(parameters, memory, shape, operand.format, operand.scale_format, tile_k=tile_k)
        codes = pad_last_axis(operand.codes, packed.data.columns * 8 // packed.element_bits)
        packed.data.within(memory.data)[:] = element_bytes(codes, packed.element_bits)
        if packed.scales:
            packed.scales.within(memory.data)[:, *packed.scales.places(operand.k)] = operand.scales
        return packed

    @property
    def rows(self) -> int:
        return self.data.rows

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def scale_format(self) -> Format | None:
        return self.scales.format if self.scales else None

    def __getitem__(self, rows: slice) -> "Packed":
        if not isinstance(rows, slice):
            raise InputError(f"a view of a packed matrix takes only a slice of rows, not {rows}")
        scales = replace(self.scales, first=self.scales.first[rows]) if self.scales else None
        return replace(self, data=self.data[rows], scales=scales)

    def read(self, memory: np.ndarray) -> Operand:
        """The operand as it stands in `memory`, such as the one that a run returns."""
        data = self.data.read(memory)
        if self.element_bits == 4:
            data = unpack_nibbles(data)
        scales = self.scales.within(memory)[:, *self.scales.places(self.columns)] if self.scales else None
        return Operand(data.view(code_dtype(self.format))[:, : self.columns], self.format, scales, self.scale_format)
