from dataclasses import replace

import numpy as np
import pytest

from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.common.parameters.matrix import TensorCoreParameters
from bit2rack.golden.tensor_core import compute
from bit2rack.tb.benches.matrix_stimulus import random_product
from bit2rack.tb.benches.tiling import Tiling
from bit2rack.tb.flows.products import on_tensor_core

SMALL = TensorCoreParameters(rows=2, cols=2)


def run(core, shape, simulator="verilator", seed=0):
    product = random_product(np.random.default_rng(seed), core.datapath, shape, sparse=core.sparse, flavour="typical")
    result = on_tensor_core(product, core, simulator)
    assert np.array_equal(result.d, compute(product, core.datapath))
    return product, result


@pytest.mark.parametrize("k", [64, 128])
def test_a_gemm_16_times_the_array_sustains_95_percent(k):
    assert run(replace(SMALL, k_fp4=k), (32, 32, 16 * k))[1].utilisation >= 0.95


def test_k_128_takes_half_the_steps_of_k_64():
    assert [run(replace(SMALL, k_fp4=k), (8, 8, 512))[1].beats for k in (64, 128)] == [128, 64]


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 129), (7, 2, 63), (9, 11, 700), (2, 35, 128)])
def test_any_shape_is_exact_and_follows_the_cycle_formula(shape):
    product, result = run(SMALL, shape)
    measured = shipped_blocks("rubin").blocks["tensor_core"].cycles
    latency = measured["fp4_latency"] - (8 + 8) + (2 + 2)
    assert result.cycles == Tiling(product, SMALL).cycles(latency, measured["fp4_accumulator_loop"])


@pytest.mark.parametrize(("rows", "cols"), [(1, 1), (3, 1), (2, 3)])
def test_each_row_and_column_adds_a_cycle_of_skew(rows, cols):
    _, result = run(replace(SMALL, rows=rows, cols=cols, family="tf32"), (rows, cols, 8), "icarus")
    assert result.cycles - 1 == shipped_blocks("rubin").blocks["tensor_core"].cycles["tf32_latency"] - 16 + rows + cols


def test_both_simulators_count_the_same_cycles():
    assert run(SMALL, (5, 6, 300), "icarus")[1].cycles == run(SMALL, (5, 6, 300), "verilator")[1].cycles
