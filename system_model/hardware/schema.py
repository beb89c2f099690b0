"""What a system file holds. Each key ends in its unit; link rates are each way."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ...common.schema import Document

VERSION = 1

Count = Annotated[int, Field(ge=1, le=10**9, strict=True)]
Amount = Annotated[float, Field(ge=1e-9, le=1e9, strict=True)]
Delay = Annotated[float, Field(ge=0, le=1e9, strict=True)]


class Figure(Document):
    """A value and how far to trust it."""

    value: object
    status: Literal["announced", "observed", "inferred", "assumed"] = "assumed"
    source: str
    date: str | None = None


class Chip(Document):
    name: str
    preset: str
    """The RTL preset whose `blocks.json` gives this GPU's rates and latencies."""
    sms: Count
    tensor_cores_per_sm: Count
    exp_units_per_sm: Count | None = None
    softmax_units_per_sm: Count | None = None
    compressors_per_sm: Count | None = None
    """Where one of these three is left out, there is one for each tensor core."""
    operand_feed_factor: Amount = 1.0
    """Multiplies the fitted rate at which an SM takes in a matmul's operands."""
    clock_ghz: Amount
    memory_gb: Amount
    memory_tb_per_s: Amount
    memory_latency_us: Delay
    power_w: Amount
    fp64_tflops: Amount | None = None
    dies: Count = 1
    die_link_tb_per_s: Amount | None = None
    """Left out, the link between the dies never limits."""

    @property
    def reachable_memory_tb_per_s(self) -> float:
        """Addresses are spread over every die's memory, so each die fetches the others' share over the link."""
        if self.dies == 1 or self.die_link_tb_per_s is None:
            return self.memory_tb_per_s
        return min(self.memory_tb_per_s, self.die_link_tb_per_s * self.dies**2 / (self.dies - 1))


class Gpu(Chip):
    nvlink_gb_per_s: Amount
    network_gb_per_s: Amount


class PrefillGpu(Chip):
    pcie_gb_per_s: Amount


class Cpu(Document):
    name: str
    cores: Count
    memory_tb: Amount
    c2c_gb_per_s: Amount


class Rack(Document):
    """One rack or, for the HGX systems, one server."""

    gpus: Count
    nvlink_domain_gpus: Count
    nvlink_latency_us: Delay
    network_latency_us: Delay
    host_latency_us: Delay = 1.0
    host_gb_per_s: Amount = 64.0
    """From one GPU to its CPU. A [cpu] table's C2C link takes its place."""
    cpus: Count | None = None
    prefill_gpus: Count | None = None


class Cluster(Document):
    """The network's three tiers of switches. `rack.network_latency_us` is that of the first."""

    scalable_unit_gpus: Count = 576
    superpod_gpus: Count = 9216
    hall_gpus: Count = 60000
    tier_latency_us: Delay = 1.0
    """What each further tier adds."""
    hall_bandwidth_share: Annotated[float, Field(ge=1e-9, le=1, strict=True)] = 0.5
    """Of a GPU's network rate, between SuperPODs. Within one, nothing blocks."""

    @model_validator(mode="after")
    def _nest(self) -> Self:
        if not self.scalable_unit_gpus <= self.superpod_gpus <= self.hall_gpus:
            raise ValueError("a hall must hold a SuperPOD, and a SuperPOD a scalable unit")
        return self


class Parts(Document):
    gpu: Gpu
    rack: Rack
    cluster: Cluster = Cluster()
    cpu: Cpu | None = None
    prefill_gpu: PrefillGpu | None = None
    published: dict[str, Amount] = Field(default_factory=dict)
    """The vendor's totals: checked against, and never an input."""

    @model_validator(mode="after")
    def _count_every_part(self) -> Self:
        for part in ("cpu", "prefill_gpu"):
            if (getattr(self, part) is None) != (getattr(self.rack, f"{part}s") is None):
                raise ValueError(f"[{part}] and rack.{part}s must be given together")
        return self

    @property
    def host_gb_per_s(self) -> float:
        """One GPU's share of the link to its CPU."""
        if self.cpu and self.rack.cpus:
            return self.cpu.c2c_gb_per_s * min(1, self.rack.cpus / self.rack.gpus)
        return self.rack.host_gb_per_s


@dataclass(frozen=True)
class System:
    name: str
    description: str
    parts: Parts
    figures: dict[str, Figure]
    """The provenance of each number in `parts`, by "table.key"."""
