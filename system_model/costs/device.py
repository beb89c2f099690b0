"""One GPU as the cost functions see it: plain rates and delays, worked out once."""

from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, Self, TypeVar

from ...common.blocks_file import BlocksFile
from ..calibration.store import Calibration, FittedT
from ..dtypes import DTYPES
from ..hardware.measured import MeasuredChip
from ..hardware.schema import System
from .attention_path import AttentionPath
from .constants import Constants
from .data_movement import DataMovement

Waits = tuple[tuple[str, float], ...]
Shape = ParamSpec("Shape")
PriceT = TypeVar("PriceT")

_MOST_PRICES = 50_000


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
        self, system: System, blocks: BlocksFile | None, calibration: Calibration, *, sparse_attention: bool = False
    ) -> None:
        gpu, rack = system.parts.gpu, system.parts.rack
        measured = MeasuredChip(gpu, blocks)
        self.name = gpu.name
        self.architecture = gpu.preset
        self.calibration = calibration
        self.constants = constants = Constants()
        self.prices: dict[Any, Any] | None = None

        peaks = {dtype.mode: measured.peak_flops(dtype.mode) for dtype in DTYPES.values()}
        self.peak_flops = {mode: flops for mode, flops in peaks.items() if flops is not None}
        self.sms = gpu.sms
        self.clock_hz = gpu.clock_ghz * 1e9
        self.operand_feed_factor = gpu.operand_feed_factor
        self.peak_memory_bytes_per_s = gpu.reachable_memory_tb_per_s * 1e12
        self.usable_memory_bytes = gpu.memory_gb * 1e9 * constants.usable_memory_share

        self.domain_gpus = min(rack.nvlink_domain_gpus, rack.gpus)
        self.nvlink = Link("nvlink", gpu.nvlink_gb_per_s * 1e9, rack.nvlink_latency_us * 1e-6)
        self.network = Link("network", gpu.network_gb_per_s * 1e9, rack.network_latency_us * 1e-6)
        self.host = Link("host", system.parts.host_gb_per_s * 1e9, rack.host_latency_us * 1e-6)
        self.cluster = system.parts.cluster

        # Tiles run back to back, so a matmul fills and drains the array once.
        fill_s = measured.latency_s("tensor_core")
        self.movement = movement = DataMovement(measured)
        self.kernel_waits: Waits = (("kernel_launch", constants.kernel_launch_s), ("kernel_gap", movement.kernel_gap_s))
        copying_waits = (*self.kernel_waits, ("tma_latency", movement.first_copy_s))
        self.gemm_waits: Waits = (*copying_waits, ("tensor_core_latency", fill_s))
        self.attention_path = AttentionPath(measured, sparse=sparse_attention)
        self.attention_waits: Waits = (*copying_waits, *self.attention_path.latencies_s.items())

    def network_spanning(self, gpus: int) -> Link:
        """The network between the two ends of a run of this many GPUs."""
        cluster, (name, bytes_per_s, latency_s) = self.cluster, self.network
        tiers = (gpus > cluster.scalable_unit_gpus) + (gpus > cluster.superpod_gpus)
        share = cluster.hall_bandwidth_share if tiers == 2 else 1
        return Link(name, bytes_per_s * share, latency_s + tiers * cluster.tier_latency_us * 1e-6)

    def tuned(self, kind: type[FittedT], variant: str = "") -> FittedT:
        """The constants of a kernel family on this GPU's architecture."""
        return self.calibration.get(kind, self.architecture, variant)

    def under(self, calibration: Calibration) -> Self:
        other = copy(self)
        other.calibration, other.prices = calibration, None
        return other

    def remembering(self) -> Self:
        """For a search or a simulation, which prices the same kernels again and again. It takes no arrays."""
        other = copy(self)
        other.prices = {}
        return other


def remembered(price: Callable[Concatenate[Device, Shape], PriceT]) -> Callable[Concatenate[Device, Shape], PriceT]:
    """On a `remembering` device, each shape is priced once."""

    @wraps(price)
    def look_up(device: Device, /, *args: Shape.args, **options: Shape.kwargs) -> PriceT:
        if (prices := device.prices) is None:
            return price(device, *args, **options)
        key = (price, args, *options.items())
        if (found := prices.get(key)) is None:
            if len(prices) >= _MOST_PRICES:
                prices.clear()
            found = prices[key] = price(device, *args, **options)
        return found

    return look_up
