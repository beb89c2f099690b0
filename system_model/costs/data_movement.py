"""What a GPU waits for when it changes descriptors, and for remote writes, from the measured blocks."""

from ..hardware.gpu_figures import GpuFigures
from ..hardware.schema import Chip
from .numbers import Number, maximum, minimum
from .protocol import phase_time


class DataMovement:
    """Each block's entry measures both ways, and one of its parameters says which this GPU uses."""

    def __init__(self, chip: Chip, figures: GpuFigures) -> None:
        self._sms, self._receiver = chip.sms, figures.receiver
        self._cycle_s = cycle_s = 1e-9 / chip.clock_ghz
        self._memory_s = chip.memory_latency_us * 1e-6
        copy = figures.sm.copy
        self.miss_cycles = max(0, self._memory_s / cycle_s - copy.l2_cycles)
        """What a line takes from HBM beyond a hit in L2."""
        self._descriptors, self._lookahead = figures.descriptors, copy.lookahead
        self._descriptor_s = (copy.descriptor_cycles + self.miss_cycles) * cycle_s

    def synchronisation_s(self, link_latency_s: float) -> float:
        """What a phase of remote writes takes beyond sending its bytes and their one crossing of the link."""
        phase_s = phase_time(
            self._receiver.wake_cycles, self._receiver.handshake_cycles, serialisation=0,
            link_latency=link_latency_s, memory_latency=self._memory_s, cycle=self._cycle_s,
        )  # fmt: skip
        return phase_s - link_latency_s

    def expert_descriptors_s(self, experts: Number, tiles: Number, busy_s: Number) -> Number:
        """Stalls of a grouped GEMM. With the override, the kernel's one descriptor serves every expert.

        Which expert's descriptor comes first depends on the routing, so that fetch is exposed. Later ones overlap
        the tiles before them, and stall only where those are too short.
        """
        if self._descriptors.override:
            return self._descriptors.override_cycles * self._cycle_s
        later_visits = maximum(0.0, minimum(experts, tiles / self._sms) - 1)
        return self._descriptor_s + maximum(0.0, later_visits * self._descriptor_s / self._lookahead - busy_s)
