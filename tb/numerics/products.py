"""Running a matrix product on the golden model or on RTL."""

from dataclasses import dataclass, replace

import numpy as np

from ...common.errors import InputError
from ...common.parameters.matrix import SCALE_CHOICES, TensorCoreParameters
from ...common.presets import PRESETS, Design
from ...common.profiles import PROFILES, Mode, arithmetic_for
from ...golden.tensor_core import Product
from ..benches.nvfp4_mac.bench import Nvfp4MacBench
from ..benches.tensor_core.bench import TensorCoreBench
from ..benches.tensor_core.tiling import Tiling
from ..sim.builds import SIMULATORS
from ..sim.bulk import Traffic, run_bulk
from ..sim.verilog import Verilog

ENGINES = ("golden", *SIMULATORS)
_STEADY = Traffic()


@dataclass(frozen=True)
class RtlProduct:
    d: np.ndarray
    cycles: int
    beats: int
    utilisation: float


def utilisation(macs: int, core: TensorCoreParameters, cycles: int) -> float:
    """Useful multiply-accumulates, as a share of what the array could do in those cycles."""
    return macs / (core.rows * core.cols * core.k * cycles)


def core_for(
    design: Design, mode: Mode, profile: str | None = None, *, full_size: bool = False
) -> TensorCoreParameters:
    """The build of the design's tensor core that computes `mode`, as the generation `profile` would.

    Another generation than the preset's takes one of its own blocks a cycle, unless the user set a K.
    """
    overrides = design.overrides_of("tensor_core")
    own = PRESETS[design.preset]["tensor_core"]
    profile = profile or str(overrides.get("profile", own.profile))
    # Rubin sums as Blackwell does. What it adds are build options, which a user may also ask of an older preset.
    asked_for_it = ("lut_decoder" if mode.lut else "fp4_scale") in overrides
    is_rubin = profile == "rubin" or (profile == "blackwell" and (design.preset == "rubin" or asked_for_it))
    family = arithmetic_for("rubin" if is_rubin else profile, mode).family
    profile = "blackwell" if is_rubin else profile

    settings = {} if full_size else dict(TensorCoreBench.small)
    if profile != own.profile:
        for name, arithmetic in PROFILES[profile].items():
            settings |= {f"k_{name}": arithmetic.block_k, f"k_{name}_sparse": 2 * arithmetic.block_k}
    if family == "fp4" and mode.scale not in SCALE_CHOICES[own.fp4_scale]:
        settings["fp4_scale"] = "all"
    core = replace(own, **settings | overrides | {"profile": profile, "family": family, "sparse": False})
    if not core.datapath.arithmetic.supports(mode):
        raise InputError(f"a core with tensor_core.fp4_scale={core.fp4_scale} has no {mode}")
    return core


def on_tensor_core(
    product: Product,
    core: TensorCoreParameters,
    simulator: str,
    design: Verilog | None = None,
    traffic: Traffic = _STEADY,
    slots: int | None = None,
) -> RtlProduct:
    """On our own core, unless `design` is a user's, which may have fewer accumulator `slots`."""
    core = replace(core, sparse=product.sparse)
    tiling = Tiling(product, core, slots)
    design = design or TensorCoreBench(core).verilog()
    beats = tiling.tiles * tiling.steps
    inputs, expected = {"i": tiling.chunks()}, {"o": tiling.tiles}
    result = run_bulk(design, inputs, expected, simulator=simulator, traffic=traffic, about_cycles=beats)
    share = utilisation(product.c.size * product.b.k, core, result.cycles)
    d = tiling.assemble(result.outputs["o"]["d"])
    return RtlProduct(d, cycles=result.cycles, beats=len(result.handshakes["i"]), utilisation=share)


def on_mac(
    product: Product, bench: Nvfp4MacBench, simulator: str, design: Verilog | None = None, traffic: Traffic = _STEADY
) -> tuple[np.ndarray, int]:
    """D, and the cycles. The cell has no accumulator, so each K step is a run whose results are the next one's c."""
    datapath, design, cycles = bench.parameters.datapath, design or bench.verilog(), 0
    product = product.padded(datapath)
    for step in range(product.a.k // datapath.k):
        inputs = {"i": [bench.beats(product, step)]}
        result = run_bulk(design, inputs, {"o": product.c.size}, simulator=simulator, traffic=traffic)
        product = replace(product, c=result.outputs["o"]["d"].reshape(product.c.shape))
        cycles += result.cycles
    return product.c, cycles
