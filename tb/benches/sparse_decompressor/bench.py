"""The bench of `sparse_decompressor`."""

from pathlib import Path

import numpy as np

from ....common.parameters.attention import SPARSE
from ....golden.sparse_compressor import compress
from ....golden.sparse_decompressor import decompress
from ....golden.sparsity import valid_metadata
from ....rtl.sparse_compressor import lane_bits
from ....rtl.sparse_decompressor import SparseDecompressor
from ...env.bench import Cover, Covers, Stimulus
from ...env.checker import Checker, InOrder
from ...env.sizes import MutationSizes, SynthesisSizes
from ...sim.payload import Beat, split_beats
from ..matrix_stimulus import VALID_NIBBLES
from ..sparse_compressor.bench import SparseBench, corner_codes


class SparseDecompressorBench(SparseBench):
    name = "sparse_decompressor"
    presets = SPARSE
    rtl = SparseDecompressor
    plan = Path(__file__).with_name("plan.toml")
    mutation = MutationSizes(builds=[{"lanes": 8}])
    synthesis = SynthesisSizes(placed=[{}])

    def dense_beat(self, codes: np.ndarray) -> Beat:
        kept = compress(codes, self.format)
        return {"values": kept.values, "metadata": kept.metadata}

    def directed(self) -> Stimulus:
        """Every nibble, valid or not, in every group."""
        corners, kept = corner_codes(self.format), self.parameters.lanes // 2
        beats = [{"values": np.resize(np.roll(corners, n), kept), "metadata": n, "last": n % 2} for n in range(16)]
        return Stimulus({"i": beats}, len(beats))

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        groups = self.parameters.lanes // 4
        metadata = rng.choice(VALID_NIBBLES, (transactions, groups))
        spoilt = rng.random(metadata.shape) < 0.3 / groups
        beats = {
            "values": rng.integers(1 << lane_bits(self.parameters), size=(transactions, 2 * groups)),
            "metadata": np.where(spoilt, rng.integers(16, size=metadata.shape), metadata),
            "last": rng.integers(2, size=transactions),
        }
        return Stimulus({"i": split_beats(beats)}, transactions)

    def checker(self) -> Checker:
        def predict(_stream: str, beat: Beat) -> list[tuple[str, Beat]]:
            valid = valid_metadata(beat["metadata"])
            dense = decompress(self.codes(beat) * valid.repeat(2), np.where(valid, beat["metadata"], VALID_NIBBLES[0]))
            return [("o", {"values": dense, "error": int(not valid.all()), "last": beat["last"]})]

        return InOrder(predict)

    def covers(self) -> Covers:
        return [
            *self.spare_bit_covers(),
            Cover("metadata", "i", [f"{n:x}" for n in range(16)], lambda beat: [f"{n:x}" for n in beat["metadata"]]),
            Cover("error", "o", ("0", "1"), lambda beat: [str(beat["error"])]),
            Cover("last", "o", ("0", "1"), lambda beat: [str(beat["last"])]),
        ]
