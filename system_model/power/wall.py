"""From a GPU's own watts to its share of the rack's power at the wall."""

from ..constants.assumed_serving import CORES_PER_GPU
from ..hardware.schema import Parts


def around_w(parts: Parts) -> dict[str, float]:
    """The power of hosts and switches that each GPU accounts for, whatever it does."""
    if parts.only_prefills:  # these GPUs use the others' hosts and switches
        return {"host": 0.0, "fabric": 0.0}
    return {"host": parts.power.host_w_per_gpu, "fabric": parts.power.fabric_w_per_gpu}


def wall_w(parts: Parts, gpu_w: float) -> float:
    return (gpu_w + sum(around_w(parts).values())) / parts.power.supply_efficiency


def cores_per_gpu(parts: Parts) -> float:
    if parts.cpu and parts.rack.cpus:
        return parts.cpu.cores * parts.rack.cpus / parts.rack.gpus
    return CORES_PER_GPU


def rated_w(parts: Parts, cap_w: float | None = None) -> float:
    """What the building must provide for each GPU: it at its rating or its cap, and its CPU cores at full load."""
    cores_w = 0 if parts.only_prefills else cores_per_gpu(parts) * parts.power.busy_core_w
    return wall_w(parts, min(cap_w or parts.gpu.power_w, parts.gpu.power_w) + cores_w)
