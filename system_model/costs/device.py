"""One GPU as the cost functions see it: plain rates and delays, worked out once."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

from ...common.blocks_file import BlocksFile
from ..constants.calibration_file import Calibration, FittedT
from ..hardware.measured import MeasuredChip
from ..hardware.schema import System
from ..models.dtypes import DTYPES
from .attention_path import AttentionPath
from .data_movement import DataMovement
from .settings import DEFAULT_SETTINGS, DeviceSettings

Waits = tuple[tuple[str, float], ...]
Shape = ParamSpec("Shape")
PriceT = TypeVar("PriceT")

LAUNCH = "kernel_launch"
"""The name of the wait that every kernel has."""

_MOST_CACHED_COSTS = 50_000


class Cost(NamedTuple):
    busy_s: float
    bound: str
    """What sets `busy_s`: "tensor", "exp", "softmax", "compression", "memory", "nvlink", "network" or "host".

    A collective adds its algorithm, as in "nvlink ring".
    """
    waits: Waits = ()
    """Named seconds that come on top, however little work there is."""

    @property
    def seconds(self) -> float:
        return self.busy_s + sum(seconds for _, seconds in self.waits)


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
        measured = MeasuredChip(gpu, blocks)
        self.name = gpu.name
        self.architecture = gpu.preset
        self.calibration = calibration
        self.settings = settings
        self.cache: dict[Any, Any] | None = None
        self._fitted: dict[tuple[type, str], Any] = {}

        peaks = {dtype.mode: measured.peak_flops(dtype.mode) for dtype in DTYPES.values()}
        self.peak_flops = {mode: flops for mode, flops in peaks.items() if flops is not None}
        self.sms = gpu.sms
        self.clock_hz = gpu.clock_ghz * 1e9
        self.operand_feed_factor = gpu.operand_feed_factor
        self.peak_memory_bytes_per_s = measured.memory_bytes_per_s
        self.memory_bytes = (gpu.device_memory_gb or gpu.memory_gb) * 1e9

        self.domain_gpus = min(rack.nvlink_domain_gpus, rack.gpus)
        self.nvlink = Link("nvlink", gpu.nvlink_gb_per_s * 1e9, rack.nvlink_latency_us * 1e-6)
        self.network = Link("network", gpu.network_gb_per_s * 1e9, rack.network_latency_us * 1e-6)
        self.host = Link("host", system.parts.host_gb_per_s * 1e9, rack.host_latency_us * 1e-6)
        self.cluster = system.parts.cluster

        self.movement = movement = DataMovement(measured)
        self.attention_path = AttentionPath(measured, sparse=settings.sparse_attention)

        # These are the blocks' latencies that each kind of kernel waits for, on top of its launch.
        self.kernel_waits: Waits = (("kernel_gap", movement.kernel_gap_s),)
        copying_waits = (*self.kernel_waits, ("tma_latency", movement.first_copy_s))
        # Tiles run back to back, so a matmul fills and drains the array once.
        self.gemm_waits: Waits = (*copying_waits, ("tensor_core_latency", measured.latency_s("tensor_core")))
        self.attention_waits: Waits = (*copying_waits, *self.attention_path.latencies_s.items())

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

    def engine_constants(self, kind: type[FittedT]) -> FittedT:
        """Some constants of the serving engine that runs on this GPU."""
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
        key = (price, args, *options.items())
        if (found := cache.get(key)) is None:
            if len(cache) >= _MOST_CACHED_COSTS:
                cache.clear()
            found = cache[key] = price(device, *args, **options)
        return found

    return look_up
