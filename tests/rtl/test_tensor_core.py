from dataclasses import fields, replace

import numpy as np
import pytest

from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.common.parameters.matrix import TensorCoreParameters
from bit2rack.golden.operands import Operand
from bit2rack.golden.tensor_core import Product, compute
from bit2rack.tb.benches.matrix_stimulus import FLAVOURS, modes, random_product
from bit2rack.tb.benches.tensor_core.tiling import Tiling
from bit2rack.tb.numerics.products import on_tensor_core

SMALL = TensorCoreParameters(rows=2, cols=2)


def run(core, shape, simulator="verilator", seed=0):
    product = random_product(np.random.default_rng(seed), core.datapath, shape, sparse=core.sparse, flavour="typical")
    result = on_tensor_core(product, core, simulator)
    assert np.array_equal(result.d, compute(product, core.datapath))
    return product, result


@pytest.mark.parametrize("k", [pytest.param(64, marks=pytest.mark.signoff), 128])
def test_a_gemm_16_times_the_array_sustains_95_percent(k):
    assert run(replace(SMALL, k_fp4=k), (32, 32, 16 * k))[1].utilisation >= 0.95


@pytest.mark.signoff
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


def stack(products):
    """Several jobs of one mode and shape as one product."""

    def joined(side):
        operands = [getattr(product, side) for product in products]
        present = [
            field.name for field in fields(operands[0]) if isinstance(getattr(operands[0], field.name), np.ndarray)
        ]
        return replace(operands[0], **{name: np.concatenate([getattr(o, name) for o in operands]) for name in present})

    mode = products[0].mode
    c = np.concatenate([product.c for product in products])
    return Product.of(joined("a"), joined("lut" if mode.lut else "b"), c, mode.result)


BUILDS = [
    *SMALL.variants(),
    replace(SMALL, fused=True),
    replace(SMALL, fused=True, family="fp8"),
    replace(SMALL, k_fp4=96),
    replace(SMALL, sparse=True, fp4_sparsity="pairs"),
    replace(SMALL, fp4_scale="all"),
    replace(SMALL, fp4_scale="all", sparse=True),
    replace(SMALL, fp4_scale="ue5m3x32", k_fp4=96),
    replace(SMALL, family="lut3", k_fp8=128, fused=True),
    replace(SMALL, family="lut3", k_fp8=32),
    replace(SMALL, profile="hopper", family="fp8", k_fp8=32, k_fp8_sparse=64),
]


def marked(core):
    """CI has the preset's builds that other tests share or that are quick to compile."""
    in_ci = core in SMALL.variants() and not core.sparse and core.variant != "lut3"
    return pytest.param(core, marks=pytest.mark.first if in_ci else pytest.mark.signoff)


def name_of(core):
    return "-".join(f"{key}={value}" for key, value in vars(core).items() if value != getattr(SMALL, key)) or "fp4"


@pytest.mark.parametrize("core", [marked(core) for core in BUILDS], ids=name_of)
def test_every_mode_and_flavour_equals_golden(core):
    rng = np.random.default_rng(2)
    for mode in modes(core.datapath.arithmetic):
        shape = (4, 4, 2 * core.datapath.k)
        product = stack(
            [random_product(rng, core.datapath, shape, sparse=core.sparse, mode=mode, flavour=f) for f in FLAVOURS]
        )
        assert np.array_equal(on_tensor_core(product, core, "verilator").d, compute(product, core.datapath)), mode


@pytest.mark.parametrize(
    ("cols", "k", "shape", "simulator"),
    [
        (2, 32, (1, 11, 70), "icarus"),
        pytest.param(3, 128, (2, 20, 130), "verilator", marks=pytest.mark.signoff),
        pytest.param(16, 64, (2, 41, 200), "verilator", marks=pytest.mark.signoff),
    ],
)
def test_look_up_tables_serve_any_shape_on_any_width_of_array(cols, k, shape, simulator):
    """No row uses entry 0, which is a NaN, so it shows if the padding of K does."""
    core = replace(SMALL, rows=1, cols=cols, family="lut3", k_fp8=k)
    mode = modes(core.datapath.arithmetic)[0]
    drawn = random_product(np.random.default_rng(3), core.datapath, shape, mode=mode, flavour="typical")
    drawn.lut.tables[..., 0] = 0x7F
    product = Product.of(drawn.a, replace(drawn.lut, indices=np.maximum(drawn.lut.indices, 1)), drawn.c)
    wanted = compute(product, core.datapath)
    assert np.isfinite(wanted.view(np.float32)).all()
    assert np.array_equal(on_tensor_core(product, core, simulator).d, wanted)


def test_fusing_changes_results():
    chained, fused = SMALL.datapath, replace(SMALL, fused=True).datapath
    product = random_product(
        np.random.default_rng(0), chained, (8, 8, 256), mode=modes(chained.arithmetic)[0], flavour="wide"
    )
    assert not np.array_equal(compute(product, chained), compute(product, fused))


@pytest.mark.parametrize(
    ("family", "fp4_sparsity", "unit"),
    [
        pytest.param("fp4", "elements", np.uint8, marks=pytest.mark.signoff),
        pytest.param("fp4", "pairs", np.uint16, marks=pytest.mark.signoff),
        pytest.param("fp8", "elements", np.uint8, marks=pytest.mark.signoff),
        ("16bit", "elements", np.uint16),
        ("tf32", "elements", np.uint16),
    ],
)
def test_sparse_rtl_is_the_dense_model_on_gathered_operands_at_the_sparse_rate(family, fp4_sparsity, unit):
    core = replace(SMALL, family=family, sparse=True, fp4_sparsity=fp4_sparsity)
    product, result = run(core, (16, 16, 16 * core.datapath.k))
    assert result.utilisation >= 0.95  # of rows x cols x the sparse K

    a, b = product.a, product.b
    for row in range(a.rows):
        # Gathered here bit by bit, apart from the golden model's own way: a nibble keeps two of four units.
        units = np.ascontiguousarray(b.codes[0]).view(unit).reshape(b.rows, -1, 4)
        picks = np.stack([a.metadata[0, row] & 3, a.metadata[0, row] >> 2], axis=-1)
        kept = np.take_along_axis(units, picks[None], axis=-1).reshape(1, b.rows, -1).view(b.codes.dtype)
        dense_a = replace(a.select((slice(1), slice(row, row + 1))), metadata=None)
        dense = Product.of(
            dense_a, Operand(kept, b.format, b.scales, b.scale_format), product.c[:, row : row + 1], product.mode.result
        )
        assert np.array_equal(result.d[:, row : row + 1], compute(dense, core.datapath))
