"""What every transfer shares: where a group's GPUs lie, what its phases wait for, and the choice of algorithm."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from ..constants.assumed_kernels import STREAM_SHARE, TRANSFER_LAUNCH_S
from .cost import LAUNCH, Cost
from .device import Device, Link, cached_cost
from .numbers import Number, ceil_div, maximum, minimum


class GroupSpan(NamedTuple):
    """A group, dealt evenly over as few NVLink domains as hold it."""

    local: int
    """Its GPUs in each domain."""
    domains: int
    network: Link
    """The highest tier of switches that it crosses, if it has several domains."""


def group_span(device: Device, gpus: int, stride: int = 1) -> GroupSpan:
    domains = ceil_div(gpus, max(1, device.domain_gpus // stride))
    return GroupSpan(ceil_div(gpus, domains), domains, device.network_spanning(gpus * stride))


class Algorithm(NamedTuple):
    """One way to do a transfer within a domain."""

    name: str
    launch_s: float
    nvlink_s: Number
    peak_s: Number
    """The same bytes at the link's peak rate."""
    nvlink_crossings: int
    """One after the other."""
    phases: int = 1
    """How often a GPU waits to be told that its data is complete."""


class NetworkTransfer(NamedTuple):
    """The part of a transfer that runs between domains, at the same time as the part within them."""

    busy_s: Number = 0.0
    peak_s: Number = 0.0
    latency_s: float = 0.0
    crossings: int = 0
    algorithm: str = "all-to-all"


NO_NETWORK = NetworkTransfer()


def fastest(device: Device, algorithms: Sequence[Algorithm], network: NetworkTransfer = NO_NETWORK) -> Cost:
    """The best algorithm's cost, whose `bound` names the link and the algorithm. For arrays it has only the total."""
    nvlink_latency_s, launcher = device.nvlink.latency_s, device.launcher
    synchronise_s = device.movement.synchronisation_s(nvlink_latency_s)
    network_latency_s = network.crossings * network.latency_s
    network_synchronise_s = device.movement.synchronisation_s(network.latency_s) if network.crossings else 0.0
    totals = [
        maximum(each.nvlink_s, network.busy_s)
        + (each.launch_s + each.nvlink_crossings * nvlink_latency_s + each.phases * synchronise_s)
        for each in algorithms
    ]
    if not isinstance(totals[0], float):
        on_network_s = network_latency_s + network_synchronise_s
        return Cost(reduce(minimum, totals) + on_network_s, "", launcher.transfer_waits)
    best = algorithms[totals.index(min(totals))]
    waits = (
        (LAUNCH, best.launch_s),
        *launcher.transfer_waits,
        ("link_latency", best.nvlink_crossings * nvlink_latency_s + network_latency_s),
        ("synchronisation", best.phases * synchronise_s + network_synchronise_s),
    )
    busy_s = max(network.busy_s, best.nvlink_s)
    bound = f"network {network.algorithm}" if network.busy_s > best.nvlink_s else f"nvlink {best.name}"
    return Cost(
        busy_s, bound, waits, max(busy_s - max(network.peak_s, best.peak_s), 0), busy_s, launcher.streaming_saved
    )


def _stream(device: Device, link: Link, size_bytes: Number) -> Cost:
    """One phase of writes from one end of a link to the other."""
    waits = (
        (LAUNCH, TRANSFER_LAUNCH_S),
        *device.launcher.transfer_waits,
        ("link_latency", link.latency_s),
        ("synchronisation", device.movement.synchronisation_s(link.latency_s)),
    )
    busy_s = size_bytes / (link.bytes_per_s * STREAM_SHARE)
    return Cost(busy_s, link.name, waits, busy_s * (1 - STREAM_SHARE), busy_s)


@cached_cost
def send(device: Device, size_bytes: Number, *, leaves_domain: bool) -> Cost:
    return _stream(device, device.network if leaves_domain else device.nvlink, size_bytes)


def host_copy(device: Device, size_bytes: Number) -> Cost:
    """A copy between a GPU and its CPU's memory, over C2C or PCIe, while the CPU's other GPUs do the same."""
    return _stream(device, device.host, size_bytes)
