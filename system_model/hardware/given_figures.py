"""Which figures of a user's blocks file change the answers, and the notes that say so."""

from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from math import isclose

from ...common.block_schemas import SCHEMAS, is_built_in, work_per_beat
from ...common.blocks_file import BlocksFile, BlockTiming, shipped_blocks
from ...common.presets import overrides_for
from ...common.profiles import LUT_FAMILY
from .asic_notes import asic_notes, changed_builds, unused_builds
from .figure_effects import ALWAYS, PEAKS, Figure, figures_of, is_read, readers_of_changes
from .gpu_figures import softmax_exp_format
from .measured import MeasuredChip
from .schema import Chip, System

# A short probe's intervals in and out can differ by this much in a sound design.
_RATE_TOLERANCE = 0.2
_SIZINGS = {
    "scaled_to_preset": "Its {} was measured small, and is scaled to the preset's array.",
    "another_size": "Its {} has another size than the preset's array, and is used at that size.",
    "one_cell": "Its {} is one cell, and stands for every cell of the FP4 array.",
}


def unused_figures(blocks: BlocksFile | None, *systems: System, with_peaks: bool = False) -> list[str]:
    """The figures of the file that differ from the shipped ones, and can change no answer on any of the systems.

    With `with_peaks`, the answers include the GPU's sparse peaks.
    """
    if blocks is None:
        return []
    changed, readers = _changes(blocks, systems)
    used = [figure for figure in readers if with_peaks or readers[figure] != PEAKS]
    return _unused(blocks, changed, used) + unused_builds(blocks, *systems)


def _unused(blocks: BlocksFile, changed: list[Figure], used: Collection[Figure]) -> list[str]:
    used_blocks = {block for block, _ in used}

    def has_acted(block: str, key: str) -> bool:
        """The parameter of a block inside this one also acts through that block's own entry."""
        owners = {block, key.rpartition(".")[0]}
        return (block, key) in used or bool(owners & used_blocks and _was_measured_with(blocks, block, key))

    return [f"{block}.{key}" for block, key in changed if not has_acted(block, key)] + [
        name for name in _stale_overrides(blocks) if tuple(name.split(".", 1)) not in changed
    ]


