"""A tile's way out: FP32 accumulators are converted to 16 bits, and stored a slice at a time through two buffers."""

from math import ceil
from typing import NamedTuple

from ..sm_interface import CHUNK_BYTES
from .figures import SmFigures

_OUTPUT_BYTES = 2
_BUFFERS = 2
_LARGEST_SLICE_BYTES = 16 * 1024
_ROW_BYTES = (CHUNK_BYTES, 32, 64, 128, 256, 512, 1024)
"""Those of a slice. A tile of few rows takes wide ones, as each costs a round trip however small it is."""


class Output(NamedTuple):
    drain: float
    """From the finished accumulator to the end of the last store, if nothing else goes on."""
    period: float
    """The least time from one tile to the next."""
    copying: float
    """The copy engine's part."""


def output_of(sm: SmFigures, rows: float, columns: float, room_bytes: float, bands: int = 1) -> Output:
    """`rows` are those of one band, and `room_bytes` is the SMEM that the buffers may take."""
    vector, copy = sm.vector, sm.copy
    fitting_bytes = min(room_bytes / _BUFFERS, _LARGEST_SLICE_BYTES) / rows
    row_bytes = min(
        columns * _OUTPUT_BYTES, max((each for each in _ROW_BYTES if each <= fitting_bytes), default=CHUNK_BYTES)
    )
    slices = bands * ceil(columns * _OUTPUT_BYTES / row_bytes)

    converting = vector.command_cycles + sm.matrix.filled_rows(rows) * row_bytes / _OUTPUT_BYTES / vector.convert_rate
    moving = vector.command_cycles + copy.wait_cycles + rows * row_bytes / sm.matrix.smem_bytes_per_cycle
    copying = copy.box_cycles(rows, row_bytes)
    storing = sm.handover_cycles + copying + copy.round_trip_cycles
    in_vector = slices * (converting + moving)
    # A buffer is free again only once its store is complete.
    in_buffers = converting + ceil(slices / _BUFFERS) * (moving + storing) + (slices % 2 == 0) * max(moving, copying)
    # Nothing waits for the last store, and its round trip already holds the time to issue it.
    not_needed = copy.wait_cycles + copy.issue_cycles
    return Output(
        drain=max(in_vector + storing, in_buffers + copy.descriptor_cycles) - not_needed,
        period=max(in_vector, slices / _BUFFERS * (moving + storing), slices * copying),
        copying=slices * copying,
    )
