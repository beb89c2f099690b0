"""What a system's links achieve, from its own host to a whole hall."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from .collectives import all_reduce, collective
from .cost import Cost
from .device import Device
from .links import host_copy, send

SMALL_BYTES, LARGE_BYTES = 2**14, 2**30


@dataclass(frozen=True)
class Transfer:
    """The predicted time of a small transfer, and the rate of a large one."""

    small_us: float
    """The time of 16 KiB."""
    small_by: str
    """The link that bounds the small transfer and, for a collective, the algorithm."""
    large_gb_per_s: float
    """The rate at which 1 GiB moves."""
    large_by: str
    """The same for the large transfer."""


def achieved_transfers(device: Device) -> dict[str, Transfer]:
    cluster, domain = device.cluster, device.domain_gpus
    costs: dict[str, Callable[[float], Cost]] = {
        "copy to the host": partial(host_copy, device),
        "send in the domain": partial(send, device, leaves_domain=False),
        "send beyond it": partial(send, device, leaves_domain=True),
    }
    if domain > 1:
        costs[f"all-to-all of {domain:,}"] = partial(collective, device, "alltoall", gpus=domain)
    sizes = {min(4, domain), domain, cluster.scalable_unit_gpus, cluster.superpod_gpus, cluster.hall_gpus} - {1}
    costs |= {f"all-reduce of {gpus:,}": partial(all_reduce, device, gpus=gpus) for gpus in sorted(sizes)}
    timed = {name: (cost(SMALL_BYTES), cost(LARGE_BYTES)) for name, cost in costs.items()}
    return {
        name: Transfer(small.seconds * 1e6, small.bound, LARGE_BYTES / large.seconds / 1e9, large.bound)
        for name, (small, large) in timed.items()
    }
