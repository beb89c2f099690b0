"""From 2:4 values and metadata back to dense rows."""

import numpy as np
from numpy.typing import ArrayLike

from ..common.errors import InputError
from .numbers import Codes
from .operands import checked_codes
from .sparsity import kept_positions, valid_metadata


def decompress(values: ArrayLike, metadata: ArrayLike) -> Codes:
    """[..., n] from `values` [..., n / 2] and `metadata` [..., n / 4], with +0 where a value was dropped."""
    kept, nibbles = np.asarray(values), checked_codes("metadata", metadata, 4)
    if not nibbles.ndim or kept.shape != (*nibbles.shape[:-1], 2 * nibbles.shape[-1]):
        raise InputError(f"metadata of shape {nibbles.shape} cannot belong to values of shape {kept.shape}")
    if (bad := nibbles[~valid_metadata(nibbles)]).size:
        raise InputError(f"metadata holds {bad[0]:#x}, whose two indices do not ascend")
    dense = np.zeros((*kept.shape[:-1], 2 * kept.shape[-1]), kept.dtype)
    np.put_along_axis(dense, kept_positions(nibbles, np.arange(kept.shape[-1])), kept, -1)
    return dense
