"""The expected values come from ml_dtypes and plain numpy, never from our decoders."""

import json
import os

import numpy as np
import pytest
from ml_dtypes import bfloat16, float4_e2m1fn, float6_e2m3fn, float8_e4m3fn, float8_e5m2, float8_e8m0fnu

import bit2rack
from bit2rack.common.errors import InputError
from bit2rack.common.formats import E4M3, UE4M3X32, UE8M0
from bit2rack.golden.lut import LutOperand, pack_indices
from bit2rack.golden.operands import Operand
from bit2rack.golden.quantise.tensors import Quantised, TileScales
from bit2rack.tb.numerics.gemm_operands import load_matrix

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

DTYPES = {
    "float64": "F64", "float32": "F32", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2",
    "float8_e8m0fnu": "F8_E8M0", "float4_e2m1fn": "F4", "uint8": "U8", "int8": "I8", "int32": "I32",
}  # fmt: skip


def drawn(dtype, *shape, low=-6.0, high=6.0):
    return np.random.default_rng(shape).uniform(low, high, shape).astype(dtype)


def scales(*shape, dtype=np.float32):
    return drawn(dtype, *shape, low=0.02, high=8)


def packed(fp4):
    codes = fp4.view(np.uint8)
    return codes[..., ::2] + 16 * codes[..., 1::2]


def scaled(elements, grid, rows, k):
    spread = np.kron(grid.astype(float), np.ones((rows, k)))
    return elements.astype(float) * spread[: len(elements), : elements.shape[1]]


def save(path, tensors, metadata=None):
    """The library's numpy writer has no F4 or E8M0."""
    header, data = {"__metadata__": metadata} if metadata else {}, b""
    for name, array in tensors.items():
        raw = (packed(array.ravel()) if array.dtype == float4_e2m1fn else array).tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": DTYPES[array.dtype.name], "shape": array.shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


@pytest.fixture
def read(tmp_path):
    def read(tensors, name="", metadata=None):
        return load_matrix("B", f"{save(tmp_path / 'model.safetensors', tensors, metadata)}:{name}")

    return read


def refused(*causes):
    return pytest.raises(
        InputError, check=lambda error: "\n" not in str(error) and all(x in str(error) for x in causes)
    )


FP8, FP4, FP6 = (drawn(dtype, 6, 64) for dtype in (float8_e4m3fn, float4_e2m1fn, float6_e2m3fn))
NV, MX = scales(6, 4, dtype=float8_e4m3fn), scales(6, 2, dtype=float8_e8m0fnu)
MX_BYTES, QUARTER, ROWS = MX.view(np.uint8), np.array(0.25, np.float32), scales(6, 1)
NVFP4, MXFP4, MXFP8 = scaled(FP4, NV, 1, 16) / 4, scaled(FP4, MX, 1, 32), scaled(FP8, MX, 1, 32)
BY_TENSOR, BY_ROW = FP8.astype(float) / 4, scaled(FP8, ROWS, 1, 64)
FP6_WORDS = (FP6.view(np.uint8).reshape(6, -1, 4).astype("<u4") << np.array([0, 6, 12, 18], "<u4")).sum(-1, dtype="<u4")
FP6_BYTES = FP6_WORDS[..., None].view(np.uint8)[..., :3].reshape(6, -1)
BIG, GRID = drawn(float8_e4m3fn, 576, 200), scales(5, 2)
BY_TILE, POWERS = scaled(BIG, GRID, 128, 128), GRID.astype(float8_e8m0fnu)
BLOCKS = packed(FP4).reshape(6, 2, 16)

MODELOPT = {"weight": packed(FP4), "weight_scale": NV, "weight_scale_2": QUARTER}
COMPRESSED = {"weight_packed": packed(FP4), "weight_scale": NV, "weight_global_scale": np.float32([4])}
PER_TENSOR = {"weight": FP8, "weight_scale": QUARTER}


