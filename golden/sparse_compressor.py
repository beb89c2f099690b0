"""2:4 compression: two of every four values, and the metadata that says which."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..common.arguments import checked
from ..common.errors import InputError, require_choice
from ..common.formats import Format
from ..common.parameters.attention import COMPRESSIBLE_FORMATS, COMPRESSION_MODES
from .numbers import Codes, Flags, Numbers, code_dtype, decode, encode
from .operands import checked_codes, pad_last_axis


@dataclass(frozen=True)
class Compressed:
    """The values that a 2:4 compression kept, and where they came from."""

    values: Codes
    """The kept codes [..., n / 2], in their dense order. A masked one is +0, so that it adds nothing to a product."""
    metadata: Codes
    """A nibble for each group of four, [..., n / 4], with the positions of its kept values."""
    masked: Flags
    """A flag for each kept value. It is set only where a group has fewer than two unmasked values."""


@checked
def compress(codes: Numbers, fmt: Format, mode: str = "max", masked: Numbers | None = None) -> Compressed:
    """Keep two of every four values along the last axis, which is padded to a multiple of 4 with masked positions.

    A masked value loses to everything. Otherwise NaNs win, -0 < +0, and a tie goes to the lower index.
    """
    require_choice("mode", mode, COMPRESSION_MODES)
    rows, hidden = _checked_rows(codes, fmt, masked)
    leading, count = rows.shape[:-1], -(-rows.shape[-1] // 4)
    groups = pad_last_axis(rows, 4 * count).reshape(*leading, count, 4)
    hidden = pad_last_axis(hidden, 4 * count, True).reshape(groups.shape)

    x = _comparable(groups, fmt)
    nan = np.isnan(x) & ~hidden
    size = np.abs(x) if mode.endswith("abs") else x
    cost = np.where(nan | hidden, 0, -size if mode.startswith("max") else size)
    # The sort is stable, and its last key counts most.
    kept = np.sort(np.lexsort((cost, ~nan, hidden))[..., :2])
    return Compressed(
        values=np.take_along_axis(np.where(hidden, 0, groups), kept, -1).reshape(*leading, 2 * count),
        metadata=(4 * kept[..., 1] + kept[..., 0]).astype(np.uint8),
        masked=np.take_along_axis(hidden, kept, -1).reshape(*leading, 2 * count),
    )


@checked
def row_maximum(codes: Numbers, fmt: Format, masked: Numbers | None = None) -> Codes:
    """The code of the largest unmasked value along the last axis, with -0 < +0.

    An unmasked NaN gives the canonical NaN. A row with nothing unmasked gives the format's lowest value.
    """
    rows, hidden = _checked_rows(codes, fmt, masked)
    return encode(np.max(_comparable(rows, fmt), axis=-1, where=~hidden, initial=-np.inf), fmt)


def _comparable(codes: Codes, fmt: Format) -> np.ndarray:
    """The values, with each zero moved off zero by far less than any format can hold, so that its sign counts."""
    x = decode(codes, fmt)
    return np.where(x == 0, np.copysign(2.0**-500, x), x)


def _checked_rows(codes: ArrayLike, fmt: Format, masked: ArrayLike | None) -> tuple[Codes, Flags]:
    require_choice("format", fmt.name, COMPRESSIBLE_FORMATS)
    rows = checked_codes(f"the {fmt.name} row", codes, fmt.bits).astype(code_dtype(fmt), copy=False)
    if not rows.ndim:
        raise InputError("compression needs a row of values, not a single one")
    hidden = np.asarray(False if masked is None else masked, bool)
    try:
        return rows, np.broadcast_to(hidden, rows.shape)
    except ValueError:
        raise InputError(f"a mask of shape {hidden.shape} cannot belong to codes of shape {rows.shape}") from None
