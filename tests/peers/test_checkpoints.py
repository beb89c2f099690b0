"""The libraries write tiny checkpoints on the CPU, and we must read what they dequantise."""

import copy

import numpy as np
import pytest

from bit2rack.common.errors import InputError
from bit2rack.tb.numerics.checkpoints.files import Checkpoint
from bit2rack.tb.numerics.gemm_operands import load_matrix

pytestmark = pytest.mark.signoff

LAYER = "model.layers.0.mlp.down_proj"
# A library that rounds the product of two scales to FP32, and then the element's, is two roundings from exact.
TWO_ROUNDINGS = 2.0**-22


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    with torch.no_grad():
        yield torch


def read(path, name=f"{LAYER}.weight"):
    return load_matrix("B", f"{path}:{name}")


def assert_same(matrix, tensor, rtol=0.0):
    """With no tolerance, our exact values must round to the library's bits."""
    import torch

    ours = torch.from_numpy(matrix.values.astype(np.float64)).to(tensor.dtype)
    assert tensor.float().abs().max() > 0
    torch.testing.assert_close(ours, tensor.detach(), rtol=rtol, atol=0)


def assert_near(values, original):
    """Against the weight before it was quantised, which no shared misreading of the file could meet."""
    original = original.detach().double().numpy()
    assert np.linalg.norm(values - original) < 0.2 * np.linalg.norm(original)


def uneven(torch, *shape):
    """Rows and columns differ in size, so that a scale in the wrong place shows."""
    return torch.randn(shape) * 0.05 * (0.2 + torch.rand(*shape[:-1], 1)) * (0.2 + torch.rand(shape[-1]))


def tiny_llama(torch, hidden=256, intermediate=384):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        hidden_size=hidden, intermediate_size=intermediate, num_hidden_layers=1, num_attention_heads=2, vocab_size=32,
        architectures=["LlamaForCausalLM"],
    )  # fmt: skip
    model = LlamaForCausalLM(config).eval()
    model.get_submodule(LAYER).weight.copy_(uneven(torch, hidden, intermediate))
    return model


def stored_in(folder, prefix=LAYER):
    from safetensors.torch import load_file

    tensors = {name: x for file in folder.glob("*.safetensors") for name, x in load_file(file).items()}
    return {name[len(prefix) + 1 :]: x for name, x in tensors.items() if name.startswith(prefix)}


def export_modelopt(torch, model, config, folder):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.model_calib import apply_pre_quant_scale_and_smooth

    # AWQ's search in NVFP4 needs CUDA, so there we draw the factors, and the library applies and exports them.
    draw_factors = config == "NVFP4_AWQ_LITE_CFG"
    tokens, settings = torch.randint(32, (2, 8)), copy.deepcopy(getattr(mtq, config))
    mtq.quantize(model, settings | {"algorithm": "max"} if draw_factors else settings, lambda model: model(tokens))
    if draw_factors:
        layer = model.get_submodule(LAYER)
        layer.input_quantizer._amax_for_smoothing = torch.ones(layer.in_features)
        apply_pre_quant_scale_and_smooth(layer, 0.5 + 2 * torch.rand(layer.in_features))
    export_hf_checkpoint(model, export_dir=folder, max_shard_size="100KB")


