"""Where a tile's rows lie in shared memory."""

from amaranth.hdl import Cat, Module, Value, ValueLike

from ...common.sm_interface import CHUNK_BYTES, GROUP_ROWS, LINE_BYTES
from ..toolkit.pipeline import named

CHUNK_LOG2 = CHUNK_BYTES.bit_length() - 1
GROUP_LOG2 = GROUP_ROWS.bit_length() - 1
LINE_LOG2 = LINE_BYTES.bit_length() - 1


class TileMap:
    """A tile of `groups` groups of rows. Its addresses count chunks, and `pitch` is the log2 of a row's."""

    def __init__(self, m: Module, address_bytes: Value, pitch: ValueLike, groups: Value, name: str) -> None:
        self._address_bytes, self._pitch, self._groups = address_bytes, Value.cast(pitch), groups
        self._mask = named(m, (1 << self._pitch) - 1, f"{name}_mask", GROUP_LOG2)
        self._within = named(m, address_bytes[CHUNK_LOG2:LINE_LOG2] & self._mask, f"{name}_within")
        self._base = named(m, address_bytes[CHUNK_LOG2:] ^ self._within, f"{name}_base")

    def chunk_address(self, group: Value, chunk: Value) -> Value:
        """Where the first row of a group has this chunk."""
        offset = self._within + chunk
        # With the pitch applied before the product, the line is one sum, and no carry ripples twice.
        within = offset & self._mask
        line = self._base[GROUP_LOG2:] + (offset ^ within) * self._groups + (group << self._pitch)
        return Cat((self._base | within)[:GROUP_LOG2], line)

    def is_bad(self, row_chunks: ValueLike, smem_bytes: int) -> Value:
        misaligned = self._address_bytes[:CHUNK_LOG2].any() | (self._base >> self._pitch)[:GROUP_LOG2].any()
        blocks = (self._within + row_chunks + self._mask) >> self._pitch
        # The room is found beside the product, so that only one comparison follows it.
        chunks = smem_bytes // CHUNK_BYTES
        room_groups = (chunks - self._base[: chunks.bit_length()])[GROUP_LOG2 : chunks.bit_length()] >> self._pitch
        return misaligned | (self._base > chunks) | (blocks * self._groups > room_groups)


def rows_are_bad(rows: Value, most: int) -> Value:
    """Rows come in whole groups, and there is at least one."""
    return (rows == 0) | rows[:GROUP_LOG2].any() | (rows > most)
