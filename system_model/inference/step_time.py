"""What an engine makes of a step's kernels: the formula's time, and a fitted remainder that is never negative."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from operator import add, mul
from typing import NamedTuple

from ..constants.fitted_engines import Engine
from ..costs.cost import BEFORE_WORK, LAUNCH, total_s
from ..costs.device import Device
from ..costs.numbers import Number
from ..costs.operations.base import Kind, Operation, Repeated, unknown_operation
from ..costs.slowing import clocked_seconds
from ..forward.policies import GENERAL_MATMULS
from ..forward.step import Kernel, price, work_of
from ..models.dtypes import MXFP8
from ..power.draw import PowerModel
from ..power.governor import Demand, Governed, govern

ROUTING, SKEW, LATENCY_LOSS = "expert_routing", "collective_skew", "latency_loss"
QUANTISING = "input_quantising"
POWER_LIMIT = "power_limit"
"""The time that a lower clock adds."""
LOSSES = ("matmul_loss", "expert_loss", "attention_loss", "collective_loss", "other_loss")
"""For each group of kernels, the name of the time that it takes beyond the formula's while it is busy."""

_MATMUL, _EXPERTS, _ATTENTION, _COLLECTIVES, _OTHER = range(len(LOSSES))
_ADDED_TO_EACH = {_EXPERTS: ROUTING, _COLLECTIVES: SKEW, _OTHER: LAUNCH}
_GROUP_OF_KIND: dict[Kind, int] = {
    "matmul": _MATMUL,
    "experts": _EXPERTS,
    "attention": _ATTENTION,
    "collective": _COLLECTIVES,
    "elementwise": _OTHER,
}


ByGroup = tuple[Number, ...]
"""A number for each group of kernels, in the order of `LOSSES`."""
_NONE: ByGroup = (0,) * len(LOSSES)


class Scales(NamedTuple):
    """What an engine multiplies each of a step's totals by."""

    rated: ByGroup
    excess: ByGroup
    launches: ByGroup
    each_s: ByGroup = _NONE
    """The time added for each layer of experts, each collective and each small kernel."""
    quantiser_s: Number = 0
    mx_matmul_s: Number = 0
    expert_tensor: Number = 0
    waits: Number = 0
    """What it adds to the waits, as a share of them."""


class StepTotals(NamedTuple):
    """The sums of a step's costs, by group of kernels."""

    least_s: ByGroup = _NONE
    """The formula's time while the kernels are busy."""
    rated_s: ByGroup = _NONE
    excess_s: ByGroup = _NONE
    launches_s: ByGroup = _NONE
    launched: ByGroup = _NONE
    """The operations that are launched by themselves."""
    waits_s: Number = 0
    kernel_count: Number = 0
    """The kernels that the host launches one by one, if the step has a prompt in it."""
    quantisers: Number = 0
    mx_matmuls: Number = 0
    expert_tensor_s: Number = 0
    demand: Demand = Demand()

    def seconds(self, scales: Scales) -> Number:
        """At the full clock."""
        return self._busy_and_whole_s(scales)[1]

    def governed(self, power: PowerModel, scales: Scales) -> Governed:
        busy_s, free_s = self._busy_and_whole_s(scales)
        return govern(power, self.demand, free_s, busy_s / free_s)

    def _busy_and_whole_s(self, scales: Scales) -> tuple[Number, Number]:
        """A transfer leaves nearly all SMs at rest, and so do the waits around a kernel."""
        losses = map(add, map(mul, self.rated_s, scales.rated), map(mul, self.excess_s, scales.excess))
        by_group_s = [*map(add, self.least_s, losses)]
        working_s = sum(by_group_s) + self.expert_tensor_s * scales.expert_tensor
        launching_s = sum(map(mul, self.launches_s + self.launched, scales.launches + scales.each_s))
        quantising_s = self.quantisers * scales.quantiser_s + self.mx_matmuls * scales.mx_matmul_s
        whole_s = working_s + launching_s + quantising_s + self.waits_s * (1 + scales.waits)
        return working_s - by_group_s[_COLLECTIVES], whole_s

    @property
    def expert_layers(self) -> Number:
        return self.launched[_EXPERTS]

    def in_graph_pieces(self) -> "StepTotals":
        return self._replace(kernel_count=self.launched[_ATTENTION])

    def shareable(self) -> "StepTotals":
        """Without the work of attention and of the collectives, which grows with every sequence."""

        def kept(seconds: ByGroup) -> ByGroup:
            return (*seconds[:_ATTENTION], 0, 0, seconds[_OTHER])

        return self._replace(least_s=kept(self.least_s), rated_s=kept(self.rated_s), excess_s=kept(self.excess_s))


