"""The three memories, each with the record of its accesses. All of them move whole chunks."""

from collections.abc import Sequence

import numpy as np

from ...common.errors import InputError
from ...common.parameters.sm import SmParameters
from ...common.sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES
from .commands import Tile
from .errors import Listing
from .hazards import Access, Hazards
from .rules import CHUNK_COLUMNS

LINE_CHUNKS = LINE_BYTES // CHUNK_BYTES
"""The chunks of a line."""


def element_bytes(codes: np.ndarray, element_bits: int) -> np.ndarray:
    """Rows of codes as rows of bytes."""
    if element_bits == 4:
        return codes[:, 0::2] | codes[:, 1::2] << 4
    return np.ascontiguousarray(codes, f"<u{element_bits // 8}").view(np.uint8)


class GlobalMemory:
    """Whole lines, from address 0 on or else at `line_addresses`, which ascend. Any other line gives a bus error."""

    def __init__(self, data: np.ndarray, line_addresses: Sequence[int] | None = None) -> None:
        if data.dtype != np.uint8 or data.size % LINE_BYTES:
            raise InputError(f"global memory must be bytes in whole lines of {LINE_BYTES}")
        self.lines = data.reshape(-1, LINE_BYTES).copy()
        addresses = np.arange(0, data.size, LINE_BYTES) if line_addresses is None else line_addresses
        self.line_addresses = np.array(addresses, np.uint64)
        if len(self.line_addresses) != len(self.lines) or (self.line_addresses[1:] <= self.line_addresses[:-1]).any():
            raise InputError("each line of global memory needs an address, and the addresses must ascend")
        self._has_gaps = line_addresses is not None
        self.read_lines = np.zeros((2, len(self.lines)), bool)
        """For each SM, the lines that a run has read."""
        self.stored = np.zeros(self.lines.shape, bool)
        """The bytes that a run has written."""

    @property
    def fetched(self) -> list[set[int]]:
        """The addresses of `read_lines`."""
        return [set(self.line_addresses[lines].tolist()) for lines in self.read_lines]

    def holds(self, addresses: np.ndarray) -> np.ndarray:
        if not self._has_gaps:
            return addresses < self.lines.size
        starts = addresses - addresses % np.uint64(LINE_BYTES)
        return np.searchsorted(self.line_addresses, starts, "right") > np.searchsorted(self.line_addresses, starts)

    def chunks_at(self, addresses: np.ndarray) -> np.ndarray:
        """Where the chunks at these addresses lie in `lines`, counted in chunks."""
        if not self._has_gaps:
            return addresses.astype(np.int64) // CHUNK_BYTES
        lines = np.searchsorted(self.line_addresses, addresses, "right") - 1
        return lines * LINE_CHUNKS + (addresses % np.uint64(LINE_BYTES)).astype(np.int64) // CHUNK_BYTES


class SharedMemory:
    def __init__(self, parameters: SmParameters, listing: Listing) -> None:
        self._chunks = np.zeros((parameters.smem_bytes // CHUNK_BYTES, CHUNK_BYTES), np.uint8)
        self.hazards = Hazards("SMEM", len(self._chunks), listing)

    def read(self, access: Access, chunks: np.ndarray) -> np.ndarray:
        self.hazards.read(access, chunks)
        return self._chunks.take(chunks, axis=0)

    def write(self, access: Access, chunks: np.ndarray, data: np.ndarray) -> None:
        self.hazards.write(access, chunks)
        self._chunks[chunks] = data.reshape(*chunks.shape, CHUNK_BYTES)

    def read_tile(self, access: Access, tile: Tile, rows: int, row_bytes: int) -> np.ndarray:
        return self.read(access, tile_chunks(tile, rows, row_bytes)).reshape(rows, row_bytes)

    def write_tile(self, access: Access, tile: Tile, data: np.ndarray) -> None:
        self.write(access, tile_chunks(tile, *data.shape), data)


def tile_chunks(tile: Tile, rows: int, row_bytes: int) -> np.ndarray:
    """The chunks [rows, chunks a row] of shared memory that hold a tile."""
    first_row = [tile.at(offset, rows).address for offset in range(0, row_bytes, CHUNK_BYTES)]
    return (np.arange(rows)[:, None] * tile.pitch + first_row) // CHUNK_BYTES


class TensorMemory:
    """Commands touch whole groups of lanes, so a cell of its hazards is one chunk from each lane of a group."""

    def __init__(self, parameters: SmParameters, listing: Listing) -> None:
        self._words = np.zeros((parameters.lanes, parameters.tmem_columns), "<u4")
        shape = (parameters.lanes // GROUP_ROWS, parameters.tmem_columns // CHUNK_COLUMNS)
        self._cells = np.arange(shape[0] * shape[1]).reshape(shape)
        self.hazards = Hazards("TMEM", self._cells.size, listing)

    def read(self, access: Access, column: int, rows: int, columns: int, hint: str = "") -> np.ndarray:
        self.hazards.read(access, self._cells_of(column, rows, columns), hint)
        return self._words[:rows, column : column + columns].copy()

    def write(self, access: Access, column: int, words: np.ndarray) -> None:
        rows, columns = words.shape
        self.hazards.write(access, self._cells_of(column, rows, columns))
        self._words[:rows, column : column + columns] = words

    def _cells_of(self, column: int, rows: int, columns: int) -> np.ndarray:
        return self._cells[: rows // GROUP_ROWS, column // CHUNK_COLUMNS : (column + columns) // CHUNK_COLUMNS]