def fc(tensors, **more):
    return {f"layers.0.fc.{name}": array for name, array in (tensors | more).items() if array is not None}


@pytest.mark.parametrize(
    ("layout", "tensors", "values"),
    [
        ("ModelOpt NVFP4", MODELOPT, NVFP4),
        ("ModelOpt NVFP4", MODELOPT | {"weight": FP4}, NVFP4),
        ("ModelOpt NVFP4", MODELOPT | {"weight_scale": NV.view(np.uint8)}, NVFP4),
        ("ModelOpt NVFP4 in blocks of 32", MODELOPT | {"weight_scale": NV[:, :2]}, scaled(FP4, NV[:, :2], 1, 32) / 4),
        ("compressed-tensors NVFP4", COMPRESSED, NVFP4),
        ("compressed-tensors MXFP4", {"weight_packed": packed(FP4), "weight_scale": MX_BYTES}, MXFP4),
        ("compressed-tensors MXFP6", {"weight_packed": FP6_BYTES, "weight_scale": MX_BYTES}, scaled(FP6, MX, 1, 32)),
        ("MXFP4", {"weight": packed(FP4), "weight_scale": MX_BYTES}, MXFP4),
        ("MXFP4", {"weight": FP4, "weight_scale": MX}, MXFP4),
        ("MXFP8", {"weight": FP8, "weight_scale": MX_BYTES}, MXFP8),
        ("FP8 by tensor", PER_TENSOR, BY_TENSOR),
        ("FP8 by tensor", {"weight": FP4.astype(float8_e5m2), "scale_weight": QUARTER}, FP4.astype(float) / 4),
        ("FP8 by channel", {"weight": FP8, "weight_scale": ROWS}, BY_ROW),
        ("FP8 by channel", {"weight": FP8, "weight_scale": ROWS[:, 0]}, BY_ROW),
        ("FP8 by tile of 1 x 16", {"weight": FP8, "weight_scale": NV.astype(bfloat16)}, scaled(FP8, NV, 1, 16)),
        ("FP8 by tile of 128 x 128", {"weight": BIG, "weight_scale": GRID[:, None, :, None]}, BY_TILE),
        ("DeepSeek FP8 by tile of 128 x 128", {"weight": BIG, "weight_scale_inv": GRID}, BY_TILE),
        ("DeepSeek FP8 by tile of 128 x 128", {"weight": BIG, "scale": POWERS}, scaled(BIG, POWERS, 128, 128)),
        ("DeepSeek MXFP4", {"weight": packed(FP4).view(np.int8), "scale": MX}, MXFP4),
        ("Mistral FP8 by tensor", {"weight": FP8, "qscale_weight": QUARTER.astype(bfloat16)}, BY_TENSOR),
        ("gpt-oss MXFP4", {"weight_blocks": BLOCKS[None], "weight_scales": MX_BYTES[None]}, MXFP4),
        ("gpt-oss MXFP4", {"weight_blocks": BLOCKS[None, :1, :1], "weight_scales": MX[None, :1, :1]}, MXFP4[:1, :32]),
        ("gpt-oss MXFP4", {"weight.blocks": BLOCKS, "weight.scales": MX_BYTES}, MXFP4),
        ("torchao FP8 by channel", {"_weight_qdata": FP8, "_weight_scale": ROWS}, BY_ROW),
        ("torchao NVFP4", {"_weight_qdata": FP4, "_weight_scale": NV, "_weight_per_tensor_scale": QUARTER}, NVFP4),
    ],
)
def test_each_layout_gives_its_values_by_any_name(read, layout, tensors, values):
    for name in ("", "layers.0.fc.weight", next(iter(fc(tensors)))):
        matrix = read(fc(tensors), name)
        assert (matrix.layout, matrix.shape) == (layout, values.shape)
        np.testing.assert_array_equal(matrix.values, values)


