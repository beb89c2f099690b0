"""The table of blocks that every command reads. A new block adds a line here and one in the presets."""

from collections.abc import Iterable

from ..common.errors import look_up
from ..common.presets import Design
from .benches import stream_proofs
from .benches.attention.bench import AttentionBench
from .benches.counted_write import proofs as counted_write_proofs
from .benches.counted_write.bench import CountedWriteBench
from .benches.exp_unit.bench import ExpUnitBench
from .benches.nvfp4_mac.bench import Nvfp4MacBench
from .benches.softmax.bench import SoftmaxBench
from .benches.sparse_compressor.bench import SparseCompressorBench
from .benches.sparse_decompressor.bench import SparseDecompressorBench
from .benches.tensor_core.bench import TensorCoreBench
from .benches.tile_scheduler import proofs as tile_scheduler_proofs
from .benches.tile_scheduler.bench import TileSchedulerBench
from .benches.tma.bench import TmaBench
from .env.bench import Bench
from .env.proof import Proof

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
PROOFS: dict[str, list[Proof]] = {
    "streams": stream_proofs.PROOFS,
    "counted_write": counted_write_proofs.PROOFS,
    "tile_scheduler": tile_scheduler_proofs.PROOFS,
}


def chosen_blocks(design: Design, blocks: str | Iterable[str]) -> list[str]:
    """The blocks named, or with none named, all that the preset has."""
    return list(dict.fromkeys([blocks] if isinstance(blocks, str) else blocks)) or design.blocks


def bench_for(design: Design, block: str, *, full_size: bool = False) -> Bench:
    """At the everyday size unless `full_size`; a size that the user set holds either way."""
    bench = look_up("block", block, BENCHES)
    return bench(design.parameters(block, **({} if full_size else bench.small)))
