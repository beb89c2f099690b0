"""The bench of `exp_unit`."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.exp_table import SEGMENTS, ExpTable, load_table
from ....common.formats import FORMATS, FP16, FP32, Format
from ....common.parameters.attention import EXP_FORMATS, EXP_UNIT, ExpUnitParameters
from ....common.presets import settings_of
from ....golden.exp_unit import DROPPED_BITS, exp2, polynomial, unrounded
from ....golden.numbers import code_dtype, decode, encode, largest_code
from ....golden.operands import pad_last_axis
from ....rtl.exp_unit import ExpUnit
from ...env.bench import (
    Bench,
    Cover,
    Covers,
    Stimulus,
    Trace,
    change_of,
    latency_cycles,
    shuffled_together,
)
from ...env.checker import Checker, InOrder
from ...env.rates import beat_interval_cycles
from ...env.sizes import MutationSizes, SynthesisSizes
from ...env.ulps import FLOATS, Floats
from ...env.workload import ROUND_BEATS, ROUNDS, Operand, Workload
from ...sim.payload import Beat, Beats, split_beats
from ..bit_patterns import bit_runs, one_bit_off
from ..matrix_stimulus import VALUE_CLASSES, value_classes

_FORMATS = [FORMATS[name] for name in EXP_FORMATS]
_EDGE_UNITS = 2
"""A sum this near to a multiple of the result's last place counts as a rounding edge."""
_NARROW_SIGNIFICAND_BITS = 16
_OUTCOMES = ("underflow", "below_normal", "integer", "positive_fraction", "negative_fraction", "overflow")


