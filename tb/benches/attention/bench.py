"""The bench of `attention`."""

from collections.abc import Iterable
from dataclasses import replace
from math import ceil
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.formats import BF16, FORMATS, FP32, Format
from ....common.parameters.attention import ATTENTION, AttentionParameters
from ....common.presets import Setting, settings_of
from ....golden.attention import Head, attend
from ....golden.numbers import encode, largest_code
from ....rtl.attention import Attention
from ...env.bench import Bench, Cover, Covers, PairCover, Stimulus, Trace, either
from ...env.checker import Checker, InOrder, Mismatch
from ...env.narrowing import NarrowableBench
from ...env.rates import steady_interval_cycles
from ...env.sizes import MutationSizes, Settings, SynthesisSizes
from ...env.ulps import FLOATS, Floats
from ...env.value_classes import value_classes
from ...env.workload import ROUNDS, Operand, Workload
from ...sim.payload import Beat, Beats, split_beats
from ..bit_patterns import near_tie_factor, one_bit_off
from ..matrix_stimulus import random_codes

_BF16_SIGN_AND_FRACTION = 0x807F
_FLOOD_BLOCKS = 12
"""This many blocks of one tile each are more than all the queues between the two products hold."""
_ENERGY_QUERY_BLOCKS = 4
_ENERGY_KEYS = 64


def _figure_prefix(parameters: AttentionParameters) -> str:
    return "sparse_" if parameters.sparse else ""


