"""How long a phase of remote writes takes, from its first byte sent to its consumer woken."""


def phase_time(
    wake_cycles: float,
    handshake_cycles: float | None,
    *,
    serialisation: float,
    link_latency: float,
    memory_latency: float,
    cycle: float = 1.0,
) -> float:
    """All times share one unit, in which the receiver's clock period is `cycle`.

    Counted data, which has no handshake, wakes its consumer by itself. Otherwise a barrier follows the data, its
    acknowledgement crosses the link back, and a flag crosses it a third time. Credits are taken to cover each path's
    round trip.
    """
    delivery = serialisation + link_latency + memory_latency + wake_cycles * cycle
    return delivery if handshake_cycles is None else delivery + 2 * link_latency + handshake_cycles * cycle
