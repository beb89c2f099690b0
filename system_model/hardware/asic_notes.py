"""What a user's blocks file changes of the builds' areas and energies, and what it leaves as shipped."""

from collections.abc import Iterator

from ...common.blocks_file import BlocksFile, shipped_blocks
from .schema import System
from .silicon import asic_builds


def changed_builds(system: System, blocks: BlocksFile) -> list[str]:
    shipped = asic_builds(system.parts.gpu, None)
    return [name for name, build in asic_builds(system.parts.gpu, blocks).items() if build != shipped[name]]


def unused_builds(blocks: BlocksFile, *systems: System) -> list[str]:
    known = {name for system in systems for chip in system.parts.chips for name in asic_builds(chip, None)}
    return [f"asic.{name}" for name in blocks.asic if name not in known]


def asic_notes(system: System, blocks: BlocksFile) -> Iterator[str]:
    gpu = system.parts.gpu
    if changed := changed_builds(system, blocks):
        yield f"The blocks file gives the area and energy of {', '.join(changed)}; only `explore` fits SMs to an area."
    if unused := unused_builds(blocks, system):
        yield f"The {gpu.preset} preset has no such builds, so these have no effect: {', '.join(unused)}."
    priced, given = ({name.partition(".")[0] for name in each} for each in (asic_builds(gpu, None), blocks.asic))
    shipped = shipped_blocks(gpu.preset).blocks
    if free := [
        name for name, each in blocks.blocks.items() if name in priced - given and each.rates != shipped[name].rates
    ]:
        yield f"The area and the energy per operation of {', '.join(free)} stay as shipped; `explore` measures them."