def test_the_stored_codes_are_what_a_tensor_core_takes(read):
    assert read(fc(MODELOPT, weight_scale=NV[:, :2])).stored.operand.scale_format == UE4M3X32
    assert read({"w": FP8, "w_scale": MX}).stored.operand.scale_format == UE8M0
    tiles = read({"w": FP8, "w_scale": ROWS}).stored.tile_scales
    assert (tiles.rows, tiles.k, tiles.values.dtype) == (1, 64, np.float32)


def test_torchaos_swizzled_scales(read):
    elements, grid = drawn(float8_e4m3fn, 130, 160), scales(130, 5, dtype=float8_e8m0fnu)
    swizzled = np.zeros((2, 2, 32, 4, 4), float8_e8m0fnu)
    for row, block in np.ndindex(grid.shape):
        swizzled[row // 128, block // 4, row % 32, row % 128 // 32, block % 4] = grid[row, block]
    matrix = read({"fc._weight_qdata": elements, "fc._weight_scale": swizzled.reshape(64, 32)})
    np.testing.assert_array_equal(matrix.values, scaled(elements, grid, 1, 32))


def test_look_up_tables_with_each_order_of_scales(read, tmp_path):
    indices, tables = drawn(np.uint8, 16, 192, low=0, high=8), drawn(float8_e4m3fn, 2, 3, 8)
    entries = tables[np.arange(16)[:, None] // 8, np.arange(192) // 64, indices]
    by_row, by_tile = scales(16, 6, dtype=float8_e8m0fnu), scales(2, 3, dtype=float8_e8m0fnu)
    together = np.array([[by_row[r : r + 8, k : k + 2].ravel() for k in (0, 2, 4)] for r in (0, 8)])
    tensors = {"weight_packed": pack_indices(indices), "weight_codebook": tables}
    for stored, grid, tile in ((by_row, by_row, (1, 32)), (together, by_row, (1, 32)), (by_tile, by_tile, (8, 64))):
        matrix = read(fc(tensors, weight_scale=stored.view(np.uint8)))
        np.testing.assert_array_equal(matrix.values, scaled(entries, grid, *tile))
        np.testing.assert_array_equal(matrix.stored.lut.indices, indices)
    write_config(tmp_path, group(type="codebook", block_structure=[8, 64], sub_block_structure=[2, 16]))
    with refused("sub_block_structure"):
        read(fc(tensors, weight_scale=together))


def test_experts_are_picked_by_index(read):
    fp4, mx = drawn(float4_e2m1fn, 3, 6, 64), scales(3, 6, 2, dtype=float8_e8m0fnu)
    gpt_oss = {"up_blocks": packed(fp4).reshape(3, 6, 2, 16), "up_scales": mx, "up_bias": scales(3, 6)}
    for name in ("up[2]", "up_blocks[2]", "[2]"):
        np.testing.assert_array_equal(read(gpt_oss, name).values, scaled(fp4[2], mx[2], 1, 32))
    for name, cause in (("up", "up_blocks[0]"), ("up[3]", "no expert 3"), ("up[-1]", "no expert -1")):
        with refused(cause):
            read(gpt_oss, name)
    fp8 = fp4.astype(float8_e4m3fn)
    for scale, factor in ((QUARTER, 0.25), (np.float32([1, 2, 3]), 2)):
        np.testing.assert_array_equal(read({"w": fp8, "w_scale": scale}, "w[1]").values, fp8[1].astype(float) * factor)
    with refused("w_scale", "3 experts"):
        read({"w": fp8, "w_scale": ROWS}, "w[1]")
    with refused("no stack"):
        read({"w": FP8, "w_scale": QUARTER}, "w[0]")
    wide = fp4.astype(bfloat16)
    assert read({"w": wide}).shape == wide.shape and (read({"w": wide}, "w[1]").values == wide[1]).all()


def test_an_f4_expert_may_start_in_mid_byte(read):
    fp4 = drawn(float4_e2m1fn, 2, 3, 5)
    np.testing.assert_array_equal(read({"w": fp4}, "w[1]").values.view(np.uint8), fp4[1].view(np.uint8))


def test_modelopts_stacked_experts_are_transposed(read):
    matrix = read({"up": packed(FP4).T[None], "up_weight_scale": NV.T, "up_weight_scale_2": QUARTER})
    np.testing.assert_array_equal(matrix.values, NVFP4)
    assert "transposed" in matrix.notes[0]
    with refused("up_weight_scale"):
        read({"up": FP8, "up_weight_scale": QUARTER})


def test_only_one_experts_bytes_are_read(read, monkeypatch):
    sizes, fromfile = [], np.fromfile
    monkeypatch.setattr(np, "fromfile", lambda *a, **k: sizes.append((x := fromfile(*a, **k)).nbytes) or x)
    read({"w": np.stack([FP8] * 9), "w_scale": np.stack([ROWS] * 9), "other": BIG}, "w[4]")
    assert sum(sizes) == FP8.nbytes + ROWS.nbytes


@pytest.mark.parametrize("name", ["pre_quant_scale", "input_quantizer._pre_quant_scale"])
def test_a_pre_quant_scale_stays_apart(read, name):
    for tensors, values in ((MODELOPT, NVFP4), ({"weight": NVFP4}, NVFP4)):
        matrix = read(fc(tensors | {name: scales(64, dtype=bfloat16)}))
        np.testing.assert_array_equal(matrix.values, values)
        np.testing.assert_array_equal(matrix.pre_quant_scale, scales(64, dtype=bfloat16).astype(np.float32))


@pytest.mark.parametrize(
    ("tensors", "words"),
    [
        (fc(MODELOPT, input_scale=QUARTER), "fc.input_scale is not used"),
        (fc(MODELOPT, bias=ROWS), "fc.bias is not used"),
        (fc(PER_TENSOR, weight_zero_point=np.zeros(1, float8_e4m3fn)), "weight_zero_point is not used"),
        (fc(PER_TENSOR, weight=FP8.astype(bfloat16)), "real values, without layers.0.fc.weight_scale"),
        (fc({"weight": FP8}), "the scale 1"),
        (fc({"weight": NVFP4, "R4_input.weight": ROWS}), "R4_input.weight is not used"),
        (fc(PER_TENSOR, weight_amax=QUARTER), "weight_amax is not used"),
        (fc(PER_TENSOR, input_scale_inv=QUARTER), "input_scale_inv is not used"),
        (fc(PER_TENSOR, k_zero_point=QUARTER), "k_zero_point is not used"),
        (fc({"weight": BIG, "weight_scale": GRID}), "customary 128 x 128"),
    ],
)
def test_what_is_assumed_or_unused_gets_a_note(read, tensors, words):
    (note,) = read(tensors).notes
    assert words in note


def test_plain_arrays_and_npz_are_read_as_before(tmp_path):
    assert "the scale 1" in load_matrix("A", FP8).notes[0] and load_matrix("A", NVFP4).notes == ()
    np.savez(tmp_path / "w.npz", w=packed(FP4), w_scale=NV.view(np.uint8), w_scale_2=0.25)
    np.testing.assert_array_equal(load_matrix("B", tmp_path / "w.npz").values, NVFP4)


def test_a_users_arrays_may_have_any_names(read):
    assert read({"x": NVFP4, "x_rotated": NVFP4}, "x").notes == ("x_rotated is not used.",)
    assert read({"w": FP8, "w_scale": QUARTER, "w_dequantised": NVFP4}, "w").layout == "FP8 by tensor"


def test_a_neighbours_scale_is_not_taken_for_the_weights(read):
    tensors = {"w": FP8, "w_scale": QUARTER, "w_2": FP8, "w_2_scale": ROWS, "upscale.weight": FP8, "norm.scale": ROWS}
    for name, values in (("w", BY_TENSOR), ("w_2", BY_ROW), ("upscale.weight", FP8.astype(float))):
        np.testing.assert_array_equal(read(tensors, name).values.astype(float), values)
    with refused("4 tensors", "'norm.scale', 'upscale.weight', 'w', 'w_2'"):
        read(tensors)


def spoilt(array, value):
    array = array.copy()
    array.reshape(-1)[-1] = value
    return array


INT4 = {"weight": packed(FP4), "weight_scale": scales(12, 2)}


@pytest.mark.parametrize(
    ("tensors", "causes"),
    [
        *((fc({"weight": FP8, name: QUARTER}), [name]) for name in ("w_scale", "weight_sf", "weight.absmax", "scales")),
        *(
            (fc(PER_TENSOR | {name: QUARTER}), [name])
            for name in ("weight_scale_2", "scale", "weight_zero_point", "weight_g_idx", "svdquant_lora_a")
        ),
        ({"layers.0.fc.weight": FP8, "layers.0.fc.weight_quantizer._amax": QUARTER}, ["_amax"]),
        (fc(PER_TENSOR | {"R4_input.weight": ROWS}), ["R4_input.weight", "rotation"]),
        (fc(INT4), ["weight_scale (float32)", "integer formats"]),
        (fc(INT4, weight_scale_2=QUARTER), ["integer formats"]),
        (fc(INT4, weight=packed(FP4).view(np.int8)), ["integer formats"]),
        (fc({"weight": packed(FP4).view(np.int8), "scale": MX[:, :1]}), ["fc.scale of shape (6, 2)"]),
        (fc({"weight": packed(FP4), "weight.absmax": ROWS}), ["weight.absmax", "bitsandbytes"]),
        (fc({"qweight": np.zeros((8, 8), np.int32), "scales": ROWS}), ["qweight", "GPTQ"]),
        (fc(COMPRESSED, weight_packed=np.zeros((8, 8), np.int32)), ["I32", "integer formats"]),
        (fc({"weight_packed": packed(FP4)}), ["fc.weight_scale and layers.0.fc.weight_global_scale"]),
        (fc(MODELOPT, weight_scale_2=None), ["needs layers.0.fc.weight_scale_2"]),
        (fc(COMPRESSED, weight_global_scale=None), ["needs layers.0.fc.weight_global_scale"]),
        (fc(MODELOPT, weight_scale=NV[:, :3]), ["(6, 4), not (6, 3)"]),
        (fc({"weight": packed(FP4)[:, :8], "weight_scale": MX_BYTES[:, :1]}), ["no multiple of 32"]),
        (fc({"weight_blocks": BLOCKS.reshape(6, 4, 8), "weight_scales": MX}), ["blocks of 32"]),
        (fc(MODELOPT, weight_scale_2=ROWS), ["weight_scale_2 must be one number"]),
        (fc(MODELOPT, pre_quant_scale=scales(32)), ["pre_quant_scale must be 64 numbers"]),
        (fc(MODELOPT, pre_quant_scale=spoilt(scales(64), np.inf)), ["pre_quant_scale holds inf"]),
        (fc(MODELOPT, weight_scale=spoilt(NV, np.nan)), ["weight_scale holds nan"]),
        (fc(MODELOPT, weight_scale=spoilt(NV, -1)), ["weight_scale holds -1"]),
        (fc(MODELOPT, weight_scale_2=0 * QUARTER), ["weight_scale_2 is 0"]),
        (fc(COMPRESSED, weight_global_scale=0 * QUARTER), ["weight_global_scale", "reciprocal"]),
        (fc(PER_TENSOR, weight_scale=spoilt(ROWS, np.nan)), ["weight_scale holds nan"]),
        (fc(PER_TENSOR, weight_scale=spoilt(MX_BYTES, 255)), ["weight_scale holds nan"]),
        (fc(PER_TENSOR, weight_scale=scales(64)), ["no scale by tensor, channel or tile"]),
        (fc(PER_TENSOR, weight_scale=scales(6, 3)), ["size of a tile", "config.json"]),
        (fc({"weight": BIG[:96, :96], "weight_scale": scales(2, 2)}), ["size of a tile"]),
        (fc(PER_TENSOR, weight=FP8[0]), ["must be a matrix"]),
    ],
)
def test_what_is_not_understood_is_refused_by_name(read, tensors, causes):
    with refused(*causes):
        read(tensors, "layers.0.fc.weight")


@pytest.mark.parametrize(
    ("weight", "scale"),
    [
        ("b", "scale_b"), ("w_q", "w_s"), ("fc.weight_fp8", "fc.weight_amax"),
        ("fc.base_layer.weight", "fc.weight_scale"),
        *(("fc.weight", scale) for scale in ("fc_scale", "fc_weight_scale", "scale", "scales.fc.weight")),
    ],
)  # fmt: skip
def test_a_scale_that_bears_no_weights_name_is_refused(read, weight, scale):
    with refused(scale):
        read({weight: FP8, scale: QUARTER}, weight)


def test_a_weight_that_has_its_scale_only_notes_one_that_has_no_owner(read):
    matrix = read({"k": FP8, "k_scale": QUARTER, "softmax_scale": QUARTER}, "k")
    assert (matrix.layout, matrix.notes) == ("FP8 by tensor", ("softmax_scale is not used.",))


def test_a_config_with_tiles_rules_out_the_scale_1(read, tmp_path):
    write_config(tmp_path, {"quantization_config": {"weight_block_size": [128, 128]}})
    with refused("no scale", "config"):
        read({"w": FP8})


def test_a_pre_quant_scale_in_a_file_nearby_is_not_lost(read, tmp_path):
    save(tmp_path / "other.safetensors", fc({"pre_quant_scale": scales(64)}))
    with refused("other.safetensors:layers.0.fc.pre_quant_scale"):
        read(fc(MODELOPT))
    assert load_matrix("B", tmp_path).pre_quant_scale is not None


def test_a_weight_that_may_be_stored_as_k_by_n_is_refused_or_noted(read, tmp_path):
    square = BIG[:128, :128]
    for grid in (scales(1, 128), scales(64, 1)):
        with refused("[K, N]"):
            read({"w": square, "w_scale": grid})
    assert "[K, N]" in read({"w": square.astype(bfloat16)[None]}, "w[0]").notes[0]
    write_config(tmp_path, {"quantization_config": {"quant_method": "fbgemm_fp8"}})
    assert read({"w": square, "w_scale": scales(128, 1)}).layout == "FP8 by channel"
    with refused("fbgemm_fp8"):
        read({"w": square[None], "w_scale": scales(1, 128, 1)})


def test_metadata_that_changes_a_layout_is_refused(read):
    with refused("swizzled"):
        read(fc(MODELOPT), metadata={"_quantization_metadata": "{}"})
    with refused("MXFP6"):
        read({"_w_qdata": packed(FP4), "_w_scale": MX}, metadata={"w": '{"elem_dtype": "fp6_e3m2"}'})


def write_config(folder, config, name="config.json"):
    (folder / name).write_text(json.dumps(config))


def group(**weights):
    return {"quantization_config": {"config_groups": {"a": {"weights": weights}, "FP8": ["Linear"]}}}


@pytest.mark.parametrize(
    ("file", "config"),
    [
        ("config.json", {"quantization_config": {"weight_block_size": [120, 120]}}),
        ("config.json", {"text_config": group(type="float", block_structure="120x120")}),
        ("params.json", {"quantization": {"block_size_out": 120, "block_size_in": 120}}),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "FP8_PB_WO", "group_size": 120}}),
    ],
)
def test_a_config_gives_the_tile(read, tmp_path, file, config):
    write_config(tmp_path, config, file)
    matrix = read({"w": BIG, "w_scale": GRID})
    np.testing.assert_array_equal(matrix.values, scaled(BIG, GRID, 120, 120))
    assert matrix.notes == ()
    np.testing.assert_array_equal(read({"w": FP8, "w_scale": ROWS}).values, BY_ROW)
    with refused("none of the config's tiles: 120 x 120"):
        read({"w": BIG, "w_scale": scales(9, 4)})


