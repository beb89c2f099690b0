"""The link from RTL to rack: a GPU's rates and latencies, from `blocks.json` and its clock."""

from ...common.blocks_file import BlocksFile, BlockTiming, shipped_blocks
from ...common.errors import InputError, look_up
from ...common.presets import PRESETS
from .schema import Chip, System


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

    def count(self, block: str, parameter: str) -> int:
        value = self.block(block).parameters.get(parameter)
        if not isinstance(value, int):
            raise InputError(f"{block}'s parameter {parameter} must be a whole number, not {value!r}")
        return value

    def softmax_own_latency_s(self) -> float:
        """The softmax's latency less that of the exp lanes that it was measured with."""
        lanes = self.block("exp_unit") if "softmax" in self._given else self._shipped["exp_unit"]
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


def replacement_notes(system: System, replacements: BlocksFile | None) -> list[str]:
    """Say what a user's blocks file changed, since one meant for another GPU is legal but easy to miss."""
    if replacements is None:
        return []
    preset = system.parts.gpu.preset
    shipped = shipped_blocks(preset).blocks
    notes = []
    if used := [name for name in replacements.blocks if name in shipped]:
        notes.append(f"The given blocks file replaces the shipped {', '.join(used)}.")
    for name in used:
        if mine := replacements.blocks[name].user_rtl:
            extent = ", in one of its builds" if mine.build else ""
            notes.append(f"Its {name} is your own design, {mine.top}{extent}.")
    if unused := [name for name in replacements.blocks if name not in shipped]:
        notes.append(f"The {preset} preset has no {', '.join(unused)}; the blocks file's entry is unused.")
    if replacements.preset not in (None, preset):
        notes.append(f"The blocks file measures the {replacements.preset} preset; this GPU's is {preset}.")
    return notes
