"""What-if changes to a GPU: Blackwell's mechanisms in place of Rubin's, and block figures that are assumed."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from ...common.block_schemas import check_entry
from ...common.blocks_file import BlocksFile, BlockTiming, shipped_blocks
from ...common.errors import InputError, look_up
from .catalog import load_system
from .figure_effects import Figure
from .schema import Gpu, System

_BLACKWELL = "gb200-nvl72"
_BLOCKS_OF = {
    "doubled_k": ("tensor_core",),
    "exp_rate": ("exp_unit", "softmax"),
    "counted_writes": ("counted_write",),
    "tma_override": ("tma",),
    "tile_launch": ("tile_scheduler",),
}
_FIGURE_OF = {"hbm": "memory_tb_per_s", "nvlink": "nvlink_gb_per_s"}
MECHANISMS = (*_BLOCKS_OF, *_FIGURE_OF)
_TIMING = ("latency_cycles", "initiation_interval_cycles")


def is_rubin(system: System) -> bool:
    return system.parts.gpu.preset == "rubin"


@cache
def _blackwell() -> Gpu:
    return load_system(_BLACKWELL).parts.gpu


def system_without(system: System, mechanisms: Iterable[str]) -> System:
    figures = [_FIGURE_OF[each] for each in mechanisms if each in _FIGURE_OF]
    return system.with_gpu(**{figure: getattr(_blackwell(), figure) for figure in figures})


def blocks_of(mechanisms: Iterable[str]) -> list[str]:
    return [block for each in mechanisms for block in _BLOCKS_OF.get(each, ())]


def blocks_without(blocks: BlocksFile | None, mechanisms: Sequence[str]) -> BlocksFile | None:
    return _with_entries(blocks, {block: _blackwell_entry(block) for block in blocks_of(mechanisms)})


def _blackwell_entry(block: str) -> BlockTiming:
    """Look-up tables are no part of doubled K, so their decoder stays, in front of the older FP8 core."""
    entry = shipped_blocks(_blackwell().preset).blocks[block]
    if block != "tensor_core":
        return entry
    return entry.model_copy(update={"rates": entry.rates | {"lut3_macs_per_cycle": entry.rates["fp8_macs_per_cycle"]}})


def _with_entries(blocks: BlocksFile | None, entries: dict[str, BlockTiming]) -> BlocksFile | None:
    if not entries:
        return blocks
    return blocks.model_copy(update={"blocks": blocks.blocks | entries}) if blocks else BlocksFile(blocks=entries)


def _entries(blocks: BlocksFile | None, system: System) -> dict[str, BlockTiming]:
    given = blocks.blocks if blocks else {}
    return {name: given.get(name, entry) for name, entry in shipped_blocks(system.parts.gpu.preset).blocks.items()}


def measured_figures(blocks: BlocksFile | None, system: System) -> dict[str, dict[str, float]]:
    """By block, the rates and durations that can be assumed otherwise: the file's, or else the shipped ones."""
    return {
        name: entry.rates | {key: getattr(entry, key) for key in _TIMING} | entry.cycles
        for name, entry in _entries(blocks, system).items()
    }


def read_assumptions(texts: Iterable[str], blocks: BlocksFile | None, system: System) -> dict[Figure, float]:
    """Each text is BLOCK.FIGURE=VALUE."""
    assumed: dict[Figure, float] = {}
    for text in texts:
        name, equals, written = (part.strip() for part in text.partition("="))
        block, dot, key = name.partition(".")
        if not (equals and dot):
            raise InputError(f"assume takes BLOCK.FIGURE=VALUE, such as exp_unit.latency_cycles=12, not {text!r:.60}")
        look_up(f"figure of {block}", key, look_up(f"block of {system.name}", block, measured_figures(blocks, system)))
        try:
            value = float(written)
        except ValueError:
            raise InputError(f"{name} must be a number, not {written!r:.60}") from None
        if key == "latency_cycles" and not value.is_integer():
            raise InputError(f"{name} must be a whole number, not {written}")
        if (block, key) in assumed:
            raise InputError(f"{name} is assumed twice; give it once")
        assumed[block, key] = value
    return assumed


def blocks_assuming(blocks: BlocksFile | None, system: System, assumed: dict[Figure, float]) -> BlocksFile | None:
    entries, changed = _entries(blocks, system), {}
    for (block, key), value in assumed.items():
        entry = changed.get(block, entries[block])
        if key in _TIMING:
            update = {key: int(value) if key == "latency_cycles" else value}
        else:
            table = "rates" if key in entry.rates else "cycles"
            update = {table: getattr(entry, table) | {key: value}}
        changed[block] = entry.model_copy(update=update)
        try:
            check_entry(block, vars(changed[block]), system.parts.gpu.preset)
        except InputError as error:
            raise InputError(f"cannot assume {block}.{key}: {error}") from None
    return _with_entries(blocks, changed)


def assumption_notes(
    blocks: BlocksFile | None, system: System, assumed: dict[Figure, float], unused: Sequence[str]
) -> Iterator[str]:
    measured = measured_figures(blocks, system)
    for (block, key), value in assumed.items():
        name = f"{block}.{key}"
        if value == measured[block][key]:
            yield f"Assuming {name} has no effect, since {value:,g} is what was measured."
        elif name in unused:
            yield f"Assuming {name} has no effect on any answer."
        else:
            yield f"Assumed: {name} is {value:,g}, where the RTL measures {measured[block][key]:,g}."