def test_a_config_that_cannot_decide(read, tmp_path):
    write_config(tmp_path, {"weight_block_size": [128, 128]} | group(type="float", block_structure=[120, 120]))
    with refused("several"):
        read({"w": BIG, "w_scale": GRID})
    write_config(tmp_path, {"quantization_config": {"weight_block_size": [0, 128]}})
    with refused("config.json", "weight_block_size"):
        read({"w": BIG, "w_scale": GRID})
    assert "config is not used" in read(fc(MODELOPT)).notes[0]


@pytest.mark.parametrize(("location", "notes"), [("input", 1), ("weight_input", 0)])
def test_rotations_at_run_time_get_a_note(read, tmp_path, location, notes):
    rotations = {"config_groups": {"R": {"apply": [{"location": location}]}}}
    write_config(tmp_path, {"quantization_config": {"transform_config": rotations}})
    assert len(read(fc(MODELOPT)).notes) == notes


FIRST, SECOND, INDEX = "m-00001-of-00002.safetensors", "m-00002-of-00002.safetensors", "m.safetensors.index.json"


@pytest.fixture
def shards(tmp_path):
    save(tmp_path / FIRST, {"fc.weight": FP8})
    save(tmp_path / SECOND, {"fc.weight_scale": QUARTER, "norm.weight": ROWS})
    write_index(tmp_path)
    return tmp_path


