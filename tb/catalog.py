"""The table of blocks that every command reads. A new block adds a line here and one in the presets."""

from collections.abc import Iterable

from ..common.errors import look_up
from ..common.presets import Design
from .benches.attention import AttentionBench
from .benches.counted_write import CountedWriteBench
from .benches.exp_unit import ExpUnitBench
from .benches.nvfp4_mac import Nvfp4MacBench
from .benches.softmax import SoftmaxBench
from .benches.sparse_compressor import SparseCompressorBench
from .benches.sparse_decompressor import SparseDecompressorBench
from .benches.tensor_core import TensorCoreBench
from .benches.tile_scheduler import TileSchedulerBench
from .benches.tma import TmaBench
from .env.bench import Bench

BENCHES: dict[str, type[Bench]] = {
    "nvfp4_mac": Nvfp4MacBench,
    "tensor_core": TensorCoreBench,
    "sparse_compressor": SparseCompressorBench,
    "sparse_decompressor": SparseDecompressorBench,
    "exp_unit": ExpUnitBench,
    "softmax": SoftmaxBench,
    "attention": AttentionBench,
    "counted_write": CountedWriteBench,
    "tma": TmaBench,
    "tile_scheduler": TileSchedulerBench,
}


def chosen_blocks(design: Design, blocks: str | Iterable[str]) -> list[str]:
    """The blocks named, or with none named, all that the preset has."""
    return list(dict.fromkeys([blocks] if isinstance(blocks, str) else blocks)) or design.blocks


def bench_for(design: Design, block: str, *, full_size: bool = False) -> Bench:
    """At the everyday size unless `full_size`; a size that the user set holds either way."""
    bench = look_up("block", block, BENCHES)
    return bench(design.parameters(block, **({} if full_size else bench.small)))
