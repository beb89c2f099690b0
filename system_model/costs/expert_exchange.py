"""The all-to-all of a mixture of experts: tokens go out to their experts' GPUs, and the results come back."""

from dataclasses import dataclass
from math import log2
from typing import ClassVar

from ..calibration.constants import Fitted, fitted
from ..dtypes import BF16, Dtype
from .device import Cost, Device, remembered
from .links import NO_LEG, STREAM_SHARE, Leg, Plan, quickest, spread
from .numbers import Number

ONE_SIDED, TWO_SIDED = "one-sided", "two-sided"


@dataclass(frozen=True)
class Exchange(Fitted):
    """A variant is a kernel and its direction, such as "one-sided-dispatch"."""

    family: ClassVar[str] = "expert_exchange"
    launch_us: float = fitted(10, 0.1, 60)
    doubling_us: float = fitted(1, 0.01, 10)
    """Added each time the group doubles."""
    link_share: float = fitted(0.75, 0.1, 1)
    header_bytes: float = fitted(200, 1, 8000)
    """What each copy of a token costs beyond its payload."""
    crowding_per_gpu: float = fitted(0.003, 1e-5, 0.05)
    """The time that senders lose to meeting at one receiver, as a share."""
    packing_sm_cycles: float = fitted(1, 0.01, 30)
    """To pack, convert or sum one element of a token."""


@dataclass(frozen=True)
class Routing(Fitted):
    """The two-sided kernels first tell each GPU what it will receive."""

    family: ClassVar[str] = "expert_routing"
    launch_us: float = fitted(9, 0.1, 60)
    doubling_us: float = fitted(0.6, 0.01, 10)
    choice_cycles: float = fitted(2, 0.01, 50)
    """To count one token's choice of one expert; a scan, which more SMs do not shorten."""


@remembered
def expert_dispatch(
    device: Device, tokens_per_rank: Number, hidden: int, per_token: int, gpus: int, dtype: Dtype
) -> Cost:
    """With the better kernel, and its preparation if it needs one. Tokens choose their experts at random."""
    if gpus == 1:
        return Cost(0.0, "nvlink")
    token_bytes = hidden * dtype.input_bytes
    shape = (tokens_per_rank, hidden, token_bytes, _others_reached(per_token, gpus), gpus)
    first = prepare_plan(device, tokens_per_rank * per_token, gpus)
    then = exchange_plan(device, TWO_SIDED, "dispatch", *shape)
    both = Plan(then.algorithm, first.launch_s + then.launch_s, first.nvlink_s + then.nvlink_s, 2, phases=2)
    plans = (exchange_plan(device, ONE_SIDED, "dispatch", *shape), both)
    return quickest(device, plans, exchange_leg(device, tokens_per_rank * token_bytes, per_token, gpus))


@remembered
def expert_combine(device: Device, tokens_per_rank: Number, hidden: int, per_token: int, gpus: int) -> Cost:
    if gpus == 1:
        return Cost(0.0, "nvlink")
    token_bytes = hidden * BF16.element_bytes
    shape = (tokens_per_rank, hidden, token_bytes, _others_reached(per_token, gpus), gpus)
    plans = [exchange_plan(device, kernel, "combine", *shape) for kernel in (ONE_SIDED, TWO_SIDED)]
    return quickest(device, plans, exchange_leg(device, tokens_per_rank * token_bytes, per_token, gpus))


def prepare_plan(device: Device, choices: Number, gpus: int) -> Plan:
    routing = device.tuned(Routing)
    launch_s = (routing.launch_us + routing.doubling_us * log2(max(1, gpus / 2))) * 1e-6
    return Plan(TWO_SIDED, launch_s, choices * (routing.choice_cycles / device.clock_hz), 1)


def exchange_plan(
    device: Device, kernel: str, op: str, tokens: Number, hidden: int, token_bytes: float, copies: float, gpus: int
) -> Plan:
    """Each token crosses NVLink `copies` times."""
    exchange = device.tuned(Exchange, f"{kernel}-{op}")
    crowding = 1 + exchange.crowding_per_gpu * min(gpus, device.domain_gpus)
    link_s = copies * (token_bytes + exchange.header_bytes) / (device.nvlink.bytes_per_s * exchange.link_share)
    packing_s = hidden * exchange.packing_sm_cycles / (device.clock_hz * device.sms)
    # Packing and sending overlap, though not perfectly where they take about as long.
    token_s = crowding * (link_s**3 + packing_s**3) ** (1 / 3)
    launch_s = (exchange.launch_us + exchange.doubling_us * log2(max(1, gpus / 2))) * 1e-6
    return Plan(kernel, launch_s, tokens * token_s, 1)


def exchange_leg(device: Device, size_bytes: Number, per_token: int, gpus: int) -> Leg:
    """A token goes once to each other domain that has one of its experts, and spreads there over NVLink."""
    if gpus <= device.domain_gpus:
        return NO_LEG
    _, domains, network = spread(device, gpus)
    copies = _others_reached(per_token, domains)
    return Leg(size_bytes * (copies / (network.bytes_per_s * STREAM_SHARE)), network.latency_s, 1)


def _others_reached(choices: int, places: int) -> float:
    """How many places other than its own a token's random choices touch. Each gets one copy."""
    return (places - 1) * (1 - (1 - 1 / places) ** choices)
