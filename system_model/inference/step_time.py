"""What an engine makes of a step's kernels: the formula's time, and a fitted remainder that is never negative."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..constants.fitted_engines import Engine
from ..costs.cost import BEFORE_WORK, LAUNCH, total_s
from ..costs.device import Device
from ..costs.numbers import Number
from ..costs.operations.base import Kind, Operation, Repeated, unknown_operation
from ..forward.policies import GENERAL_MATMULS
from ..forward.step import Kernel, price

ROUTING, SKEW = "expert_routing", "collective_skew"
LOSSES = ("matmul_loss", "expert_loss", "attention_loss", "collective_loss", "other_loss")
"""For each group of kernels, the name of the time that it takes beyond the formula's while it is busy."""

_MATMUL, _EXPERTS, _ATTENTION, _COLLECTIVES, _OTHER = range(len(LOSSES))
_GROUP_OF_KIND: dict[Kind, int] = {
    "matmul": _MATMUL,
    "experts": _EXPERTS,
    "attention": _ATTENTION,
    "collective": _COLLECTIVES,
    "elementwise": _OTHER,
}


class Scales(NamedTuple):
    """What an engine multiplies each of a step's totals by."""

    matmul: Number
    experts: Number
    attention: Number
    matmul_excess: Number
    experts_excess: Number
    attention_excess: Number
    collectives_excess: Number
    launches: Number
    expert_launches: Number
    routing_s: Number = 0
    """The time added for each layer of experts."""
    exchange_s: Number = 0
    """The time added for each collective."""


class StepTotals(NamedTuple):
    """The time of one step by group of kernels: first the formula's, then what they take beyond it if timed alone."""

    matmul_s: Number = 0
    experts_s: Number = 0
    attention_s: Number = 0
    collectives_s: Number = 0
    other_s: Number = 0
    """The remaining kernels, and the blocks' and links' latencies."""
    matmul_excess_s: Number = 0
    experts_excess_s: Number = 0
    attention_excess_s: Number = 0
    collectives_excess_s: Number = 0
    other_excess_s: Number = 0
    launches_s: Number = 0
    expert_launches_s: Number = 0
    routings: Number = 0
    exchanges: Number = 0
    """The layers of experts and the collectives that are kernels of their own."""
    kernel_count: Number = 0

    def seconds(self, scales: Scales) -> Number:
        return (
            self.matmul_s * scales.matmul
            + self.experts_s * scales.experts
            + self.attention_s * scales.attention
            + self.collectives_s
            + self.other_s
            + self.matmul_excess_s * scales.matmul_excess
            + self.experts_excess_s * scales.experts_excess
            + self.attention_excess_s * scales.attention_excess
            + self.collectives_excess_s * scales.collectives_excess
            + self.other_excess_s
            + self.launches_s * scales.launches
            + self.expert_launches_s * scales.expert_launches
            + self.routings * scales.routing_s
            + self.exchanges * scales.exchange_s
        )


class PricedStep(NamedTuple):
    kernels: list[Kernel]
    totals: StepTotals


def decode_scales(engine: Engine) -> Scales:
    return Scales(
        matmul=1 / engine.matmul_efficiency,
        experts=1 / engine.expert_efficiency,
        attention=1,
        matmul_excess=engine.matmul_loss_share,
        experts_excess=engine.expert_loss_share,
        attention_excess=engine.attention_loss_share,
        collectives_excess=engine.collective_loss_share,
        launches=engine.software_share,
        expert_launches=engine.expert_software_share,
        routing_s=engine.routing_us * 1e-6,
        exchange_s=engine.exchange_us * 1e-6,
    )


def prefill_scales(engine: Engine) -> Scales:
    slowdown, loss = 1 / engine.prefill_efficiency, engine.prefill_loss_share
    return Scales(
        matmul=slowdown,
        experts=slowdown,
        attention=slowdown,
        matmul_excess=loss,
        experts_excess=loss,
        attention_excess=loss,
        collectives_excess=engine.prefill_collective_loss_share,
        launches=engine.software_share,
        expert_launches=1,
    )


def priced_step(device: Device, operations: Iterable[Repeated]) -> PricedStep:
    kernels = price(device, operations)
    least_s, excess_s, launches_s, counts = ([0.0] * len(LOSSES) for _ in range(4))
    waits_s = kernel_count = 0.0
    for operation, repeats, (busy_s, _, waits, its_excess_s, hidden, _), early in kernels:
        group = _group(operation)
        least_s[group] += repeats * (busy_s - its_excess_s)
        excess_s[group] += repeats * its_excess_s
        kernel_count += repeats
        if waits:
            launch_s = waits[0][1]
            launches_s[group] += repeats * launch_s
            counts[group] += repeats * (launch_s > 0)
            waits_s += repeats * (total_s(waits) - launch_s - (total_s(hidden) if early else 0))
    least_s[_OTHER] += waits_s
    of_experts_s = launches_s[_EXPERTS]
    totals = [*least_s, *excess_s, sum(launches_s) - of_experts_s, of_experts_s]
    return PricedStep(kernels, StepTotals._make([*totals, counts[_EXPERTS], counts[_COLLECTIVES], kernel_count]))


class Part(NamedTuple):
    """A part of one run of one kernel."""

    name: str
    seconds: float
    bound: str = ""
    """Only the kernel's own work has one. The other parts are waits and losses."""


def parts_of(kernel: Kernel, scales: Scales) -> Iterator[Part]:
    """They come in the order in which they pass, and add up to the kernel's share of `StepTotals.seconds`."""
    operation, _, cost, early = kernel
    group, waits_s = _group(operation), defaultdict[str, float](float)
    for name, seconds in cost.waits:
        waits_s[name] += seconds
    for name, seconds in cost.hidden if early else ():
        waits_s[name] -= seconds
    if LAUNCH in waits_s:
        launch_s = waits_s.pop(LAUNCH)
        yield Part(LAUNCH, launch_s * (scales.expert_launches if group == _EXPERTS else scales.launches))
        if group == _EXPERTS:
            yield Part(ROUTING, scales.routing_s * (launch_s > 0))
        elif group == _COLLECTIVES:
            yield Part(SKEW, scales.exchange_s * (launch_s > 0))
    yield from (Part(name, waits_s.pop(name)) for name in BEFORE_WORK if name in waits_s)
    least_s = cost.busy_s - cost.excess_s
    yield Part(operation.entry, least_s, cost.bound)
    of_least = (scales.matmul, scales.experts, scales.attention, 1, 1)[group]
    of_excess = (scales.matmul_excess, scales.experts_excess, scales.attention_excess, scales.collectives_excess, 1)
    yield Part(LOSSES[group], least_s * (of_least - 1) + cost.excess_s * of_excess[group])
    yield from (Part(name, seconds) for name, seconds in waits_s.items())


def breakdown_s(step: PricedStep, scales: Scales) -> dict[str, float]:
    """The operations' busy times, then their waits and losses. The values add up to the step's seconds."""
    busy_s: dict[str, float] = defaultdict(float)
    others_s: dict[str, float] = defaultdict(float)
    for kernel in step.kernels:
        for name, seconds, bound in parts_of(kernel, scales):
            (busy_s if bound else others_s)[name] += kernel.repeats * seconds
    return {**busy_s, **others_s}


def _group(operation: Operation) -> int:
    if operation.name in GENERAL_MATMULS:
        return _OTHER
    try:
        return _GROUP_OF_KIND[operation.kind]
    except KeyError:
        raise unknown_operation(operation, "a step's time") from None
