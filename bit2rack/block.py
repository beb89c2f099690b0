"""All that a block of your own needs from bit2rack. docs/verification/your-block.md explains each name."""

from .common import presets
from .common.arguments import checked
from .common.blocks_file import BlockTiming
from .common.parameters import generations
from .rtl.toolkit import streams
from .rtl.toolkit.part import Part
from .tb.env import bench
from .tb.env.bench import Bench, Cover, PairCover, Stimulus, Trace
from .tb.env.checker import Checker, InOrder, Mismatch, Observed, Reply
from .tb.env.proof import Proof, Properties
from .tb.env.sizes import MutationSizes, SynthesisSizes
from .tb.sim.payload import Beat

by_preset = checked(generations.by_preset)
settings_of = checked(presets.settings_of)
array = checked(streams.array)
pipeline_into = checked(streams.pipeline_into)
sink = checked(streams.sink)
source = checked(streams.source)
struct = checked(streams.struct)
transfers = checked(streams.transfers)
interval_cycles = checked(bench.interval_cycles)
latency_cycles = checked(bench.latency_cycles)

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
