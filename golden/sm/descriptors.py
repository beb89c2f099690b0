"""A tensor's descriptor as it lies in global memory: the payload of `tma`, little-endian, in one line."""

from functools import lru_cache

from ...common.parameters.tma import ALIGNMENT_BYTES, MAX_RANK, STRIDE_BITS
from ...common.sm_interface import LINE_BYTES
from ..tma import Descriptor

_WIDTHS = [60, *[32] * MAX_RANK, *[STRIDE_BITS] * (MAX_RANK - 1), *[8] * MAX_RANK, 3, 2]


def descriptor_bytes(descriptor: Descriptor) -> bytes:
    def filled(values: list[int], length: int) -> list[int]:
        return values + [0] * (length - len(values))

    fields = [
        descriptor.base // ALIGNMENT_BYTES,
        *filled(list(descriptor.sizes), MAX_RANK),
        *filled([stride // ALIGNMENT_BYTES for stride in descriptor.strides], MAX_RANK - 1),
        *filled([extent - 1 for extent in descriptor.box], MAX_RANK),
        descriptor.rank,
        descriptor.element_bytes.bit_length() - 1,
    ]
    word = 0
    for value, bits in zip(reversed(fields), reversed(_WIDTHS), strict=True):
        word = word << bits | value
    return word.to_bytes(LINE_BYTES, "little")


@lru_cache(maxsize=256)
def descriptor_in(line: bytes) -> Descriptor:
    word, fields = int.from_bytes(line, "little"), []
    for bits in _WIDTHS:
        word, value = divmod(word, 1 << bits)
        fields.append(value)
    base_units, *arrays, rank, element_log2 = fields
    return Descriptor(
        base=base_units * ALIGNMENT_BYTES,
        rank=rank,
        element_bytes=1 << element_log2,
        sizes=tuple(arrays[:MAX_RANK]),
        strides=tuple(units * ALIGNMENT_BYTES for units in arrays[MAX_RANK:-MAX_RANK]),
        box=tuple(last + 1 for last in arrays[-MAX_RANK:]),
    )
