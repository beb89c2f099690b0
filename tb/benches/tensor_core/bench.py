"""The bench of `tensor_core`."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.errors import InputError
from ....common.formats import E4M3, FP32, LUT_ENTRIES
from ....common.parameters.matrix import TENSOR_CORE
from ....common.presets import Setting, settings_of
from ....golden.lut import LutOperand
from ....golden.operands import Operand
from ....golden.tensor_core import Product
from ....rtl.tensor_core import TensorCore
from ....rtl.tensor_core.cell import accumulator_slots
from ...env import workload
from ...env.bench import (
    Bench,
    Cover,
    Covers,
    Stimulus,
    Trace,
    interleaving,
    latency_cycles,
    shuffled_together,
)
from ...env.checker import Checker, InOrder
from ...env.narrowing import Contract, Feature
from ...env.rates import beat_interval_cycles, steady_interval_cycles
from ...env.sizes import DoubledK, MutationSizes, Settings, SynthesisSizes
from ...env.value_classes import VALUE_CLASSES, classes_of, value_classes
from ...sim.payload import Beat, split_beats
from ..dot_product_bench import NO_C, DotProductBench
from ..matrix_stimulus import b_formats, valid_nibbles
from .tiling import Tiling, mode_of

_ONE_CELL = {"rows": 1, "cols": 1}
_PROBE_STEPS = 4
"""The second half of so many K steps goes twice round the accumulator loop."""
_CELL_BEATS = 4
"""A core with no accumulators gets so many tiles of one beat in place of each longer one."""
_ENERGY_STEPS = 16
"""The K steps of a tile whose energy is measured, over which its C and D are spread."""


def _looked_up(beat: Beat) -> np.ndarray:
    """The codes of B [cols, K]. Each run of columns that shares its tables is one job of the golden model."""
    indices, tables = beat["b"], beat["tables"]
    runs = LutOperand(indices.reshape(len(tables), -1, indices.shape[-1]), tables[:, None])
    return runs.looked_up.codes.reshape(indices.shape)


def _step_interval_cycles(trace: Trace, latency: int) -> float:
    """The cycles between the beats of tiles that take turns, at a K so long that their ends don't count.

    A queue before the core would take beats faster than the core does, so the first result bounds the interval too.
    """
    beats_before = len(trace["i"]) - len(trace["o"])
    through_core = (trace["o"][0] - latency - trace["i"][0]) / beats_before
    return max(steady_interval_cycles(trace["i"]), through_core)


class TensorCoreBench(DotProductBench):
    name = "tensor_core"
    presets = TENSOR_CORE
    rtl = TensorCore
    plan = Path(__file__).with_name("plan.toml")
    small: ClassVar[Settings] = {"rows": 2, "cols": 2}
    array_size = ("rows", "cols")
    rate_probes = ("one_accumulator", "sustained")
    mutation = MutationSizes(
        builds=[
            {"family": "fp4", "sparse": True, "k_fp4_sparse": 128},
            {"family": "fp8", "k_fp8": 32, **_ONE_CELL},
            {"family": "16bit", **_ONE_CELL},
            {"family": "tf32", "sparse": True, **_ONE_CELL},
            {"family": "lut3", **_ONE_CELL},
        ]
    )
    synthesis = SynthesisSizes(
        everyday_size=True,
        by_module=True,
        doubled_k=DoubledK(
            label="FP8, 1 x 1 `tensor_core`, 32 to 64",
            single={"family": "fp8", **_ONE_CELL, "k_fp8": 32},
            double={"family": "fp8", **_ONE_CELL},
        ),
    )
    transactions = 11
    features: ClassVar = {
        "accumulators": Feature("tiles of several beats, and their ids", ("id", "last")),
        "c": NO_C,
        "metadata_check": Feature("invalid metadata", ("error",)),
    }
    usual_builds: ClassVar = [
        {"rows": side, "cols": side, "family": family, f"k_{family}": 2 << n}
        for side in (1, 2, 4, 8)
        for family in ("16bit", "fp8", "fp4", "tf32")
        for n in range(7)
    ]

    @property
    def slots(self) -> int:
        """The tiles that may be open at once."""
        return 1 if self.lacks("accumulators") else accumulator_slots(self.datapath)

    def variants(self) -> list[Bench]:
        return [type(self)(parameters) for parameters in self.parameters.variants()]

    def variant_settings(self) -> dict[str, Setting]:
        return {"family": self.parameters.family, "sparse": self.parameters.sparse}

    def port_hint(self) -> str:
        p = self.parameters
        moved = p.variant == "fp4_sparse" and p.fp4_sparsity == "elements"
        return "for a design that keeps pairs of FP4 elements, set tensor_core.fp4_sparsity=pairs" if moved else ""

    def variant_figures(self) -> list[str]:
        return [f"{self.parameters.variant}_{figure}" for figure in ("macs_per_cycle", "latency", "accumulator_loop")]

    def _beats(self, product: Product) -> list[Beat]:
        chunks = Tiling(product, self.parameters, self.slots).chunks()
        return [beat for chunk in chunks for beat in split_beats(chunk)]

    def _tiles(self, rng: np.random.Generator, tiles: int, steps: int, **options: Any) -> Product:
        """Without accumulators, each step is a tile of its own."""
        p = self.parameters
        if self.lacks("accumulators"):
            tiles, steps = tiles * steps, 1
        return self.product(rng, (tiles * p.rows, p.cols, steps * p.datapath.k), sparse=p.sparse, **options)

    def _in_order(self, products: Iterable[Product]) -> Stimulus:
        beats = [beat for product in products for beat in self._beats(product)]
        return Stimulus({"i": beats}, sum(int(beat["last"]) for beat in beats))

    def directed(self) -> Stimulus:
        """Send corner values, then a lone tile that must wait for its own accumulator, then every id at once."""
        p, rng = self.parameters, np.random.default_rng(0)
        schedules = [
            self._tiles(rng, 1, 3, flavour="typical"),
            self._tiles(rng, accumulator_slots(p.datapath), 2),
        ]
        return self._in_order([*self.corner_products(p.rows, p.cols, sparse=p.sparse), *schedules])

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        """Send tiles of different lengths and formats, under random ids, with their beats shuffled together."""
        if self.lacks("accumulators"):
            transactions *= _CELL_BEATS
        queues: dict[int, list[Beat]] = defaultdict(list)
        for _ in range(transactions):
            slot = int(rng.integers(self.slots))
            tile = self._beats(self._tiles(rng, 1, int(rng.integers(1, 4)) if self.slots > 1 else 1))
            for beat in tile[1:]:
                beat["c"] = rng.integers(0, 1 << 32, beat["c"].shape)  # only a tile's first c may count
            if self.parameters.sparse and not self.lacks("metadata_check") and rng.random() < 0.3:
                metadata = tile[rng.integers(len(tile))]["metadata"]
                metadata.flat[rng.integers(metadata.size)] = rng.integers(16)
            queues[slot] += [beat | {"id": slot} for beat in tile]
        return Stimulus({"i": shuffled_together(rng, queues)}, transactions)

    def checker(self) -> Checker:
        datapath = self.parameters.datapath
        open_tiles: dict[int, list[Beat]] = defaultdict(list)

        def predict(_stream: str, beat: Beat) -> list[tuple[str, Beat]]:
            open_tiles[beat["id"]].append(beat)
            if not beat["last"]:
                return []
            product = self._product(open_tiles.pop(beat["id"]))
            error = product.rows_with_bad_metadata(datapath.arithmetic)
            return [("o", self.expected(product) | {"error": error, "id": beat["id"]})]

        return InOrder(predict)

    def _product(self, tile: list[Beat]) -> Product:
        datapath = self.parameters.datapath
        mode = mode_of(datapath.arithmetic, tile[0])

        def joined(field: str, used: int | None = None) -> Any:
            return np.concatenate([beat[field][:, :used] for beat in tile], axis=1) if field in tile[0] else None

        def operand(side: str, metadata: Any = None) -> Operand:
            fmt = getattr(mode, side)
            scales = joined(f"scales_{side}", datapath.k // mode.scale.elements_per_scale) if mode.scale else None
            codes = np.hstack([_looked_up(beat) for beat in tile]) if mode.lut and side == "b" else joined(side)
            return Operand(codes & (1 << fmt.bits) - 1, fmt, scales, mode.scale, metadata)

        c = tile[0]["c"] & (1 << mode.result.bits) - 1
        return replace(Product.of(operand("a", joined("metadata")), operand("b"), c, mode.result), mode=mode)

    def covers(self) -> Covers:
        p = self.parameters
        arithmetic = p.datapath.arithmetic

        def choice(field: str, options: Iterable[object], stream: str = "i") -> Cover:
            names = [str(getattr(option, "name", option)) for option in options]
            return Cover(field, stream, names, lambda beat: [names[n] for n in np.ravel(beat.get(field, 0))])

        def classes(field: str, fmt: str) -> Callable[[Beat], list[str]]:
            return lambda beat: value_classes(beat[field], getattr(mode_of(arithmetic, beat), fmt))

        operand_classes = {name for fmt in arithmetic.formats for name in classes_of(fmt)}
        nibbles = [f"{n:x}" for n in valid_nibbles(p.datapath)]
        metadata = Cover("metadata", "i", nibbles, lambda beat: [f"{n:x}" for n in np.unique(beat["metadata"])])
        covers = [
            Cover("a", "i", sorted(operand_classes), classes("a", "a")),
            Cover("c", "i", VALUE_CLASSES, classes("c", "result")),
            *([] if self.lacks("accumulators") else [interleaving()]),
            choice("a_format", arithmetic.formats),
            choice("b_format", b_formats(arithmetic)),
            choice("scale_format", arithmetic.scale_formats),
            choice("result_format", arithmetic.result_formats),
            choice("id", range(accumulator_slots(p.datapath))),
            choice("last", ("more_to_come", "last")),
            Cover("d", "o", VALUE_CLASSES, lambda beat: value_classes(beat["d"], FP32)),
        ]
        if p.sparse:
            covers += [choice("error", ("clear", "set"), "o"), metadata]
        if arithmetic.looks_up_b:
            indices = [str(index) for index in range(LUT_ENTRIES)]
            covers += [
                Cover("index", "i", indices, lambda beat: [indices[index] for index in np.unique(beat["b"])]),
                Cover("entry", "i", classes_of(E4M3), classes("tables", "b")),
            ]
        return self.narrowed(covers)

    def has_bin(self, point: str, name: str) -> bool:
        if any(point in self.features[feature].fields for feature in self.support.lacks if feature != "c"):
            return False
        return super().has_bin(point, name)

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        lone = self._in_order([self._tiles(rng, 1, 1, flavour="typical")])
        return {"lone": lone} | {name: self.long_probe(rng, name, 1) for name in self.rate_probes}

    def under(self, contract: Contract) -> Self:
        if "metadata_check" in contract.support.lacks and not self.parameters.sparse:
            raise InputError("supports.lacks: a dense core has no metadata_check to do without")
        bench = super().under(contract)
        if bench.lacks("accumulators"):
            vars(bench)["rate_probes"] = ("sustained",)
        return bench

    def long_probe(self, rng: np.random.Generator, name: str, times: int) -> Stimulus:
        tiles = accumulator_slots(self.parameters.datapath) if name == "sustained" else 1
        return self._in_order([self._tiles(rng, tiles, _PROBE_STEPS * times, flavour="typical")])

    def energy_workload(self, *operands: workload.Operand) -> workload.Workload:
        """Each tile is a product of its own, so both operands change with every beat."""
        p, (of_a, of_b) = self.parameters, operands
        tiles, steps = workload.ROUNDS * accumulator_slots(p.datapath), _ENERGY_STEPS
        if self.lacks("accumulators"):
            tiles, steps = tiles * steps, 1
        k = steps * p.k
        a = of_a(tiles * p.rows, steps * p.datapath.k).reshape(tiles, p.rows, -1)
        b = of_b(tiles * p.cols, k).reshape(tiles, p.cols, k)
        product = self.usual_product(a, b, sparse=p.sparse)
        op = f"a MAC of {product.mode}{', counting the pruned ones' * p.sparse}"
        beats = {"i": self._beats(product)}
        return workload.Workload(beats=beats, results=tiles, op=op, ops_per_result=p.rows * p.cols * k)

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        """A larger array does the same in each cell, and adds a cycle of skew for each row and column."""
        p = self.parameters
        more_skew = target.rows + target.cols - p.rows - p.cols
        rates, cycles, intervals = {}, {}, []
        for variant, probes in zip(p.variants(), traces, strict=True):
            latency = latency_cycles(probes["lone"])
            if self.lacks("accumulators"):
                # A sum goes on when its d, held in one register, comes back as c.
                interval = beat_interval_cycles(probes["sustained"])
                loop = max(latency + 1, interval)
            else:
                interval, loop = (_step_interval_cycles(probes[n], latency) for n in ("sustained", "one_accumulator"))
            intervals.append(interval)
            rates[f"{variant.variant}_macs_per_cycle"] = target.rows * target.cols * variant.k / interval
            cycles[f"{variant.variant}_latency"] = latency + more_skew
            cycles[f"{variant.variant}_accumulator_loop"] = loop
        return BlockTiming(
            latency_cycles=cycles[f"{target.variant}_latency"],
            initiation_interval_cycles=max(intervals),
            rates=rates,
            cycles=cycles,
            parameters=settings_of(target),
            scaled_from=None if p == target else {"rows": p.rows, "cols": p.cols},
        )
