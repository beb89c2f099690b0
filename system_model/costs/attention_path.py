"""The units that attention's scores pass through, with their measured rates over a whole GPU."""

from ...common.errors import InputError
from ..hardware.measured import MeasuredChip
from .numbers import Number, maximum


class AttentionPath:
    """With `sparse`, scores are compressed 2:4, and softmax and the second matmul see only the kept half."""

    def __init__(self, measured: MeasuredChip, *, sparse: bool) -> None:
        chip = measured.chip
        if sparse and not measured.has("sparse_compressor"):
            raise InputError(f"2:4 attention needs a sparse_compressor, and {chip.name} has none")
        self.sparse = sparse
        self.cycle_s = 1e-9 / (chip.clock_ghz * chip.sms)
        """One SM's cycle of work, shared among all SMs."""
        self._measured = measured
        self._mac_s: dict[str, tuple[float, float]] = {}

        kept = 0.5 if sparse else 1
        self._score_s = {
            "exp": kept / measured.per_s("exp_unit", measured.exp_rate, chip.exp_units_per_sm),
            "softmax": kept / measured.per_s("softmax", "scores_per_cycle", chip.softmax_units_per_sm),
        }
        self.latencies_s = {
            "tensor_core_latency": 2 * measured.latency_s("tensor_core"),
            "exp_unit_latency": measured.latency_s("exp_unit"),
            "softmax_latency": measured.softmax_own_latency_s(),
        }
        if sparse:
            values_per_s = measured.per_s("sparse_compressor", "values_per_cycle", chip.compressors_per_sm)
            self._score_s["compression"] = 1 / values_per_s
            self.latencies_s["sparse_compressor_latency"] = measured.latency_s("sparse_compressor")
        self._slowest = max(self._score_s.items(), key=lambda unit: unit[1])

    def score_time(self, key_dim: Number, value_dim: Number, mode: str) -> tuple[Number, str]:
        """The seconds that a dense score takes in the slowest unit at its peak, and that unit. Ties name the first."""
        if mode not in self._mac_s:
            value_mode = f"{mode}_sparse" if self.sparse else mode
            key_rate = self._measured.per_s("tensor_core", f"{mode}_macs_per_cycle")
            value_rate = self._measured.per_s("tensor_core", f"{value_mode}_macs_per_cycle")
            self._mac_s[mode] = 1 / key_rate, 1 / value_rate
        key_mac_s, value_mac_s = self._mac_s[mode]
        tensor_s = key_dim * key_mac_s + value_dim * value_mac_s
        unit, unit_s = self._slowest
        if isinstance(tensor_s, float):
            return (tensor_s, "tensor") if tensor_s >= unit_s else (unit_s, unit)
        return maximum(tensor_s, unit_s), ""
