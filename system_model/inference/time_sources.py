"""Where a TPOT's time comes from: the blocks' cycles, the system file, or fitted constants."""

from collections import Counter, defaultdict

from ..costs.cost import LAUNCH
from .operating_point import OperatingPoint
from .phases import Phase
from .step_time import LATENCY_LOSS, LOSSES, QUANTISING, ROUTING, SKEW, Part, parts_of

RTL, SYSTEM, FITTED = "rtl", "system", "fitted"
SOURCES: tuple[str, ...] = (RTL, SYSTEM, FITTED)

FITTED_PARTS = frozenset({LAUNCH, QUANTISING, ROUTING, SKEW, LATENCY_LOSS, *LOSSES})
_SYSTEM_WAITS = frozenset({"memory_latency", "link_latency", "synchronisation"})
"""A synchronisation is trips over a link and to memory, around a few cycles of the receiver."""
_SYSTEM_BOUNDS = ("memory", "nvlink", "network")


def source_of(part: Part) -> str:
    if part.name in FITTED_PARTS:
        return FITTED
    return SYSTEM if part.name in _SYSTEM_WAITS or part.bound.startswith(_SYSTEM_BOUNDS) else RTL


def tpot_shares(point: OperatingPoint) -> dict[str, float]:
    """They add up to 1. The stalls for other users' prompts are shared out as a prefill step's time is."""
    by_name = _seconds_by_source(point.phases["decode"])
    by_name["other_prefills"] = sum(_seconds_by_source(point.phases["prefill"]).values(), Counter())
    shares = dict.fromkeys(SOURCES, 0.0)
    for name, seconds in point.seconds["decode"].items():
        weights = +by_name[name] or Counter([FITTED])
        for source, weight in weights.items():
            shares[source] += seconds / point.tpot_s * weight / weights.total()
    return shares


def _seconds_by_source(phase: Phase) -> dict[str, Counter[str]]:
    """For each line of the breakdown. One line can hold kernels that are bound by different things."""
    by_name: dict[str, Counter[str]] = defaultdict(Counter)
    for kernel in phase.step.kernels:
        for part in parts_of(kernel, phase.scales):
            by_name[part.name].update({source_of(part): phase.steps * kernel.repeats * part.seconds})
    by_name["host"].update({FITTED: phase.extra_s["host"]})
    return by_name
