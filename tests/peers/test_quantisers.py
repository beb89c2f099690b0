"""Our quantisers against the libraries' own code, bit for bit. `make peers` runs this.

The libraries are imported inside the tests, so that `make test` can collect the file without them.
Each difference that docs/verification/quantisers.md lists has a test here that says exactly what it is.
"""

import enum
import importlib.util
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bit2rack.common.formats import E2M1, E2M3, E3M2, E4M3, E5M2, UE4M3, UE5M3
from bit2rack.golden.numbers import decode, largest_code
from bit2rack.golden.quantise.hadamard import hadamard_transform
from bit2rack.golden.quantise.quantisers import (
    quantise_in_tiles,
    quantise_mx,
    quantise_nvfp4,
    quantise_per_channel,
    quantise_per_tensor,
)
from bit2rack.golden.quantise.tensors import pack_nibbles

pytestmark = pytest.mark.signoff

SHAPE = (256, 384)
MX_ELEMENTS = (E2M1, E2M3, E3M2, E4M3, E5M2)


def each(name, formats):
    return pytest.mark.parametrize(name, formats, ids=lambda fmt: fmt.name)


def gaussian(rng):
    return rng.normal(size=SHAPE)


def heavy_tailed(rng):
    return rng.standard_t(1.5, SHAPE) * 2.0 ** rng.integers(-20, 1, (SHAPE[0], 1))


def tie_rich(rng):
    """Short significands under scales that are powers of two, so that many elements land on a tie."""
    values = rng.integers(-32, 33, SHAPE) / 8 * 2.0 ** rng.integers(-2, 1, SHAPE)
    values[:, ::16] = 6
    values[::2, 1::128] = 448
    values[0, 0] = 2688
    return values


