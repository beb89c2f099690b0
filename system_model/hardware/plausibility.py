"""Figures of a system that are legal, but probably not what their author meant."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from ...common.blocks_file import BlocksFile
from ...common.toml_file import read_toml
from .gpu_figures import memory_bytes_per_s
from .measured import MeasuredChip
from .schema import System

_UNIT_FACTORS = (1e-3, 1e3, 1e-6, 1e6, 1e-9, 1e9)


@cache
def plausible_ranges() -> dict[str, list[float]]:
    return read_toml(Path(__file__).parents[1] / "constants" / "plausible_figures.toml")


def system_warnings(system: System, blocks: BlocksFile | None = None) -> list[str]:
    return [*_units(system), *_copy_limits(system, blocks), *_idle_figures(system)]


def _idle_figures(system: System) -> Iterator[str]:
    if system.parts.cpu and "rack.host_gb_per_s" in system.figures:
        yield "rack.host_gb_per_s has no effect, since the [cpu] table gives the link to the host."
    for key in system.figures:
        if key.startswith("area."):
            yield f"{key} has an effect only where an SM differs from its preset's, as in `explore`."
        if key.endswith(".operand_feed_factor"):
            yield f"{key} has no effect, since the SM's figures in the blocks file give the rate of its operands."


def _units(system: System) -> Iterator[str]:
    for title, table in system.parts.model_dump(exclude={"published"}, exclude_none=True).items():
        for key, value in table.items():
            if not value or key not in plausible_ranges():
                continue
            least, most = plausible_ranges()[key]
            if not least <= value <= most:
                meant = [value * factor for factor in _UNIT_FACTORS if least <= value * factor <= most]
                hint = f" (did you mean {meant[0]:g}?)" if meant and isinstance(value, float) else ""
                yield (
                    f"Warning: {system.name}'s {title}.{key} is {value:,g}, outside the plausible {least:,} to "
                    f"{most:,}. It is used as written; check its unit{hint}."
                )


def _copy_limits(system: System, blocks: BlocksFile | None) -> Iterator[str]:
    for chip in system.parts.chips:
        tb_per_s = memory_bytes_per_s(MeasuredChip(chip, blocks)) / 1e12
        if chip.reachable_memory_tb_per_s < chip.memory_tb_per_s:
            yield (
                f"{chip.name}'s die_link_tb_per_s lets its dies reach only {chip.reachable_memory_tb_per_s:g} of its "
                f"memory's {chip.memory_tb_per_s:g} TB/s."
            )
        if tb_per_s < 0.99 * chip.reachable_memory_tb_per_s:
            yield (
                f"{chip.name}'s tma, one for each SM, can copy only {tb_per_s:,.3g} of its memory's "
                f"{chip.memory_tb_per_s:g} TB/s."
            )
