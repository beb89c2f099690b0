"""Links that transfers queue for."""

from dataclasses import dataclass

from ..constants.assumed_kernels import STREAM_SHARE
from ..costs.device import Link


@dataclass(slots=True)
class Pipe:
    """One rank's end of a link. Each of its GPUs moves its own part of a cache, one transfer after another."""

    link: Link
    free_at_s: float = 0.0


def transfer(now_s: float, *ends: tuple[Pipe, float]) -> float:
    """Book each end for its bytes per GPU, from when all are free. Returns when the data has arrived."""
    start_s = max(now_s, *(pipe.free_at_s for pipe, _ in ends))
    for pipe, size_bytes in ends:
        pipe.free_at_s = start_s + size_bytes / (pipe.link.bytes_per_s * STREAM_SHARE)
    return max(pipe.free_at_s + pipe.link.latency_s for pipe, _ in ends)
