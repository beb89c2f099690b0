"""The bench of `nvfp4_mac`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.formats import E2M1, FP32, Format
from ....common.parameters.matrix import NVFP4_MAC
from ....common.presets import settings_of
from ....golden.numbers import largest_code
from ....golden.operands import Operand, pad_last_axis
from ....golden.tensor_core import Product
from ....rtl.nvfp4_mac import Nvfp4Mac
from ...env import workload
from ...env.bench import Cover, Covers, Stimulus, Trace, change_of, latency_cycles
from ...env.checker import Checker, InOrder
from ...env.rates import beat_interval_cycles
from ...env.sizes import DoubledK, SynthesisSizes
from ...env.value_classes import VALUE_CLASSES, value_classes
from ...env.workload import ROUND_BEATS, ROUNDS, Workload
from ...sim.payload import Beat, Beats, split_beats
from ..dot_product_bench import NO_C, DotProductBench
from ..tensor_core.tiling import mode_fields, mode_of

MXFP4_CELL = {"k": 64, "scale": "ue8m0"}


def _scale_corners(fmt: Format) -> dict[str, int]:
    return {"smallest": 0, "largest": largest_code(fmt), "nan": fmt.nan_code}


class Nvfp4MacBench(DotProductBench):
    name = "nvfp4_mac"
    presets = NVFP4_MAC
    rtl = Nvfp4Mac
    plan = Path(__file__).with_name("plan.toml")
    synthesis = SynthesisSizes(
        placed=[MXFP4_CELL], doubled_k=DoubledK(label="FP4, `nvfp4_mac`, 64 to 128", single={"k": 64}, double={})
    )
    is_cell = True
    features: ClassVar = {"c": NO_C}
    usual_builds: ClassVar = [{"k": k, "scale": s} for s in ("ue4m3", "ue8m0", "both") for k in (16, 32, 64, 96, 128)]

    def beats(self, product: Product, step: int = 0) -> Beats:
        """The beats for one K step of every dot product in a product that is padded to whole instructions."""
        datapath = self.parameters.datapath
        beats: Beats = {"c": product.c.reshape(-1)}
        for side, operand, new_axis in (("a", product.a, 2), ("b", product.b, 1)):
            for name, array in ((side, operand.codes), (f"scales_{side}", np.asarray(operand.scales))):
                part = np.expand_dims(np.split(array, operand.k // datapath.k, axis=-1)[step], new_axis)
                beats[name] = np.broadcast_to(part, (*product.c.shape, part.shape[-1])).reshape(product.c.size, -1)
            beats[f"scales_{side}"] = pad_last_axis(beats[f"scales_{side}"], datapath.scales)
        index = mode_fields(datapath.arithmetic, product.mode)["scale_format"]
        return beats | {"scale_format": np.full(product.c.size, index)}

    def _stimulus(self, products: Iterable[Product]) -> Stimulus:
        beats = [beat for product in products for beat in split_beats(self.beats(product))]
        return Stimulus({"i": beats}, len(beats))

    def directed(self) -> Stimulus:
        return self._stimulus(self.corner_products(1, 1))

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        shape = (1, 1, self.parameters.k)
        return self._stimulus(self.product(rng, shape) for _ in range(transactions))

    def checker(self) -> Checker:
        p = self.parameters

        def predict(_stream: str, beat: Beat) -> list[tuple[str, Beat]]:
            scale: Any = mode_of(p.datapath.arithmetic, beat).scale
            used = p.k // scale.elements_per_scale
            a, b = (Operand(beat[side][None], E2M1, beat[f"scales_{side}"][None, :used], scale) for side in "ab")
            expected = self.expected(Product.of(a, b, [[beat["c"]]]))
            return [("o", expected | {"d": expected["d"][0, 0]} if "d" in expected else expected)]

        return InOrder(predict)

    def covers(self) -> Covers:
        arithmetic = self.parameters.datapath.arithmetic
        scales = [fmt.name for fmt in arithmetic.scale_formats]

        def scale_values(beat: Beat) -> list[str]:
            fmt = arithmetic.scale_formats[beat.get("scale_format", 0)]
            codes = beat["scales_a"][: self.parameters.k // fmt.elements_per_scale] & (1 << fmt.magnitude_bits) - 1
            return [name for name, code in _scale_corners(fmt).items() if code in codes]

        covers = [change_of("scale_format")] if len(self.chosen("scale_format")) > 1 else []
        covers += [
            Cover("scale", "i", ("smallest", "largest", "nan"), scale_values),
            Cover("scale_format", "i", scales, lambda beat: [scales[beat.get("scale_format", 0)]]),
            Cover("element", "i", [f"{n:x}" for n in range(16)], lambda beat: [f"{n:x}" for n in beat["a"]]),
            Cover("c", "i", VALUE_CLASSES, lambda beat: value_classes(beat["c"], FP32)),
            Cover("d", "o", VALUE_CLASSES, lambda beat: value_classes(beat["d"], FP32)),
        ]
        return self.narrowed(covers)

    def has_bin(self, point: str, name: str) -> bool:
        if point == "element":
            return bool(self.allows("a", np.array(int(name, 16)), E2M1))
        if point == "scale":
            formats = self.operand_formats()["scales_a"]
            return any(self.allows("scales_a", np.array(_scale_corners(fmt)[name]), fmt) for fmt in formats)
        return super().has_bin(point, name)

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        return {"lone": self.random(rng, 1), "sustained": self.random(rng, 64)}

    def energy_workload(self, *operands: workload.Operand) -> Workload:
        count, k = ROUNDS * ROUND_BEATS, self.parameters.k
        a, b = (operand(count, k)[:, None] for operand in operands)
        product = self.usual_product(a, b)
        beats = self._stimulus([product]).beats
        return Workload(beats=beats, results=count, op=f"a MAC of {product.mode}", ops_per_result=k)

    def timing(self, target: Any, traces: list[dict[str, Trace]]) -> BlockTiming:
        (probes,) = traces
        interval = beat_interval_cycles(probes["sustained"])
        return BlockTiming(
            latency_cycles=latency_cycles(probes["lone"]),
            initiation_interval_cycles=interval,
            rates={"macs_per_cycle": target.k / interval},
            parameters=settings_of(target),
        )
