"""Communication within a group of GPUs: over NVLink inside a domain, and the network beyond it."""

from math import ceil

from .device import Cost, Device


def _transfer(device: Device, nvlink_bytes: float, network_bytes: float, hops: int) -> Cost:
    """Both links carry their bytes at once, and each dependent hop pays the latency of those in use."""
    nvlink, network = device.nvlink, device.network
    nvlink_s, network_s = nvlink_bytes / nvlink.bytes_per_s, network_bytes / network.bytes_per_s
    latency_s = (nvlink.latency_s if nvlink_bytes else 0) + (network.latency_s if network_bytes else 0)
    synchronisation_s = hops * device.movement.synchronisation_s(latency_s)
    waits = (*device.kernel_waits, ("link_latency", hops * latency_s), ("synchronisation", synchronisation_s))
    return Cost(network_s, network.name, waits) if network_s > nvlink_s else Cost(nvlink_s, nvlink.name, waits)


def all_reduce(device: Device, size_bytes: float, gpus: int) -> Cost:
    """A reduce-scatter, then an all-gather. Each GPU takes only its own slice across domains."""
    local = min(gpus, device.domain_gpus)
    domains = ceil(gpus / local)
    nvlink_bytes = 2 * size_bytes * (local - 1) / local
    network_bytes = 2 * size_bytes / local * (domains - 1) / domains
    return _transfer(device, nvlink_bytes, network_bytes, hops=2)


def all_to_all(device: Device, sent_bytes: float, gpus: int) -> Cost:
    """Each GPU spreads `sent_bytes` evenly over the group, itself included."""
    local = min(gpus, device.domain_gpus)
    return _transfer(device, sent_bytes * (local - 1) / gpus, sent_bytes * (gpus - local) / gpus, hops=1)


def send(device: Device, size_bytes: float, *, leaves_domain: bool) -> Cost:
    nvlink_bytes, network_bytes = (0, size_bytes) if leaves_domain else (size_bytes, 0)
    return _transfer(device, nvlink_bytes, network_bytes, hops=1)
