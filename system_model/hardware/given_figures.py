"""Which figures of a user's blocks file change the answers, and the notes that say so."""

from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from math import isclose

from ...common.block_schemas import SCHEMAS, is_built_in, parameters_of
from ...common.blocks_file import BlocksFile, BlockTiming, shipped_blocks
from ...common.presets import Setting, overrides_for
from .measured import MeasuredChip
from .schema import Chip, System

_ALWAYS = "every command"
_SPARSE_ATTENTION = "2:4 attention"
_LUT_WEIGHTS = "lut3 weights"
_PEAKS = "the `system` command's peaks"
# A short probe's intervals in and out can differ by this much in a sound design.
_RATE_TOLERANCE = 0.2

_Figure = tuple[str, str]
"""A block, and a key within its entry."""


def figures_read(measured: MeasuredChip) -> dict[_Figure, str]:
    """What the rack model reads of this GPU's blocks, and what for. A test holds this to the costs' code."""

    def is_on(block: str, switch: str) -> bool:
        return bool(measured.block(block).parameters[switch])

    keys = {
        "tensor_core": ["fp4_macs_per_cycle", "fp8_macs_per_cycle", "16bit_macs_per_cycle"],
        "exp_unit": [measured.exp_rate],
        "softmax": ["scores_per_cycle"],
        "counted_write": ["counted"],
        "tma": ["override"],
        "tile_scheduler": ["tile_launch"],
    }
    exp_rates = measured.block("exp_unit").rates
    if exp_rates.get("fp16_results_per_cycle") != exp_rates.get("fp32_results_per_cycle"):
        keys["softmax"] += ["exp_format"]
    if not is_on("counted_write", "counted"):
        keys["counted_write"] += ["handshake_extra"]
    if not is_on("tma", "override"):
        keys["tma"] += ["lookahead", "miss_penalty"]
    if measured.memory_bytes_per_s != MeasuredChip(measured.chip).memory_bytes_per_s:
        keys["tma"] += ["bytes_per_cycle"]
    if not is_on("tile_scheduler", "tile_launch"):
        keys["tile_scheduler"] += ["tile_latency", "grid_latency"]
    read = {(block, key): _ALWAYS for block in keys for key in ("latency_cycles", *keys[block])}
    read |= {("tensor_core", f"{mode}_sparse_macs_per_cycle"): _PEAKS for mode in ("fp4", "fp8", "16bit")}
    core = measured.block("tensor_core")
    # A file that knows nothing of look-up tables takes nothing away from the answers that it was made for.
    if "lut_decoder" in core.parameters or "lut3_macs_per_cycle" in core.rates:
        read["tensor_core", "lut3_macs_per_cycle"] = _LUT_WEIGHTS
    if measured.has("sparse_compressor"):
        read |= {("sparse_compressor", key): _SPARSE_ATTENTION for key in ("latency_cycles", "values_per_cycle")}
        for mode in ("fp8", "16bit"):
            read["tensor_core", f"{mode}_sparse_macs_per_cycle"] = f"{_SPARSE_ATTENTION} and {_PEAKS}"
    return read


def unused_figures(blocks: BlocksFile | None, *systems: System) -> list[str]:
    """The figures of the file that differ from the shipped ones, and can change no answer on any of the systems."""
    if blocks is None:
        return []
    changed, used = _changes(blocks, systems)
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
        if reader == _ALWAYS:
            replaced = dict.fromkeys(block for block, _ in figures)
            notes.append(f"The given blocks file replaces the shipped {', '.join(replaced)}.")
        else:
            notes.append(f"The blocks file changes {', '.join(map('.'.join, figures))}, only for {reader}.")
    chip_with = {name: chip for chip in reversed(system.parts.chips) for name in shipped_blocks(chip.preset).blocks}
    # An entry for a block that the system lacks gets one note of its own below.
    absent = blocks.blocks.keys() - chip_with.keys()
    if unused := [name for name in unused_figures(blocks, system) if name.partition(".")[0] not in absent]:
        notes.append(f"These figures of the blocks file have no effect on any answer: {', '.join(unused)}.")
    elif not changed:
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
    if blocks.preset not in (None, preset):
        notes.append(f"The blocks file measures the {blocks.preset} preset; this GPU's is {preset}.")
    return notes


def _figures(entry: BlockTiming | None) -> dict[str, Setting | float]:
    if entry is None:
        return {}
    timing = {"latency_cycles": entry.latency_cycles, "initiation_interval_cycles": entry.initiation_interval_cycles}
    return {**timing, **entry.rates, **entry.cycles, **entry.parameters}


def _changes(blocks: BlocksFile, systems: Iterable[System]) -> tuple[list[_Figure], dict[_Figure, str]]:
    """The figures that differ from the shipped ones on some GPU, and those of them that are read there."""
    changed, used = {}, {}
    for chip in (chip for system in systems for chip in system.parts.chips):
        read, shipped = figures_read(MeasuredChip(chip, blocks)), shipped_blocks(chip.preset).blocks
        for block, entry in blocks.blocks.items():
            theirs, ours = _figures(entry), _figures(shipped.get(block))
            for key in theirs | ours:
                if theirs.get(key) == ours.get(key):
                    continue
                if key in theirs:
                    changed[block, key] = None
                if (block, key) in read:  # a rate that is left out takes its mode away
                    changed[block, key], used[block, key] = None, read[block, key]
    return list(changed), used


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
    read = figures_read(MeasuredChip(chip, blocks))
    if mine := entry.user_rtl:
        extent = ", in one of its builds" if mine.build else ""
        yield f"Its {block} is your own design, {mine.top}{extent}."
    shipped_rates = shipped_blocks(chip.preset).blocks[block].rates
    if lost := [rate for rate in shipped_rates if rate not in entry.rates and (block, rate) in read]:
        yield f"Its {block} has no {', '.join(lost)}, so the GPU is taken to lack that mode."

    work_per_beat = SCHEMAS[block].work_per_beat(parameters_of(block, entry.parameters, blocks.preset))
    disagreeing = []
    for name, rate in entry.rates.items():
        if entry.parameters and (block, name) in read:
            most = work_per_beat.get(name, 0)
            # A user's design may stall between its results, and its interval is that of one build.
            expected = min(rate, most) if mine else most / entry.initiation_interval_cycles
            if not isclose(rate, expected, rel_tol=_RATE_TOLERANCE):
                disagreeing.append(f"{name} is {rate:,g}, not {expected:,g}")
    if disagreeing:
        yield (
            f"Its {block}'s rates disagree with its parameters and its interval: {'; '.join(disagreeing)}. "
            "The rates are used as written; `characterize --set` measures those of other parameters."
        )
