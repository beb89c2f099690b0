"""The bench's global memory: all 2^64 bytes, each of which follows from its address.

The top three bits of an address choose a region. The first and the last region hold descriptors, whose addresses
spell the boxes that they are for. The one before the last does not answer. The others hold each kind of `Content`.
"""

from dataclasses import replace
from functools import lru_cache
from random import Random

import numpy as np

from .....common.parameters.tma import ALIGNMENT_BYTES, MAX_BOX, MAX_RANK
from .....common.sm_interface import CHUNK_BYTES, LINE_BYTES
from .....golden.sm.descriptors import descriptor_bytes
from .tensors import Boxes, Content, Tensor, Tensors, random_bytes, random_tensor

_REGION_BITS = 61
_DESCRIPTOR_REGIONS = (0, 7)
_HOLE_REGION = 6
HOLE = _HOLE_REGION << _REGION_BITS
"""The first address that gives a bus error. Data lies before it."""
_MARGIN_BYTES = 1 << 52
"""More than any box spans, so that none leaves its region."""
FLAWS = ("none", "rank", "row_length")
"""What may be wrong with a descriptor on purpose."""
_FIELD_SIZES = (LINE_BYTES, MAX_BOX * 8 // CHUNK_BYTES, MAX_BOX, len(Content), 2, len(FLAWS))
_SEEDS = 2**_REGION_BITS // int(np.prod(_FIELD_SIZES))


def is_descriptor(address: int) -> bool:
    return address >> _REGION_BITS in _DESCRIPTOR_REGIONS


def line_at(family: str, address: int) -> np.ndarray | None:
    """What a line holds before anything is stored to it, or None if it gives a bus error."""
    region = address >> _REGION_BITS
    if is_descriptor(address):
        return np.frombuffer(descriptor_bytes(tensor_at(address).descriptor), np.uint8)
    if region == _HOLE_REGION:
        return None
    return random_bytes(Random(address), family, Content(region), LINE_BYTES)


@lru_cache(maxsize=256)
def tensor_at(address: int) -> Tensor:
    fields, rest = [], address % 2**_REGION_BITS
    for size in _FIELD_SIZES:
        rest, field = divmod(rest, size)
        fields.append(field)
    _, chunks, rows, content, ragged, flaw = fields
    random, boxes = Random(address), Boxes(CHUNK_BYTES * (chunks + 1), rows + 1, Content(content + 1), bool(ragged))
    tensor = random_tensor(random, boxes, vast=True)
    descriptor = replace(tensor.descriptor, base=ImageTensors().base(random, tensor, boxes.content))
    if FLAWS[flaw] == "rank":
        descriptor = replace(descriptor, rank=random.choice([0, MAX_RANK + 1, MAX_RANK + 2]))
    elif FLAWS[flaw] == "row_length":
        fewer = max(1, (1 << random.randrange(4)) // descriptor.element_bytes)
        descriptor = replace(descriptor, box=(descriptor.box[0] - fewer, *descriptor.box[1:]))
    return Tensor(address, descriptor, tensor.home)


def base_for(tensor: Tensor, home_address: int) -> int:
    """The base that puts the start `tensor.home` at this address."""
    steps_bytes = (tensor.descriptor.element_bytes, *tensor.descriptor.strides)
    return (home_address - sum(index * step for index, step in zip(tensor.home, steps_bytes, strict=True))) % 2**64


class ImageTensors(Tensors):
    """Tensors at random places in the image, which is so large that they don't meet."""

    vast = True

    def new(self, random: Random, boxes: Boxes, flaw: str = "none") -> Tensor:
        chunks = boxes.row_bytes // CHUNK_BYTES
        fields = (0, chunks - 1, boxes.rows - 1, boxes.content - 1, boxes.ragged, FLAWS.index(flaw))
        address = random.randrange(_SEEDS)
        for field, size in zip(reversed(fields), reversed(_FIELD_SIZES), strict=True):
            address = address * size + field
        return tensor_at(random.choice(_DESCRIPTOR_REGIONS) << _REGION_BITS | address)

    def base(self, random: Random, tensor: Tensor, content: Content) -> int:
        offset = random.randrange(_MARGIN_BYTES, 2**_REGION_BITS - _MARGIN_BYTES, ALIGNMENT_BYTES)
        if random.random() < 0.3:  # The next line is then a long carry away.
            offset |= (LINE_BYTES << random.randrange(32)) - LINE_BYTES
        return base_for(tensor, content << _REGION_BITS | offset)
