"""The bench of `exp_unit`."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.exp_table import SEGMENTS, ExpTable, load_table
from ....common.formats import FORMATS, FP16, FP32, Format
from ....common.parameters.attention import EXP_FORMATS, EXP_UNIT, ExpUnitParameters
from ....common.presets import settings_of
from ....golden.exact_sum import ExactSums
from ....golden.exp_unit import DROPPED_BITS, exp2, polynomial, unrounded
from ....golden.numbers import code_dtype, decode, encode, largest_code
from ....golden.operands import pad_last_axis
from ....rtl.exp_unit import ExpUnit
from ...env.bench import (
    Cover,
    Covers,
    Stimulus,
    Trace,
    change_of,
    latency_cycles,
    shuffled_together,
)
from ...env.checker import Checker, InOrder
from ...env.error_bound import BOUNDED, Bounded
from ...env.narrowing import NarrowableBench, Selector
from ...env.rates import beat_interval_cycles
from ...env.sizes import MutationSizes, SynthesisSizes
from ...env.support import largest_value
from ...env.ulps import FLOATS, Floats
from ...env.value_classes import VALUE_CLASSES, value_classes
from ...env.workload import ROUND_BEATS, ROUNDS, Operand, Workload
from ...sim.payload import Beat, Beats, split_beats
from ..bit_patterns import bit_runs, one_bit_off

_FORMATS = [FORMATS[name] for name in EXP_FORMATS]
_EDGE_UNITS = 2
"""A sum this near to a multiple of the result's last place counts as a rounding edge."""
_NARROW_SIGNIFICAND_BITS = 16
_OUTCOMES = ("underflow", "below_normal", "integer", "positive_fraction", "negative_fraction", "overflow")