def replacement_notes(system: System, blocks: BlocksFile | None) -> list[str]:
    """Say what a user's blocks file changed, since one meant for another GPU is legal but easy to miss."""
    if blocks is None:
        return []
    preset = system.parts.gpu.preset
    changed, used = _changes(blocks, [system])
    notes = []
    for reader in dict.fromkeys(used.values()):
        figures = [figure for figure, its_reader in used.items() if its_reader == reader]
        if reader == ALWAYS:
            replaced = dict.fromkeys(block for block, _ in figures)
            notes.append(f"The given blocks file replaces the shipped {', '.join(replaced)}.")
        else:
            notes.append(f"The blocks file changes {', '.join(map('.'.join, figures))}, only for {reader}.")
    chip_with = {name: chip for chip in reversed(system.parts.chips) for name in shipped_blocks(chip.preset).blocks}
    # An entry for a block that the system lacks gets one note of its own below.
    absent = blocks.blocks.keys() - chip_with.keys()
    if unused := [name for name in _unused(blocks, changed, used) if name.partition(".")[0] not in absent]:
        notes.append(f"These figures of the blocks file have no effect on any answer: {', '.join(unused)}.")
    elif not changed and not changed_builds(system, blocks):
        notes.append("The blocks file's figures are the shipped ones, so it changes nothing.")
    for name, entry in blocks.blocks.items():
        if name in chip_with and not is_built_in(name, entry.parameters):
            notes.append(f"Its {name} is a block of your own, and the entry is unused.")
        elif name in chip_with:
            notes += _entry_notes(name, entry, blocks, chip_with[name])
        else:
            close = [] if name in SCHEMAS else get_close_matches(name, SCHEMAS, n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            notes.append(f"The {preset} preset has no {name}; the blocks file's entry is unused.{hint}")
    notes += asic_notes(system, blocks)
    if blocks.preset not in (None, preset):
        notes.append(f"The blocks file measures the {blocks.preset} preset; this GPU's is {preset}.")
    return notes


def _changes(blocks: BlocksFile, systems: Iterable[System]) -> tuple[list[Figure], dict[Figure, str]]:
    """The figures that differ from the shipped ones on some GPU, and for those that are read there, what for."""
    changed, used = {}, {}
    for chip in (chip for system in systems for chip in system.parts.chips):
        for (block, key), readers in readers_of_changes(chip, blocks).items():
            if key in figures_of(blocks.blocks[block]):
                changed[block, key] = None
            if readers and not _predates(blocks.blocks[block], key):  # a rate that is left out takes its mode away
                changed[block, key], used[block, key] = None, " and ".join(readers)
    return list(changed), used


def _predates(entry: BlockTiming, key: str) -> bool:
    """A file that knows nothing of look-up tables takes nothing away from the answers that it was made for."""
    return key == f"{LUT_FAMILY}_macs_per_cycle" and key not in entry.rates and "lut_decoder" not in entry.parameters


def _was_measured_with(blocks: BlocksFile, block: str, key: str) -> bool:
    """A parameter that `characterize` was run with acts through the figures that it measured."""
    parameters = blocks.blocks[block].parameters
    if key not in parameters:
        return False
    ((name, value),) = overrides_for(block, {key: parameters[key]}).items()
    of_preset = shipped_blocks(blocks.preset).blocks.get(block) if blocks.preset else None
    return value == blocks.overrides.get(name, of_preset and of_preset.parameters.get(key))


def _stale_overrides(blocks: BlocksFile) -> list[str]:
    """The settings under `overrides` that no entry of the file was measured with."""
    held = {pair for block, entry in blocks.blocks.items() for pair in overrides_for(block, entry.parameters).items()}
    return [name for name, value in blocks.overrides.items() if (name, value) not in held]


def _entry_notes(block: str, entry: BlockTiming, blocks: BlocksFile, chip: Chip) -> Iterator[str]:
    if mine := entry.user_rtl:
        extent = ", in one of its builds" if mine.build else ""
        yield f"Its {block} is your own design, {mine.top}{extent}."
        if mine.not_tested:
            yield f"The timing takes no account of what {mine.top} leaves out: {'; '.join(mine.not_tested)}."
    if entry.sizing:
        yield _SIZINGS[entry.sizing].format(block)
    shipped_rates = shipped_blocks(chip.preset).blocks[block].rates
    lost = [rate for rate in shipped_rates if rate not in entry.rates and not _predates(entry, rate)]
    if block == "tensor_core" and (lost := [rate for rate in lost if is_read(chip, block, rate)]):
        yield f"Its {block} has no {', '.join(lost)}, so the GPU is taken to lack that mode."

    measured, interval = MeasuredChip(chip, blocks), entry.initiation_interval_cycles
    if block == "exp_unit" and (used := softmax_exp_format(measured)) != measured.parameter("softmax", "exp_format"):
        yield f"Softmax is timed at its {used} rate, since it has no {measured.parameter('softmax', 'exp_format')}."
    rates = {name: measured.rate(block, name) for name in entry.rates}
    if rates != entry.rates:
        yield f"Its {block} takes a beat only every {interval:,g} cycles, which holds it below the rates as written."
    beat_work = work_per_beat(block, entry.parameters, blocks.preset)
    disagreeing = []
    for name, rate in rates.items() if entry.parameters and beat_work else ():
        if name not in beat_work and block != "tensor_core":
            continue
        most = beat_work.get(name, 0)
        # A user's design may stall between its results, and its interval is that of one build.
        expected = min(rate, most) if mine else most / interval
        if not isclose(rate, expected, rel_tol=_RATE_TOLERANCE) and is_read(chip, block, name):
            disagreeing.append(f"{name} is {rate:,g}, not {expected:,g}")
    if disagreeing:
        yield (
            f"Its {block}'s rates disagree with its parameters and its interval: {'; '.join(disagreeing)}. "
            "The rates are used as written; `characterize --set` measures those of other parameters."
        )
