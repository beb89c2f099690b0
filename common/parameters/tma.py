"""Parameters of the tensor copy unit, and the constants of its interface."""

from dataclasses import dataclass
from enum import IntEnum

from ..errors import require_choice, require_range
from .generations import by_preset

MAX_RANK = 5
MAX_BOX = 256
ALIGNMENT_BYTES = 16
"""Base addresses and strides are multiples of it."""
OVERRIDE_SIZE_BITS = 8
STRIDE_BITS = 36
"""The width of a stride, which is counted in units of `ALIGNMENT_BYTES`."""


class TmaError(IntEnum):
    """Why a copy was refused. Where several apply, the lowest is reported."""

    NONE = 0
    BAD_RANK = 1
    BASE_MISALIGNED = 2
    SHAPE_WITHOUT_BASE = 3
    START_NOT_ZERO = 4
    SIZE_TOO_LARGE = 5
    STRIDE_MISALIGNED = 6
    STRIDE_TOO_LARGE = 7


@dataclass(frozen=True, kw_only=True)
class TmaParameters:
    override: bool = True
    """This GPU's kernels override one descriptor, and don't keep one per expert. The logic is the same."""
    cache_entries: int = 32
    lookahead: int = 4
    """Instructions that may wait for their descriptors at once."""
    request_bytes: int = 64

    def __post_init__(self) -> None:
        require_range("tma.cache_entries", self.cache_entries, 1, 256)
        require_range("tma.lookahead", self.lookahead, 2, 64)
        require_choice("tma.request_bytes", self.request_bytes, (16, 32, 64, 128, 256))


TMA = by_preset(TmaParameters(), {"blackwell-ultra": {"override": False}})
