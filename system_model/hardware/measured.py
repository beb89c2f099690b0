"""The link from RTL to rack: a GPU's rates and latencies, from `blocks.json` and its clock."""

from ...common.blocks_file import BlocksFile, BlockTiming, shipped_blocks
from ...common.errors import InputError, look_up
from ...common.presets import PRESETS
from .schema import Chip


class MeasuredChip:
    """A GPU with its preset's blocks; those in `replacements` take the place of the shipped ones."""

    def __init__(self, chip: Chip, replacements: BlocksFile | None = None) -> None:
        look_up("preset", chip.preset, PRESETS)
        self.chip = chip
        self._clock_hz = chip.clock_ghz * 1e9
        self._shipped = shipped_blocks(chip.preset).blocks
        self._given = replacements.blocks if replacements else {}

    def has(self, block: str) -> bool:
        """A blocks file replaces a GPU's blocks, and adds none."""
        return block in self._shipped

    def block(self, name: str) -> BlockTiming:
        return look_up("block", name, self._shipped | self._given)

    def latency_s(self, block: str) -> float:
        return self.block(block).latency_cycles / self._clock_hz

    def cycles(self, block: str, duration: str) -> float:
        return look_up(f"{block} duration", duration, self.block(block).cycles)

    @property
    def exp_rate(self) -> str:
        """The exp unit's rate in the format that the softmax asks of it."""
        return f"{self.block('softmax').parameters['exp_format']}_results_per_cycle"

    @property
    def memory_bytes_per_s(self) -> float:
        """Kernels fetch their tiles through each SM's one tma, so those can hold the memory back."""
        return min(self.chip.reachable_memory_tb_per_s * 1e12, self.per_s("tma", "bytes_per_cycle", units_per_sm=1))

    def softmax_own_latency_s(self) -> float:
        """The softmax's latency less that of the exp lanes that it was measured with."""
        is_as_shipped = self.block("softmax").latency_cycles == self._shipped["softmax"].latency_cycles
        lanes = self._shipped["exp_unit"] if is_as_shipped else self.block("exp_unit")
        return max(0, self.block("softmax").latency_cycles - lanes.latency_cycles) / self._clock_hz

    def per_s(self, block: str, rate: str, units_per_sm: int | None = None) -> float:
        """A block's rate over the whole GPU. By default there is one such block for each tensor core."""
        rates = self.block(block).rates
        if rate not in rates:
            raise InputError(f"{self.chip.name}'s {block} has no {rate} rate")
        return rates[rate] * (units_per_sm or self.chip.tensor_cores_per_sm) * self.chip.sms * self._clock_hz

    def peak_flops(self, mode: str) -> float | None:
        """The peak in a mode such as "fp4" or "fp4_sparse", or None if the tensor core lacks it."""
        rate = f"{mode}_macs_per_cycle"
        return 2 * self.per_s("tensor_core", rate) if rate in self.block("tensor_core").rates else None