def write_index(folder, **changes):
    files = {"fc.weight": FIRST, "fc.weight_scale": SECOND, "norm.weight": SECOND} | changes
    write_config(folder, {"weight_map": {name: file for name, file in files.items() if file is not None}}, INDEX)


def assert_scaled(source):
    np.testing.assert_array_equal(load_matrix("B", source).values, BY_TENSOR)


def test_a_scale_is_found_in_another_shard(shards):
    for source in (f"{shards}:fc.weight", f"{shards / INDEX}:fc.weight", shards / FIRST):
        assert_scaled(source)
    (shards / INDEX).unlink()
    assert_scaled(f"{shards}:fc.weight")


def test_a_scale_that_may_be_elsewhere_is_refused(shards):
    write_index(shards, **{"fc.weight_scale": None})
    with refused(f"{SECOND}:fc.weight_scale"):
        load_matrix("B", f"{shards}:fc.weight")
    (shards / INDEX).unlink()
    with refused(f"{SECOND}:fc.weight_scale"):
        load_matrix("B", (shards / FIRST).rename(shards / "one.safetensors"))
    (shards / SECOND).unlink()
    assert load_matrix("B", shards / "one.safetensors").stored.tensor_scale == 1
    for source in (shards, (shards / "one.safetensors").rename(shards / FIRST)):
        with refused("another shard"):
            load_matrix("B", source)
    assert "other shards" in load_matrix("B", save(shards / FIRST, fc(PER_TENSOR))).notes[0]


