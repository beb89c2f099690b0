"""What a system file holds. Each key ends in its unit; link rates are each way.

`constants/system_defaults.toml` has the assumed values of the keys that a file may leave out.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ...common.schema import Document

VERSION = 1

Count = Annotated[int, Field(ge=1, le=10**9, strict=True)]
Amount = Annotated[float, Field(ge=1e-9, le=1e9, strict=True)]
Delay = Annotated[float, Field(ge=0, le=1e9, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]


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
    """It has no effect, and is kept so that older files open. The SM's figures give the rate of the operands."""
    clock_ghz: Amount
    memory_gb: Amount
    device_memory_gb: Amount | None = None
    """What the device really holds, in 10^9 bytes, where `memory_gb` is a marketing figure."""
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

    @property
    @abstractmethod
    def fastest_link_gb_per_s(self) -> float:
        """The most that other GPUs can send it."""


class Gpu(Chip):
    nvlink_gb_per_s: Amount
    network_gb_per_s: Amount

    @property
    def fastest_link_gb_per_s(self) -> float:
        return max(self.nvlink_gb_per_s, self.network_gb_per_s)


class PrefillGpu(Chip):
    pcie_gb_per_s: Amount

    @property
    def fastest_link_gb_per_s(self) -> float:
        return self.pcie_gb_per_s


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
    host_latency_us: Delay
    host_gb_per_s: Amount
    """From one GPU to its CPU. A [cpu] table's C2C link takes its place."""
    storage_gb_per_s: Amount
    """From one GPU to a KV store."""
    storage_latency_us: Delay
    cpus: Count | None = None
    prefill_gpus: Count | None = None

    def prefill_gpus_beside(self, gpus: int) -> int:
        """The GPUs built for prefill come on top of `gpus`, in the rack's proportion."""
        return gpus * (self.prefill_gpus or 0) // self.gpus


class Cluster(Document):
    """The network's three tiers of switches. `rack.network_latency_us` is that of the first."""

    scalable_unit_gpus: Count
    superpod_gpus: Count
    hall_gpus: Count
    tier_latency_us: Delay
    """What each further tier adds."""
    hall_bandwidth_share: Annotated[float, Field(ge=1e-9, le=1, strict=True)]
    """The share of a GPU's network rate that is left between SuperPODs. Within one, nothing blocks."""

    @model_validator(mode="after")
    def _nest(self) -> Self:
        if not self.scalable_unit_gpus <= self.superpod_gpus <= self.hall_gpus:
            raise ValueError("a hall must hold a SuperPOD, and a SuperPOD a scalable unit")
        return self


class Power(Document):
    """A share of a GPU's `power_w`, at its full clock, takes the place of that part's fitted energy."""

    idle_share: Share | None = None
    cores_share: Share | None = None
    """While any kernel runs."""
    tensor_share: Annotated[float, Field(ge=0, le=10, strict=True)] | None = None
    memory_share: Share | None = None
    links_share: Share | None = None
    """These three are at the part's peak rate."""
    logic_energy_factor: Amount
    memory_energy_factor: Amount
    """These two scale the fitted energies, for another process or another kind of memory than those measured."""
    voltage_floor_share: Share
    """The voltage falls in a straight line with the clock, to this share at a clock of zero."""
    host_w_per_gpu: Delay
    busy_core_w: Delay
    fabric_w_per_gpu: Delay
    """Switches and network cards."""
    supply_efficiency: Annotated[float, Field(ge=0.1, le=1, strict=True)]
    stored_j_per_gpu: Delay
    smoothing_s: Amount
    """The time over which the supplies follow the load."""
    coolant_kj_per_litre_k: Amount
    coolant_rise_k: Amount


class Area(Document):
    """What the RTL does not give of an SM's area, in the process of the cell library."""

    sm_other_mm2: Delay
    sram_um2_per_bit: Delay


class Parts(Document):
    gpu: Gpu
    rack: Rack
    cluster: Cluster
    power: Power
    area: Area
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
    def chips(self) -> list[Chip]:
        return [self.gpu, self.prefill_gpu] if self.prefill_gpu else [self.gpu]

    @property
    def host_gb_per_s(self) -> float:
        """One GPU's share of the link to its CPU."""
        if self.cpu and self.rack.cpus:
            return self.cpu.c2c_gb_per_s * min(1, self.rack.cpus / self.rack.gpus)
        return self.rack.host_gb_per_s

    @property
    def only_prefills(self) -> bool:
        """This is a rack as its prefill GPUs see it: no NVLink, and the other GPUs' hosts and switches."""
        return (
            self.prefill_gpu is not None
            and self.gpu.name == self.prefill_gpu.name
            and self.rack.nvlink_domain_gpus == 1
        )


@dataclass(frozen=True)
class System:
    name: str
    description: str
    parts: Parts
    figures: dict[str, Figure]
    """The provenance of each number in `parts`, by "table.key"."""

    def with_gpu(self, **figures: float) -> "System":
        """The same system with some of its GPU's figures changed."""
        return self.with_figures({"gpu": figures})

    def with_figures(self, tables: Mapping[str, Mapping[str, float]]) -> "System":
        """The same system with some figures changed, by table."""
        changed = {title: getattr(self.parts, title).model_copy(update=figures) for title, figures in tables.items()}
        return replace(self, parts=self.parts.model_copy(update=changed))
