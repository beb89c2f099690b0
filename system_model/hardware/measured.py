"""The link from RTL to rack: a GPU's rates and latencies, from `blocks.json` and its clock."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from ...common.block_schemas import is_built_in, work_per_beat
from ...common.blocks_file import BlocksFile, BlockTiming, shipped_blocks
from ...common.errors import InputError, look_up
from ...common.presets import PRESETS
from .schema import Chip

LATENCY = "latency_cycles"


class MeasuredChip:
    """A GPU with its preset's blocks; those in `replacements` take the place of the shipped ones.

    Blocks lie inside each other, as a cell in the tensor core and that in the SM, and a file may replace any of them.
    So a change to an inner block must reach the outer one's figures, and must not count twice if it already has.
    """

    def __init__(self, chip: Chip, replacements: BlocksFile | None = None) -> None:
        look_up("preset", chip.preset, PRESETS)
        self.chip = chip
        self.clock_hz = chip.clock_ghz * 1e9
        self.shipped = shipped_blocks(chip.preset).blocks
        given = replacements.blocks if replacements else {}
        self._blocks = self.shipped | {name: each for name, each in given.items() if is_built_in(name, each.parameters)}

    @cached_property
    def as_shipped(self) -> "MeasuredChip":
        return MeasuredChip(self.chip)

    def has(self, block: str) -> bool:
        """A blocks file replaces a GPU's blocks, and adds none."""
        return block in self.shipped

    def block(self, name: str) -> BlockTiming:
        return look_up("block", name, self._blocks)

    def parameter(self, block: str, name: str) -> Any:
        return self.block(block).parameters.get(name, self.shipped[block].parameters[name])

    def cycles(self, block: str, duration: str = LATENCY) -> float:
        """A duration that the entry leaves out is the shipped one."""
        entry = self.block(block)
        return entry.latency_cycles if duration == LATENCY else entry.cycles.get(duration, self._ours(block, duration))

    def own_cycles(self, block: str, duration: str, inner_cycles: Callable[["MeasuredChip"], float]) -> float:
        """A duration less what it holds of other figures. If it is as shipped, so were they when it was measured."""
        cycles = self.cycles(block, duration)
        measured_with = self.as_shipped if cycles == self._ours(block, duration) else self
        return max(0, cycles - inner_cycles(measured_with))

    def added_by_latency(self, block: str, twin: str) -> float:
        """What a changed `latency_cycles` adds to the block's other latencies, of which `twin` is the same figure.

        If both have changed, the longer holds.
        """
        latency, twin_cycles = self.cycles(block), self.cycles(block, twin)
        if latency == self._ours(block, LATENCY):
            return 0
        return latency - twin_cycles if twin_cycles == self._ours(block, twin) else max(0, latency - twin_cycles)

    def rate(self, block: str, name: str) -> float:
        """One block's work a cycle. It does no more than one beat's work in each initiation interval."""
        entry, shipped = self.block(block), self.shipped[block]
        if name not in entry.rates:
            raise InputError(f"{self.chip.name}'s {block} has no {name} rate")
        interval = entry.initiation_interval_cycles
        # The SM's interval is a whole instruction's, and follows from its rates. If a user's design is one of several
        # builds, the interval is that build's, and its own rate has it already.
        is_in_rate = block == "sm" or (entry.user_rtl and entry.user_rtl.build)
        if is_in_rate or interval <= shipped.initiation_interval_cycles:
            return entry.rates[name]
        as_shipped = shipped.rates.get(name, entry.rates[name]) * shipped.initiation_interval_cycles
        work = work_per_beat(block, entry.parameters, self.chip.preset).get(name, as_shipped)
        return min(entry.rates[name], work / interval)

    def rate_or_shipped(self, block: str, name: str) -> float:
        """For a rate that names no mode, and so says nothing if it is left out."""
        return self.shipped[block].rates[name] * self.share(block, name)

    def share(self, block: str, *names: str) -> float:
        """The block's rates over the shipped ones. A rate that either leaves out has not changed."""
        given, shipped = self.block(block).rates, self.shipped[block].rates
        return least_change(
            self.rate(block, name) / shipped[name] for name in names if name in given and name in shipped
        )

    def _ours(self, block: str, duration: str) -> float:
        entry = self.shipped[block]
        return entry.latency_cycles if duration == LATENCY else entry.cycles.get(duration, 0)


def least_change(shares: Iterable[float]) -> float:
    """Of several figures that describe one rate, those that are as shipped say nothing, and the slowest other holds."""
    return min((share for share in shares if share != 1), default=1)
