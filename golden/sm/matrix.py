"""The matrix engine: from the bytes of SMEM and TMEM to a product of the tensor core, and its result back."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...common.formats import Format
from ...common.parameters.sm import SmParameters
from ...common.profiles import Datapath
from ...common.sm_interface import CHUNK_BYTES
from ..numbers import Codes, code_dtype
from ..operands import Operand
from ..tensor_core import Product
from .clocks import Clock, Track, through
from .commands import Mma, Scales, Tile
from .errors import Listing, Place
from .hazards import Access
from .memories import SharedMemory, TensorMemory, tile_chunks
from .rules import COLUMN_BYTES

Multiply = Callable[[Product, Datapath], Codes]


class MatrixEngine:
    """One SM's. Each method takes the command's place, and the clock at which its queue issues it."""

    def __init__(
        self, parameters: SmParameters, smem: SharedMemory, tmem: TensorMemory, multiply: Multiply, listing: Listing
    ) -> None:
        self._parameters, self._datapath, self._k_bytes = parameters, parameters.datapath, parameters.k_bytes
        self._smem, self._tmem, self._multiply, self._listing = smem, tmem, multiply, listing
        self._b = self._scales_a = self._scales_b = np.zeros((0, 0), np.uint8)

    def load_scales(self, place: Place, clock: Clock, scales: Scales) -> None:
        access = Access(place, Track.MATRIX_DONE, clock)
        self._scales_a = self._smem.read_tile(access, Tile(scales.a, CHUNK_BYTES), scales.m, CHUNK_BYTES)
        self._scales_b = self._smem.read_tile(access, Tile(scales.b, CHUNK_BYTES), scales.n, CHUNK_BYTES)

    def read_b(self, place: Place, clock: Clock, mma: Mma) -> np.ndarray | None:
        """The rows of B that this SM holds, unless the instruction reuses B."""
        if mma.b is None:
            return None
        access, row_bytes = Access(place, Track.MATRIX_DONE, clock), self._parameters.b_bytes(sparse=mma.sparse)
        if mma.transposed_rows:
            chunks = tile_chunks(mma.b, mma.transposed_rows, 2 * mma.n)[: row_bytes // 2]
            return self._smem.read(access, chunks).reshape(len(chunks), -1).view("<u2").T.copy().view(np.uint8)
        return self._smem.read_tile(access, mma.b, mma.n // 2 if mma.pair else mma.n, row_bytes)

    def run(self, place: Place, clock: Clock, mma: Mma, b: np.ndarray | None) -> None:
        if b is not None:
            self._b = b
        a = self._read_a(Access(place, Track.A_READ, clock), mma)
        # D is written after all that earlier matrix commands read or write.
        access = Access(place, Track.MATRIX_DONE, through(clock, place.position, Track.A_READ, Track.MATRIX_DONE))
        if mma.accumulate:
            d = self._tmem.read(access, mma.d, mma.m, mma.n, "; the first Mma onto a D needs accumulate=False")
        else:
            d = np.zeros((mma.m, mma.n), np.uint32)
        if self._parameters.exact:
            mode, first_row = mma.mode, mma.scale_block * self._parameters.lanes
            operand_a = self._operand(a[:, : self._k_bytes], mode.a, self._scales_a[first_row:], mma)
            if mma.sparse:
                operand_a = replace(operand_a, metadata=_nibbles(a[:, self._k_bytes :])[:, : self._datapath.k // 2])
            operand_b = self._operand(self._b, mode.b, self._scales_b, mma)
            d = self._multiply(Product(operand_a, operand_b, d.astype(code_dtype(mode.result)), mode), self._datapath)
        self._tmem.write(access, mma.d, d)

    def _read_a(self, access: Access, mma: Mma) -> np.ndarray:
        row_bytes = self._parameters.a_bytes(sparse=mma.sparse)
        if isinstance(mma.a, Tile):
            return self._smem.read_tile(access, mma.a, mma.m, row_bytes)
        columns = row_bytes // COLUMN_BYTES
        if mma.a < mma.d + mma.n and mma.d < mma.a + columns:
            raise self._listing.error("a race in TMEM: the command's D overlaps its A", access.place)
        return self._tmem.read(access, mma.a, mma.m, columns).view(np.uint8)

    def _operand(self, data: np.ndarray, element: Format, scales: np.ndarray, mma: Mma) -> Operand:
        match self._datapath.arithmetic.element_bits:
            case 4:
                codes = _nibbles(data)
            case 8:
                codes = data & ((1 << element.bits) - 1)
            case _:
                codes = data.view("<u2")
        if mma.mode.scale is None:
            return Operand(codes, element)
        end = mma.scale_offset + self._datapath.k // mma.mode.scale.elements_per_scale
        return Operand(codes, element, scales[: len(data), mma.scale_offset : end], mma.mode.scale)


def _nibbles(data: np.ndarray) -> np.ndarray:
    return np.stack([data & 0xF, data >> 4], axis=-1).reshape(len(data), -1)
