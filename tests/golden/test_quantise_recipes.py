"""MX recipes, Rubin's FP4 scales, and Transformer Engine's training recipe."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.linalg import hadamard

from bit2rack import InputError
from bit2rack.common.formats import BF16, E2M1, E4M3, UE4M3, UE4M3X32, UE5M3, UE5M3X32, UE8M0
from bit2rack.golden.quantise.hadamard import hadamard_transform
from bit2rack.golden.quantise.quantisers import quantise_mx, quantise_nvfp4, quantise_per_tensor
from bit2rack.golden.quantise.recipes import MX_RECIPES, RECIPES

pytestmark = pytest.mark.filterwarnings("error")
every_recipe = pytest.mark.parametrize("recipe", RECIPES)
every_scale = pytest.mark.parametrize("scale", [UE4M3, UE5M3, UE4M3X32, UE5M3X32], ids=lambda scale: scale.name)


def rows(*starts, k=32):
    """Each row is filled up with zeros."""
    return np.array([[*start, *[0] * (k - len(start))] for start in starts], np.float32)


def gaussian(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("recipe", MX_RECIPES)
def test_only_ocp_lets_the_top_of_an_mx_block_saturate(recipe):
    q = quantise_mx(rows([500], [448], [], [np.nan, 1]), E4M3, recipe)
    assert q.dequantise()[:3, 0].tolist() == [448 if recipe == "ocp" else 512, 448, 0]
    assert q.operand.scales[:, 0].tolist() == [127 if recipe == "ocp" else 128, 127, 0, 0xFF]


@pytest.mark.parametrize(("recipe", "exponent"), [("modelopt", 20), ("torchao", 20), ("transformer-engine", 21)])
def test_an_fp32_logarithm_misses_one_step_above_a_power_of_two(recipe, exponent):
    just_above = np.nextafter(np.float32(448 * 2**20), np.inf)
    assert quantise_mx(rows([just_above]), E4M3, recipe).operand.scales.item() == 127 + exponent


@pytest.mark.parametrize("recipe", MX_RECIPES)
def test_only_torchao_flushes_a_block_under_the_least_scale(recipe):
    q = quantise_mx(rows([2.0**-125]), E4M3, recipe)
    assert (q.operand.scales.item(), q.dequantise()[0, 0]) == (0, 0 if recipe == "torchao" else 2.0**-125)


@pytest.mark.parametrize("recipe", MX_RECIPES)
def test_only_modelopts_mxfp4_rounds_ties_toward_zero(recipe):
    above_a_tie = np.nextafter(np.float32(2.5), np.inf)
    values = quantise_mx(rows([6, above_a_tie, 0.75, -1.75, 3.5]), E2M1, recipe).dequantise()[0, :5].tolist()
    assert values == ([6, 3, 0.5, -1.5, 3] if recipe == "modelopt" else [6, 3, 1, -2, 4])


@pytest.mark.parametrize(("recipe", "code"), [("modelopt", 0), ("transformer-engine", 0), ("torchao", 8)])
def test_the_sign_of_an_nvfp4_zero_is_the_librarys(recipe, code):
    assert quantise_nvfp4(rows([6, -0.0, -0.01]), recipe).operand.codes[0, 1:3].tolist() == [code, 8]


@every_recipe
@every_scale
def test_the_largest_block_takes_the_largest_scale(recipe, scale):
    top, code = (448, 0x7E) if scale.exponent_bits == 4 else (114688, 0xFE)
    x = rows([6 * top, *[0] * 15, 3], [np.inf], k=33)
    q = quantise_nvfp4(x, recipe, scale=scale)
    assert (q.tensor_scale, q.operand.scale_format, q.operand.scales[:, 0].tolist()) == (1, scale, [code, code + 1])
    assert q.dequantise()[0, [0, 16]].tolist() == [6 * top, 3 if scale.elements_per_scale == 16 else 0]


@pytest.mark.parametrize(
    ("recipe", "codes"), [("modelopt", [3, 1]), ("transformer-engine", [3, 0]), ("torchao", [8, 8])]
)
def test_the_least_ue5m3_scale_follows_the_recipe(recipe, codes):
    q = quantise_nvfp4(rows([6 * 114688], [18 * 2.0**-17], [2.0**-17]), recipe, scale=UE5M3)
    assert q.operand.scales[1:, 0].tolist() == codes


@every_recipe
@every_scale
@pytest.mark.parametrize("seed", [None, 0])
def test_extreme_tensors_stay_finite_under_every_scale(recipe, scale, seed):
    for size in (0, 1e-45, 1e-38, 1e-35, 1e-30, 3.4e38):
        values = quantise_nvfp4(rows([size], [size / 1e10]), recipe, scale=scale, seed=seed).dequantise()
        assert np.isfinite(values).all() and not values[:, 1:].any()
        assert size < 1e-30 or values[0, 0] == pytest.approx(size, rel=0.07, abs=0)


@every_scale
def test_square_tiles_give_a_matrix_and_its_transpose_the_same_values(scale):
    x, size = gaussian(70, 41), scale.elements_per_scale
    q, transposed = (quantise_nvfp4(each, "transformer-engine", scale=scale, tile_rows=size) for each in (x, x.T))
    assert_array_equal(q.dequantise(), transposed.dequantise().T)
    assert_array_equal(q.operand.scales, q.operand.scales[::size].repeat(size, axis=0)[:70])
    assert len(np.unique(q.operand.scales)) > 1


def test_a_nan_spoils_only_its_own_row_of_a_tile():
    x = gaussian(16, 16)
    clean = quantise_nvfp4(x, tile_rows=16).dequantise()
    x[3, np.argmin(abs(x[3]))], clean[3] = np.nan, np.nan
    assert_array_equal(quantise_nvfp4(x, tile_rows=16).dequantise(), clean)


@every_recipe
def test_stochastic_rounding_keeps_the_mean_and_picks_a_neighbour(recipe):
    row = np.float32([6, 0, 1.5, 0.1, -0.3, 0.75, 1.9, -2.2, 3.9, 4.5, -5.9])
    below, above = [6, 0, 1.5, 0, -0.5, 0.5, 1.5, -3, 3, 4, -6], [6, 0, 1.5, 0.5, 0, 1, 2, -2, 4, 6, -4]
    values = quantise_nvfp4(np.tile(448 * row, (10_000, 1)), recipe, seed=0).dequantise() / 448
    assert ((values == below) | (values == above)).all()
    four_sigma = 4 * np.sqrt((row - below) * (above - row) / len(values))
    assert (abs(values.mean(axis=0) - row) <= four_sigma).all()


def test_a_seed_fixes_the_elements_and_leaves_the_scales():
    x = gaussian(8, 64)
    first, again, other, nearest = (quantise_nvfp4(x, seed=seed).operand for seed in (0, 0, 2**70, None))
    assert_array_equal(first.codes, again.codes)
    assert_array_equal(first.scales, nearest.scales)
    assert (first.codes != other.codes).mean() > 0.2


def test_a_seed_gives_the_same_codes_in_every_release():
    codes = quantise_nvfp4(np.array([6, *[0.25] * 15]), seed=0).operand.codes
    assert codes[0, 1:].tolist() == [0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 0, 1, 0, 1, 0]


def test_the_transform_is_the_signed_hadamard_matrix():
    signs = [1 if sign == "+" else -1 for sign in "+++-+------+-+--"]
    assert_array_equal(hadamard_transform(np.eye(16)), np.diag(signs) @ hadamard(16) / 4)


def test_transforming_both_operands_keeps_their_product():
    a, b = gaussian(2, 3, 41), gaussian(5, 41)
    assert hadamard_transform(a).shape == (2, 3, 48)
    assert hadamard_transform(a) @ hadamard_transform(b).T == pytest.approx(a @ b.T, abs=1e-5)
    assert_array_equal(hadamard_transform(b[0]), hadamard_transform(b)[0], strict=True)


def test_the_transform_of_bf16_is_rounded_once_to_bf16():
    x = gaussian(4, 32).astype(ml_dtypes.bfloat16)
    in_fp32 = hadamard_transform(x.astype(np.float64))
    assert in_fp32.dtype == np.float32
    assert_array_equal(hadamard_transform(x), in_fp32.astype(ml_dtypes.bfloat16), strict=True)


def test_the_transform_keeps_a_nan_or_an_infinity_in_its_block():
    x = gaussian(3, 32)
    x[0, 3], x[1, 16:18] = np.nan, np.inf
    assert_array_equal(~np.isfinite(hadamard_transform(x)), np.repeat([[1, 0], [0, 1], [0, 0]], 16, axis=1))


@pytest.mark.parametrize(
    ("quantise", "options", "cause"),
    [
        (quantise_nvfp4, {"recipe": "ocp"}, "unknown recipe 'ocp'"),
        (quantise_nvfp4, {"scale": UE8M0}, "scale must be one of ue4m3, ue5m3, .*not ue8m0"),
        (quantise_nvfp4, {"tile_rows": 0}, "tile_rows must be 1 or 16"),
        (quantise_nvfp4, {"tile_rows": 16, "scale": UE5M3X32}, "tile_rows must be 1 or 32 with ue5m3x32"),
        (quantise_nvfp4, {"seed": -1}, "seed must be at least 0"),
        (quantise_nvfp4, {"seed": 0.5}, "seed must be a whole number"),
        (quantise_mx, {"element": E4M3, "recipe": "floor"}, "unknown MX recipe 'floor'"),
        (quantise_mx, {"element": BF16}, "element must be one of .*not bf16"),
        (quantise_per_tensor, {"peak": 0}, "peak must be above 0"),
    ],
)
def test_an_option_that_makes_no_sense_is_refused(quantise, options, cause):
    with pytest.raises(InputError, match=cause):
        quantise(gaussian(2, 32), **options)
