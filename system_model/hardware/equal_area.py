"""A GPU built again around other blocks: as many SMs as its area holds, at the clock that those blocks allow."""

from math import floor
from typing import NamedTuple

from ...common.blocks_file import BlocksFile
from .schema import Area, Chip, System
from .silicon import asic_builds, sm_area_mm2

_ROUNDING = 1e-9


class Rebuilt(NamedTuple):
    sms: int
    sm_area_mm2: dict[str, float]
    """One SM's, by part."""
    period_ps: float
    """That of its slowest build, in the cell library."""
    clock_ghz: float


def rebuilt_chip(chip: Chip, given: BlocksFile | None, blocks: BlocksFile | None, assumed: Area) -> Rebuilt:
    """The chip's SMs and clock are those of the `given` blocks.

    A shorter period gives no faster clock, since the SM's other logic keeps its own.
    """
    own_mm2, budget_mm2 = sm_area_mm2(chip, blocks, assumed), chip.sms * sum(sm_area_mm2(chip, given, assumed).values())
    own_ps, given_ps = (max(build.period_ps for build in asic_builds(chip, each).values()) for each in (blocks, given))
    sms = floor(budget_mm2 / sum(own_mm2.values()) + _ROUNDING)
    return Rebuilt(sms, own_mm2, own_ps, chip.clock_ghz * min(given_ps / own_ps, 1))


def rebuilt_figures(system: System, given: BlocksFile | None, blocks: BlocksFile) -> dict[str, dict[str, float]]:
    """By table of the system file, the figures that change. A system's prefill GPUs are rebuilt too."""
    parts = system.parts
    chips = dict(zip(("gpu", "prefill_gpu"), parts.chips, strict=False))
    rebuilt = {title: rebuilt_chip(chip, given, blocks, parts.area) for title, chip in chips.items()}
    return {title: {"sms": each.sms, "clock_ghz": each.clock_ghz} for title, each in rebuilt.items()}