def modelopt_values(torch, stored):
    from modelopt.torch.quantization import qtensor

    weight, scale = stored["weight"], stored["weight_scale"]
    if weight.dtype == torch.uint8:
        shape = torch.Size((len(weight), 2 * weight.shape[1]))
        blocks = {-1: shape[1] // scale.shape[1]}
        if "weight_scale_2" in stored:
            tensor = qtensor.NVFP4QTensor(shape, torch.float32, weight)
            return tensor.dequantize(scale=scale, double_scale=stored["weight_scale_2"], block_sizes=blocks)
        tensor = qtensor.MXFP4QTensor(shape, torch.float32, weight)
        return tensor.dequantize(scale=scale.reshape(-1, 1), block_sizes=blocks)
    if scale.dtype == torch.uint8:
        return qtensor.MXFP8QTensor(weight.shape, torch.float32, weight).dequantize(scale=scale)
    tensor = qtensor.FP8QTensor(weight.shape, torch.float32, weight)
    if scale.ndim == 4:
        return tensor.dequantize(scale=scale.squeeze(), block_sizes={-1: 128, -2: 128})
    return tensor.dequantize(scale=scale.reshape(-1, 1))


@pytest.mark.parametrize(
    ("config", "layout"),
    [
        ("NVFP4_DEFAULT_CFG", "ModelOpt NVFP4"),
        ("NVFP4_AWQ_LITE_CFG", "ModelOpt NVFP4"),
        ("W4A8_NVFP4_FP8_CFG", "ModelOpt NVFP4 in blocks of 32"),
        ("FP8_DEFAULT_CFG", "FP8 by tensor"),
        ("FP8_PER_CHANNEL_PER_TOKEN_CFG", "FP8 by channel"),
        ("FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG", "FP8 by tile of 128 x 128"),
        ("MXFP8_DEFAULT_CFG", "MXFP8"),
        ("MXFP4_DEFAULT_CFG", "MXFP4"),
        ("W4A8_MXFP4_FP8_CFG", "MXFP4"),
    ],
)
def test_modelopt(torch, tmp_path, config, layout):
    model = tiny_llama(torch)
    original = model.get_submodule(LAYER).weight.clone()
    export_modelopt(torch, model, config, tmp_path)
    matrix, stored = read(tmp_path), stored_in(tmp_path)
    assert matrix.layout == layout
    assert_same(matrix, modelopt_values(torch, stored), TWO_ROUNDINGS if "NVFP4" in layout else 0)
    assert (matrix.pre_quant_scale is not None) == ("AWQ" in config)
    assert_near(matrix.values * (1 if matrix.pre_quant_scale is None else matrix.pre_quant_scale), original)
    assert [read(tmp_path, name).layout for name in Checkpoint(tmp_path).weights()].count(layout) == 7


@pytest.mark.parametrize("config", ["INT8_SMOOTHQUANT_CFG", "INT4_AWQ_CFG", "W4A8_AWQ_BETA_CFG"])
def test_modelopts_integers_are_refused(torch, tmp_path, config):
    export_modelopt(torch, tiny_llama(torch), config, tmp_path)
    with pytest.raises(InputError, match="integer formats"):
        read(tmp_path)


def tiny_gpt_oss(torch):
    from transformers import GptOssConfig, GptOssForCausalLM

    config = GptOssConfig(
        hidden_size=64, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2, num_key_value_heads=2,
        head_dim=32, num_local_experts=3, num_experts_per_tok=2, vocab_size=32, architectures=["GptOssForCausalLM"],
    )  # fmt: skip
    return GptOssForCausalLM(config).eval()


@pytest.mark.parametrize("config", ["NVFP4_DEFAULT_CFG", "FP8_DEFAULT_CFG", "FP8_PER_CHANNEL_PER_TOKEN_CFG"])
def test_modelopts_stacked_experts_are_transposed(torch, tmp_path, config):
    model, name = tiny_gpt_oss(torch), "model.layers.0.mlp.experts.gate_up_proj"
    if "CHANNEL" in config:
        model.config.intermediate_size = 96  # the library cannot scale a square expert by channel
        model = type(model)(model.config).eval()
    original = model.get_parameter(name).clone()
    export_modelopt(torch, model, config, tmp_path)
    assert_near(read(tmp_path, f"{name}[2]").values, original[2].T)


def compressed(torch, model, scheme, folder):
    """Scales come from llm-compressor's observers in practice. Any will do here, so they are drawn."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    apply_quantization_config(model, QuantizationConfig(config_groups={"group_0": scheme}))
    layer = model.get_submodule(LAYER)
    for name, parameter in layer.named_parameters():
        if name == "weight_codebook":
            parameter.copy_(torch.randn(parameter.shape).sort().values)
        elif name == "weight_global_scale":
            parameter.fill_(37.3)
        elif name == "weight_scale" and parameter.dtype == torch.uint8:
            parameter.copy_(torch.randint(119, 124, parameter.shape))
        elif name == "weight_scale" and scheme.weights.scale_dtype == torch.uint8:
            parameter.copy_(2.0 ** torch.randint(-8, -3, parameter.shape))
        elif name.endswith("scale"):
            parameter.copy_((0.02 + torch.rand(parameter.shape) / 8).to(scheme.weights.scale_dtype or torch.float32))
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return layer.weight


@pytest.mark.parametrize(
    ("preset", "changes", "layout"),
    [
        ("NVFP4", {}, "compressed-tensors NVFP4"),
        ("MXFP4", {}, "compressed-tensors MXFP4"),
        ("MXFP6A16", {}, "compressed-tensors MXFP6"),
        ("MXFP8", {}, "MXFP8"),
        ("FP8", {}, "FP8 by tensor"),
        ("FP8_DYNAMIC", {}, "FP8 by channel"),
        ("FP8", {"strategy": "group", "group_size": 96}, "FP8 by tile of 1 x 96"),
        ("FP8_BLOCK", {}, "FP8 by tile of 128 x 128"),
        ("FP8_BLOCK", {"block_structure": [96, 48]}, "FP8 by tile of 96 x 48"),
        ("LUTB", {}, "compressed-tensors look-up tables"),
        ("LUTB_BLOCK32", {}, "compressed-tensors look-up tables"),
        ("W4A16", {}, None),
        ("W8A8", {}, None),
    ],
)
def test_compressed_tensors(torch, tmp_path, preset, changes, layout):
    from compressed_tensors.quantization import preset_name_to_scheme

    scheme = preset_name_to_scheme(preset, [LAYER])
    scheme.weights = scheme.weights.model_copy(update=changes)
    if changes:
        scheme.input_activations = None
    expected = compressed(torch, tiny_llama(torch, hidden=160), scheme, tmp_path)
    if layout is None:
        with pytest.raises(InputError, match="integer formats"):
            read(tmp_path)
        return
    matrix = read(tmp_path)
    assert matrix.layout == layout
    # The library divides NVFP4's scales in BF16.
    assert_same(matrix, expected, 2.0**-6 if preset == "NVFP4" else 0)


@pytest.mark.parametrize("location", ["input", "output"])
def test_compressed_tensors_rotations_beside_a_wide_weight_are_named(torch, tmp_path, location):
    from compressed_tensors.transform import TransformArgs, TransformConfig, TransformScheme, apply_transform_config

    model = tiny_llama(torch, intermediate=256)
    scheme = TransformScheme(type="random-matrix", apply=[TransformArgs(targets=[LAYER], location=location)])
    apply_transform_config(model, TransformConfig(config_groups={"R4": scheme}))
    model.save_pretrained(tmp_path)
    assert f"{LAYER}.R4_{location}.weight is not used." in read(tmp_path).notes


def save_torchao(tensor, file):
    from safetensors.torch import save_file
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict

    tensors, metadata = flatten_tensor_state_dict({f"{LAYER}.weight": tensor})
    save_file(tensors, file, metadata)
    return file


@pytest.mark.parametrize("swizzled", [False, True])
@pytest.mark.parametrize("kind", ["nvfp4", "nvfp4 with a tensor scale", "float4_e2m1fn_x2", "float8_e4m3fn"])
def test_torchao_block_scales(torch, tmp_path, kind, swizzled):
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor

    weight, scale = uneven(torch, 200, 160), torch.tensor(1e-4) if "tensor" in kind else None
    if kind.startswith("nvfp4"):
        tensor = NVFP4Tensor.to_nvfp4(weight, per_tensor_scale=scale, is_swizzled_scales=swizzled)
    else:
        tensor = MXTensor.to_mx(weight, getattr(torch, kind), 32, is_swizzled_scales=swizzled)
    matrix = read(save_torchao(tensor, tmp_path / "model.safetensors"))
    assert_same(matrix, tensor.dequantize(torch.float32), TWO_ROUNDINGS if scale else 0)


@pytest.mark.parametrize("granularity", ["tensor", "row", "block"])
def test_torchao_fp8(torch, tmp_path, granularity):
    from torchao.quantization import Float8Tensor, PerBlock, PerRow, PerTensor

    kinds = {"tensor": PerTensor(), "row": PerRow(), "block": PerBlock([128, 128])}
    tensor = Float8Tensor.from_hp(uneven(torch, 256, 384), granularity=kinds[granularity])
    assert_same(read(save_torchao(tensor, tmp_path / "model.safetensors")), tensor.dequantize(torch.float32))


def test_torchaos_other_formats_are_refused(torch, tmp_path):
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.quantization import Int8Tensor, PerRow

    weight = uneven(torch, 128, 64)
    for cause, tensor in {
        "MXFP6": MXTensor.to_mx(weight, "fp6_e3m2", 32, is_swizzled_scales=True),
        "integer formats": Int8Tensor.from_hp(weight, PerRow()),
    }.items():
        with pytest.raises(InputError, match=cause):
            read(save_torchao(tensor, tmp_path / "model.safetensors"))


@pytest.mark.parametrize("dtype", ["float4_e2m1fn_x2", "int8"])
def test_deepseeks_fp4_experts_in_torchs_dtypes(torch, tmp_path, dtype):
    from safetensors.torch import save_file
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    weight = torch.randint(256, (6, 48), dtype=torch.uint8).view(getattr(torch, dtype))
    scale = torch.randint(110, 130, (6, 3), dtype=torch.uint8).view(torch.float8_e8m0fnu)
    save_file({"w1.weight": weight, "w1.scale": scale}, tmp_path / "model.safetensors")
    assert_same(read(tmp_path, "w1.weight"), Fp8Dequantize(None)._dequantize_one(weight, scale, torch.float32))


@pytest.mark.parametrize("scale_fmt", ["float", "ue8m0"])
def test_transformers_fp8(torch, tmp_path, scale_fmt):
    from types import SimpleNamespace

    from safetensors.torch import save_file
    from transformers import FineGrainedFP8Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    quantiser = SimpleNamespace(quantization_config=FineGrainedFP8Config(scale_fmt=scale_fmt))
    tensors = Fp8Quantize(quantiser).convert({"experts.down_proj": uneven(torch, 3, 256, 384)})
    save_file(tensors, tmp_path / "model.safetensors")
    expected = Fp8Dequantize(quantiser)._dequantize_one(*tensors.values(), torch.float32)
    assert_same(read(tmp_path, "experts.down_proj[1]"), expected[1])


def test_transformers_mxfp4(torch, tmp_path):
    from safetensors.torch import save_file
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks = torch.randint(256, (3, 10, 4, 16), dtype=torch.uint8)
    scales = torch.randint(110, 130, (3, 10, 4), dtype=torch.uint8)
    save_file({"down_proj_blocks": blocks, "down_proj_scales": scales}, tmp_path / "model.safetensors")
    # The library turns each expert to [K, N] as it dequantises.
    assert_same(read(tmp_path, "down_proj[2]"), convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)[2].T)


def test_transformers_shards(torch, tmp_path):
    model = tiny_llama(torch).bfloat16()
    model.save_pretrained(tmp_path, max_shard_size="200KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 3
    for name, tensor in model.state_dict().items():
        for path in (tmp_path, tmp_path / "model.safetensors.index.json"):
            assert_same(read(path, name), torch.atleast_2d(tensor))
