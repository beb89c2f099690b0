"""What every transfer shares: where a group's GPUs lie, what its phases wait for, and the choice of algorithm."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from .device import Cost, Device, Link, remembered
from .numbers import Number, smaller

STREAM_SHARE = 0.85
"""Assumed: the share of a link's rate that one long stream gets, after headers and flow control."""


class Spread(NamedTuple):
    """A group, dealt evenly over as few NVLink domains as hold it."""

    local: int
    domains: int
    network: Link
    """The highest tier of switches that it crosses, if it has several domains."""


def spread(device: Device, gpus: int, stride: int = 1) -> Spread:
    domains = -(-gpus // max(1, device.domain_gpus // stride))
    return Spread(-(-gpus // domains), domains, device.network_spanning(gpus * stride))


class Plan(NamedTuple):
    """One algorithm's way to do a transfer."""

    algorithm: str
    launch_s: float
    nvlink_s: Number
    nvlink_crossings: int
    """One after the other."""
    phases: int = 1
    """How often a GPU waits to be told that its data is complete."""


class Leg(NamedTuple):
    """The part of a transfer that runs between domains, at the same time as the part within them."""

    busy_s: Number = 0.0
    latency_s: float = 0.0
    crossings: int = 0
    algorithm: str = "all-to-all"


NO_LEG = Leg()


def quickest(device: Device, plans: Sequence[Plan], leg: Leg = NO_LEG) -> Cost:
    """The best plan's cost, whose `bound` names the link and the algorithm. For arrays it has only the total."""
    nvlink_latency_s, gap_s = device.nvlink.latency_s, device.movement.kernel_gap_s
    synchronise_s = device.movement.synchronisation_s(nvlink_latency_s)
    leg_latency_s = leg.crossings * leg.latency_s
    leg_synchronise_s = device.movement.synchronisation_s(leg.latency_s) if leg.crossings else 0.0
    totals = [
        # The larger of the two links' times, written so that it takes arrays and stays quick.
        (nvlink_s + leg.busy_s + abs(nvlink_s - leg.busy_s)) / 2
        + (launch_s + crossings * nvlink_latency_s + phases * synchronise_s)
        for _, launch_s, nvlink_s, crossings, phases in plans
    ]
    if not isinstance(totals[0], float):
        return Cost(reduce(smaller, totals) + (gap_s + leg_latency_s + leg_synchronise_s), "")
    best = plans[totals.index(min(totals))]
    waits = (
        ("kernel_launch", best.launch_s),
        ("kernel_gap", gap_s),
        ("link_latency", best.nvlink_crossings * nvlink_latency_s + leg_latency_s),
        ("synchronisation", best.phases * synchronise_s + leg_synchronise_s),
    )
    if leg.busy_s > best.nvlink_s:
        return Cost(leg.busy_s, f"network {leg.algorithm}", waits)
    return Cost(best.nvlink_s, f"nvlink {best.algorithm}", waits)


def stream(device: Device, link: Link, size_bytes: Number) -> Cost:
    """One phase of writes from one end of a link to the other."""
    synchronisation_s = device.movement.synchronisation_s(link.latency_s)
    waits = (*device.kernel_waits, ("link_latency", link.latency_s), ("synchronisation", synchronisation_s))
    return Cost(size_bytes / (link.bytes_per_s * STREAM_SHARE), link.name, waits)


@remembered
def send(device: Device, size_bytes: Number, *, leaves_domain: bool) -> Cost:
    return stream(device, device.network if leaves_domain else device.nvlink, size_bytes)


def host_copy(device: Device, size_bytes: Number) -> Cost:
    """Between a GPU and its CPU's memory, over C2C or PCIe, while the CPU's other GPUs do the same."""
    return stream(device, device.host, size_bytes)
