"""How `gemm` quantises and sums: recipes, FP32 scales, promotion, training passes, and options without effect."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from bit2rack import InputError, gemm
from bit2rack.common.formats import E4M3, FP32, UE4M3X32
from bit2rack.golden.numbers import decode
from bit2rack.golden.quantise.hadamard import hadamard_transform
from bit2rack.golden.quantise.lut import quantise_lut3
from bit2rack.golden.quantise.quantisers import cast, quantise_in_tiles, quantise_nvfp4, quantise_per_channel
from bit2rack.golden.tensor_core import mma

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

A, B = (np.random.default_rng(rows).normal(size=(rows, 300)).astype(np.float32) for rows in (5, 140))


def assert_product_of(d, a, b):
    """D is the product of these quantised matrices, but for the roundings of its sums."""
    exact = a.dequantise() @ b.dequantise().T
    assert np.abs(d - exact).max() < 1e-5 * np.abs(exact).max()


@pytest.mark.parametrize(
    ("recipe", "wanted"), [(None, 448), ("ocp", 448), ("transformer-engine", 512), ("modelopt", 512), ("torchao", 512)]
)
def test_mx_scales_follow_the_named_recipe(recipe, wanted):
    result = gemm([500.0, 0], [1.0, 0], format="mxfp8", recipe=recipe)
    assert (result.d, result.recipe, result.notes) == (wanted, recipe or "ocp", [])


def test_nvfp4_takes_modelopt_s_recipe_unless_another_is_named():
    assert gemm(A, B).recipe == "modelopt"
    assert_product_of(gemm(A, B).d, quantise_nvfp4(A), quantise_nvfp4(B))


def test_ue5m3_keeps_rows_that_ue4m3_s_range_loses():
    b = B[:2] * np.array([[1], [2.0**-20]], np.float32)
    exact = A @ b[1]
    lost = {name: np.linalg.norm(gemm(A, b, format=name).d[:, 1] - exact) for name in ("nvfp4", "nvfp4-ue5m3")}
    assert lost["nvfp4-ue5m3"] < 0.25 * np.linalg.norm(exact) < lost["nvfp4"]


def test_each_scale_by_channel_and_by_tile_meets_its_own_elements():
    rng = np.random.default_rng(0)
    a, b = (x * rng.uniform(0.2, 5, (len(x), 1)) * np.repeat([1, 3, 0.4], 128)[:300] for x in (A, B))
    by_channel, by_tile = gemm(a, b, format="fp8-channel"), gemm(a, b, format="fp8_block")
    assert_product_of(by_channel.d, quantise_per_channel(a), quantise_per_channel(b))
    assert_product_of(by_tile.d, quantise_in_tiles(a, rows=1), quantise_in_tiles(b))
    assert (by_channel.promotion_k, by_tile.promotion_k) == (None, 128)


def test_promotion_adds_each_128_of_k_from_zero_and_mends_hopper_s_short_sums():
    a, b = (cast(np.random.default_rng(n).uniform(size=(4, 4096)), E4M3) for n in range(2))
    plain, promoted = (gemm(a, b, format="fp8", preset="hopper", promote=each) for each in (False, True))
    total = np.zeros((4, 4), np.float32)
    for start in range(0, 4096, 128):
        parts = (cast(x.dequantise()[:, start : start + 128], E4M3).operand for x in (a, b))
        total += decode(mma(*parts, profile="hopper"), FP32).astype(np.float32)
    assert np.array_equal(promoted.d, total)
    assert plain.relative_error > 0.01 > 0.001 > promoted.relative_error


@pytest.mark.parametrize("name", ["nvfp4", "mxfp8", "lut3", "fp8-channel", "fp8-block,lut3", "bf16"])
def test_promotion_cuts_scales_and_tables_where_it_cuts_k(name):
    promoted, plain = (gemm(A, B, format=name, promote=each) for each in (True, False))
    assert promoted.promotion_k == 128 and promoted.relative_error < 0.2
    assert np.abs(promoted.d - plain.d).max() < 1e-3


def test_training_passes_treat_each_operand_as_transformer_engine_does():
    def quantised(x, **options):
        return quantise_nvfp4(x, "transformer-engine", **options)

    weights = quantised(B, tile_rows=16)
    assert_product_of(gemm(A, B, training="fprop").d, quantised(A), weights)
    assert_product_of(gemm(A, B, training="dgrad", seed=7).d, quantised(A, seed=7), weights)
    wgrad = gemm(A, B, training="wgrad")
    assert_product_of(wgrad.d, quantised(hadamard_transform(A), seed=0), quantised(hadamard_transform(B)))
    assert (wgrad.recipe, wgrad.seed, wgrad.k) == ("transformer-engine", 0, 300) and wgrad.relative_error < 0.2


@pytest.mark.parametrize(
    ("name", "bits"),
    [
        ("nvfp4", 4.5), ("nvfp4-ue5m3", 4.5), ("nvfp4-x32", 4.25), ("nvfp4-ue5m3x32", 4.25), ("lut3", 3.375),
        ("fp8,lut3", 3.125), ("fp6", 6), ("fp8-channel", 8.125), ("fp8-block", 8 + 32 / 128**2), ("bf16", 16),
    ],
)  # fmt: skip
def test_bits_a_weight(name, bits):
    assert gemm(A[:, :256], B[:128, :256], format=name).bits_per_weight == bits


@pytest.mark.parametrize(
    ("stored", "own"),
    [
        (quantise_in_tiles(B), "fp8"),
        (quantise_in_tiles(B, rows=1, k=64), "fp8-block"),
        (quantise_in_tiles(B, rows=1, k=16), "fp8"),
        (quantise_per_channel(B), "fp8"),
        (quantise_lut3(B), "lut3"),
        (quantise_lut3(B), "mxfp8"),
        (quantise_lut3(B, mx=False), "fp8,lut3"),
    ],
)
def test_a_stored_weight_keeps_its_own_scales_and_says_if_it_is_quantised_again(stored, own):
    result = gemm(np.eye(300), stored, format=own)
    assert result.relative_error < 1e-6 and "stored codes" in result.notes[0]
    again = gemm(np.eye(300), stored)
    assert again.relative_error > 0.01 and "quantised again for nvfp4. Its own format is" in again.notes[0]


@pytest.mark.parametrize(
    ("a", "b", "options"),
    [
        (A, quantise_nvfp4(B), {"training": "fprop"}),
        (A, quantise_in_tiles(B), {"format": "fp8", "result": "fp16"}),
        (quantise_in_tiles(A, rows=1, k=32), B, {"format": "fp8,lut3"}),
    ],
)
def test_a_stored_operand_that_cannot_keep_its_scales_says_so(a, b, options):
    result = gemm(a, b, **options)
    assert "other options need other scales" in result.notes[0] and result.relative_error < 0.25


def test_no_recipe_is_named_where_both_operands_are_stored():
    result = gemm(quantise_nvfp4(A), quantise_nvfp4(B), recipe="torchao")
    assert result.recipe is None and "--recipe torchao had no effect" in result.notes[-1]


def test_square_tiles_follow_the_scale_s_block():
    a, b = (quantise_nvfp4(x, "transformer-engine", scale=UE4M3X32, tile_rows=rows) for x, rows in ((A, 1), (B, 32)))
    assert_product_of(gemm(A, B, format="nvfp4-x32", training="fprop").d, a, b)


def test_promoted_fp16_sums_need_room_for_128_products_only():
    """Under the peak for 128 products, 16, all of these are E4M3 numbers. Under that for 300 they are not."""
    x = np.resize(np.float32([16, 1, 5, 3]), (1, 300))
    assert gemm(x, x, format="fp8", result="fp16", promote=True).relative_error < 1e-3


def test_awq_s_factors_multiply_the_activations_on_either_side(tmp_path):
    factors = 2.0 ** np.random.default_rng(1).integers(-3, 4, 300).astype(np.float32)
    weight = (B / factors).astype(ml_dtypes.float8_e4m3fn)
    path = tmp_path / "awq.safetensors"
    save_file({"fc.weight": weight, "fc.weight_scale": np.ones((), np.float32), "fc.pre_quant_scale": factors}, path)
    wanted = (A * factors) @ weight.astype(np.float32).T
    result = gemm(A, path, format="tf32")
    assert np.allclose(result.d, wanted, atol=0.05) and result.relative_error < 1e-3
    assert np.allclose(gemm(path, A, format="tf32").d.T, wanted, atol=0.05)
    assert any("pre_quant_scale" in note for note in result.notes)
    assert gemm(A.astype(ml_dtypes.float8_e4m3fn), path, format="fp8").relative_error < 0.05


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "bf16", "recipe": "torchao"}, "--recipe torchao can have no effect on --format bf16"),
        ({"format": "fp8-block", "recipe": "transformer-engine"}, "can have no effect"),
        ({"recipe": "ocp"}, "it sets MX block scales"),
        ({"recipe": "torch-ao"}, "did you mean 'torchao'"),
        ({"seed": 1}, "--seed can have no effect"),
        ({"seed": 1, "training": "fprop"}, "--seed can have no effect"),
        ({"seed": -1, "training": "dgrad"}, "--seed"),
        ({"training": "backward"}, "wgrad"),
        ({"training": "fprop", "format": "mxfp4"}, "recipe for nvfp4"),
        ({"training": "fprop", "format": "auto", "max_error": 1}, "recipe for nvfp4"),
        ({"training": "fprop", "recipe": "torchao"}, "leave out --recipe"),
        ({"overrides": ["tensor_core.fp4_sparsity=pairs"]}, "can have no effect"),
        ({"format": "lut3,mxfp8"}, "only B"),
        ({"format": "bf16,lut3"}, "has no bf16 x lut3"),
        ({"format": "lut3", "preset": "blackwell-ultra"}, "only rubin"),
        ({"format": "nvfp4-ue5m3", "preset": "blackwell"}, "only rubin"),
        ({"format": "nvfp4-ue5m3", "preset": "blackwell", "overrides": ["tensor_core.lut_decoder=true"]}, "only rubin"),
        ({"format": "nvfp4-x32", "overrides": ["tensor_core.fp4_scale=both"]}, "fp4_scale=both has no"),
        ({"format": "fp8-channel", "result": "fp16"}, "overflow"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(InputError, match=cause):
        gemm(A, B, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"format": "bf16", "recipe": "modelopt"}, "--recipe modelopt had no effect"),
        ({"format": "auto", "max_error": 0.01, "recipe": "torchao"}, "--recipe torchao had no effect"),
        ({"promote": True}, "--promote had no effect"),
        ({"overrides": ["tensor_core.k_fp8=32"]}, "no effect on the fp4 core: tensor_core.k_fp8"),
        ({"overrides": ["tensor_core.rows=4"], "full_size": True}, "no effect: tensor_core.rows, --full-size"),
    ],
)
def test_an_option_that_had_no_effect_is_named(options, words):
    (note,) = gemm(A[:, :100], B[:, :100], **options).notes
    assert words in note


def test_an_older_preset_can_be_given_rubin_s_additions():
    for name, setting in (("lut3", "tensor_core.lut_decoder=true"), ("nvfp4-ue5m3", "tensor_core.fp4_scale=all")):
        assert np.array_equal(
            gemm(A, B, format=name, preset="blackwell", overrides=[setting]).d, gemm(A, B, format=name).d
        )