class PricedStep(NamedTuple):
    kernels: list[Kernel]
    totals: StepTotals

    def then(self, later: "PricedStep") -> "PricedStep":
        pairs = zip(self.totals[:-1], later.totals[:-1], strict=True)
        sums = [tuple(map(add, one, other)) if isinstance(one, tuple) else one + other for one, other in pairs]
        demand = self.totals.demand.plus(later.totals.demand)
        return PricedStep(self.kernels + later.kernels, StepTotals._make([*sums, demand]))


@lru_cache(maxsize=8)
def decode_scales(engine: Engine) -> Scales:
    efficiencies = (
        engine.matmul_efficiency,
        engine.expert_efficiency,
        1,
        engine.collective_efficiency,
        engine.streaming_efficiency,
    )
    software = engine.software_share
    return Scales(
        rated=tuple(1 / each - 1 for each in efficiencies),
        excess=(engine.matmul_loss_share, engine.expert_loss_share, engine.attention_loss_share, 1, 1),
        launches=(software, engine.expert_software_share, engine.attention_software_share, software, software),
        each_s=(0, engine.routing_us * 1e-6, 0, engine.exchange_us * 1e-6, engine.small_kernel_us * 1e-6),
        mx_matmul_s=engine.mx_matmul_us * 1e-6,
        quantiser_s=engine.quantiser_us * 1e-6,
        waits=1 / engine.latency_efficiency - 1,
    )


@lru_cache(maxsize=8)
def prefill_scales(engine: Engine) -> Scales:
    dense = engine.prefill_efficiency
    efficiencies = (
        dense,
        engine.expert_efficiency,
        dense,
        engine.prefill_collective_efficiency,
        engine.streaming_efficiency,
    )
    software = engine.software_share
    return Scales(
        rated=tuple(1 / each - 1 for each in efficiencies),
        excess=(*[engine.prefill_loss_share] * 3, 1, 1),
        # A collective's launch is slowed like its transfer, so that the quickest algorithm stays the quickest.
        launches=(software, 1, engine.attention_software_share, 1 / engine.prefill_collective_efficiency, software),
        each_s=(0, 0, 0, 0, engine.small_kernel_us * 1e-6),
        mx_matmul_s=engine.mx_matmul_us * 1e-6,
        quantiser_s=engine.quantiser_us * 1e-6,
        expert_tensor=1 / engine.prefill_expert_efficiency - 1,
    )


def priced_step(device: Device, operations: Sequence[Repeated]) -> PricedStep:
    kernels = price(device, operations)
    sums = least_s, rated_s, excess_s, launches_s, launched = [[0.0] * len(LOSSES) for _ in range(5)]
    waits_s = kernel_count = quantisers = mx_matmuls = tensor_s = 0.0
    for operation, repeats, cost, early in kernels:
        busy_s, _, waits, its_excess_s, its_rated_s, saved_early, _, its_tensor_s, _ = cost
        group = _group(operation)
        least_s[group] += repeats * (busy_s - its_excess_s)
        rated_s[group] += repeats * its_rated_s
        excess_s[group] += repeats * its_excess_s
        tensor_s += repeats * its_tensor_s
        kernel_count += repeats
        for dtype in operation.block_scaled:
            quantisers += repeats
            mx_matmuls += repeats * (dtype == MXFP8)
        if waits:
            launch_s = waits[0][1]
            launches_s[group] += repeats * launch_s
            launched[group] += repeats * (launch_s > 0)
            waits_s += repeats * (total_s(waits) - launch_s - (total_s(saved_early) if early else 0))
    demand = Demand(work_of(device, operations), clocked_seconds([(each.cost, each.repeats) for each in kernels]))
    counts = (kernel_count, quantisers, mx_matmuls)
    return PricedStep(kernels, StepTotals._make([*map(tuple, sums), waits_s, *counts, tensor_s, demand]))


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
    for name, seconds in cost.saved_early if early else ():
        waits_s[name] -= seconds
    for dtype in operation.block_scaled:
        yield Part(QUANTISING, scales.quantiser_s + scales.mx_matmul_s * (dtype == MXFP8))
    if LAUNCH in waits_s:
        launch_s = waits_s.pop(LAUNCH)
        yield Part(LAUNCH, launch_s * scales.launches[group])
        if group in _ADDED_TO_EACH:
            yield Part(_ADDED_TO_EACH[group], scales.each_s[group] * (launch_s > 0))
    latency_loss_s = sum(waits_s.values()) * scales.waits
    yield from (Part(name, waits_s.pop(name)) for name in BEFORE_WORK if name in waits_s)
    yield Part(operation.entry, cost.busy_s - cost.excess_s, cost.bound)
    loss_s = cost.rated_s * scales.rated[group] + cost.excess_s * scales.excess[group]
    yield Part(LOSSES[group], loss_s + cost.expert_tensor_s * scales.expert_tensor)
    yield from (Part(name, seconds) for name, seconds in waits_s.items())
    yield Part(LATENCY_LOSS, latency_loss_s)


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
