import resource
import time
from dataclasses import replace

import numpy as np
import pytest

from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.common.formats import BF16, E2M1, E4M3, UE4M3
from bit2rack.common.parameters.matrix import TensorCoreParameters
from bit2rack.common.parameters.sm import SM
from bit2rack.common.profiles import Mode
from bit2rack.golden.sm.machine import run_program
from bit2rack.golden.tensor_core import compute
from bit2rack.tb.benches.matrix_stimulus import random_product
from bit2rack.tb.benches.sm.run import run_on_rtl
from bit2rack.tb.benches.sm.stimulus.programs import random_program
from bit2rack.tb.benches.tensor_core.tiling import Tiling
from bit2rack.tb.numerics.products import on_tensor_core
from bit2rack.tb.sim.bulk import Traffic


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


def assert_both_builds_keep_the_same_time(parameters, seeds):
    for seed in seeds:
        traffic, runs = Traffic(idle=0.2, stall=0.2, seed=seed) if seed % 2 else Traffic(), []
        for exact in (True, False):
            program = random_program(replace(parameters, exact=exact), seed, jobs=8)
            runs.append(run_on_rtl(program, traffic=traffic))
            assert np.array_equal(runs[-1].memory, run_program(program))
        real, timed = runs
        assert real.cycles == timed.cycles
        for ours, theirs in ((real.handshakes, timed.handshakes), (real.activity, timed.activity)):
            assert [name for name in ours if not np.array_equal(ours[name], theirs[name])] == []
        print(f"\nprogram {seed}: exact, and {real.cycles} cycles on both builds", end="")


@pytest.mark.signoff
def test_the_full_width_sm_is_exact_and_keeps_the_time_of_its_timing_build():
    assert_both_builds_keep_the_same_time(SM["blackwell"].in_family("16bit"), range(8))
