"""The bench of `nvfp4_mac`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ....common.blocks_file import BlockTiming
from ....common.formats import FP32
from ....common.parameters.matrix import NVFP4_MAC
from ....common.presets import settings_of
from ....golden.numbers import largest_code
from ....golden.nvfp4_mac import nvfp4_mac
from ....golden.operands import pad_last_axis
from ....golden.tensor_core import Product
from ....rtl.nvfp4_mac import Nvfp4Mac
from ...env.bench import Bench, Cover, Covers, Stimulus, Trace, change_of, latency_cycles
from ...env.checker import Checker, InOrder
from ...env.rates import beat_interval_cycles
from ...env.sizes import DoubledK, SynthesisSizes
from ...env.ulps import FLOATS, Floats
from ...env.workload import ROUND_BEATS, ROUNDS, Operand, Workload
from ...sim.payload import Beat, Beats, split_beats
from ..matrix_stimulus import VALUE_CLASSES, directed_products, random_product, value_classes
from ..matrix_workload import usual_product
from ..tensor_core.tiling import mode_fields, mode_of

MXFP4_CELL = {"k": 64, "scale": "ue8m0"}


class Nvfp4MacBench(Bench):
    name = "nvfp4_mac"
    presets = NVFP4_MAC
    rtl = Nvfp4Mac
    plan = Path(__file__).with_name("plan.toml")
    synthesis = SynthesisSizes(
        placed=[MXFP4_CELL], doubled_k=DoubledK(label="FP4, `nvfp4_mac`, 64 to 128", single={"k": 64}, double={})
    )
    energy_operands = ("A", "B")
    is_cell = True
    rounds_floats = True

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
        return self._stimulus(directed_products(self.parameters.datapath, 1, 1))

    def random(self, rng: np.random.Generator, transactions: int) -> Stimulus:
        shape = (1, 1, self.parameters.k)
        return self._stimulus(random_product(rng, self.parameters.datapath, shape) for _ in range(transactions))

    def checker(self) -> Checker:
        p = self.parameters

        def predict(_stream: str, beat: Beat) -> list[tuple[str, Beat]]:
            scale: Any = mode_of(p.datapath.arithmetic, beat).scale
            used = p.k // scale.elements_per_scale
            operands = (beat["a"], beat["b"], beat["scales_a"][:used], beat["scales_b"][:used], beat["c"])
            d = nvfp4_mac(*operands, scale_format=scale, instruction_k=p.k, fused=p.fused)
            return [("o", {"d": d, FLOATS: {"d": Floats(FP32)}})]

        return InOrder(predict)

    def covers(self) -> Covers:
        arithmetic = self.parameters.datapath.arithmetic
        scales = [fmt.name for fmt in arithmetic.scale_formats]

        def scale_values(beat: Beat) -> list[str]:
            fmt = arithmetic.scale_formats[beat.get("scale_format", 0)]
            codes = beat["scales_a"][: self.parameters.k // fmt.elements_per_scale] & (1 << fmt.magnitude_bits) - 1
            corners = {"smallest": 0, "largest": largest_code(fmt), "nan": fmt.nan_code}
            return [name for name, code in corners.items() if code in codes]

        covers = [change_of("scale_format")] if len(scales) > 1 else []
        return [
            *covers,
            Cover("scale", "i", ("smallest", "largest", "nan"), scale_values),
            Cover("scale_format", "i", scales, lambda beat: [scales[beat.get("scale_format", 0)]]),
            Cover("element", "i", [f"{n:x}" for n in range(16)], lambda beat: [f"{n:x}" for n in beat["a"]]),
            Cover("c", "i", VALUE_CLASSES, lambda beat: value_classes(beat["c"], FP32)),
            Cover("d", "o", VALUE_CLASSES, lambda beat: value_classes(beat["d"], FP32)),
        ]

    def probes(self, rng: np.random.Generator) -> dict[str, Stimulus]:
        return {"lone": self.random(rng, 1), "sustained": self.random(rng, 64)}

    def energy_workload(self, *operands: Operand) -> Workload:
        count, k = ROUNDS * ROUND_BEATS, self.parameters.k
        a, b = (operand(count, k)[:, None] for operand in operands)
        product = usual_product(a, b, self.parameters.datapath)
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
