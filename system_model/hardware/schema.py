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
    clock_ghz: Amount
    memory_gb: Amount
    memory_tb_per_s: Amount
    memory_latency_us: Delay
    power_w: Amount
    fp64_tflops: Amount | None = None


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
    cpus: Count | None = None
    prefill_gpus: Count | None = None


class Parts(Document):
    gpu: Gpu
    rack: Rack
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


@dataclass(frozen=True)
class System:
    name: str
    description: str
    parts: Parts
    figures: dict[str, Figure]
    """The provenance of each number in `parts`, by "table.key"."""