def test_only_the_shards_that_are_needed_must_be_there(shards):
    write_index(shards, **{"head.weight": "absent.safetensors", "lost.weight": FIRST})
    assert_scaled(f"{shards}:fc.weight")
    for name, cause in (("head.weight", "absent.safetensors"), ("lost.weight", "does not hold it")):
        with refused(name, cause):
            load_matrix("B", f"{shards}:{name}")


@pytest.mark.parametrize("file", ["../x.safetensors", "/x.safetensors", "a\\..\\..\\x.safetensors", "x.bin", "\0", 3])
def test_an_index_stays_in_its_folder(shards, file):
    write_index(shards, other=file)
    with refused(INDEX, "'other'"):
        load_matrix("B", f"{shards / INDEX}:fc.weight")


def test_a_broken_index_stops_only_what_needs_it(shards):
    write_config(shards, {}, INDEX)
    assert "weight_map" in load_matrix("B", f"{shards / SECOND}:norm.weight").notes[0]
    with refused("weight_map"):
        load_matrix("B", shards)


def test_hugging_faces_cache_links_to_blobs(shards):
    (snapshot := shards / "snapshots/main").mkdir(parents=True)
    (shards / "blobs").mkdir()
    for number, name in enumerate((FIRST, SECOND, INDEX)):
        (shards / name).rename(shards / f"blobs/{number}")
        (snapshot / name).symlink_to(f"../../blobs/{number}")
    assert_scaled(f"{snapshot}:fc.weight")
    assert_scaled(snapshot / FIRST)


