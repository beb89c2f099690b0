"""The power limit: a GPU runs a step at the highest clock that keeps the step's mean power within it."""

from collections.abc import Sequence
from itertools import pairwise
from operator import mul
from typing import NamedTuple

from ..constants.assumed_energy import CLOCK_SHARES
from ..costs.energy import Work
from ..costs.numbers import Number, is_any, maximum, minimum
from ..costs.slowing import NO_TIME, ClockedSeconds
from .draw import Draw, PowerModel


class Demand(NamedTuple):
    """What some kernels ask of a GPU, and how they slow with its clock."""

    work: Work = Work()
    clocked_s: ClockedSeconds = NO_TIME

    def plus(self, other: "Demand") -> "Demand":
        sums = tuple(ours + theirs for ours, theirs in zip(self.clocked_s, other.clocked_s, strict=True))
        return Demand(self.work.plus(other.work), sums)

    def times(self, factor: Number) -> "Demand":
        return Demand(self.work.times(factor), tuple(factor * each for each in self.clocked_s))


class Governed(NamedTuple):
    """A step as the limit lets it run. It mixes the first few of `CLOCK_SHARES`."""

    seconds: Number
    free_s: Number
    """Its time without a limit."""
    busy_share: Number
    """The share of that in which its SMs are at work."""
    weights: Sequence[Number] = (1,)
    """Each clock's share in the mix."""
    stretches: Sequence[Number] = (1,)
    """Its time at each of those clocks, over `free_s`."""
    pause: Number = 1
    """If even the lowest clock draws too much, the GPU pauses, and takes this many times as long."""

    @property
    def clock_share(self) -> Number:
        return sum(map(mul, self.weights, CLOCK_SHARES))

    def draw(self, power: PowerModel, work: Work) -> Draw:
        """The mean watts of a GPU that does `work` in this step."""
        total = Draw()
        for weight, stretch, clock in zip(self.weights, self.stretches, CLOCK_SHARES, strict=False):
            total = total.plus(
                power.draw(work, self.free_s * stretch, self.busy_share, clock).times(weight / self.pause)
            )
        return total


def govern(power: PowerModel, demand: Demand, free_s: Number, busy_share: Number) -> Governed:
    """What an engine adds to the kernels' time, to make `free_s`, slows as they do. Numbers may be arrays."""
    room_w, clocked_s = power.limit_w - power.idle_w, demand.clocked_s
    core_w, outside_w = power.core_j(demand.work) / free_s, power.outside_j(demand.work) / free_s
    static_w = power.static_w(busy_share)
    watts = static_w + core_w + outside_w
    if not is_any(watts > room_w):
        return Governed(free_s, free_s, busy_share)
    stretches, passed = [1.0], [1.0]
    for clock, seconds in zip(CLOCK_SHARES[1:], clocked_s[1:], strict=True):
        squared, stretch = power.voltage_squared(clock), seconds / clocked_s[0]
        lower_w = static_w * clock * squared + (core_w * squared + outside_w) / stretch
        # This is how far the GPU must go from the clock before toward this one.
        passed.append(minimum(maximum((watts - room_w) / maximum(watts - lower_w, 1e-9), 0), 1))
        stretches.append(stretch)
        if not is_any((watts := lower_w) > room_w):
            break
    weights = [higher - lower for higher, lower in pairwise([*passed, 0])]
    pause = maximum(watts / room_w, 1)
    return Governed(free_s * sum(map(mul, weights, stretches)) * pause, free_s, busy_share, weights, stretches, pause)
