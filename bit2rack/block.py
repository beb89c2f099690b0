"""All that a block of your own needs from bit2rack. docs/your-block.md explains each name."""

from .common.blocks_file import BlockTiming
from .common.parameters.generations import by_preset
from .common.presets import settings_of
from .rtl.toolkit.part import Part
from .rtl.toolkit.streams import array, pipeline_into, sink, source, struct, transfers
from .tb.env.bench import Bench, Cover, PairCover, Stimulus, Trace, interval_cycles, latency_cycles
from .tb.env.checker import Checker, InOrder, Mismatch, Observed, Reply
from .tb.env.proof import Proof, Properties
from .tb.env.sizes import MutationSizes, SynthesisSizes
from .tb.sim.payload import Beat

__all__ = [
    "Beat",
    "Bench",
    "BlockTiming",
    "Checker",
    "Cover",
    "InOrder",
    "Mismatch",
    "MutationSizes",
    "Observed",
    "PairCover",
    "Part",
    "Proof",
    "Properties",
    "Reply",
    "Stimulus",
    "SynthesisSizes",
    "Trace",
    "array",
    "by_preset",
    "interval_cycles",
    "latency_cycles",
    "pipeline_into",
    "settings_of",
    "sink",
    "source",
    "struct",
    "transfers",
]
