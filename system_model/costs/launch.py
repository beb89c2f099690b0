"""How a GPU's kernels follow each other, and what every kernel waits for at its two ends."""

from ...common.errors import InputError
from ...common.kernel_time.launch import early_gain_cycles
from ...common.kernel_time.streaming import streaming_ends
from ..constants.engine_defaults import GRAPH_LAUNCHED
from ..hardware.gpu_figures import GpuFigures
from ..hardware.schema import Chip
from .cost import GAP, LAUNCH, PROLOGUE, Cost, Waits
from .settings import DeviceSettings

PERSISTENT_BOUND = (
    "A persistent launch is a bound: the whole step is one fused kernel, without any launch or setup. "
    "No engine is known to do that."
)
_SETUP = (LAUNCH, PROLOGUE)


def launch_of(chip: Chip, figures: GpuFigures, settings: DeviceSettings) -> str:
    """An engine that launches early is taken to do so by tile on a GPU that can."""
    if settings.launch == "tile" and not figures.tile_launch:
        raise InputError(f"--launch tile needs a tile_scheduler with tile_launch, and {chip.name} has none")
    if settings.launch:
        return settings.launch
    if (settings.engine, chip.preset) in GRAPH_LAUNCHED:
        return "graph"
    return "tile" if figures.tile_launch else "dependent"


class Launcher:
    def __init__(self, mode: str, figures: GpuFigures, cycle_s: float, miss_cycles: float) -> None:
        self.mode = mode
        self.fills_waves = mode in ("tile", "persistent")
        """The next kernel's tiles take the places that a last wave leaves empty."""
        gaps = figures.sm.gaps
        start_s, self.miss_s = gaps.start_cycles * cycle_s, miss_cycles * cycle_s

        def gain_s(by_tile: bool) -> float:
            return early_gain_cycles(gaps, 0, by_tile=by_tile) * cycle_s

        descriptor_s = figures.sm.copy.descriptor_cycles * cycle_s
        self.tiled_waits: Waits = ((GAP, start_s), (PROLOGUE, descriptor_s), ("memory_latency", self.miss_s))
        """What a kernel of tiles waits for whatever its tile is. Its weights or its cache come from HBM."""
        self.tiled_saved: Waits = ((GAP, gain_s(self.fills_waves)),)
        self.matmul_saved: Waits = (*self.tiled_saved, ("memory_latency", self.miss_s))
        """A dense matmul that starts early has fetched its first weights, and its inputs are in L2."""
        ends = streaming_ends(figures.sm)
        self.streaming_waits: Waits = (
            (GAP, start_s),
            (PROLOGUE, ends.prologue * cycle_s),
            ("tma_latency", ends.first_load * cycle_s),
            ("drain", ends.drain * cycle_s),
        )
        """Those of a kernel that only streams, such as a norm."""
        self.transfer_waits: Waits = ((GAP, start_s), ("drain", ends.drain * cycle_s))
        """A collective addresses its peers without descriptors, and its synchronisation counts the trip to memory."""
        self.streaming_saved: Waits = ((GAP, gain_s(by_tile=False)),)
        """Both read whole rows, so they wait for all of their producer even where tiles are launched alone."""
        self._release_s = gaps.tile_release_cycles * cycle_s

    def fused(self, cost: Cost) -> Cost:
        """In one persistent kernel nothing is launched or set up again, and a tile only waits to be released."""
        waits = [(name, self._release_s if name == GAP else 0.0 if name in _SETUP else s) for name, s in cost.waits]
        return cost._replace(waits=tuple(waits), saved_early=())