class AttentionBench(NarrowableBench):
    name = "attention"
    presets = ATTENTION
    rtl = Attention
    plan = Path(__file__).with_name("plan.toml")
    small: ClassVar[Settings] = {"head_dim": 32, "max_keys": 70}
    mutation = MutationSizes(builds=[{"sparse": True, "exp_unit.lanes": 2}], too_large_to_flatten=True)
    synthesis = SynthesisSizes(everyday_size=True, by_module=True)
    rate_probes = ("sustained",)
    energy_operands = ("Q", "K", "V")
    rounds_floats = True
    transactions = 1
    read_in_place = ("q",)

    @property
    def patience_cycles(self) -> int:
        """A block of queries is silent while it walks over the keys."""
        p = self.parameters
        return super().patience_cycles + (p.max_keys + p.tile_keys) * (p.head_dim + 16) // p.cols // 4

    @property
    def fill_cycles(self) -> int:
        p = self.parameters
        return 2 * super().fill_cycles + _FLOOD_BLOCKS * p.tile_keys * p.head_dim // p.score_core.k // p.cols

    def variants(self) -> list[Bench]:
        return [type(self)(replace(self.parameters, sparse=sparse)) for sparse in (False, True)]

    def variant_settings(self) -> dict[str, Setting]:
        return {"sparse": self.parameters.sparse}

    def variant_figures(self) -> list[str]:
        return [_figure_prefix(self.parameters) + figure for figure in ("scores_per_cycle", "tile", "latency")]

    def shrunk(self) -> Self:
        """The timing depends on head_dim, so it is measured at the real size."""
        return self

    def operand_formats(self) -> dict[str, list[Format]]:
        fmt = FORMATS[self.parameters.format]
        return {"q": [fmt], "k": [fmt], "v": [BF16], "scale": [FP32]}

    def operands_in(self, beat: Beat) -> dict[str, tuple[np.ndarray, Format]]:
        return {name: (np.asarray(beat[name]), fmt) for name, (fmt,) in self.operand_formats().items() if name in beat}

    def has_bin(self, point: str, name: str) -> bool:
        if point in ("v", "scale"):
            return self.allows_class(point, name)
        return name != "nan" or self.allows_class("q", "nan")

    def _supported(self, stimulus: Stimulus) -> Stimulus:
        rng = np.random.default_rng(0)
        for beat in (beat for beats in stimulus.beats.values() for beat in beats if self.support.narrows_values):
            beat |= {name: self.confined(rng, name, *codes) for name, codes in self.operands_in(beat).items()}
        return stimulus

    def head_beats(self, head: Head) -> dict[str, Beats]:
        rows = self.parameters.rows
        q = np.pad(head.q, ((0, -len(head.q) % rows), (0, 0))).reshape(-1, rows, head.q.shape[1])
        blocks = np.arange(len(q))
        queries = {
            "q": q,
            "scale": np.full(len(q), head.scale),
            "position": ((head.position or 0) + blocks * rows) % (1 << 32),
            "causal": np.full(len(q), head.position is not None),
            "last": blocks == len(q) - 1,
        }
        return {"kv": {"k": head.k, "v": head.v, "last": np.arange(len(head.k)) == len(head.k) - 1}, "q": queries}

    def _stimulus(self, heads: Iterable[Head]) -> Stimulus:
        each = [self.head_beats(head) for head in heads]
        beats = {stream: [beat for head in each for beat in split_beats(head[stream])] for stream in ("kv", "q")}
        return self._supported(Stimulus(beats, len(beats["q"]) * self.parameters.head_dim // self.parameters.cols))

    def _head(
        self, rng: np.random.Generator, blocks: int, keys: int, position: int | None = None, scale: float = 0.3
    ) -> Head:
        p, fmt = self.parameters, FORMATS[self.parameters.format]
        q, k, v = (rng.standard_normal((rows, p.head_dim)) for rows in (blocks * p.rows, keys, keys))
        q *= 2.0 ** rng.integers(-2, 2, q.shape)  # on both sides of 2, where every exponent bit turns
        return Head(encode(q, fmt), encode(k, fmt), encode(v, BF16), int(encode(scale, FP32)), position)

    def directed(self) -> Stimulus:
        p, rng = self.parameters, np.random.default_rng(0)
        with_nan, extreme = self._head(rng, 1, 3), self._head(rng, 1, p.tile_keys + 2, scale=-1e4)
        with_nan.q[0, 0] = FORMATS[p.format].nan_code
        extreme.v[:, :3] = [BF16.infinity_code, 1, largest_code(BF16)]
        wide = self._head(rng, 2, p.tile_keys)
        wide.q[:], wide.k[:] = (random_codes(rng, FORMATS[p.format], x.shape, "wide") for x in (wide.q, wide.k))
        return self._stimulus(
            [
                self._head(rng, 2, 5, position=-p.rows - 1),  # rows that see no key at all
                self._head(rng, 2, p.tile_keys + 1, position=p.tile_keys - p.rows),  # a block ends on a tile's edge
                self._head(rng, 1, p.max_keys + 2),
                with_nan,
                extreme,
                self._head(rng, 1, 1),  # the infinities that are left in the cache must not meet its zero weights
                wide,
                self._head(rng, 1, p.tile_keys, scale=np.nan),
                self._near_tie_outputs(rng),
            ]
        )

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        def head() -> Stimulus:
            if (choice := rng.random()) < 0.2 and self.parameters.format == "bf16":
                return self._near_tie_scores(rng)
            if 0.2 <= choice < 0.35:
                return self._stimulus([self._near_tie_outputs(rng)])
            keys = int(rng.integers(1, 2 * self.parameters.tile_keys + 5))
            position = int(rng.integers(-2, keys)) if rng.random() < 0.6 else None
            made = self._head(rng, int(rng.integers(1, 3)), keys, position, 2.0 ** rng.uniform(-4, 3))
            if choice > 0.7:  # each dimension at a size of its own, up to the ends of the range
                fields = rng.choice([*range(256), *[0, 1, 2, 3, 4, 253, 254, 254] * 32], made.v.shape[1])
                made.v[:] = made.v & _BF16_SIGN_AND_FRACTION | fields << BF16.fraction_bits
            stimulus = self._stimulus([made])
            if position is None:
                for beat in stimulus.beats["q"]:
                    beat["position"] = rng.integers(1 << 32)  # the block must ignore it
            return stimulus

        return Stimulus.joined([head() for _ in range(transactions)])

    def _near_tie_scores(self, rng: np.random.Generator, blocks: int = 3) -> Stimulus:
        """Make scores almost half-way between two FP32 values, and so large that their last bit moves the weights.

        Only then do the lowest partial products of the scaling show at the output.
        """
        head, dot = self._head(rng, blocks, self.parameters.tile_keys), 1 << 23 | int(rng.integers(1 << 21)) | 1
        head.q[:], head.k[:] = 0, 0
        head.q[:, :3] = encode([1 << 16, 1 << 8, 1], BF16)
        dots = dot + rng.choice([0, 0, 1, -1, -2, -3, -6], len(head.k))
        head.k[:, :3] = encode([list(value.to_bytes(3)) for value in dots.tolist()], BF16)
        stimulus = self._stimulus([head])
        for beat in stimulus.beats["q"]:
            misses = (int(miss) for miss in rng.permutation(np.arange(-31, 32, 2)))
            fractions = [((1 << 22) + miss) * pow(dot, -1, 1 << 23) % (1 << 23) for miss in misses]
            beat["scale"] = FP32.bias << 23 | next((f for f in fractions if f < 1 << 22), fractions[0])
        return self._supported(stimulus)

    def _near_tie_outputs(self, rng: np.random.Generator) -> Head:
        """Make sums that the reciprocal takes near the middle between two FP32 values, or to a long rounding carry.

        Three keys of weight 1 each carry a byte of every sum. Two lighter ones with no value vary the reciprocal.
        """
        heavy, light, fmt = [0, 1, 4], [5, 8], FORMATS[self.parameters.format]  # two to a group, for the compressor
        head, reciprocal = self._head(rng, 1, 9, scale=1), 0
        head.q[:], head.k[:], head.v[:] = 0, 0, 0
        head.q[:, 0], head.k[:, 0], head.v[0] = encode(1.0, fmt), encode(-200.0, fmt), encode(1.0, BF16)
        head.k[heavy, 0] = 0
        while reciprocal % 2 == 0:
            head.k[light, 0] = encode(-rng.uniform(0, 12, 2), fmt)
            reciprocal = int(attend(head, self.parameters)[0, 0]) % (1 << 23) | 1 << 23
        count = self.parameters.head_dim
        ties = [near_tie_factor(rng, reciprocal, kept_bits=24) for _ in range(count)]
        ones = rng.integers(1 << 23, 1 << 24, count) | (1 << rng.integers(24, size=count)) - 1
        carries = np.rint(np.frexp((one_bit_off(rng, ones, 23) + 0.75) / reciprocal)[0] * 2**24)
        sums = np.where(rng.random(count) < 0.6, ties, carries.astype(np.int64))
        head.v[heavy] = encode(sums & np.array([[0x1FF0000], [0xFF00], [0xFF]]), BF16)
        return head

    def flood(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        """Each block has a scale and a position of its own, which must stay with it through the queues."""
        stimulus = self._stimulus(self._head(rng, blocks, int(rng.integers(2, 9))) for blocks in (_FLOOD_BLOCKS, 1, 1))
        for beat in stimulus.beats["q"]:
            beat["scale"] = encode(rng.choice([1, 1, -1]) * 2.0 ** rng.uniform(-4, 3), FP32)
            beat["position"] = rng.integers(rng.choice([8, 1 << 32]))
            beat["causal"] = rng.integers(2)
        return self._supported(stimulus)

    def checker(self) -> Checker:
        p = self.parameters
        cache: list[Beat] = []

        def predict(stream: str, beat: Beat) -> list[tuple[str, Beat]]:
            loaded = bool(cache and cache[-1]["last"])
            if loaded != (stream == "q"):
                raise Mismatch(f"is taken before the head's last {'block of queries' if loaded else 'key'}")
            if stream == "kv":
                cache.append(beat)
                return []
            k, v = (np.stack([row[name] for row in cache[: p.max_keys]]) for name in "kv")
            position = int(np.uint32(beat["position"]).view(np.int32)) if beat["causal"] else None
            chunks = np.hsplit(attend(Head(beat["q"], k, v, beat["scale"], position), p), p.head_dim // p.cols)
            overflow = len(cache) > p.max_keys
            if beat["last"]:
                cache.clear()
            shared = {"overflow": overflow, FLOATS: {"o": Floats(FP32)}}
            return [("o", shared | {"o": o, "last": o is chunks[-1]}) for o in chunks]

        return InOrder(predict)

    def covers(self) -> Covers:
        def mask(beat: Beat) -> list[str]:
            return ["none" if not beat["causal"] else "hides_all" if beat["position"] >> 31 else "causal"]

        def length(old: Beat, new: Beat) -> list[str]:
            return ["one" if old["last"] else "many"] if new["last"] else []

        covers = [
            PairCover("keys", "kv", ("one", "many"), length),
            PairCover("blocks", "q", ("one", "many"), length),
            either("scale", "q", ("positive", "negative"), lambda beat: beat["scale"] >> 31),
            Cover("v", "kv", ("subnormal", "plus_infinity"), lambda beat: value_classes(beat["v"], BF16)),
            Cover("mask", "q", ("none", "causal", "hides_all"), mask),
            Cover("overflow", "o", ("0", "1"), lambda beat: [str(beat["overflow"])]),
            Cover("o", "o", ("zero", "positive", "negative", "nan"), lambda beat: value_classes(beat["o"], FP32)),
        ]
        return self.narrowed(covers)

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        return {"lone": self._stimulus([self._head(rng, 1, 1)]), "sustained": self.long_probe(rng, "sustained", 1)}

    def long_probe(self, rng: np.random.Generator, name: str, times: int) -> Stimulus:
        """Longer rows come first, since only they show the loop from one tile of keys to the next."""
        p = self.parameters
        tiles = max(1, min(times, p.max_keys // p.tile_keys))
        return self._stimulus([self._head(rng, 4 * times // tiles, min(tiles * p.tile_keys, p.max_keys))])

    def energy_workload(self, *operands: Operand) -> Workload:
        """A round is a head with no mask, and includes the loading of its keys."""
        p, keys = self.parameters, min(self.parameters.max_keys, _ENERGY_KEYS)
        lengths = (_ENERGY_QUERY_BLOCKS * p.rows, keys, keys)
        formats = (FORMATS[p.format], FORMATS[p.format], BF16)
        q, k, v = (
            encode(operand(ROUNDS * length, p.head_dim), fmt, saturate=True).reshape(ROUNDS, length, -1)
            for operand, length, fmt in zip(operands, lengths, formats, strict=True)
        )
        scale = int(encode(np.log2(np.e) / np.sqrt(p.head_dim), FP32))
        heads = self._stimulus(Head(q[n], k[n], v[n], scale) for n in range(ROUNDS))
        op = f"a score, with its share of both products at head_dim {p.head_dim}"
        scores_per_result = p.rows * keys * p.cols / p.head_dim
        return Workload(beats=heads.beats, results=heads.results, op=op, ops_per_result=scores_per_result)

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        rates, cycles = {}, {}
        for variant, probes in zip(self.variants(), traces, strict=True):
            p, name = variant.parameters, _figure_prefix(variant.parameters)
            chunks, keys = p.head_dim // p.cols, len(probes["sustained"]["kv"])
            block_cycles = steady_interval_cycles(probes["sustained"]["o"][chunks - 1 :: chunks])
            cycles[f"{name}tile"] = block_cycles / ceil(keys / p.tile_keys)
            cycles[f"{name}latency"] = probes["lone"]["o"][-1] - probes["lone"]["kv"][-1]
            rates[f"{name}scores_per_cycle"] = p.rows * keys / block_cycles
        chosen = _figure_prefix(target)
        return BlockTiming(
            latency_cycles=cycles[f"{chosen}latency"],
            initiation_interval_cycles=cycles[f"{chosen}tile"],
            rates=rates,
            cycles=cycles,
            parameters=settings_of(target),
        )
