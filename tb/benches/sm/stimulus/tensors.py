"""Random tensors of every rank for boxes of a given size, and the bytes that they hold."""

from abc import ABC, abstractmethod
from dataclasses import replace
from enum import IntEnum
from random import Random
from typing import NamedTuple

import numpy as np

from .....common.formats import FP32
from .....common.parameters.tma import ALIGNMENT_BYTES, MAX_BOX, MAX_RANK, OVERRIDE_SIZE_BITS, STRIDE_BITS
from .....common.sm_interface import CHUNK_BYTES
from .....golden.sm.descriptors import descriptor_bytes
from .....golden.sm.program import Program, round_up
from .....golden.tma import Copy, Descriptor, Shape


class Content(IntEnum):
    """What a tensor's bytes are good for. Uniform bits would let a NaN or one huge product hide all others."""

    NOISE = 1
    OPERANDS = 2
    POWER_SCALES = 3
    FLOAT_SCALES = 4
    FLOATS = 5
    SPARSE_ROWS = POWER_SCALES
    """Numbers whose bytes are also sound metadata. Only a build without scales takes those, so they share a region."""


_METADATA_NIBBLES = (0x4, 0x8, 0x9, 0xC, 0xD, 0xE)
_METADATA_HIGH_BYTES = (0x44, 0x48, 0xC4, 0xC8)
_EDGE_FIELDS = (0, 1, 253, 254, 255)
_EDGE_FRACTIONS = (0, 0, 1, 2**23 - 1)


def random_float(random: Random, *, at_an_edge: bool = False) -> int:
    """An FP32 code. Most lie close enough together to cancel, and many have so few bits that results are ties."""
    fraction = random.getrandbits(23) & -1 << random.choice([0, 0, 0, random.randrange(24)])
    field = FP32.bias + random.choice([random.randint(-2, 2), random.randint(-2, 2), random.randint(-26, 9)])
    if at_an_edge:
        field = random.choice([random.choice(_EDGE_FIELDS), random.randrange(256), FP32.bias])
        fraction = random.choice([fraction, *_EDGE_FRACTIONS])
    return random.getrandbits(1) << 31 | field << 23 | fraction


