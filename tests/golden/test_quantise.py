import ml_dtypes
import numpy as np
import pytest

from bit2rack import InputError
from bit2rack.common.formats import BF16, E2M1, E2M3, E3M2, E4M3, E5M2, FP16, TF32
from bit2rack.golden.quantise.quantisers import cast, quantise_mx, quantise_nvfp4, quantise_per_tensor
from bit2rack.golden.quantise.recipes import RECIPES
from bit2rack.golden.quantise.tensors import pack_nibbles, unpack_nibbles

pytestmark = pytest.mark.filterwarnings("error")
every_recipe = pytest.mark.parametrize("recipe", RECIPES)


def blocks(*starts, size=16):
    """One row of blocks, each filled up with zeros."""
    return np.array([[x for start in starts for x in [*start, *[0] * (size - len(start))]]], np.float32)


def test_the_even_element_is_the_low_nibble():
    assert pack_nibbles(np.array([[1, 2, 0xF]])).tolist() == [[0x21, 0x0F]]
    assert unpack_nibbles(np.array([[0x21, 0x0F]])).tolist() == [[1, 2, 0xF, 0]]


@every_recipe
def test_ties_go_to_even(recipe):
    ties = [0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5]
    values = quantise_nvfp4(blocks([2688], [6, *ties, *(-x for x in ties)]), recipe).dequantise()
    assert values[0, 17:31].tolist() == [0, 1, 1, 2, 2, 4, 4, 0, -1, -1, -2, -2, -4, -4]


@every_recipe
def test_a_scale_above_448_saturates(recipe):
    fitted = RECIPES[recipe](np.float32(2688))
    codes, scaled = fitted.scale_blocks(np.float32([[4480]]), np.float32([[4480]]))
    assert codes.tolist() == [[0x7E]]
    assert scaled[0, 0] == pytest.approx(10)


@pytest.mark.parametrize(("recipe", "scale"), [("modelopt", 0x38), ("transformer-engine", 0), ("torchao", 0x08)])
def test_an_all_zero_tensor_has_finite_scales(recipe, scale):
    q = quantise_nvfp4(blocks([]), recipe)
    assert (q.tensor_scale, q.operand.scales.tolist(), q.operand.codes.any()) == (1, [[scale]], False)


@every_recipe
@pytest.mark.parametrize("size", [1e-45, 1e-38, 1e-30, 3.4e38])
def test_extreme_tensors_stay_finite(recipe, size):
    values = quantise_nvfp4(blocks([size, 0], [size / 1e6]), recipe).dequantise()
    assert np.isfinite(values).all() and values[0, 1] == 0
    assert values[0, 0] == pytest.approx(size, rel=1e-6, abs=1e-38)


@every_recipe
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_a_nan_is_not_lost_in_the_block_maximum(recipe, special):
    q = quantise_nvfp4(blocks([1, special, 2], [2688]), recipe)
    assert (q.operand.scales.tolist(), q.tensor_scale) == ([[0x7F, 0x7E]], 1)
    assert quantise_mx(blocks([1, special], [4], size=32), E2M1).operand.scales.tolist() == [[0xFF, 127]]


@pytest.mark.parametrize(
    ("recipe", "scales", "values"),
    [
        ("modelopt", [0x03, 0x01], [18 / 512, 1 / 512]),
        ("transformer-engine", [0x03, 0x00], [18 / 512, 0]),
        ("torchao", [0x08, 0x08], [16 / 512, 0]),
    ],
)
def test_subnormal_scales_are_not_read_as_normal(recipe, scales, values):
    q = quantise_nvfp4(blocks([2688], [18 / 512], [1 / 512]), recipe)
    assert q.operand.scales[0, 1:].tolist() == scales
    assert q.dequantise()[0, 16::16].tolist() == values


@every_recipe
def test_the_padding_of_a_short_block_holds_no_junk(recipe):
    wider = np.concatenate([blocks([2688], [3, 1000, 1000])] * 2)
    q = quantise_nvfp4(wider[:, :17], recipe)
    assert q.operand.scales.tolist() == [[0x7E, 0x30]] * 2
    assert pack_nibbles(q.operand.codes)[:, 8:].tolist() == [[0x07]] * 2


@every_recipe
def test_nvfp4_equals_the_recipe_in_ml_dtypes_across_chunks(recipe):
    x = np.random.default_rng(0).normal(size=(300, 256)).astype(ml_dtypes.bfloat16)
    f, v = np.float32, x.astype(np.float32).reshape(-1, 16)
    top, b = abs(v).max(), abs(v).max(axis=1, keepdims=True)
    t, g = top / f(2688), f(2688) / top
    s = {"modelopt": b / (6 * t), "transformer-engine": b * (g * f(1 / 6)), "torchao": b / 6 / t}[recipe]
    s = s.astype(ml_dtypes.float8_e4m3fn).astype(f)
    e = {"modelopt": v / (s * t), "transformer-engine": v * (1 / (s * (1 / g))), "torchao": v * (1 / t / s)}[recipe]
    wanted = e.clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8)
    assert np.array_equal(quantise_nvfp4(x, recipe).operand.codes.reshape(-1, 16), wanted)


@pytest.mark.parametrize(
    ("element", "scale", "top"), [(E2M1, 127, 6), (E2M3, 127, 7.5), (E3M2, 125, 7), (E4M3, 121, 7), (E5M2, 114, 7)]
)
def test_mx_takes_the_floor_of_the_exponent_and_saturates(element, scale, top):
    q = quantise_mx(blocks([7.99, -1], [], [1e-45], size=32), element)
    assert q.operand.scales.tolist() == [[scale, 0, 0]]
    assert q.dequantise()[0, :2].tolist() == [top, -1]


def test_per_tensor_scaling_fills_the_range_and_keeps_specials():
    x = np.array([[896, -2, np.nan, -np.inf]])
    e4m3, e5m2 = (quantise_per_tensor(x, element) for element in (E4M3, E5M2))
    assert (e4m3.tensor_scale, e4m3.operand.codes.tolist()) == (2, [[0x7E, 0xB8, 0x7F, 0x7F]])
    assert (e5m2.tensor_scale, e5m2.operand.codes.tolist()) == (1 / 64, [[0x7B, 0xD8, 0x7F, 0xFC]])
    assert quantise_per_tensor(blocks([])).tensor_scale == 1
    with pytest.raises(InputError, match="e3m2 cannot hold"):
        quantise_per_tensor(x, E3M2)


def test_casts_round_once():
    assert cast(np.array([[1 + 2**-8, 1 + 2**-8 + 2**-40]]), BF16).operand.codes.tolist() == [[0x3F80, 0x3F81]]
    assert cast(np.array([[65519.0, 65520.0]]), FP16).operand.codes.tolist() == [[0x7BFF, 0x7C00]]
    assert cast(np.array([[1 + 3 * 2**-12]]), TF32).operand.codes.tolist() == [[0x3F802000]]