class ExpUnitBench(Bench):
    name = "exp_unit"
    presets = EXP_UNIT
    rtl = ExpUnit
    plan = Path(__file__).with_name("plan.toml")
    mutation = MutationSizes(builds=[{"lanes": 2}], shared_modules=["exp_lane"])
    synthesis = SynthesisSizes(by_module=True, placed=[{"lanes": 1}])
    energy_operands = ("x",)
    rounds_floats = True
    transactions = 48

    def __init__(self, parameters: ExpUnitParameters) -> None:
        super().__init__(parameters)
        # Read now, since the model runs in the simulator's folder, where a relative path leads nowhere.
        self.table = load_table(parameters.table)

    def results_per_beat(self, fmt: Format) -> int:
        return self.parameters.lanes * (2 if self.parameters.packed and fmt != FP32 else 1)

    def beats(self, codes: np.ndarray, fmt: Format) -> Beats:
        """A row of operands as whole beats, padded with zeros."""
        per_beat = self.results_per_beat(fmt)
        slots = pad_last_axis(codes, -(-len(codes) // per_beat) * per_beat).astype(self._slot_dtype(fmt))
        words = slots.view("<u4").reshape(-1, self.parameters.lanes)
        return {"x": words, "format": np.full(len(words), _FORMATS.index(fmt))}

    def codes(self, words: np.ndarray, fmt: Format) -> np.ndarray:
        """The operands or results that `words` hold, in a row."""
        return np.ascontiguousarray(words, "<u4").reshape(-1).view(self._slot_dtype(fmt)).astype(code_dtype(fmt))

    def _slot_dtype(self, fmt: Format) -> str:
        return f"<u{4 * self.parameters.lanes // self.results_per_beat(fmt)}"

    def directed(self) -> Stimulus:
        return _stimulus(beat for fmt in _FORMATS for beat in split_beats(self.beats(_corner_codes(fmt), fmt)))

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        edges = split_beats(self.beats(self._rounding_edges(rng, transactions // 3 * self.parameters.lanes), FP32))
        formats = rng.integers(len(_FORMATS), size=transactions - len(edges))
        beats = [self._random_beat(rng, _FORMATS[index]) for index in formats]
        return _stimulus(shuffled_together(rng, {0: beats, 1: edges}))

    def _rounding_edges(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """FP32 operands at which the polynomial has just reached a new result, or is just short of one.

        The low columns of its products are dropped, so a fault there shows on these alone.
        """
        coefficients, found = np.array(self.table.rows).T, np.empty(0, np.int64)
        batches_left = 4 * count  # a batch holds about 4, but a user's flat table may have none at all
        while len(found) < count:
            fractions = rng.integers(1 << FP32.fraction_bits, size=1 << DROPPED_BITS)
            sums = polynomial(coefficients, fractions)
            on_edge = (sums + _EDGE_UNITS) % (1 << DROPPED_BITS) < 2 * _EDGE_UNITS
            batches_left -= 1
            found = np.append(found, fractions[on_edge] if batches_left > 0 else fractions)
        return encode(found[:count] / 2**FP32.fraction_bits, FP32)

    def _random_beat(self, rng: np.random.Generator, fmt: Format) -> Beat:
        """Both halves are always filled, so a build that is not packed must ignore one."""
        count = self.parameters.lanes * 32 // fmt.bits
        in_range = encode(rng.uniform(-1.2, 1.2, count) * rng.choice([1, 8, -fmt.min_exponent], count), fmt)
        codes = np.where(rng.random(count) < 0.8, in_range, rng.integers(1 << fmt.bits, size=count))
        fractions = (1 << fmt.fraction_bits) - 1
        with_runs = rng.random(count) < 0.2
        codes = np.where(with_runs, codes & ~fractions | bit_runs(rng, fmt.fraction_bits, (count,)), codes)
        near_corners = one_bit_off(rng, rng.choice(_corner_codes(fmt)[:-SEGMENTS], count), fmt.bits)
        codes = np.where(rng.random(count) < 0.15, near_corners, codes)
        below_normal = encode(fmt.min_exponent - rng.uniform(-1, fmt.fraction_bits + 2, count), fmt)
        codes = np.where(rng.random(count) < (0.2 if fmt == FP16 else 0), below_normal, codes)
        if fmt != FP32:
            codes = np.where(rng.random(count) < 0.3, rng.choice(_near_ties(fmt, self.table), count), codes)
        return {"x": codes.astype(f"<u{fmt.bits // 8}").view("<u4"), "format": _FORMATS.index(fmt)}

    def checker(self) -> Checker:
        def predict(_stream: str, beat: Beat) -> list[tuple[str, Beat]]:
            fmt = _FORMATS[beat["format"]]
            y = self.beats(exp2(self.codes(beat["x"], fmt), fmt, self.table), fmt)["x"][0]
            return [("o", {"y": y, FLOATS: {"y": Floats(fmt, self.results_per_beat(fmt) // len(y))}})]

        return InOrder(predict)

    def covers(self) -> Covers:
        return [change_of("format"), *(cover for fmt in _FORMATS for cover in self._covers_of(fmt))]

    def _covers_of(self, fmt: Format) -> list[Cover]:
        def cover(name: str, bins: Iterable[str], classify: Any) -> Cover:
            def hits(beat: Beat) -> list[str]:
                return classify(self.codes(beat["x"], fmt), fmt) if _FORMATS[beat["format"]] == fmt else []

            return Cover(f"{fmt.name}_{name}", "i", list(bins), hits)

        return [
            cover("operand", VALUE_CLASSES, value_classes),
            cover("outcome", _OUTCOMES, _outcomes),
            cover("segment", map(str, range(SEGMENTS)), _segments),
        ]

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        sustained = {fmt.name: _stimulus(self._random_beat(rng, fmt) for _ in range(32)) for fmt in _FORMATS}
        return {"lone": self.random(rng, 1), **sustained}

    def energy_workload(self, *operands: Operand, fmt: Format | None = None) -> Workload:
        """It is in FP16 if that doubles the rate, and otherwise in FP32, unless `fmt` says which."""
        fmt = fmt or (FP16 if self.parameters.packed else FP32)
        count, per_beat = ROUNDS * ROUND_BEATS, self.results_per_beat(fmt)
        beats = split_beats(self.beats(encode(operands[0](count, per_beat), fmt).reshape(-1), fmt))
        return Workload(beats={"i": beats}, results=count, op=f"a result in {fmt.name}", ops_per_result=per_beat)

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        (probes,) = traces
        intervals = {fmt: beat_interval_cycles(probes[fmt.name]) for fmt in _FORMATS}
        return BlockTiming(
            latency_cycles=latency_cycles(probes["lone"]),
            initiation_interval_cycles=max(intervals.values()),
            rates={f"{fmt.name}_results_per_cycle": self.results_per_beat(fmt) / intervals[fmt] for fmt in _FORMATS},
            parameters=settings_of(target),
        )


def _stimulus(beats: Iterable[Beat]) -> Stimulus:
    beats = list(beats)
    return Stimulus({"i": beats}, len(beats))


@cache
def _corner_codes(fmt: Format) -> np.ndarray:
    """The special values and the edges of the range with their neighbours, in both signs, then every segment."""
    vanishing = fmt.fraction_bits + 1 - fmt.min_exponent
    edges = encode([2.0**-23, 2.0**-14, 1, -fmt.min_exponent, vanishing, fmt.max_exponent + 1, 128], fmt)
    specials = [0, 1, largest_code(fmt), fmt.infinity_code, fmt.infinity_code + 1, fmt.nan_code]
    magnitudes = np.concatenate([specials, edges - 1, edges, edges + 1])
    segments = encode((np.arange(SEGMENTS) + 0.75) / SEGMENTS, fmt)
    return np.concatenate([magnitudes, magnitudes | 1 << (fmt.bits - 1), segments])


@cache
def _near_ties(fmt: Format, table: ExpTable) -> np.ndarray:
    """16-bit operands whose results are within a unit of a tie, where the last bit of the significand shows."""
    codes = np.arange(1 << fmt.bits)
    y = unrounded(decode(codes, fmt), fmt, table)
    normal = (y >= 2.0**fmt.min_exponent) & (y < 2.0**fmt.max_exponent)
    significands, first = np.unique(np.frexp(y[normal])[0] * 2**_NARROW_SIGNIFICAND_BITS, return_index=True)
    step = 1 << _NARROW_SIGNIFICAND_BITS - 1 - fmt.fraction_bits
    return np.append(codes[normal][first[np.abs(significands % step - step // 2) <= 1]], 0)  # never empty


def _finite_values(codes: np.ndarray, fmt: Format) -> np.ndarray:
    x = decode(codes, fmt)
    return x[np.isfinite(x)]


def _outcomes(codes: np.ndarray, fmt: Format) -> list[str]:
    x = _finite_values(codes, fmt)
    vanishing = fmt.min_exponent - fmt.fraction_bits - 1
    tests = [x <= vanishing, x < fmt.min_exponent, x >= fmt.max_exponent + 1, x % 1 == 0, x > 0]
    names = ["underflow", "below_normal", "overflow", "integer", "positive_fraction"]
    return np.select(tests, names, "negative_fraction").tolist()


def _segments(codes: np.ndarray, fmt: Format) -> list[str]:
    x = _finite_values(codes, fmt)
    x = x[np.abs(x) < -fmt.min_exponent]
    return [str(int(segment)) for segment in np.floor(x * SEGMENTS) % SEGMENTS]
