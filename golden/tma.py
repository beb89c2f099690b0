"""Tensor copies: the requests that gather a tile, the rules of an override, and the descriptor cache.

Dimension 0 is the contiguous one, so it has no stride: `strides[0]` belongs to dimension 1. Strides are in bytes.
"""

from collections import deque
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from ..common.parameters.tma import ALIGNMENT_BYTES, MAX_RANK, OVERRIDE_SIZE_BITS, STRIDE_BITS, TmaError


@dataclass(frozen=True, kw_only=True)
class Descriptor:
    """A tensor in memory, and the box that one copy takes from it. Entries beyond `rank` mean nothing."""

    base: int
    rank: int
    element_bytes: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]


class Shape(NamedTuple):
    """The sizes and strides of a tensor in global memory, which a `Copy` may give in place of its descriptor's."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Copy:
    """An instruction of the TMA. `base` and `shape`, if given, replace the descriptor's for this copy alone."""

    descriptor_address: int
    start: tuple[int, ...] = (0,) * MAX_RANK
    base: int | None = None
    shape: Shape | None = None
    invalidate: bool = False


class Request(NamedTuple):
    """The tile's next bytes: some fill, then `read_bytes` from `address` on, then more fill."""

    address: int = 0
    fill_before: int = 0
    read_bytes: int = 0
    fill_after: int = 0
    error: TmaError = TmaError.NONE


def refusal(copy: Copy, rank: int) -> TmaError:
    broken = {
        TmaError.BAD_RANK: not 1 <= rank <= MAX_RANK,
        TmaError.BASE_MISALIGNED: copy.base is not None and copy.base % ALIGNMENT_BYTES != 0,
    }
    if copy.shape is not None:
        strides = copy.shape.strides[: rank - 1]
        broken |= {
            TmaError.SHAPE_WITHOUT_BASE: copy.base is None,
            TmaError.START_NOT_ZERO: any(copy.start[:rank]),
            TmaError.SIZE_TOO_LARGE: any(size >= 2**OVERRIDE_SIZE_BITS for size in copy.shape.sizes[:rank]),
            TmaError.STRIDE_MISALIGNED: any(stride % ALIGNMENT_BYTES for stride in strides),
            TmaError.STRIDE_TOO_LARGE: any(stride // ALIGNMENT_BYTES >= 2**STRIDE_BITS for stride in strides),
        }
    return min((error for error, applies in broken.items() if applies), default=TmaError.NONE)


def requests(copy: Copy, tensor: Descriptor, request_bytes: int) -> list[Request]:
    """The tile in order, dimension 0 fastest, with each row cut every `request_bytes`."""
    if error := refusal(copy, tensor.rank):
        return [Request(error=error)]
    if copy.base is not None:
        tensor = replace(tensor, base=copy.base)
    if copy.shape is not None:
        tensor = replace(tensor, sizes=copy.shape.sizes, strides=copy.shape.strides)

    columns, *outer = (range(copy.start[d], copy.start[d] + tensor.box[d]) for d in range(tensor.rank))
    element, per_request = tensor.element_bytes, request_bytes // tensor.element_bytes
    pieces = [columns[first : first + per_request] for first in range(0, len(columns), per_request)]
    result = []
    for slowest_first in product(*reversed(outer)):
        row = slowest_first[::-1]
        row_exists = all(0 <= index < tensor.sizes[d] for d, index in enumerate(row, 1))
        row_address = tensor.base + sum(index * tensor.strides[d] for d, index in enumerate(row))
        for piece in pieces:
            present = range(max(piece.start, 0), min(piece.stop, tensor.sizes[0]))
            if row_exists and present:
                counts = (present.start - piece.start, len(present), piece.stop - present.stop)
                before, read, after = (count * element for count in counts)
                result.append(Request((row_address + present.start * element) % 2**64, before, read, after))
            else:
                result.append(Request(fill_before=len(piece) * element))
    return result


class DescriptorCache:
    """Fully associative; a miss replaces the entry that was fetched longest ago."""

    def __init__(self, entries: int) -> None:
        self._addresses: deque[int] = deque(maxlen=entries)

    def misses(self, copy: Copy) -> bool:
        """Look the copy's descriptor up, and keep it."""
        if copy.invalidate:
            self._addresses.clear()
        if copy.descriptor_address in self._addresses:
            return False
        self._addresses.append(copy.descriptor_address)
        return True
