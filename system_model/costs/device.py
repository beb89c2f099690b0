"""One GPU as the cost functions see it: plain rates and delays, worked out once."""

from collections.abc import Callable
from copy import copy
from functools import lru_cache, partial, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

from ...common.blocks_file import BlocksFile
from ...common.errors import InputError
from ..constants.assumed_kernels import ACCUMULATES_IN_REGISTERS
from ..constants.calibration_file import Calibration, FittedT
from ..constants.fitted_engines import Engine, Remainder
from ..hardware.gpu_figures import gpu_figures
from ..hardware.matrix_figures import ELEMENT_BYTES
from ..hardware.measured import MeasuredChip
from ..hardware.schema import System
from ..hardware.silicon import asic_builds, preset_sized_sms
from .data_movement import DataMovement
from .launch import Launcher, launch_of
from .numbers import row_by_row
from .settings import DEFAULT_SETTINGS, DeviceSettings

Shape = ParamSpec("Shape")
PriceT = TypeVar("PriceT")

_MOST_CACHED_COSTS = 50_000
_engine_on = lru_cache(maxsize=16)(Engine.on)


class Link(NamedTuple):
    name: str
    bytes_per_s: float
    """The peak, each way."""
    latency_s: float


class Device:
    def __init__(
        self,
        system: System,
        blocks: BlocksFile | None,
        calibration: Calibration,
        settings: DeviceSettings = DEFAULT_SETTINGS,
    ) -> None:
        gpu, rack = system.parts.gpu, system.parts.rack
        self.figures = figures = gpu_figures(MeasuredChip(gpu, blocks))
        if settings.sparse_attention and figures.sm.vector.sparse_softmax_rate is None:
            raise InputError(f"2:4 attention needs a sparse_compressor, and {gpu.name} has none")
        self.name = gpu.name
        self.architecture = gpu.preset
        self.has_tensor_memory = gpu.preset not in ACCUMULATES_IN_REGISTERS
        self.calibration = calibration
        self.settings = settings
        self.cache: dict[Any, Any] | None = None
        self._fitted: dict[Any, Any] = {}
        self.formulas: dict[Any, Any] = {}

        self.sms = gpu.sms
        self.clock_hz = gpu.clock_ghz * 1e9
        self.cycle_s = 1 / self.clock_hz
        self.peak_flops = {
            mode: 2 * instruction.macs_per_cycle * self.sms * self.clock_hz
            for mode, instruction in figures.sm.matrix.instructions.items()
            if mode in ELEMENT_BYTES
        }
        self.peak_memory_bytes_per_s = figures.memory_bytes_per_s
        self.copying_share = figures.memory_bytes_per_s / figures.copy_bytes_per_s
        """The share of the clock below which the SMs cannot copy at the memory's rate."""
        self.memory_bytes = (gpu.device_memory_gb or gpu.memory_gb) * 1e9

        self.domain_gpus = min(rack.nvlink_domain_gpus, rack.gpus)
        receivable = figures.receiver.bytes_per_s
        self.nvlink = Link("nvlink", min(gpu.nvlink_gb_per_s * 1e9, receivable), rack.nvlink_latency_us * 1e-6)
        self.network = Link("network", min(gpu.network_gb_per_s * 1e9, receivable), rack.network_latency_us * 1e-6)
        self.host = Link("host", system.parts.host_gb_per_s * 1e9, rack.host_latency_us * 1e-6)
        self.cluster = system.parts.cluster

        self.power, self.rated_w = system.parts.power, gpu.power_w
        self.preset_sized_sms = preset_sized_sms(gpu, blocks, system.parts.area)
        """The area of its SMs, which sets its idle and static power."""
        op_j = {name: 1e-12 * build.pj_per_op for name, build in asic_builds(gpu, blocks).items()}
        self.score_j, self.exp_j = op_j["softmax"], op_j["exp_unit"]
        self.mac_j = {mode: self._mac_j(mode, op_j) for mode in ELEMENT_BYTES}

        self.movement = DataMovement(gpu, figures)
        self.launcher = Launcher(launch_of(gpu, figures, settings), figures, self.cycle_s, self.movement.miss_cycles)

    def _mac_j(self, mode: str, op_j: dict[str, float]) -> float:
        if self.power.tensor_share is not None:
            return 2 * self.power.tensor_share * self.rated_w / self.peak_flops.get(mode, self.peak_flops["16bit"])
        # Looked-up weights are multiplied in FP8, and so is a cache in FP4 on a GPU that has no such arrays.
        return op_j.get(f"tensor_core.{mode}", op_j["tensor_core.fp8"])

    def network_spanning(self, gpus: int) -> Link:
        """The network between the two ends of a run of this many GPUs."""
        cluster, network = self.cluster, self.network
        if gpus <= cluster.scalable_unit_gpus:
            return network
        tiers, share = (1, 1) if gpus <= cluster.superpod_gpus else (2, cluster.hall_bandwidth_share)
        return Link(
            network.name, network.bytes_per_s * share, network.latency_s + tiers * cluster.tier_latency_us * 1e-6
        )

    def fitted(self, kind: type[FittedT], variant: str = "") -> FittedT:
        """The constants of a kernel family on this GPU's architecture."""
        if (constants := self._fitted.get((kind, variant))) is None:
            constants = self._fitted[kind, variant] = self.calibration.get(kind, self.architecture, variant)
        return constants

    def derived(self, work_out: Callable[["Device"], PriceT]) -> PriceT:
        """Something that follows from this device and its calibration, worked out once."""
        if (found := self._fitted.get(work_out)) is None:
            found = self._fitted[work_out] = work_out(self)
        return found

    @property
    def engine(self) -> Engine:
        """The constants of the serving engine's steps on this GPU."""
        return _engine_on(self.engine_constants(Engine), self.fitted(Remainder).remainder_share)

    def engine_constants(self, kind: type[FittedT]) -> FittedT:
        """Some constants of the serving engine, which are the same on every GPU."""
        return self.calibration.get(kind, self.settings.engine)

    def with_calibration(self, calibration: Calibration) -> Self:
        other = copy(self)
        other.calibration, other.cache, other._fitted = calibration, None, {}
        return other

    def cached(self) -> Self:
        """A copy that keeps its costs, for a search that prices the same kernels often. It takes no arrays."""
        other = copy(self)
        other.cache = {}
        return other