def test_a_folder_may_hold_two_copies(shards):
    own = {"w1.weight": FP8, "w1.qscale_weight": QUARTER, "norm.weight": ROWS}
    save(shards / "consolidated.safetensors", own)
    assert "consolidated.safetensors is left out" in load_matrix("B", f"{shards}:fc.weight").notes[0]
    write_config(shards, {"weight_map": dict.fromkeys(own, "consolidated.safetensors")}, "c.safetensors.index.json")
    assert_scaled(f"{shards}:fc.weight")
    assert_scaled(f"{shards}:w1.weight")
    assert load_matrix("B", f"{shards}:norm.weight").shape == ROWS.shape
    save(shards / "consolidated.safetensors", own | {"norm.weight": 2 * ROWS})
    with refused("different norm.weight", SECOND, "consolidated"):
        load_matrix("B", f"{shards}:norm.weight")


def test_a_folder_without_shards_and_a_pipe_are_refused(tmp_path):
    with refused("no tensor"):
        load_matrix("B", tmp_path)
    os.mkfifo(tmp_path / "pipe.safetensors")
    with refused("not a file"):
        load_matrix("B", tmp_path)


@pytest.mark.parametrize("output", [SECOND, INDEX, "config.json"])
def test_no_file_of_a_checkpoint_is_overwritten(shards, output):
    write_config(shards, {})
    with refused("input"):
        bit2rack.gemm(NVFP4, shards / FIRST, output=shards / output)


