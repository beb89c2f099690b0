"""Reading a sustained rate off a probe's handshakes, and how long the probe must be to show it."""

from math import ceil

import numpy as np

from .bench import Trace

_LONG_CYCLES = 1024
_LONG_DRAINS = 6
"""The second half of a long probe then fills the design three times."""
_LEAST_TIMES = 4


def steady_interval_cycles(handshakes: list[int]) -> float:
    """The cycles from one handshake to the next, once the design's buffers and credits have run out.

    Only the second half counts. Where its gaps repeat, the mean is over one period, since a mean that ends on a burst
    would leave out the pause after it.
    """
    gaps = np.diff(handshakes)
    gaps = gaps[(len(gaps) - 1) // 2 :]
    periods = (n for n in range(1, len(gaps) // 2 + 1) if np.array_equal(gaps[n:], gaps[:-n]))
    return float(gaps[: next(periods, len(gaps))].mean())


def beat_interval_cycles(trace: Trace, enters: str = "i", leaves: str = "o") -> float:
    """The steady interval where each beat in causes one out. A buffer can flatter either side, but not both."""
    return max(steady_interval_cycles(trace[enters]), steady_interval_cycles(trace[leaves]))


def times_to_settle(trace: Trace) -> int:
    """How many times longer a probe must be for a design whose depth, buffers and pauses are unknown."""
    streams = [cycles for cycles in trace.values() if cycles]
    span_cycles = max(cycles[-1] - cycles[0] + 1 for cycles in streams)
    drain_cycles = max(cycles[-1] for cycles in streams) - min(cycles[-1] for cycles in streams)
    return max(_LEAST_TIMES, ceil(max(_LONG_CYCLES, _LONG_DRAINS * drain_cycles) / span_cycles))