def random_bytes(random: Random, family: str, content: Content, count: int) -> np.ndarray:
    data = np.frombuffer(random.randbytes(count), np.uint8).copy()
    if content == Content.FLOATS:
        share_at_edges = random.choice([0, 0, 0, 0.03, 0.6])
        codes = [random_float(random, at_an_edge=random.random() < share_at_edges) for _ in range(-(-count // 4))]
        return np.array(codes, "<u4").view(np.uint8)[:count]
    if (content, family) == (Content.SPARSE_ROWS, "16bit"):
        data = np.take(_METADATA_NIBBLES, data % 6) << 4 | np.take(_METADATA_NIBBLES, data // 6 % 6)
        data[1::2] = random.choices(_METADATA_HIGH_BYTES, k=count // 2)
        return data.astype(np.uint8)
    if content == Content.POWER_SCALES:
        return 0x7C + (data & 7)
    if content == Content.FLOAT_SCALES or (content, family) == (Content.OPERANDS, "fp8"):
        return (data & 0x9F) + 0x30
    if (content, family) == (Content.OPERANDS, "16bit"):
        data[1::2] = (data[1::2] & 0x83) + 0x3E
    return data


class Boxes(NamedTuple):
    """What a program asks of a tensor."""

    row_bytes: int
    rows: int
    content: Content
    ragged: bool = False
    """The box may hang over the tensor's edges."""


class Tensor(NamedTuple):
    address: int
    descriptor: Descriptor
    home: tuple[int, ...]
    """A start at which the box holds some of the tensor."""


def random_tensor(random: Random, boxes: Boxes, *, vast: bool) -> Tensor:
    """It has no address and no base yet. A `vast` one has sizes and strides that use all of their bits."""
    element_bytes = random.choice([size for size in (1, 2, 4, 8) if boxes.row_bytes <= size * MAX_BOX])
    outer = [1] * random.randint(boxes.rows > 1, MAX_RANK - 1)
    rows = boxes.rows
    while rows > 1:
        factor = next(factor for factor in range(2, rows + 1) if rows % factor == 0)
        outer[random.randrange(len(outer))] *= factor
        rows //= factor
    box = (boxes.row_bytes // element_bytes, *outer)
    sizes, home = [], []
    for extent, unit in zip(box, [CHUNK_BYTES // element_bytes, *[1] * len(outer)], strict=True):
        start = unit * (random.getrandbits(30) // unit if vast and random.random() < 0.5 else random.randrange(2))
        size = start + extent + (random.getrandbits(31) if vast and random.random() < 0.5 else random.randrange(2))
        if boxes.ragged and random.random() < 1.5 / len(box):
            start = random.choice([start, -unit * ((extent // unit) // random.randint(2, 4))])
            size = random.randint(max(start, 0) + 1, start + extent)
        sizes.append(size)
        home.append(start)
    strides = _random_strides(random, sizes, element_bytes, vast)
    descriptor = Descriptor(
        base=0, rank=len(box), element_bytes=element_bytes, sizes=tuple(sizes), strides=strides, box=box
    )
    return Tensor(0, descriptor, tuple(home))


def _random_strides(random: Random, sizes: list[int], element_bytes: int, vast: bool) -> tuple[int, ...]:
    strides, span = [], sizes[0] * element_bytes
    for size in sizes[1:]:
        stride = round_up(span, ALIGNMENT_BYTES) + ALIGNMENT_BYTES * random.choice([0, 0, 1, 3, 6])
        if vast and (random.random() < 0.3 or stride >= ALIGNMENT_BYTES << STRIDE_BITS):
            stride = ALIGNMENT_BYTES * random.getrandbits(STRIDE_BITS)
        strides.append(stride)
        span = stride * size
    return tuple(strides)


class Tensors(ABC):
    """Hands out tensors in some global memory. Those with different bases share no byte."""

    vast: bool

    @abstractmethod
    def new(self, random: Random, boxes: Boxes) -> Tensor: ...

    @abstractmethod
    def base(self, random: Random, tensor: Tensor, content: Content) -> int:
        """A new place for the elements of a tensor like this one."""

    def copy(self, random: Random, tensor: Tensor, boxes: Boxes) -> Copy:
        """A copy of the tensor's box, perhaps with its base or its whole shape overridden."""
        descriptor, start, shape = tensor.descriptor, tensor.home, None
        way = random.choice(["plain", "plain", "base", "shape"])
        if way == "shape" and (boxes.ragged or max(descriptor.box) < 2**OVERRIDE_SIZE_BITS):
            least = [1 if boxes.ragged and random.random() < 0.5 else extent for extent in descriptor.box]
            most = [extent + 2 for extent in descriptor.box]
            sizes = [min(random.randint(*each), 2**OVERRIDE_SIZE_BITS - 1) for each in zip(least, most, strict=True)]
            shape = Shape(tuple(sizes), _random_strides(random, sizes, descriptor.element_bytes, self.vast))
            start, descriptor = (0,) * descriptor.rank, replace(descriptor, **shape._asdict())
        base = None if way == "plain" else self.base(random, Tensor(0, descriptor, start), boxes.content)
        if boxes.ragged and shape is None and random.random() < 0.1:
            start = (start[0] - descriptor.box[0], *start[1:])
        return Copy(tensor.address, start, base, shape, invalidate=random.random() < 0.1)


class PlacedTensors(Tensors):
    """Small tensors in a program's own memory."""

    vast = False

    def __init__(self, program: Program) -> None:
        self._program = program

    def new(self, random: Random, boxes: Boxes) -> Tensor:
        tensor = random_tensor(random, boxes, vast=False)
        descriptor = replace(tensor.descriptor, base=self.base(random, tensor, boxes.content))
        return Tensor(self._program.place(descriptor_bytes(descriptor)), descriptor, tensor.home)

    def base(self, random: Random, tensor: Tensor, content: Content) -> int:
        descriptor, skipped_bytes = tensor.descriptor, ALIGNMENT_BYTES * random.randrange(8)
        span_bytes = descriptor.sizes[-1] * (descriptor.element_bytes, *descriptor.strides)[-1]
        family = self._program.parameters.tensor_core.family
        data = random_bytes(random, family, content, skipped_bytes + span_bytes)
        return self._program.place(data.tobytes()) + skipped_bytes
