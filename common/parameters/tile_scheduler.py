"""Parameters of the tile scheduler."""

from dataclasses import dataclass

from ..errors import require_choice, require_range
from .generations import by_preset


@dataclass(frozen=True, kw_only=True)
class TileSchedulerParameters:
    slots: int = 8
    """Tiles that may run at once."""
    entries: int = 32
    """Tiles that the scoreboard holds, running or waiting."""
    spans: int = 2
    """Ranges of producers that a tile may name."""
    waiters: int = 8
    tile_bits: int = 16
    wake_bits: int = 16
    """The width of the running total of each waiter's wake-ups."""
    tile_launch: bool = True
    """This GPU starts a tile once its own producers are done. The logic has both ways whatever this says."""

    def __post_init__(self) -> None:
        require_range("tile_scheduler.slots", self.slots, 2, 64)
        require_range("tile_scheduler.entries", self.entries, self.slots, 128)
        require_range("tile_scheduler.spans", self.spans, 1, 8)
        require_choice("tile_scheduler.waiters", self.waiters, (2, 4, 8, 16, 32, 64))
        require_range("tile_scheduler.tile_bits", self.tile_bits, 2, 32)
        require_range("tile_scheduler.wake_bits", self.wake_bits, 2, 32)


TILE_SCHEDULER = by_preset(TileSchedulerParameters(), {"blackwell-ultra": {"tile_launch": False}})
