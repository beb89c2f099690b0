"""Structured-sparse metadata: a nibble (i1 << 2) | i0 names the two of four units that were kept.

A unit is an element, a pair of them in Blackwell's FP4, or half of one in TF32.
"""

import numpy as np

from .numbers import Codes, Flags, Integers


def valid_metadata(nibbles: Codes, stored_per_nibble: int = 2) -> Flags:
    """The indices must ascend. TF32 stores one element a nibble, which names its two halves."""
    return np.isin(nibbles, (0x4, 0xE) if stored_per_nibble == 1 else (0x4, 0x8, 0x9, 0xC, 0xD, 0xE))


def kept_positions(metadata: Codes, stored: Integers, stored_per_nibble: int = 2) -> Integers:
    """Where in the dense row each of the `stored` elements of a sparse row belongs."""
    group, within = np.divmod(stored, stored_per_nibble)
    nibbles = metadata[..., group].astype(np.int64)
    if stored_per_nibble == 1:
        return 2 * group + (nibbles & 3) // 2
    unit = stored_per_nibble // 2
    index = nibbles >> (2 * (within // unit)) & 3
    return (4 * group + index) * unit + within % unit