def zero_blocks(rng):
    """Pruned by multiplying, which leaves zeros of both signs. One tile of 128 x 128 is all zero."""
    values = gaussian(rng) * rng.integers(0, 2, (SHAPE[0], SHAPE[1] // 32)).repeat(32, axis=1)
    values[:128, :128] *= 0
    values[200] *= 0
    return values * rng.integers(0, 2, SHAPE)


def near_powers_of_two(rng):
    """Each 32 elements peak a few FP32 steps from a power of two, or from one times an element's largest value."""
    count = (SHAPE[0], SHAPE[1] // 32, 1)
    peaks = np.float32(rng.choice([1, 1.5, 1.75, 1.875], count) * 2.0 ** rng.integers(-40, 41, count))
    peaks = (peaks.view(np.int32) + rng.integers(-4, 25, count, np.int32)).view(np.float32)
    blocks = rng.uniform(-1, 1, (*count[:2], 32))
    blocks[..., 0] = 1
    return (blocks * peaks).reshape(SHAPE)


def experts(rng):
    return rng.normal(size=(3, 128, 256)) * np.array([1, 0.01, 30])[:, None, None]


def tiny_blocks(dtype):
    """Blocks from FP32's least subnormal up to where every MX element has a scale above the least."""
    rng = np.random.default_rng(0)
    return (rng.uniform(-1, 1, (2048, 32)) * 2.0 ** rng.integers(-149, -105, (2048, 1))).astype(dtype)


@pytest.fixture(params=[np.float32, ml_dtypes.bfloat16], ids=["fp32", "bf16"])
def dtype(request):
    return request.param


@pytest.fixture(params=[gaussian, heavy_tailed, tie_rich, zero_blocks, near_powers_of_two, experts])
def x(request, dtype):
    return request.param(np.random.default_rng(0)).astype(dtype)


def to_torch(values):
    import torch

    tensor = torch.tensor(values.astype(np.float32))
    return tensor.bfloat16() if values.dtype == ml_dtypes.bfloat16 else tensor


def codes_of(tensor):
    import torch

    return tensor.contiguous().view(torch.uint8).numpy()


def assert_blocks_equal(ours, codes, scales):
    stored = pack_nibbles(ours.operand.codes) if ours.operand.format == E2M1 else ours.operand.codes
    assert_array_equal(ours.operand.scales, codes_of(scales).reshape(ours.operand.scales.shape))
    assert_array_equal(stored, codes_of(codes).reshape(stored.shape))


def test_nvfp4_equals_modelopt(x):
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    theirs, scales, tensor_scale = NVFP4QTensor.quantize(to_torch(x), 16)
    ours = quantise_nvfp4(x, "modelopt")
    assert ours.tensor_scale == tensor_scale.item()
    assert_blocks_equal(ours, theirs._quantized_data, scales)


def test_a_scale_that_underflows_fp32_is_a_zero_blocks_in_modelopt():
    test_nvfp4_equals_modelopt(np.float32([[1e30] * 16, [-1e-30] * 16]))


def test_nvfp4_equals_torchao(x):
    from torchao.prototype.mx_formats.nvfp4_tensor import nvfp4_quantize, per_tensor_amax_to_scale

    tensor_scale = per_tensor_amax_to_scale(to_torch(x).abs().max())
    scales, codes = nvfp4_quantize(to_torch(x), 16, tensor_scale)
    ours = quantise_nvfp4(x, "torchao")
    assert ours.tensor_scale == tensor_scale.item()
    assert_blocks_equal(ours, codes, scales)


def torchao_element(element):
    import torch

    fp6 = {E2M3: "fp6_e2m3", E3M2: "fp6_e3m2"}
    return (fp6 | {E2M1: torch.float4_e2m1fn_x2, E4M3: torch.float8_e4m3fn, E5M2: torch.float8_e5m2})[element]


def torchao_mx(values, element, mode):
    from torchao.prototype.mx_formats.mx_tensor import ScaleCalculationMode, to_mx

    scales, codes = to_mx(to_torch(values), torchao_element(element), 32, ScaleCalculationMode[mode])
    return codes, scales


def modelopt_mx(values, element):
    from modelopt.torch.quantization.qtensor import MXFP4QTensor, MXFP8QTensor

    tensor = to_torch(values)
    theirs, scales = MXFP4QTensor.quantize(tensor, 32) if element == E2M1 else MXFP8QTensor.quantize(tensor)
    return theirs._quantized_data, scales


@each("element", MX_ELEMENTS)
@pytest.mark.parametrize(("recipe", "mode"), [("ocp", "FLOOR"), ("torchao", "RCEIL")])
def test_mx_equals_torchao(x, element, recipe, mode):
    assert_blocks_equal(quantise_mx(x, element, recipe), *torchao_mx(x, element, mode))


@each("element", [E2M1, E4M3])
def test_mx_equals_modelopt(x, element):
    assert_blocks_equal(quantise_mx(x, element, "modelopt"), *modelopt_mx(x, element))


@each("element", MX_ELEMENTS)
def test_the_fp32_logarithm_is_torchs_beside_every_power_of_two(element):
    powers = np.float32(decode(largest_code(element), element) * 2.0 ** np.arange(-126, 112))
    values = np.zeros((len(powers), 80, 32), np.float32)
    values[..., 0] = (powers.view(np.int32)[:, None] + np.arange(-8, 72, dtype=np.int32)).view(np.float32)
    assert_blocks_equal(quantise_mx(values, element, "torchao"), *torchao_mx(values, element, "RCEIL"))


@each("element", MX_ELEMENTS)
def test_tiny_mx_blocks_equal_the_libraries(element, dtype):
    values = tiny_blocks(dtype)
    assert_blocks_equal(quantise_mx(values, element, "torchao"), *torchao_mx(values, element, "RCEIL"))
    if element in (E2M1, E4M3):
        assert_blocks_equal(quantise_mx(values, element, "modelopt"), *modelopt_mx(values, element))


@each("element", MX_ELEMENTS)
def test_torchaos_floor_halves_the_blocks_under_the_least_scale(element):
    """It stores the scale 2^-127 but divides by 2^-126. We keep to the OCP rule."""
    values = tiny_blocks(ml_dtypes.bfloat16).astype(np.float32)
    least = quantise_mx(values, element).operand.scales == 0
    assert least.any() and not least.all()
    halved = np.where(least, values / 2, values)
    assert_blocks_equal(quantise_mx(halved, element), *torchao_mx(values, element, "FLOOR"))


FP8_QUANTISERS = {
    "tensor": quantise_per_tensor,
    "channel": quantise_per_channel,
    "128x128": quantise_in_tiles,
    "1x128": partial(quantise_in_tiles, rows=1),
}


def fp32_scales(ours):
    return ours.tile_scales.values if ours.tile_scales else np.float32(ours.tensor_scale)


def torchao_fp8(values, element, granularity):
    from torchao.quantization.quant_primitives import _choose_scale_float8, _quantize_affine_float8

    tile = {"channel": (1, values.shape[-1]), "128x128": (128, 128), "1x128": (1, 128)}.get(granularity)
    block = [*[1] * (values.ndim - 2), *tile] if tile else values.shape
    scales = _choose_scale_float8(to_torch(values), block, torchao_element(element))
    return codes_of(_quantize_affine_float8(to_torch(values), scales, torchao_element(element))), scales.numpy()


@each("element", [E4M3, E5M2])
@pytest.mark.parametrize("granularity", FP8_QUANTISERS)
def test_fp8_equals_torchao_in_fp32(x, element, granularity):
    """torchao gives a zero tile the scale 0 and NaN elements. Ours keeps its zeros under the scale 1, as ModelOpt's."""
    codes, scales = torchao_fp8(x.astype(np.float32), element, granularity)
    ours = FP8_QUANTISERS[granularity](x, element)
    assert_array_equal(fp32_scales(ours), np.where(scales == 0, 1, scales))
    in_zero_tile = np.kron(scales == 0, np.ones(np.array(x.shape) // scales.shape, bool))
    assert_array_equal(np.isnan(decode(codes, element)), in_zero_tile)
    assert_array_equal(ours.operand.codes, np.where(in_zero_tile, np.signbit(x) << 7, codes))


@pytest.mark.parametrize("granularity", FP8_QUANTISERS)
def test_torchao_rounds_the_fp8_scales_of_bf16_values_to_bf16(granularity):
    values = gaussian(np.random.default_rng(0)).astype(ml_dtypes.bfloat16)
    ours = fp32_scales(FP8_QUANTISERS[granularity](values))
    assert_array_equal(ours.astype(ml_dtypes.bfloat16).astype(np.float32), torchao_fp8(values, E4M3, granularity)[1])


@pytest.mark.filterwarnings("ignore:.*amax entries")
@pytest.mark.parametrize("granularity", ["tensor", "channel", "128x128"])
def test_fp8_equals_what_modelopt_exports(x, granularity):
    from modelopt.torch.export.quant_utils import get_scaling_factor, to_quantized_weight
    from modelopt.torch.quantization.config import QuantizerAttributeConfig
    from modelopt.torch.quantization.model_calib import max_calibrate
    from modelopt.torch.quantization.nn import TensorQuantizer

    layout, options = {
        "tensor": ("fp8", {}),
        "channel": ("fp8_pc_pt", {"axis": 0}),
        "128x128": ("fp8_pb_wo", {"block_sizes": {-1: 128, -2: 128}}),
    }[granularity]
    weight = to_torch(x).flatten(end_dim=-2)
    quantiser = TensorQuantizer(QuantizerAttributeConfig(num_bits=(4, 3), **options))
    max_calibrate(quantiser, lambda module: module(weight), distributed_sync=False)
    scales = get_scaling_factor(quantiser)
    codes = to_quantized_weight(weight, scales, layout, block_size=128)
    ours = FP8_QUANTISERS[granularity](x)
    assert_array_equal(fp32_scales(ours).ravel(), scales.numpy().ravel())
    assert_array_equal(ours.operand.codes, codes_of(codes).reshape(x.shape))


class DType(enum.Enum):
    kFloat8E4M3 = UE4M3
    kFloat8UE5M3 = UE5M3

    @classmethod
    def cast(cls, value):
        return value


class Quantizer:
    def __init__(self, *, rowwise, columnwise):
        self.rowwise_usage, self.columnwise_usage = rowwise, columnwise


@pytest.fixture(scope="module")
def engine():
    """Transformer Engine's PyTorch reference. Its package needs CUDA, so what the file imports from it is replaced."""
    import torch  # noqa: F401  It must be loaded first, or the patch would unload it.

    package = "transformer_engine.pytorch"
    path = Path(sys.prefix, "transformer-engine", *package.split("."), "custom_recipes/reference_nvfp4.py")
    spec = importlib.util.spec_from_file_location("reference_nvfp4", path)
    module = importlib.util.module_from_spec(spec)
    stand_ins = {
        f"{package}.custom_recipes": mock.MagicMock(),
        f"{package}.constants": SimpleNamespace(DType=DType),
        f"{package}.quantized_tensor": SimpleNamespace(Quantizer=Quantizer, QuantizedTensorStorage=object),
    }
    with mock.patch.dict(sys.modules, stand_ins):
        spec.loader.exec_module(module)
    return lambda **options: module.NVFP4QuantizerRef(dtype=None, **options)


def assert_equals_engine(ours, codes, scales, largest):
    """Transformer Engine stores the largest magnitude, from which its kernels work out the tensor scale."""
    scale = ours.operand.scale_format
    g = np.float32(6 * decode(largest_code(scale), scale)) / largest.numpy()[0]
    assert ours.tensor_scale == 1 / g
    assert_blocks_equal(ours, codes, scales)


@each("scale", [UE4M3, UE5M3])
@pytest.mark.parametrize("tile_rows", [1, 16])
def test_nvfp4_equals_transformer_engine(engine, x, scale, tile_rows):
    theirs = engine(columnwise=False, quant_tile_shape=(tile_rows, 16), scale_dtype=DType(scale))._quantize(
        to_torch(x).flatten(end_dim=-2)
    )
    ours = quantise_nvfp4(x, "transformer-engine", scale=scale, tile_rows=tile_rows)
    assert_equals_engine(ours, theirs[0], theirs[1], theirs[4])


def test_the_hadamard_transform_equals_transformer_engine(engine, x):
    theirs = engine(with_rht=True)._apply_rht(to_torch(x))
    assert_array_equal(hadamard_transform(x).astype(np.float32).view(np.uint32), theirs.float().numpy().view(np.uint32))


def test_an_operand_of_the_weight_gradient_equals_transformer_engine(engine, x):
    matrix = x.reshape(-1, x.shape[-1])
    _, _, codes, scales, _, largest = engine(with_rht=True)._quantize(to_torch(matrix))
    assert_equals_engine(quantise_nvfp4(hadamard_transform(matrix.T), "transformer-engine"), codes, scales, largest)
