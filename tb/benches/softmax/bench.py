"""The bench of `softmax`."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.formats import BF16, FP32, Format
from ....common.parameters.attention import SOFTMAX
from ....common.presets import settings_of
from ....golden.numbers import decode, encode
from ....golden.softmax import DISCARD, OnlineSoftmax
from ....rtl.softmax import Softmax
from ...env.bench import (
    Cover,
    Covers,
    PairCover,
    Stimulus,
    Trace,
    either,
    interleaving,
    latency_cycles,
    shuffled_together,
)
from ...env.checker import Checker, InOrder
from ...env.narrowing import NarrowableBench
from ...env.rates import beat_interval_cycles
from ...env.sizes import MutationSizes, SynthesisSizes
from ...env.ulps import FLOATS, Floats
from ...env.value_classes import VALUE_CLASSES, value_classes
from ...env.workload import ROUND_BEATS, ROUNDS, Operand, Workload
from ...sim.payload import Beat, Beats, split_beats
from ..bit_patterns import one_bit_off
from ..matrix_stimulus import VALID_NIBBLES, random_codes
from .near_ties import near_tie_product, near_tie_reciprocal, near_whole_tile_sum, steps_of_probability

_ROUNDED = {FLOATS: {"p": Floats(BF16), "sum": Floats(FP32), "reciprocal": Floats(FP32)}}
_LONGEST_DIRECTED_TILES = 17
_LARGE_RESCALE = 64
_ENERGY_ROW_TILES = 32
_LARGEST = float(np.finfo(np.float32).max)


class SoftmaxBench(NarrowableBench):
    name = "softmax"
    presets = SOFTMAX
    rtl = Softmax
    plan = Path(__file__).with_name("plan.toml")
    mutation = MutationSizes(
        builds=[
            {"tile": 4, "sum_bits": 6, "sparse": True, "exp_unit.lanes": 1},
            {"tile": 4, "sum_bits": 6, "exp_format": "fp32", "exp_unit.lanes": 2},
        ]
    )
    synthesis = SynthesisSizes(by_module=True)
    energy_operands = ("scores",)
    rounds_floats = True
    transactions = 18

    def operand_formats(self) -> dict[str, list[Format]]:
        return {"scores": [FP32]}

    def operands_in(self, beat: Beat) -> dict[str, tuple[np.ndarray, Format]]:
        return {"scores": (beat["scores"], FP32)}

    def has_bin(self, point: str, name: str) -> bool:
        if point == "score" or (point == "maximum" and name != "minus_infinity"):
            return self.allows_class("scores", name)
        spoils_a_row = self.allows_class("scores", "nan") or self.allows_class("scores", "plus_infinity")
        return name != "nan" or point == "overflow" or spoils_a_row

    def row_beats(self, scores: np.ndarray, masked: Any = False, *, normalise: bool = False, row: int = 0) -> Beats:
        """One pass over a row of FP32 codes. The last tile is filled with masked NaNs, which must change nothing."""
        tile = self.parameters.tile
        padding = (0, -len(scores) % tile)
        masked = np.pad(np.broadcast_to(masked, scores.shape), padding, constant_values=1).reshape(-1, tile)
        scores = np.pad(scores, padding, constant_values=FP32.nan_code).reshape(-1, tile)
        if self.support.narrows_values:  # the row seeds its own replacements, so both passes get the same
            scores = self.confined(np.random.default_rng(scores.ravel()), "scores", scores, FP32)
        return {
            "scores": scores,
            "metadata": scores[:, : tile // 2] & 0xF,
            "masked": masked,
            "normalise": np.full(len(scores), normalise),
            "id": np.full(len(scores), row),
            "last": np.arange(len(scores)) == len(scores) - 1,
        }

    def _both_passes(self, scores: np.ndarray, masked: Any, row: int = 0) -> list[Beat]:
        passes = (self.row_beats(scores, masked, normalise=second, row=row) for second in (False, True))
        return [beat for beats in passes for beat in split_beats(beats)]

    def directed(self) -> Stimulus:
        tile = self.parameters.tile
        ramp, steps = np.arange(2 * tile), np.repeat([0.0, 1, 1, 70, 324, 1000], tile)
        rows: Iterable[tuple[Any, Any]] = [
            (ramp, True),
            (ramp - 1000.0, ramp < tile),
            ([-_LARGEST, -_LARGEST], False),
            ([-_LARGEST] * tile + [_LARGEST], False),
            (steps, False),
            ([-np.inf] * 3, False),
            ([-0.0, 0.0, -0.5, 1e-40, -1e-40], False),
            ([0.0, -20, -24.5, -126, -126.5, -200], False),
            ([1.0, np.nan, *[0] * tile], False),
            ([1.0, np.inf], False),
            ([np.nan] * tile, False),
            ([np.nan, -np.nan, np.inf, -np.inf] * (tile // 4), True),
            (np.resize([0.0, -1e-45], tile), False),
            (np.zeros(_LONGEST_DIRECTED_TILES * tile), False),  # the sum grows into higher bits, or out of a few
            ([2.0**23 - 0.5, 2.0**23 - 3], False),
        ]
        beats = [beat for scores, masked in rows for beat in self._both_passes(encode(scores, FP32), masked)]
        return Stimulus({"i": beats}, len(beats))

    def _random_scores(self, rng: np.random.Generator) -> np.ndarray:
        length = int(rng.integers(1, 4 * self.parameters.tile))
        if (choice := rng.random()) < 0.1:
            return random_codes(rng, FP32, (length,), "wide")
        if choice < 0.2:  # neighbours, for the comparisons and for cancellation
            leader = random_codes(rng, FP32, (1,), str(rng.choice(["typical", "wide"])))
            return one_bit_off(rng, leader.repeat(length), FP32.bits)
        if choice < 0.27:
            specials = encode([-np.inf, -np.inf, np.inf, 0], FP32)
            return one_bit_off(rng, rng.choice(specials, int(rng.integers(1, 4))), FP32.bits)
        if choice < 0.45:  # one score makes the sum, so that the low bits of all the others show in it
            gaps = rng.uniform(0, 6, length) + rng.uniform(0, 26)
            gaps[rng.integers(min(length, self.parameters.tile))] = rng.random()
            return encode(rng.choice([0, int(rng.integers(-300, 300))]) - gaps, FP32)
        spread, centre = 2.0 ** rng.integers(-3, 7), rng.choice([0, 1, -1]) * 2.0 ** rng.uniform(0, 26)
        values = centre + spread * (rng.standard_normal(length) + rng.choice([0, 0.1]) * np.arange(length))
        rare = rng.random(length) < 0.005
        return encode(np.where(rare, rng.choice([np.nan, np.inf, -np.inf, -np.inf], length), values), FP32)

    def _long_row(self, rng: np.random.Generator, transactions: int) -> np.ndarray:
        """A row whose sum passes every power of two on its way up, and is then shifted down as the maximum rises."""
        tile = self.parameters.tile
        tiles = min(transactions, 2**self.parameters.sum_bits * 5 // 4 // tile)
        flat = -rng.random(tile * int(rng.integers(tiles // 2, tiles + 1))) * rng.choice([0.1, 1])
        return encode(np.append(flat, 2 ** rng.uniform(0, 5.5)), FP32)

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        queues: dict[int, list[Beat]] = defaultdict(list)
        for _ in range(transactions):
            row, scores = int(rng.integers(self.parameters.rows)), self._random_scores(rng)
            beats = self._both_passes(scores, rng.random(len(scores)) < rng.choice([0, 0, 0.3, 0.95]), row)
            queues[row] += beats if rng.random() < 0.7 else beats[: len(beats) // 2]
        count, p = max(1, transactions // 5), self.parameters
        edges = [*steps_of_probability(rng, p, count), *(near_tie_reciprocal(rng, p) for _ in range(count))]
        if p.exp_format == "fp32":
            edges += [near_whole_tile_sum(rng, p) for _ in range(count)]
        for scores in edges + [self._long_row(rng, transactions) for _ in range(1 + count // 16)]:
            row = int(rng.integers(p.rows))
            queues[row] += split_beats(self.row_beats(scores, row=row))
        for row in rng.integers(p.rows, size=count).tolist():
            queues[row] += self._both_passes(near_tie_product(rng, p), False, row)
        # The row's state alone spoils the second pass's first tile, and must outlast the gaps before it.
        row, spoilt = int(rng.integers(p.rows)), encode([0.0] * p.tile + [np.nan], FP32)
        queues[row] += self._both_passes(spoilt, False, row)
        beats = shuffled_together(rng, queues)
        return Stimulus({"i": beats}, len(beats))

    def checker(self) -> Checker:
        rows: dict[int, OnlineSoftmax] = {}
        unfinished: set[int] = set()

        def predict(_stream: str, beat: Beat) -> list[tuple[str, Beat]]:
            row, scores, masked = beat.get("id", 0), beat["scores"], beat["masked"].astype(bool)
            if beat["normalise"]:
                p = rows[row].normalised(scores, masked)
                rescale = DISCARD if rows[row].maximum == -np.inf else 0
            else:
                if row not in unfinished:
                    rows[row] = OnlineSoftmax(self.parameters)
                if beat["last"]:
                    unfinished.discard(row)
                else:
                    unfinished.add(row)
                tile = rows[row].add_tile(scores, masked)
                p, rescale = tile.p, tile.rescale
            state = {name: encode(getattr(rows[row], name), FP32) for name in ("maximum", "sum")}
            return [("o", beat | state | _ROUNDED | {"p": p, "rescale": rescale, "reciprocal": rows[row].reciprocal})]

        return InOrder(predict)

    def covers(self) -> Covers:
        def rescale(beat: Beat) -> list[str]:
            size = "small" if beat["rescale"] < _LARGE_RESCALE else "large"
            return [{0: "none", DISCARD: "discard"}.get(beat["rescale"], size)]

        def masked(beat: Beat) -> list[str]:
            return ["all" if beat["masked"].all() else "some" if beat["masked"].any() else "none"]

        def overflow(old: Beat, new: Beat) -> list[str]:
            nearly_full = decode(old["sum"], FP32) >= 2**self.parameters.sum_bits - self.parameters.tile
            return ["nan"] if nearly_full and old.get("id") == new.get("id") and new["sum"] == FP32.nan_code else []

        outcomes = ("zero", "positive", "nan")
        maxima = ("minus_infinity", "negative", "zero", "positive")
        covers: list[Cover | PairCover] = []
        if self.parameters.sparse:
            nibbles = [f"{n:x}" for n in VALID_NIBBLES]
            covers.append(Cover("metadata", "o", nibbles, lambda beat: [f"{n:x}" for n in beat["metadata"]]))
        if self.parameters.rows > 1:
            covers.append(interleaving())
        if 2**self.parameters.sum_bits <= _LONGEST_DIRECTED_TILES * self.parameters.tile:
            covers.append(PairCover("overflow", "o", ("nan",), overflow))
        covers += [
            either("last", "i", ("more_to_come", "last"), lambda beat: beat["last"]),
            Cover("maximum", "o", maxima, lambda beat: value_classes(beat["maximum"], FP32)),
            Cover("reciprocal", "o", outcomes, lambda beat: value_classes(beat["reciprocal"], FP32)),
            Cover("score", "i", VALUE_CLASSES, lambda beat: value_classes(beat["scores"], FP32)),
            Cover("masked", "i", ("none", "some", "all"), masked),
            Cover("pass", "i", ("first", "normalise"), lambda beat: ["normalise" if beat["normalise"] else "first"]),
            Cover("rescale", "o", ("none", "small", "large", "discard"), rescale),
            Cover("p", "o", outcomes, lambda beat: value_classes(beat["p"], BF16)),
            Cover("sum", "o", outcomes, lambda beat: value_classes(beat["sum"], FP32)),
        ]
        return self.narrowed(covers)

    def _one_row(self, rng: np.random.Generator, tiles: int) -> Stimulus:
        scores = encode(rng.standard_normal(tiles * self.parameters.tile), FP32)
        return Stimulus({"i": split_beats(self.row_beats(scores))}, tiles)

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        return {"lone": self._one_row(rng, 1), "sustained": self.long_probe(rng, "sustained", 1)}

    def long_probe(self, rng: np.random.Generator, name: str, times: int) -> Stimulus:
        return self._one_row(rng, 24 * times)

    def energy_workload(self, *operands: Operand) -> Workload:
        """The first pass alone, as attention uses the block."""
        count, tile = ROUNDS * ROUND_BEATS, self.parameters.tile
        rows = encode(operands[0](count // _ENERGY_ROW_TILES, _ENERGY_ROW_TILES * tile), FP32)
        beats = [beat for row in rows for beat in split_beats(self.row_beats(row))]
        return Workload(beats={"i": beats}, results=count, op="a score", ops_per_result=tile)

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        (probes,) = traces
        interval = beat_interval_cycles(probes["sustained"])
        return BlockTiming(
            latency_cycles=latency_cycles(probes["lone"]),
            initiation_interval_cycles=interval,
            rates={"scores_per_cycle": target.tile / interval},
            parameters=settings_of(target),
        )
