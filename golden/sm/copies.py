"""Loads and stores: boxes between global memory and shared memory."""

from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from ...common.parameters.sm import SmParameters
from ...common.sm_interface import CHUNK_BYTES, LINE_BYTES, SmError
from ..tma import Copy, Descriptor, refusal, requests
from .commands import Load, Store
from .descriptors import descriptor_in
from .errors import Listing, Place, ProgramError
from .hazards import Access, Hazards
from .memories import LINE_CHUNKS, GlobalMemory, SharedMemory


class Box(NamedTuple):
    """A copy, chunk by chunk."""

    addresses: np.ndarray
    data_bytes: np.ndarray
    """How many of a chunk's first bytes lie inside the tensor. Where none does, its address means nothing."""


def box_of(command: Load | Store, descriptor: Descriptor, smem_bytes: int) -> Box | str:
    """The copy's chunks, or else why it is a `BAD_COPY`."""
    if error := refusal(command.copy, descriptor.rank):
        return f"tma refuses it with {error.name}"
    if command.smem + prod(descriptor.box[: descriptor.rank]) * descriptor.element_bytes > smem_bytes:
        return "the box ends beyond SMEM"
    # Most copies differ only in where they are. So the box is cut up as if its corner were at address 0.
    copy, rank = command.copy, descriptor.rank
    sizes, strides = copy.shape or (descriptor.sizes, descriptor.strides)
    skipped = [max(int(first), 0) for first in copy.start[:rank]]
    corner = int(descriptor.base if copy.base is None else copy.base)
    corner += sum(count * int(step) for count, step in zip(skipped, (descriptor.element_bytes, *strides), strict=False))
    start = tuple(int(first) - count for first, count in zip(copy.start, skipped, strict=False))
    left = (min(max(int(sizes[d]) - skipped[d], 0), descriptor.box[d]) for d in range(rank))
    moved = replace(descriptor, base=corner % CHUNK_BYTES, sizes=tuple(left), strides=tuple(map(int, strides)))
    box = _cut(start, moved)
    if isinstance(box, str):
        return box
    return Box(box.addresses + np.uint64((corner - moved.base) % 2**64), box.data_bytes)


@lru_cache(maxsize=256)
def _cut(start: tuple[int, ...], descriptor: Descriptor) -> Box | str:
    pieces = requests(Copy(0, start), descriptor, LINE_BYTES)
    addresses = np.array([piece.address for piece in pieces], np.uint64)
    before, inside, after = np.array([piece[1:4] for piece in pieces]).T
    lengths = before + inside + after
    starts = np.cumsum(lengths) - lengths
    if (lengths % CHUNK_BYTES).any():
        return f"a piece is no multiple of {CHUNK_BYTES} bytes long"
    if (starts % LINE_BYTES + lengths > LINE_BYTES).any():
        return "a piece crosses a line of SMEM"
    if (addresses[inside > 0] % np.uint64(CHUNK_BYTES)).any() or (before[inside > 0] % CHUNK_BYTES).any():
        return f"a piece's data does not start at a multiple of {CHUNK_BYTES} bytes"
    piece = np.repeat(np.arange(len(pieces)), lengths // CHUNK_BYTES)
    offsets = np.arange(len(piece)) * CHUNK_BYTES - (starts + before)[piece]
    data_bytes = np.where(offsets < 0, 0, np.clip(inside[piece] - offsets, 0, CHUNK_BYTES))
    return Box(addresses[piece] + offsets.astype(np.uint64), data_bytes)


def _lacks_dimensions(copy: Copy, rank: int) -> bool:
    lengths = [len(copy.start), *([len(copy.shape.sizes), len(copy.shape.strides) + 1] if copy.shape else [])]
    return min(lengths) < rank and not refusal(copy, rank)


class CopyEngine:
    """The copies of all SMs, which share global memory. Each returns the bytes that it counts at its barrier."""

    def __init__(self, parameters: SmParameters, memory: GlobalMemory, listing: Listing) -> None:
        self._smem_bytes, self._memory, self._listing = parameters.smem_bytes, memory, listing
        self._chunks = memory.lines.reshape(-1, CHUNK_BYTES)
        self._stored = memory.stored.reshape(-1, CHUNK_BYTES)
        self._hazards = Hazards("global memory", len(self._chunks), listing, filled=True)
        self._users: dict[int, Place] = {}
        """For each line that is used as a descriptor, a copy that uses it."""
        self._writers: dict[int, Place] = {}
        """For each line that is stored to, a store that does it."""

    def load(self, access: Access, command: Load, smem: SharedMemory) -> int:
        box, present, chunks = self._locate(access.place, command)
        self._hazards.read(access, chunks)
        self._memory.read_lines[access.place.sm, chunks // LINE_CHUNKS] = True
        data = self._chunks.take(chunks, axis=0)
        if box.data_bytes.min() < CHUNK_BYTES:
            data, inside = np.zeros((len(box.addresses), CHUNK_BYTES), np.uint8), data
            data[present] = inside
            data[np.arange(CHUNK_BYTES) >= box.data_bytes[:, None]] = 0
        smem.write(access, command.smem // CHUNK_BYTES + np.arange(len(data)), data)
        return data.size

    def store(self, access: Access, command: Store, smem: SharedMemory) -> int:
        box, present, chunks = self._locate(access.place, command)
        for line in np.unique(chunks // LINE_CHUNKS).tolist():
            if line in self._users:
                raise self._overwritten(access.place, self._users[line])
            self._writers[line] = access.place
        data = smem.read(access, command.smem // CHUNK_BYTES + present)
        self._hazards.write(access, chunks)
        which, byte = np.nonzero(np.arange(CHUNK_BYTES) < box.data_bytes[present, None])
        # Where rows overlap, the later one stays, as it does in an assignment through indices.
        self._chunks[chunks[which], byte] = data[which, byte]
        self._stored[chunks[which], byte] = True
        return len(box.addresses) * CHUNK_BYTES

    def _locate(self, place: Place, command: Load | Store) -> tuple[Box, np.ndarray, np.ndarray]:
        """The box, which of its chunks hold data, and the chunks of global memory that those are."""
        descriptor = self._descriptor(place, command.copy.descriptor_address)
        if _lacks_dimensions(command.copy, descriptor.rank):
            raise self._listing.error(f"the copy has fewer dimensions than its descriptor's {descriptor.rank}", place)
        box = box_of(command, descriptor, self._smem_bytes)
        if isinstance(box, str):
            raise self._listing.fault(SmError.BAD_COPY, box, place)
        present = np.flatnonzero(box.data_bytes)
        return box, present, self._chunks_at(place, box.addresses[present])

    def _descriptor(self, place: Place, address: int) -> Descriptor:
        line = int(self._chunks_at(place, np.array([address], np.uint64))[0]) // LINE_CHUNKS
        if line in self._writers:
            raise self._overwritten(self._writers[line], place)
        self._users[line] = place
        self._memory.read_lines[place.sm, line] = True
        return descriptor_in(self._memory.lines[line].tobytes())

    def _chunks_at(self, place: Place, addresses: np.ndarray) -> np.ndarray:
        outside = addresses[~self._memory.holds(addresses)]
        if len(outside):
            raise self._listing.fault(SmError.BUS_ERROR, f"the address {outside[0]:#x} is outside memory", place)
        return self._memory.chunks_at(addresses)

    def _overwritten(self, store: Place, user: Place) -> ProgramError:
        return self._listing.error("the first command stores to the descriptor that the second uses", store, user)
