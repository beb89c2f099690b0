import resource
import time

import numpy as np
import pytest

from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.common.formats import BF16, E2M1, E4M3, UE4M3
from bit2rack.common.parameters.matrix import TensorCoreParameters
from bit2rack.common.profiles import Mode
from bit2rack.golden.tensor_core import compute
from bit2rack.tb.benches.matrix_stimulus import random_product
from bit2rack.tb.benches.tensor_core.tiling import Tiling
from bit2rack.tb.numerics.products import on_tensor_core


@pytest.mark.signoff
@pytest.mark.parametrize(
    ("family", "mode", "macs_per_cycle"),
    [("16bit", Mode(BF16, BF16), 1024), ("fp8", Mode(E4M3, E4M3), 4096), ("fp4", Mode(E2M1, E2M1, UE4M3), 8192)],
    ids=["bf16", "fp8", "nvfp4"],
)
def test_the_full_size_core_is_exact_and_follows_the_scaled_figures(family, mode, macs_per_cycle):
    start, rng = time.monotonic(), np.random.default_rng(1)
    core = TensorCoreParameters(family=family)
    scaled = shipped_blocks("rubin").blocks["tensor_core"]
    assert scaled.scaled_from == {"rows": 2, "cols": 2}
    assert scaled.rates[f"{family}_macs_per_cycle"] == macs_per_cycle

    # One beat, too few tiles to fill the accumulator loop, ragged edges, and 16 times the array each way.
    shapes = [(8, 8, core.k), (16, 8, 5 * core.k), (45, 27, 3 * core.k + 5), (128, 128, 16 * core.k)]
    for shape, flavour in zip(shapes, ("special", "wide", "tiny", "typical"), strict=True):
        product = random_product(rng, core.datapath, shape, mode=mode, flavour=flavour)
        result = on_tensor_core(product, core, "verilator")
        assert np.array_equal(result.d, compute(product, core.datapath))
        figures = (scaled.cycles[f"{family}_{name}"] for name in ("latency", "accumulator_loop"))
        assert result.cycles == Tiling(product, core).cycles(*figures)
        print(
            f"\n{mode}, {shape}: exact, {result.cycles} cycles as predicted, {result.utilisation:.1%} of peak", end=""
        )
    assert result.utilisation >= 0.95
    peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"\n{time.monotonic() - start:.0f} s; the largest process so far took {peak_gb:.1f} GB")
