"""The link from RTL to rack: a GPU's rates and latencies, from `blocks.json` and its clock."""

from ...common.blocks_file import BlocksFile, BlockTiming, shipped_blocks
from ...common.errors import look_up
from ...common.presets import PRESETS
from .schema import Chip, System


class MeasuredChip:
    """A GPU with its preset's blocks; those in `replacements` take the place of the shipped ones."""

    def __init__(self, chip: Chip, replacements: BlocksFile | None = None) -> None:
        look_up("preset", chip.preset, PRESETS)
        self.chip = chip
        self._blocks = shipped_blocks(chip.preset).blocks | (replacements.blocks if replacements else {})

    def block(self, name: str) -> BlockTiming:
        return look_up("block", name, self._blocks)

    def latency_s(self, block: str) -> float:
        return self.block(block).latency_cycles / (self.chip.clock_ghz * 1e9)

    def peak_flops(self, mode: str) -> float | None:
        """For a mode such as "fp4" or "fp4_sparse"; None if the tensor core lacks it."""
        macs_per_cycle = self.block("tensor_core").rates.get(f"{mode}_macs_per_cycle")
        if macs_per_cycle is None:
            return None
        tensor_cores = self.chip.sms * self.chip.tensor_cores_per_sm
        return 2 * macs_per_cycle * tensor_cores * self.chip.clock_ghz * 1e9


def replacement_notes(system: System, replacements: BlocksFile | None) -> list[str]:
    """Say what a user's blocks file changed, since one meant for another GPU is legal but easy to miss."""
    if replacements is None:
        return []
    preset = system.parts.gpu.preset
    shipped = shipped_blocks(preset).blocks
    notes = []
    if used := [name for name in replacements.blocks if name in shipped]:
        notes.append(f"The given blocks file replaces the shipped {', '.join(used)}.")
    if unused := [name for name in replacements.blocks if name not in shipped]:
        notes.append(f"The {preset} preset has no {', '.join(unused)}; the blocks file's entry is unused.")
    if replacements.preset not in (None, preset):
        notes.append(f"The blocks file measures the {replacements.preset} preset; this GPU's is {preset}.")
    return notes
