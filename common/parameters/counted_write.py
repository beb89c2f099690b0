"""Parameters and wire codes of the counted-write receiver. No wire format is public, so this one is ours."""

from dataclasses import dataclass
from enum import IntEnum

from ..errors import require_choice, require_range
from .generations import by_preset

GRANULE_BYTES = 16
"""Offsets and sizes are multiples of it."""
COUNTER_STRIDE_BYTES = 256


class Kind(IntEnum):
    COUNTED = 0
    PLAIN = 1
    BARRIER = 2
    FLAG = 3


class Status(IntEnum):
    OK = 0
    MISALIGNED = 1
    OUT_OF_RANGE = 2
    OVERLAP = 3


@dataclass(frozen=True, kw_only=True)
class CountedWriteParameters:
    counted: bool = True
    """The GPU finishes its remote writes by counting. The logic holds both protocols either way."""
    senders: int = 71
    flit_bytes: int = 32
    credits: int = 256
    """Flits that the input buffer holds, to be shared out among the senders."""
    slots: int = 64
    """Flits that may be waiting for memory."""
    counters: int = 64
    counter_bits: int = 64
    waiters: int = 8
    region_bytes: int = 1 << 26
    """What senders may address. The counters lie at its start."""

    def __post_init__(self) -> None:
        require_range("counted_write.senders", self.senders, 2, 1024)
        require_choice("counted_write.flit_bytes", self.flit_bytes, (16, 32, 64, 128))
        require_range("counted_write.credits", self.credits, 2, 4096)
        for name, most_bits in (("slots", 10), ("counters", 10), ("waiters", 5)):
            require_choice(f"counted_write.{name}", getattr(self, name), (2 << n for n in range(most_bits)))
        require_choice("counted_write.counter_bits", self.counter_bits, (16, 32, 64))
        require_range("counted_write.region_bytes", self.region_bytes, self.data_start + 4096, 1 << 31)

    @property
    def data_start(self) -> int:
        """The first offset beyond the counters."""
        return self.counters * COUNTER_STRIDE_BYTES


COUNTED_WRITE = by_preset(CountedWriteParameters(), {"blackwell-ultra": {"counted": False}})
