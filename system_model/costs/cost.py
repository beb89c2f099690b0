"""The time of one kernel, or of a short chain of them, and where each part of it comes from."""

from operator import itemgetter
from typing import NamedTuple

Waits = tuple[tuple[str, float], ...]

LAUNCH = "kernel_launch"
"""The wait that software adds to every kernel. It is fitted."""
GAP = "kernel_gap"
PROLOGUE = "prologue"
BEFORE_WORK = (GAP, PROLOGUE, "descriptor_stalls", "memory_latency", "tma_latency")
"""The other waits that come before a kernel's work. The rest follow it."""

_SECONDS = itemgetter(1)


class Cost(NamedTuple):
    """The kernel begins once the one before it has ended, as in a CUDA graph."""

    busy_s: float
    bound: str
    """What sets `busy_s`. In an SM it is "tensor", "smem", "copy", "stages", "epilogue", "scheduler", "vector", "exp",
    "softmax" or "compression". Otherwise it is "memory", "nvlink", "network" or "host".

    A collective adds its algorithm, as in "nvlink ring".
    """
    waits: Waits = ()
    """Named seconds that come on top, however little work there is. If there are any, `LAUNCH` is the first."""
    excess_s: float = 0.0
    """The part of `busy_s` that fitted and assumed constants add to the formula. It is never negative."""
    rated_s: float = 0.0
    """What an engine's efficiency applies to: a matmul's roofline, attention's formula, or a whole transfer."""
    saved_early: Waits = ()
    """What an early start takes off the waits."""
    sm_share: float = 0.0
    """The share of the SMs that it keeps from other kernels. One that needs little SMEM keeps none."""
    expert_tensor_s: float = 0.0
    """The experts' products at the tensor cores' peak rate."""
    clocked_share: float = 0.0
    """The share of the clock below which its SMs slow it: 1 if they bound it already, and 0 for a transfer."""

    @property
    def seconds(self) -> float:
        return self.busy_s + total_s(self.waits)


def total_s(waits: Waits) -> float:
    return sum(map(_SECONDS, waits))


def times(count: float, waits: Waits) -> Waits:
    return tuple([(name, count * seconds) for name, seconds in waits])
