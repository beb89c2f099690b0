"""What a GPU's blocks take in area and in energy, from the figures of their mapped netlists."""

from ...common.asic_figures import AsicFigures, shipped_asic
from ...common.blocks_file import BlocksFile
from ...common.formats import FP32
from .measured import MeasuredChip
from .schema import Area, Chip


def asic_builds(chip: Chip, blocks: BlocksFile | None) -> dict[str, AsicFigures]:
    """A blocks file replaces a GPU's builds, and adds none."""
    given = blocks.asic if blocks else {}
    return {name: given.get(name, figures) for name, figures in shipped_asic(chip.preset).items()}


def sm_area_mm2(chip: Chip, blocks: BlocksFile | None, assumed: Area) -> dict[str, float]:
    """One SM by part, in the library's process. Each family of the tensor core has arrays of its own."""
    builds, measured = asic_builds(chip, blocks), MeasuredChip(chip, blocks)
    arrays = measured.parameter("sm", "arrays") / measured.as_shipped.parameter("sm", "arrays")

    def of_each(block: str, units: int | None) -> float:
        one_um2 = sum(each.area_um2 for name, each in builds.items() if name.partition(".")[0] == block)
        return one_um2 * (units or chip.tensor_cores_per_sm) * arrays / 1e6

    tmem_bits = measured.parameter("sm", "lanes") * measured.parameter("sm", "tmem_columns") * FP32.bits
    smem_bits = measured.parameter("sm", "smem_kib") * 1024 * 8
    return {
        "tensor_cores": of_each("tensor_core", None),
        "softmax": of_each("softmax", chip.softmax_units_per_sm),
        "compressors": of_each("sparse_compressor", chip.compressors_per_sm),
        "memories": (smem_bits + tmem_bits) * assumed.sram_um2_per_bit / 1e6,
        "other": assumed.sm_other_mm2,
    }


def preset_sized_sms(chip: Chip, blocks: BlocksFile | None, assumed: Area) -> float:
    """The area of a chip's SMs, in SMs that have the preset's blocks and its count of each."""
    counts = dict.fromkeys(("softmax_units_per_sm", "compressors_per_sm"))
    usual = chip.model_copy(update=counts | {"tensor_cores_per_sm": MeasuredChip(chip).parameter("sm", "arrays")})
    return chip.sms * sum(sm_area_mm2(chip, blocks, assumed).values()) / sum(sm_area_mm2(usual, None, assumed).values())
