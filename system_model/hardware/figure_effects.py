"""Which figures of a user's blocks file reach the cost functions. It is found by trying, so no list can go stale."""

from collections.abc import Iterable
from typing import Any

from ...common.blocks_file import BlocksFile, BlockTiming, shipped_blocks
from ...common.errors import InputError
from ...common.presets import Setting
from ...common.profiles import LUT_FAMILY
from .gpu_figures import SPARSE_ATTENTION_MODES, gpu_figures
from .matrix_figures import macs_per_cycle
from .measured import MeasuredChip
from .schema import Chip

ALWAYS = "every command"
SPARSE_ATTENTION = "2:4 attention"
LUT_WEIGHTS = "lut3 weights"
PEAKS = "the `system` command's peaks"

Figure = tuple[str, str]
"""A block, and a key within its entry."""

_TIMING = ("latency_cycles", "initiation_interval_cycles")
_TABLES = ("rates", "cycles", "parameters")


def figures_of(entry: BlockTiming | None) -> dict[str, Setting | float]:
    if entry is None:
        return {}
    return {name: getattr(entry, name) for name in _TIMING} | entry.rates | entry.cycles | entry.parameters


def readers_of_changes(chip: Chip, blocks: BlocksFile) -> dict[Figure, list[str]]:
    """For each figure that differs from the shipped one or is left out, what it changes on this GPU.

    It is tried alone among the shipped figures, and taken out of the given ones, since one change can hide another.
    """
    shipped, readers = shipped_blocks(chip.preset).blocks, {}
    ours, theirs = _seen(chip, {}), _seen(chip, blocks.blocks)
    for block, entry in blocks.blocks.items():
        given, usual = figures_of(entry), figures_of(shipped.get(block))
        for key in (key for key in given | usual if given.get(key) != usual.get(key)):
            readers[block, key] = []
            if block in shipped and ours != theirs:
                alone = _seen(chip, {block: _with_figure(shipped[block], key, entry)})
                without = _seen(chip, blocks.blocks | {block: _with_figure(entry, key, shipped[block])})
                readers[block, key] = _readers([(ours, alone), (theirs, without)])
    return readers


def is_read(chip: Chip, block: str, rate: str) -> bool:
    """Whether anything reads this rate of a shipped block."""
    entry = shipped_blocks(chip.preset).blocks[block]
    slower = entry.model_copy(update={"rates": entry.rates | {rate: 1e-6}})
    return _seen(chip, {}) != _seen(chip, {block: slower})


def _with_figure(entry: BlockTiming, key: str, source: BlockTiming) -> BlockTiming:
    if key in _TIMING:
        # An interval may belong to one build of a user's design, which the entry says.
        return entry.model_copy(update={key: getattr(source, key), "user_rtl": entry.user_rtl or source.user_rtl})
    changes = {}
    for table in _TABLES:
        kept = {name: value for name, value in getattr(entry, table).items() if name != key}
        changes[table] = kept | {name: value for name, value in getattr(source, table).items() if name == key}
    return entry.model_copy(update=changes)


def _seen(chip: Chip, entries: dict[str, BlockTiming]) -> dict[str, Any]:
    """What each kind of answer reads. It is empty if the entries lack something that every answer needs."""
    measured = MeasuredChip(chip, BlocksFile.model_construct(blocks=entries))
    try:
        figures = gpu_figures(measured)
    except InputError:
        return {}
    sm, dense = figures.sm, dict(figures.sm.matrix.instructions)
    look_up_table = dense.pop(LUT_FAMILY, None)
    sparse = [dense.pop(mode, None) for mode in SPARSE_ATTENTION_MODES]
    vector = sm.vector._replace(sparse_softmax_rate=None, compressor_cycles=0)
    return {
        ALWAYS: figures._replace(
            sm=sm._replace(matrix=sm.matrix._replace(instructions=dense), vector=vector), units=figures.units.exp_cycles
        ),
        LUT_WEIGHTS: look_up_table,
        SPARSE_ATTENTION: (sparse, sm.vector.sparse_softmax_rate, sm.vector.compressor_cycles),
        PEAKS: [macs_per_cycle(measured, f"{mode}_sparse") for mode in ("fp4", "fp8", "16bit")],
    }


def _readers(pairs: Iterable[tuple[dict[str, Any], dict[str, Any]]]) -> list[str]:
    names = [name for one, other in pairs for name in one | other if one.get(name) != other.get(name)]
    return [ALWAYS] if ALWAYS in names else list(dict.fromkeys(names))
