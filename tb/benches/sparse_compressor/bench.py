"""The bench of `sparse_compressor`."""

from abc import abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.formats import FORMATS, Format
from ....common.parameters.attention import COMPRESSIBLE_FORMATS, COMPRESSION_MODES, SPARSE
from ....common.presets import settings_of
from ....golden.numbers import decode, encode, largest_code
from ....golden.sparse_compressor import compress, row_maximum
from ....rtl.sparse_compressor import SparseCompressor, lane_bits
from ...env.bench import Bench, Cover, Covers, Stimulus, Trace, either, latency_cycles
from ...env.checker import Checker, InOrder
from ...env.narrowing import Feature, NarrowableBench, Selector
from ...env.rates import beat_interval_cycles
from ...env.sizes import MutationSizes
from ...env.value_classes import VALUE_CLASSES, value_classes
from ...env.workload import ROUND_BEATS, ROUNDS, Operand, Workload
from ...sim.payload import Beat, split_beats
from ..bit_patterns import one_bit_off
from ..matrix_stimulus import VALID_NIBBLES

_ENERGY_ROW_BEATS = 16


def corner_codes(fmt: Format) -> np.ndarray:
    """The codes of zero, the smallest subnormal, one, the largest number and any specials, with both signs."""
    magnitudes = [0, 1, int(encode(1.0, fmt)), largest_code(fmt)]
    if fmt.specials == "ieee":
        magnitudes += [fmt.infinity_code, fmt.infinity_code + 1]
    if fmt.specials != "none":
        magnitudes.append(fmt.nan_code)
    return np.array([sign << (fmt.bits - 1) | magnitude for magnitude in magnitudes for sign in (0, 1)])


class SparseBench(Bench):
    """What the compressor's and the decompressor's benches share."""

    energy_operands = ("values",)

    @property
    def format(self) -> Format:
        return FORMATS[self.parameters.format]

    def codes(self, beat: Beat) -> np.ndarray:
        """The beat's values without the spare bits of an FP6 byte, which the hardware ignores."""
        return beat["values"].astype(np.int64) % (1 << self.format.bits)

    def spare_bit_covers(self) -> Covers:
        spare = either("spare_bits", "i", ("clear", "set"), lambda beat: (beat["values"] != self.codes(beat)).any())
        return [spare] if lane_bits(self.parameters) > self.format.bits else []

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        return {"lone": self.random(rng, 1), "sustained": self.long_probe(rng, "sustained", 1)}

    def long_probe(self, rng: np.random.Generator, name: str, times: int) -> Stimulus:
        """It is one row, so that each beat needs the running maximum of the one before."""
        beats = self.random(rng, 32 * times).beats["i"]
        return Stimulus({"i": [beat | {"last": int(n == len(beats))} for n, beat in enumerate(beats, 1)]}, len(beats))

    def energy_workload(self, *operands: Operand) -> Workload:
        count, lanes = ROUNDS * ROUND_BEATS, self.parameters.lanes
        rows = encode(operands[0](count, lanes), self.format, saturate=True)
        beats = [self.dense_beat(row) | {"last": int((n + 1) % _ENERGY_ROW_BEATS == 0)} for n, row in enumerate(rows)]
        return Workload(beats={"i": beats}, results=count, op=f"a dense {self.format.name} value", ops_per_result=lanes)

    @abstractmethod
    def dense_beat(self, codes: np.ndarray) -> Beat:
        """The input beat that stands for these dense values, without its `last`."""

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        (probes,) = traces
        interval = beat_interval_cycles(probes["sustained"])
        return BlockTiming(
            latency_cycles=latency_cycles(probes["lone"]),
            initiation_interval_cycles=interval,
            rates={"values_per_cycle": target.lanes / interval},
            parameters=settings_of(target),
        )


