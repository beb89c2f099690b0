"""How long a phase of remote writes takes, from its first byte sent to its consumer woken."""

from ...common.blocks_file import BlockTiming


def phase_time(
    receiver: BlockTiming,
    *,
    counted: bool,
    serialisation: float,
    link_latency: float,
    memory_latency: float,
    cycle: float = 1.0,
) -> float:
    """All times share one unit, in which the receiver's clock period is `cycle`.

    Counted data wakes its consumer by itself. Otherwise a barrier follows the data, its acknowledgement crosses
    the link back, and a flag crosses it a third time. Credits are taken to cover each path's round trip.
    """
    delivery = serialisation + link_latency + memory_latency + receiver.latency_cycles * cycle
    return delivery if counted else delivery + 2 * link_latency + receiver.cycles["handshake_extra"] * cycle
