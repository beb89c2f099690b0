"""How much longer some kernels take at a lower clock. Memory, the links and software keep their speed."""

from collections import defaultdict
from collections.abc import Iterable

from ..constants.assumed_energy import CLOCK_SHARES
from .cost import Cost, total_s
from .numbers import Number

ClockedSeconds = tuple[Number, ...]
"""A time at each of `CLOCK_SHARES`."""
NO_TIME: ClockedSeconds = (0,) * len(CLOCK_SHARES)


def clocked_seconds(repeated: Iterable[tuple[Cost, float]]) -> ClockedSeconds:
    """A kernel that waits for memory slows only once its SMs, at the lower clock, take longer than the memory."""
    fixed_s = cycles_s = 0.0
    busy_s_by_share = defaultdict[float, float](float)
    for cost, repeats in repeated:
        sms_share, waits = cost.clocked_share, cost.waits
        busy_s_by_share[sms_share] += repeats * cost.busy_s
        if waits:
            waits_s = repeats * total_s(waits)
            unclocked_s = repeats * waits[0][1] if sms_share else waits_s
            fixed_s, cycles_s = fixed_s + unclocked_s, cycles_s + waits_s - unclocked_s
    seconds = [fixed_s + cycles_s / clock for clock in CLOCK_SHARES]
    for sms_share, busy_s in busy_s_by_share.items():
        for index, clock in enumerate(CLOCK_SHARES):
            seconds[index] += busy_s * sms_share / clock if sms_share > clock else busy_s
    return tuple(seconds)
