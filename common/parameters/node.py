"""Parameters of a node, which is several SMs and a hub, and the addresses at which an SM reaches other nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

from ..arguments import checked_fields
from ..errors import require_range
from .counted_write import CountedWriteParameters
from .generations import Setting
from .tile_scheduler import TileSchedulerParameters

LAUNCHES = ("graph", "dependent", "tile")
"""A tile is placed after the earlier grids; or early, and goes on after them; or goes on after its own producers."""
PROTOCOLS = ("counted", "flag")
"""Data counts itself at the receiver; or a barrier follows it, and a flag follows the barrier's acknowledgement."""

MAX_NODES = 8
COUNTER_SHIFT = 32
"""In an address of the aperture, the bits below this one are an address in the receivers' memory."""
NODES_SHIFT = 48
"""From this bit on there is one for each node that receives the store. An address with none of them set is local."""
REGION_BYTES = 1 << 31
TILE_BITS = 16

_LONGEST_CYCLES = 100_000
_WAITERS = 2
_SETTINGS = (
    "tile_scheduler.spans",
    *(f"counted_write.{key}" for key in ("flit_bytes", "credits", "slots", "counters")),
)


@checked_fields
@dataclass(frozen=True, kw_only=True)
class NodeParameters:
    """Those that end in `_cycles` are latencies that the bench plays, and no part of the RTL."""

    sms: int = 4
    spans: int = 2
    """The ranges of producers that a tile may name. With more, a range also covers the tiles between two of them."""
    flit_bytes: int = 32
    """A node sends and receives one flit a cycle."""
    credits: int = 4096
    """The flits that the receiver's buffer holds. They are shared out equally, and must cover a link's round trip."""
    slots: int = 512
    """The flits that may wait for memory, which must cover its latency."""
    counters: int = 64

    start_cycles: int = 536
    """From a tile's placement to its first command. Published, as the time from one thread block to the next."""
    release_cycles: int = 290
    """From the hub's release of a tile to the opening of its gate. Assumed to be a round trip to L2."""
    link_cycles: int = 1500
    """One way between two nodes. Measured on GB200 as 0.79 us."""
    link_jitter_cycles: int = 0
    """Each flit, credit and reply takes up to this much longer, at random, and may be overtaken."""
    memory_jitter_cycles: int = 0
    """Each access to memory takes up to this much longer, at random."""

    def __post_init__(self) -> None:
        require_range("a node's sms", self.sms, 2, 64)
        require_range("a node's credits", self.credits, MAX_NODES)
        for name, cycles in self._latencies().items():
            require_range(f"a node's {name}", cycles, 0, _LONGEST_CYCLES)
        self.scheduler(self.sms)
        self.receiver(MAX_NODES)

    @classmethod
    def of(cls, overrides: Mapping[str, Setting]) -> "NodeParameters":
        """The usual node, with those of a design's overrides that size its blocks."""
        return cls(**{name.partition(".")[2]: int(overrides[name]) for name in _SETTINGS if name in overrides})

    def scheduler(self, entries: int) -> TileSchedulerParameters:
        return TileSchedulerParameters(
            slots=self.sms, entries=entries, spans=self.spans, waiters=_WAITERS, tile_bits=TILE_BITS
        )

    def receiver(self, nodes: int) -> CountedWriteParameters:
        return CountedWriteParameters(
            senders=nodes,
            flit_bytes=self.flit_bytes,
            credits=self.credits,
            slots=self.slots,
            counters=self.counters,
            waiters=_WAITERS,
            region_bytes=REGION_BYTES,
        )

    @property
    def played_cycles(self) -> int:
        return sum(self._latencies().values())

    def without_latencies(self) -> "NodeParameters":
        return replace(self, **dict.fromkeys(self._latencies(), 0))

    def _latencies(self) -> dict[str, int]:
        return {each.name: getattr(self, each.name) for each in fields(self) if each.name.endswith("_cycles")}