@pytest.mark.parametrize(("rows", "flattens"), [(1, True), (8, True), (128, True), (5, False)])
def test_leading_axes_are_flattened_where_tiles_allow(rows, flattens):
    fp8, grid = drawn(float8_e4m3fn, 2, 16, 64), scales(2, -(-16 // rows), 2)
    matrix = load_matrix("A", Quantised(Operand(fp8.view(np.uint8), E4M3), tile_scales=TileScales(grid, rows, 32)))
    expected = np.concatenate([scaled(*each, rows, 32) for each in zip(fp8, grid, strict=True)])
    np.testing.assert_array_equal(matrix.values, expected)
    assert matrix.shape == fp8.shape and (matrix.stored is not None) == flattens != bool(matrix.notes)


@pytest.mark.parametrize("rows", [8, 5])
def test_look_up_tables_are_flattened_in_whole_tiles(rows):
    lut = LutOperand(drawn(np.uint8, 2, rows, 64, low=0, high=8), drawn(np.uint8, 2, 1, 1, 8, low=0, high=99))
    stored = load_matrix("A", Quantised(lut.looked_up, lut=lut)).stored
    assert stored is None if rows == 5 else (stored.lut.looked_up.codes == lut.looked_up.codes.reshape(16, 64)).all()


def test_the_shared_cases(shared):
    folder = shared / "cases/checkpoints"
    for x, right, files in (
        ("x_fp8", 0.0625, "scale_weight dot_scale per_channel block"),
        ("x_fp4", 3.0, "compressed_tensors gpt_oss mxfp8"),
    ):
        for file in files.split():
            d = bit2rack.gemm(folder / f"{x}.npy", folder / f"{file}.safetensors").d
            assert d[0, 0] == pytest.approx(right, rel=1e-6), file
    with refused("shard2.safetensors:fc.weight_scale"):
        load_matrix("B", folder / "shard1.safetensors")
