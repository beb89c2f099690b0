"""What is simulated: pools of workers, their memories and links, and where each worker stands."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

from ...common.errors import InputError
from ..constants.assumed_serving import HOST_KV_SHARE, PCIE_GB_PER_S
from ..constants.calibration_file import Calibration
from ..constants.engine_defaults import DECODE_POOL_PREEMPTION, PREEMPTION
from ..constants.fitted_engines import Arrivals, Handover
from ..costs.device import Device, Link
from ..forward.layout import ParallelDegrees
from ..forward.placement import place
from ..forward.settings import WorkerSettings
from ..forward.worker import Worker
from ..hardware.schema import System
from ..inference.search_space import SearchSpace
from ..inference.speculation import Speculation
from ..models.dtypes import Precision
from ..models.model import Model
from ..power.wall import cores_per_gpu
from ..workloads.workload import Workload
from .kv_cache import Paging
from .layouts import Demand, choose_worker
from .settings import ServingSettings
from .steps import StepPricer


@dataclass(frozen=True)
class Pool:
    role: str
    """"prefill", "decode", or "worker" for one that does both."""
    system: System
    gpus: int
    worker: Worker
    pricer: StepPricer
    paging: Paging
    settings: ServingSettings
    preemption: str
    """The setting, or else the engine's own."""
    arrivals: Arrivals
    tokens_per_step: float
    links: dict[str, Link]
    kv_link: str
    """The link of a handover inside one NVLink domain. Between domains it is the network."""
    host_pages: int
    """The host memory that each rank has."""
    storage_pages: int
    """The storage that the whole pool shares."""

    @property
    def workers(self) -> int:
        return self.gpus // self.worker.layout.gpus


@dataclass(frozen=True)
class Plan:
    pools: list[Pool]
    """One, or a prefill pool and then a decode pool."""
    domains: list[list[int]]
    """For each pool, each worker's NVLink domain."""
    request_s: float
    """The engine's fitted time to receive and route a request."""
    max_context: float
    cores: int


@dataclass(frozen=True)
class Planner:
    model: Model
    precision: Precision
    device_of: Callable[[System], Device]
    calibration: Calibration
    engine: str
    speculation: Speculation
    worker_settings: WorkerSettings
    settings: ServingSettings
    demand: Demand
    max_context: float
    """The setting, or else the model's context."""
    kv_link: str
    """The setting, with "auto" worked out if there are two pools."""

    def pool(self, role: str, system: System, gpus: int, degrees: ParallelDegrees) -> Pool:
        parts, device = system.parts, self.device_of(system).cached()
        if any(degrees._replace(cp=None)):
            worker = place(self.model, device, self.precision, Workload(1, 1, 1), degrees, self.worker_settings)
        else:
            space = SearchSpace(self.model, device, self.precision, self.worker_settings, degrees.cp)
            worker = choose_worker(space, role, gpus, self.demand)
        if worker.layout.gpus > gpus:
            raise InputError(f"a worker of {worker.layout} is larger than its pool of {gpus}")
        duty = self.calibration.get(Handover, self.engine).prefill_duty if role == "prefill" else 1
        paging = Paging(worker)
        host_gb = self.settings.host_kv_gb
        if host_gb is None:
            cpu_gb = 1e3 * parts.cpu.memory_tb * (parts.rack.cpus or 0) if parts.cpu else 0
            host_gb = HOST_KV_SHARE * cpu_gb / (parts.rack.gpus + (parts.rack.prefill_gpus or 0))
        workers = gpus // worker.layout.gpus
        own_preemption = DECODE_POOL_PREEMPTION if role == "decode" else PREEMPTION
        return Pool(
            role=role,
            system=system,
            gpus=gpus,
            worker=worker,
            pricer=StepPricer(worker, self.speculation, duty),
            paging=paging,
            settings=self.settings,
            preemption=self.settings.preemption or own_preemption[self.engine],
            arrivals=self.calibration.get(Arrivals, self.engine),
            tokens_per_step=self.speculation.tokens_per_step,
            links=self._links(system, device),
            kv_link=self.kv_link,
            host_pages=int(host_gb * 1e9 / paging.page_bytes),
            storage_pages=int(self.settings.storage_kv_gb * 1e9 * workers * worker.layout.attn_dp / paging.page_bytes),
        )

    def plan(self, pools: list[Pool]) -> Plan:
        if len(pools) == 1:
            request_ms = self.calibration.get(Arrivals, self.engine).request_ms
        else:
            request_ms = self.calibration.get(Handover, self.engine).routing_ms
        hosted_gpus = sum(pool.gpus for pool in pools if not pool.system.parts.only_prefills)
        cores = ceil(cores_per_gpu(pools[-1].system.parts) * hosted_gpus)
        return Plan(pools, _domains(pools), request_ms * 1e-3, self.max_context, cores)

    def _links(self, system: System, device: Device) -> dict[str, Link]:
        rack, prefill_gpu = system.parts.rack, system.parts.prefill_gpu
        pcie = Link("pcie", 1e9 * (prefill_gpu.pcie_gb_per_s if prefill_gpu else PCIE_GB_PER_S), device.host.latency_s)
        links = {"nvlink": device.nvlink, "pcie": pcie, "network": device.network}
        if self.settings.kv_link_gb_per_s:
            links = {
                name: link._replace(bytes_per_s=1e9 * self.settings.kv_link_gb_per_s) for name, link in links.items()
            }
        storage = Link("storage", 1e9 * rack.storage_gb_per_s, 1e-6 * rack.storage_latency_us)
        return links | {"host": pcie if system.parts.only_prefills else device.host, "storage": storage}


def choose_kv_link(asked: str, prefill: System, decode: System) -> str:
    """GPUs built for prefill sit on the others' PCIe. Those of another system are reached over the network."""
    usable = ("nvlink", "pcie", "network")
    if prefill.name != decode.name:
        usable = ("network",)
    elif prefill.parts.only_prefills:
        usable = ("pcie", "network")
    if asked not in ("auto", *usable):
        gpus = f"{prefill.parts.gpu.name} and {decode.parts.gpu.name}"
        raise InputError(f"kv_link {asked} does not join these {gpus}; use {' or '.join(usable)}")
    return usable[0] if asked == "auto" else asked


def _domains(pools: list[Pool]) -> list[list[int]]:
    """Largest first, each worker goes to the emptiest domain, so that every domain gets some of each pool."""
    size = pools[-1].worker.device.domain_gpus
    inside = [
        pool for pool in pools if pool.system.name == pools[-1].system.name and not pool.system.parts.only_prefills
    ]
    free = [size] * ceil(sum(pool.gpus for pool in inside) / size)
    placed: dict[str, list[int]] = {}
    for pool in sorted(inside, key=lambda pool: -pool.worker.layout.gpus):
        for _ in range(pool.workers):
            if max(free) < min(pool.worker.layout.gpus, size):
                free.append(size)
            emptiest = free.index(max(free))
            free[emptiest] -= pool.worker.layout.gpus
            placed.setdefault(pool.role, []).append(emptiest)
    return [placed.get(pool.role) or [n % len(free) for n in range(pool.workers)] for pool in pools]
