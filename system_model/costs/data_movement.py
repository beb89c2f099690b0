"""What a GPU waits for between kernels, for descriptors and for remote writes, from the measured blocks."""

from ...common.errors import InputError
from ..hardware.measured import MeasuredChip
from .numbers import Number, maximum, minimum
from .protocol import phase_time


class DataMovement:
    """Each block's entry measures both ways, and one of its parameters says which this GPU uses."""

    def __init__(self, measured: MeasuredChip) -> None:
        self._sms = measured.chip.sms
        self._cycle_s = cycle_s = 1e-9 / measured.chip.clock_ghz
        self._memory_s = measured.chip.memory_latency_us * 1e-6

        self._receiver = measured.block("counted_write")
        self._counted = bool(self._receiver.parameters["counted"])
        if not self._counted:
            measured.cycles("counted_write", "handshake_extra")  # a clear error now, if the file lacks it

        self.tile_launch = bool(measured.block("tile_scheduler").parameters["tile_launch"])
        grid_cycles = measured.cycles("tile_scheduler", "grid_latency")
        grid_extra = grid_cycles - measured.cycles("tile_scheduler", "tile_latency")
        scheduling_s = measured.latency_s("tile_scheduler") + (0 if self.tile_launch else grid_extra * cycle_s)
        if scheduling_s < 0:
            raise InputError("tile_scheduler's tile_latency is more than its latency_cycles and grid_latency together")
        self.kernel_gap_s = self._memory_s + scheduling_s
        """The time from a producer's last write leaving its SM to the consumer's launch."""

        tma = measured.block("tma").parameters
        self.first_copy_s = measured.latency_s("tma")
        self._override, self._lookahead = bool(tma["override"]), int(tma["lookahead"])
        self._miss_s = self._memory_s + measured.cycles("tma", "miss_penalty") * cycle_s

    def synchronisation_s(self, link_latency_s: float) -> float:
        """What a phase of remote writes takes beyond sending its bytes and their one crossing of the link."""
        phase_s = phase_time(
            self._receiver, counted=self._counted, serialisation=0,
            link_latency=link_latency_s, memory_latency=self._memory_s, cycle=self._cycle_s,
        )  # fmt: skip
        return phase_s - link_latency_s

    def expert_descriptors_s(self, experts: Number, tiles: Number, busy_s: Number) -> Number:
        """Stalls of a grouped GEMM. A kernel's one descriptor is taken as prefetched, so the override has none.

        Which expert's descriptor comes first depends on the routing, so that fetch is exposed. Later ones overlap
        the tiles before them, and stall only where those are too short.
        """
        if self._override:
            return 0.0
        later_visits = maximum(0.0, minimum(experts, tiles / self._sms) - 1)
        return self._miss_s + maximum(0.0, later_visits * self._miss_s / self._lookahead - busy_s)