class SparseCompressorBench(SparseBench, NarrowableBench):
    name = "sparse_compressor"
    presets = SPARSE
    rtl = SparseCompressor
    plan = Path(__file__).with_name("plan.toml")
    mutation = MutationSizes(builds=[{"lanes": 8}])
    features: ClassVar = {
        "masks": Feature("masked values", ("masked",)),
        "row_maximum": Feature("rows and their maximum", ("maximum", "last")),
    }
    usual_builds: ClassVar = [{"lanes": 4 << n, "format": name} for name in COMPRESSIBLE_FORMATS for n in range(6)]

    def selectors(self) -> dict[str, Selector]:
        return {"format": Selector("formats", [self.format.name]), "mode": Selector("modes", COMPRESSION_MODES)}

    def operand_formats(self) -> dict[str, list[Format]]:
        return {"values": [self.format]}

    def operands_in(self, beat: Beat) -> dict[str, tuple[np.ndarray, Format]]:
        return {"values": (beat["values"], self.format)}

    def used_bits(self) -> dict[str, int]:
        return {"values": self.format.bits} | super().used_bits()

    def _supported(self, rng: np.random.Generator, beats: list[Beat]) -> Stimulus:
        modes = self.chosen("mode")
        for beat in beats:
            beat["values"] = self.confined(rng, "values", beat["values"], self.format)
            beat["mode"] = modes[beat["mode"] % len(modes)]
            if self.lacks("masks"):
                beat["masked"] = 0
        return Stimulus({"i": beats}, len(beats))

    def dense_beat(self, codes: np.ndarray) -> Beat:
        beat = {"values": codes, "masked": np.zeros_like(codes), "mode": COMPRESSION_MODES.index("max")}
        return self._supported(np.random.default_rng(0), [beat]).beats["i"][0]

    def directed(self) -> Stimulus:
        """Send each corner as a row of ties, then the corners side by side in each mode and under each mask."""
        lanes, corners = self.parameters.lanes, corner_codes(self.format)
        beats = [{"values": np.full(lanes, code), "masked": 0, "mode": 0, "last": 1} for code in corners]
        for mode in range(len(COMPRESSION_MODES)):
            for mask in range(16):
                values, masked = np.resize(np.roll(corners, mask), lanes), mask >> np.arange(lanes) % 4 & 1
                beats.append({"values": values, "masked": masked, "mode": mode, "last": int(mask >= 14)})
        return self._supported(np.random.default_rng(0), beats)

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        close = [self._close_maximum(rng) for _ in range(transactions // 4)]
        return self._supported(rng, close + self._mixed_rows(rng, transactions - len(close)))

    def _mixed_rows(self, rng: np.random.Generator, transactions: int) -> list[Beat]:
        shape, bits = (transactions, self.parameters.lanes), self.format.bits

        def sometimes(*chances: float) -> np.ndarray:
            return rng.random(shape) < rng.choice(chances, (transactions, 1))

        values = encode(rng.normal(size=shape), self.format)
        values = np.where(sometimes(0, 0, 0.5), rng.integers(1 << lane_bits(self.parameters), size=shape), values)
        # Some values differ in one bit from their group and from nearby beats, and some from a corner value.
        stretch = len(values) // 8 + 1
        leaders = values[::stretch, :1].repeat(stretch, axis=0)[:transactions]
        values = np.where(sometimes(0, 0, 1), one_bit_off(rng, np.broadcast_to(leaders, shape), bits), values)
        near_corners = one_bit_off(rng, rng.choice(corner_codes(self.format), shape), bits)
        values = np.where(sometimes(0, 0, 0, 0.5), near_corners, values)
        beats = {
            "values": np.where(sometimes(0, 0, 0, 0.7), rng.choice(corner_codes(self.format), shape), values),
            "masked": sometimes(0, 0, 0.3, 0.8, 1).astype(np.uint8),
            "mode": rng.integers(len(COMPRESSION_MODES), size=transactions),
            "last": rng.choice([0, 0, 1], transactions),
        }
        return split_beats(beats)

    def _close_maximum(self, rng: np.random.Generator) -> Beat:
        """A row of one beat whose maximum is one code above the rest, which differ from it in every lower bit."""
        fmt, lanes = self.format, self.parameters.lanes
        bit, sign = int(rng.integers(fmt.bits - 1)), int(rng.integers(2)) << fmt.bits - 1
        larger = (int(rng.integers(1 << fmt.bits - 1)) >> bit | 1) << bit
        winner, loser = (larger - 1, larger) if sign else (larger, larger - 1)
        values = sign | np.where(np.arange(lanes) == rng.integers(lanes), winner, loser)
        return {"values": values, "masked": 0, "mode": int(rng.integers(len(COMPRESSION_MODES))), "last": 1}

    def checker(self) -> Checker:
        row: list[int] = []

        def predict(_stream: str, beat: Beat) -> list[tuple[str, Beat]]:
            codes = self.codes(beat)
            kept = compress(codes, self.format, COMPRESSION_MODES[beat["mode"]], beat["masked"])
            row.extend(codes[beat["masked"] == 0])
            maximum = row_maximum(np.array(row, np.int64), self.format)
            if beat["last"]:
                row.clear()
            return [("o", vars(kept) | {"maximum": maximum, "last": beat["last"]})]

        return InOrder(predict, unchecked=self.features["row_maximum"].fields if self.lacks("row_maximum") else ())

    def covers(self) -> Covers:
        fmt = self.format
        classes = value_classes(corner_codes(fmt), fmt)

        def masked_counts(beat: Beat) -> list[str]:
            return [str(count) for count in beat["masked"].reshape(-1, 4).sum(axis=1)]

        def comparisons(beat: Beat) -> list[str]:
            codes, live = self.codes(beat).reshape(-1, 4), beat["masked"].reshape(-1, 4) == 0
            nan, pairs = np.isnan(decode(codes, fmt)), live[:, :, None] & live[:, None] & ~np.eye(4, dtype=bool)
            left, right = codes[:, :, None], codes[:, None]
            found = {
                "tie": pairs & (left == right),
                "both_zeros": pairs & (left == 0) & (right == 1 << fmt.bits - 1),
                "nan": nan & live,
                "masked_nan": nan & ~live,
            }
            return [name for name, where in found.items() if where.any()]

        group_bins = ["tie", "both_zeros"]
        if "nan" in classes:
            group_bins += ["nan", "masked_nan"]
        covers = [
            *self.spare_bit_covers(),
            Cover("group", "i", group_bins, comparisons),
            either("kept", "o", ("all_unmasked", "some_masked"), lambda beat: beat["masked"].any()),
            Cover("mode", "i", COMPRESSION_MODES, lambda beat: [COMPRESSION_MODES[beat["mode"]]]),
            Cover("value", "i", classes, lambda beat: value_classes(beat["values"], fmt)),
            Cover("masked_in_group", "i", list("01234"), masked_counts),
            Cover("metadata", "o", [f"{n:x}" for n in VALID_NIBBLES], lambda b: [f"{n:x}" for n in b["metadata"]]),
            Cover("maximum", "o", classes, lambda beat: value_classes(beat["maximum"], fmt)),
            Cover("last", "o", ("0", "1"), lambda beat: [str(beat["last"])]),
        ]
        return self.narrowed(covers)

    def has_bin(self, point: str, name: str) -> bool:
        if self.lacks("masks") and (name in ("masked_nan", "some_masked") or point == "masked_in_group"):
            return False
        if self.lacks("row_maximum") and point in ("maximum", "last"):
            return False
        kind = {"masked_nan": "nan", "both_zeros": "zero"}.get(name, name)
        if kind in VALUE_CLASSES:
            return self.allows_class("values", kind)
        return point != "mode" or name in self.chosen_names("mode")