def cached_cost(price: Callable[Concatenate[Device, Shape], PriceT]) -> Callable[Concatenate[Device, Shape], PriceT]:
    """On a `cached` device, each shape is priced once."""

    @wraps(price)
    def look_up(device: Device, /, *args: Shape.args, **options: Shape.kwargs) -> PriceT:
        if (cache := device.cache) is None:
            return price(device, *args, **options)
        key = (look_up, args, *options.items())
        if (found := cache.get(key)) is None:
            if len(cache) >= _MOST_CACHED_COSTS:
                cache.clear()
            found = cache[key] = price(device, *args, **options)
        return found

    return look_up


def formula(work_out: Callable[..., PriceT]) -> Callable[..., PriceT]:
    """For a function of a device and plain values that reads no fitted constant, so that every copy shares its answers.

    Given arrays, it is applied to each row, and each field of its result becomes an array.
    """

    @wraps(work_out)
    def look_up(device: Device, /, *args: Any) -> PriceT:
        cache = device.formulas
        if len(cache) >= _MOST_CACHED_COSTS:
            cache.clear()
        try:
            found = cache.get(key := (look_up, args))
        except TypeError:  # arrays have no hash
            key = (look_up, *(each.tobytes() if hasattr(each, "tobytes") else each for each in args))
            if (found := cache.get(key)) is None:
                found = cache[key] = row_by_row(partial(work_out, device), args)
        if found is None:
            found = cache[key] = work_out(device, *args)
        return found

    return look_up