class ExpUnitBench(NarrowableBench):
    name = "exp_unit"
    presets = EXP_UNIT
    rtl = ExpUnit
    plan = Path(__file__).with_name("plan.toml")
    mutation = MutationSizes(builds=[{"lanes": 2}], shared_modules=["exp_lane"])
    synthesis = SynthesisSizes(by_module=True, placed=[{"lanes": 1}])
    energy_operands = ("x",)
    rounds_floats = True
    transactions = 48
    result_field = "y"
    reference_arguments = ("x", "format")
    usual_builds: ClassVar = [{"lanes": 1 << n, "packed": packed} for packed in (True, False) for n in range(6)]

    def __init__(self, parameters: ExpUnitParameters) -> None:
        super().__init__(parameters)
        # Read now, since the model runs in the simulator's folder, where a relative path leads nowhere.
        self.table = load_table(parameters.table)

    def selectors(self) -> dict[str, Selector]:
        return {"format": Selector("formats", EXP_FORMATS)}

    def result_formats(self) -> list[Format]:
        return [_FORMATS[index] for index in self.chosen("format")]

    def operand_formats(self) -> dict[str, list[Format]]:
        return {"x": self.result_formats()}

    def operands_in(self, beat: Beat) -> dict[str, tuple[np.ndarray, Format]]:
        fmt = _FORMATS[beat["format"]]
        return {"x": (self.codes(beat["x"], fmt), fmt)}

    def used_bits(self) -> dict[str, int]:
        bits = max(fmt.bits * self.results_per_beat(fmt) // self.parameters.lanes for fmt in self.result_formats())
        return super().used_bits() | {"x": bits, "y": bits}

    def allows(self, name: str, codes: np.ndarray, fmt: Format) -> np.ndarray:
        """An operand is also left out if its result would be of a kind that the design lacks."""
        x, allowed = decode(codes, fmt), super().allows(name, codes, fmt)
        if not self.support.takes("infinity"):
            allowed &= ~(x >= np.log2(largest_value(fmt)))
        if not self.support.takes("subnormal", "y"):
            allowed &= ~((_vanishing_exponent(fmt) < x) & (x < fmt.min_exponent))
        return allowed

    def not_tested(self) -> list[str]:
        lines = super().not_tested()
        low, high = self.support.ranges.get("x", (-np.inf, np.inf))
        for fmt in self.result_formats():
            if not self.support.takes("infinity") and high >= fmt.max_exponent + 1:
                lines.append(f"{fmt.name} x from {fmt.max_exponent + 1} up, whose results are infinite")
            if not self.support.takes("subnormal", "y") and low < fmt.min_exponent:
                band = f"between {_vanishing_exponent(fmt)} and {fmt.min_exponent}"
                lines.append(f"{fmt.name} x {band}, whose results are subnormal")
        return lines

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
        rng = np.random.default_rng(0)
        beats = [self.beats(self._corners(fmt), fmt) for fmt in self.result_formats()]
        return _stimulus(self._confined_beat(rng, beat) for each in beats for beat in split_beats(each))

    def _corners(self, fmt: Format) -> np.ndarray:
        """A range adds its ends, and an operand for each segment that it reaches."""
        if not self.support.narrows_values:
            return _corner_codes(fmt)
        codes = self.candidates("x", fmt)
        inside = codes[np.abs(decode(codes, fmt)) < -fmt.min_exponent]
        _, of_segments = np.unique(_segments(inside, fmt), return_index=True)
        return np.concatenate([_corner_codes(fmt), codes[[0, -1]], inside[of_segments]])

    def _confined_beat(self, rng: np.random.Generator, beat: Beat) -> Beat:
        fmt = _FORMATS[beat["format"]]
        halves = np.ascontiguousarray(beat["x"], "<u4").view(f"<u{fmt.bits // 8}")
        return beat | {"x": self.confined(rng, "x", halves, fmt).view("<u4")}

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        formats = self.result_formats()
        count = transactions // 3 * self.parameters.lanes if FP32 in formats else 0
        edges = split_beats(self.beats(self._rounding_edges(rng, count), FP32))
        edges = [self._confined_beat(rng, beat) for beat in edges]
        indices = rng.integers(len(formats), size=transactions - len(edges))
        beats = [self._random_beat(rng, formats[index]) for index in indices]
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
        beat = {"x": codes.astype(f"<u{fmt.bits // 8}").view("<u4"), "format": _FORMATS.index(fmt)}
        return self._confined_beat(rng, beat)

    def checker(self) -> Checker:
        def predict(_stream: str, beat: Beat) -> list[tuple[str, Beat]]:
            fmt = _FORMATS[beat["format"]]
            floats = Floats(fmt, self.results_per_beat(fmt) // self.parameters.lanes)
            return [("o", self._expected(self.codes(beat["x"], fmt), fmt) | {FLOATS: {"y": floats}})]

        return InOrder(predict)

    def _expected(self, x: np.ndarray, fmt: Format) -> Beat:
        x, contract = self.support.flushed("x", x, fmt), self.contract
        if (bound := contract.bound_for(fmt)) is not None:
            with np.errstate(over="ignore"):
                exact = ExactSums.of(np.exp2(decode(x, fmt))[:, None])
            return {BOUNDED: {"y": Bounded(fmt, exact, bound, fmt != FP16 or self.support.flushes("y"))}}
        if contract.reference:
            y = np.array([contract.reference(fmt, x=code, format=fmt.name) for code in x.tolist()])
        else:
            y = exp2(x, fmt, self.table)
        return {"y": self.beats(self.support.flushed("y", y, fmt), fmt)["x"][0]}

    def covers(self) -> Covers:
        formats = self.result_formats()
        changes = [change_of("format")] if len(formats) > 1 else []
        return [*changes, *(cover for fmt in formats for cover in self._covers_of(fmt))]

    def _covers_of(self, fmt: Format) -> list[Cover]:
        def cover(name: str, bins: Iterable[str], classify: Any) -> Cover:
            def hits(beat: Beat) -> list[str]:
                return classify(self.codes(beat["x"], fmt), fmt) if _FORMATS[beat["format"]] == fmt else []

            if self.support.narrows_values:
                reached = set(classify(self.allowed_codes("x", fmt), fmt))
                bins = [each for each in bins if each in reached]
            return Cover(f"{fmt.name}_{name}", "i", list(bins), hits)

        covers = [
            cover("operand", VALUE_CLASSES, value_classes),
            cover("outcome", _OUTCOMES, _outcomes),
            cover("segment", map(str, range(SEGMENTS)), _segments),
        ]
        return [each for each in covers if each.bins]

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        formats = self.result_formats()
        sustained = {fmt.name: _stimulus(self._random_beat(rng, fmt) for _ in range(32)) for fmt in formats}
        return {"lone": self.random(rng, 1), **sustained}

    def energy_workload(self, *operands: Operand, fmt: Format | None = None) -> Workload:
        """It is in FP16 if that doubles the rate, and otherwise in FP32, unless `fmt` says which."""
        usual = FP16 if self.parameters.packed else FP32
        fmt = fmt or (usual if usual in self.result_formats() else self.result_formats()[-1])
        count, per_beat = ROUNDS * ROUND_BEATS, self.results_per_beat(fmt)
        x = self.confined(np.random.default_rng(0), "x", encode(operands[0](count, per_beat), fmt).reshape(-1), fmt)
        beats = split_beats(self.beats(x, fmt))
        return Workload(beats={"i": beats}, results=count, op=f"a result in {fmt.name}", ops_per_result=per_beat)

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        (probes,) = traces
        intervals = {fmt: beat_interval_cycles(probes[fmt.name]) for fmt in self.result_formats()}
        return BlockTiming(
            latency_cycles=latency_cycles(probes["lone"]),
            initiation_interval_cycles=max(intervals.values()),
            rates={f"{fmt.name}_results_per_cycle": self.results_per_beat(fmt) / intervals[fmt] for fmt in intervals},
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


def _vanishing_exponent(fmt: Format) -> int:
    """From this x down, 2^x rounds to zero."""
    return fmt.min_exponent - fmt.fraction_bits - 1


def _finite_values(codes: np.ndarray, fmt: Format) -> np.ndarray:
    x = decode(codes, fmt)
    return x[np.isfinite(x)]


def _outcomes(codes: np.ndarray, fmt: Format) -> list[str]:
    x = _finite_values(codes, fmt)
    tests = [x <= _vanishing_exponent(fmt), x < fmt.min_exponent, x >= fmt.max_exponent + 1, x % 1 == 0, x > 0]
    names = ["underflow", "below_normal", "overflow", "integer", "positive_fraction"]
    return np.select(tests, names, "negative_fraction").tolist()


def _segments(codes: np.ndarray, fmt: Format) -> list[str]:
    x = _finite_values(codes, fmt)
    x = x[np.abs(x) < -fmt.min_exponent]
    return [str(int(segment)) for segment in np.floor(x * SEGMENTS) % SEGMENTS]
