"""Converting between the golden model's copies and descriptors, and the beats of `tma`."""

from collections.abc import Iterable, Sequence

import numpy as np

from ....common.parameters.tma import ALIGNMENT_BYTES, MAX_RANK
from ....golden.tma import Copy, Descriptor, Shape
from ...sim.payload import Beat, Beats

# What a beat holds where the design must not look; as an address, size, stride or start, it breaks every rule.
_UNUSED = 0xDEADBEEF
_UNUSED_STRIDE = _UNUSED << 32 | _UNUSED


def _padded(values: Sequence[int], length: int, unused: int) -> np.ndarray:
    return np.array([*values, *[unused] * (length - len(values))], np.uint64)


def copy_beat(copy: Copy) -> Beat:
    shape = copy.shape or Shape((), ())
    return {
        "descriptor_address": copy.descriptor_address,
        "start": _padded([index % 2**32 for index in copy.start], MAX_RANK, _UNUSED),
        "base": _UNUSED if copy.base is None else copy.base,
        "sizes": _padded(shape.sizes, MAX_RANK, _UNUSED),
        "strides": _padded(shape.strides, MAX_RANK - 1, _UNUSED_STRIDE),
        "override_base": copy.base is not None,
        "override_shape": copy.shape is not None,
        "invalidate": copy.invalidate,
    }


def copy_of(beat: Beat) -> Copy:
    shape = Shape(tuple(beat["sizes"].tolist()), tuple(beat["strides"].tolist()))
    return Copy(
        beat["descriptor_address"],
        tuple(beat["start"].astype(np.int32).tolist()),
        beat["base"] if beat["override_base"] else None,
        shape if beat["override_shape"] else None,
        bool(beat["invalidate"]),
    )


def descriptor_beat(descriptor: Descriptor) -> Beat:
    return {
        "base_units": descriptor.base // ALIGNMENT_BYTES,
        "sizes": _padded(descriptor.sizes, MAX_RANK, _UNUSED),
        "stride_units": _padded([stride // ALIGNMENT_BYTES for stride in descriptor.strides], MAX_RANK - 1, _UNUSED),
        "box_last": _padded([extent - 1 for extent in descriptor.box], MAX_RANK, _UNUSED & 0xFF),
        "rank": descriptor.rank,
        "element_log2": descriptor.element_bytes.bit_length() - 1,
    }


def descriptor_of(beat: Beat) -> Descriptor:
    return Descriptor(
        base=beat["base_units"] * ALIGNMENT_BYTES,
        rank=beat["rank"],
        element_bytes=1 << beat["element_log2"],
        sizes=tuple(beat["sizes"].tolist()),
        strides=tuple(units * ALIGNMENT_BYTES for units in beat["stride_units"].tolist()),
        box=tuple(last + 1 for last in beat["box_last"].tolist()),
    )


def stacked(beats: Iterable[Beat]) -> Beats:
    beats = list(beats)
    return {name: np.array([beat[name] for beat in beats], np.uint64) for name in beats[0]}
