"""What one GPU draws, with its share of the rack around it."""

from typing import NamedTuple

from ..constants.assumed_serving import CORES_PER_GPU
from ..hardware.schema import Parts
from .work import Work

ASSUMED = "Assumed, since nothing is fitted to measured power: every constant of the power model."


class Draw(NamedTuple):
    """A busy GPU's watts above idle."""

    gpu_cores: float
    gpu_tensor: float
    gpu_memory: float
    gpu_links: float

    def times(self, factor: float) -> "Draw":
        return Draw(*(watts * factor for watts in self))


def idle_w(parts: Parts) -> float:
    return parts.gpu.power_w * parts.power.idle_share


def draw(parts: Parts, work: Work, seconds: float, clock_share: float = 1) -> Draw:
    """The power of doing `work` in `seconds`. Logic's power goes with its clock and the square of its voltage."""
    power, rated_w = parts.power, parts.gpu.power_w
    voltage_share = power.voltage_floor_share + (1 - power.voltage_floor_share) * clock_share
    logic_w = rated_w * clock_share * voltage_share**2
    wanted = Draw(
        logic_w * power.cores_share,
        logic_w * power.tensor_share * min(work.tensor_s / seconds, 1),
        rated_w * power.memory_share * min(work.memory_s / seconds, 1),
        rated_w * power.links_share * min(work.links_s / seconds, 1),
    )
    # The calibrated times are of GPUs that throttled themselves to their rated power.
    room_w = rated_w - idle_w(parts)
    return wanted.times(room_w / sum(wanted)) if sum(wanted) > room_w else wanted


def standing_w(parts: Parts) -> dict[str, float]:
    """The power that each GPU accounts for, whatever it does."""
    if parts.only_prefills:  # these GPUs use the others' hosts and switches
        return {"gpu_idle": idle_w(parts), "host": 0.0, "fabric": 0.0}
    return {"gpu_idle": idle_w(parts), "host": parts.power.host_w_per_gpu, "fabric": parts.power.fabric_w_per_gpu}


def cores_per_gpu(parts: Parts) -> float:
    if parts.cpu and parts.rack.cpus:
        return parts.cpu.cores * parts.rack.cpus / parts.rack.gpus
    return CORES_PER_GPU


def rated_w(parts: Parts) -> float:
    """Each GPU's share of the power at the wall, with it and its CPU cores at full load."""
    standing = standing_w(parts)
    cores_w = 0 if parts.only_prefills else cores_per_gpu(parts) * parts.power.busy_core_w
    return (parts.gpu.power_w + standing["host"] + standing["fabric"] + cores_w) / parts.power.supply_efficiency
