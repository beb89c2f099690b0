import pickle

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import bit2rack
from bit2rack.golden.quantise.quantisers import quantise_nvfp4
from bit2rack.golden.quantise.tensors import pack_nibbles

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

A, B = (np.random.default_rng(rows).normal(size=(rows, 75)).astype(np.float32) for rows in (13, 21))
ERRORS = {
    "nvfp4": 0.13, "mxfp4": 0.16, "mxfp6": 0.04, "fp6": 0.075, "fp8": 0.037, "mxfp8": 0.042, "e5m2": 0.075,
    "e4m3,e5m2": 0.058, "mxfp8,mxfp4": 0.12, "bf16": 0.0023, "fp16": 0.0003, "tf32": 0.0003,
    "nvfp4-ue5m3": 0.13, "nvfp4-x32": 0.14, "nvfp4-ue5m3x32": 0.14, "lut3": 0.18, "fp8,lut3": 0.18,
    "fp8-channel": 0.036, "fp8-block": 0.036,
}  # fmt: skip


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)
    np.savez("both.npz", a=A, b=B)
    return tmp_path


@pytest.mark.parametrize(("name", "typical"), ERRORS.items())
def test_each_format_loses_what_its_width_implies(name, typical):
    result, exact = bit2rack.gemm(A, B, format=name), A.astype(float) @ B.astype(float).T
    assert result.relative_error == pytest.approx(np.linalg.norm(result.d - exact) / np.linalg.norm(exact))
    assert result.relative_error == pytest.approx(typical, rel=0.25)


@pytest.mark.parametrize("name", ["nvfp4", "fp8", "bf16"])
def test_small_matrices_give_the_same_bits_on_golden_and_verilator(name):
    golden, rtl = (bit2rack.gemm(A, B, format=name, on=on) for on in ("golden", "verilator"))
    assert golden.d.tobytes() == rtl.d.tobytes()
    assert rtl.cells == (2, 2) and 0 < rtl.utilisation < 1


def test_promoted_sums_give_the_same_bits_on_golden_and_verilator():
    golden, rtl = (
        bit2rack.gemm(np.tile(A, 4), np.tile(B, 4), format="fp8-block", on=on) for on in ("golden", "verilator")
    )
    assert golden.d.tobytes() == rtl.d.tobytes()
    assert 1 < rtl.cycles / (7 * 11 * 5) < 1.3


@pytest.mark.parametrize("name", ["nvfp4-ue5m3", "lut3"])
def test_rubin_s_formats_give_the_same_bits_on_golden_and_icarus(name):
    one_cell = ["tensor_core.rows=1", "tensor_core.cols=1"]
    golden, rtl = (bit2rack.gemm(A[:1], B[:9], format=name, on=on, overrides=one_cell) for on in ("golden", "icarus"))
    assert golden.d.tobytes() == rtl.d.tobytes()


@pytest.mark.signoff
@pytest.mark.parametrize("name", ["nvfp4", "nvfp4-ue5m3", "lut3", "fp8", "bf16"])
def test_real_tensors_give_the_same_bits_on_golden_and_verilator(cli, shared, tmp_path, name):
    operands = [shared / "tensors" / f"{tensor}.npy" for tensor in ("activations", "weights")]
    golden, rtl = (
        cli("gemm", *operands, "--format", name, "--on", on, "-o", tmp_path / on, "--json").json
        for on in ("golden", "verilator")
    )
    assert (tmp_path / "golden").read_bytes() == (tmp_path / "verilator").read_bytes()
    assert 0 < golden["relative_error"] == rtl["relative_error"] < ERRORS[name] * 1.25
    steps = {"nvfp4": 5, "nvfp4-ue5m3": 5, "lut3": 9, "fp8": 9, "bf16": 36}[name]
    assert 1 < rtl["cycles"] / (128 * 256 / 4 * steps) < 1.01
    assert rtl["utilisation"] == pytest.approx(0.9 if "nvfp4" in name else 1, abs=0.01)


def test_leading_axes_and_vectors_keep_their_shape():
    flat = bit2rack.gemm(A[:12], B).d
    assert np.array_equal(bit2rack.gemm(A[:12].reshape(3, 4, 75), B).d, flat.reshape(3, 4, 21))
    assert bit2rack.gemm([1.0, 2.0], [3.0, 4.0], format="bf16").d.tolist() == 11


def test_an_fp16_accumulator_does_not_overflow_on_scaled_fp8():
    assert bit2rack.gemm(np.ones((1, 4096)), np.ones((1, 4096)), format="fp8", result="fp16").relative_error < 0.1
    assert bit2rack.gemm([2048.0, 1.0], [1.0, 1.0], format="fp16", result="fp16").d == 2048


def test_auto_stops_at_the_narrowest_format_within_the_error(cli, files):
    found = cli("gemm", "both.npz:a", "both.npz:b", "--format", "auto", "--max-error", 0.01, "--json").json
    assert found["format"] == found["tried"][-1]["format"] == "bf16"
    assert min(attempt["relative_error"] for attempt in found["tried"][:-1]) > 0.01
    assert bit2rack.gemm(A, B, format="auto", max_error=0.5, preset="hopper").format == "fp8"
    failed = cli("gemm", "a.npy", "b.npy", "--format", "auto", "--max-error", 1e-9)
    assert failed.status == 1 and "No format is within" in failed.out


def test_checkpoint_weights_are_used_as_they_are(files):
    nvfp4, fp8 = quantise_nvfp4(B[:, :64], "torchao"), B[:, :64].astype(ml_dtypes.float8_e4m3fn)
    packed = {
        "up.weight": pack_nibbles(nvfp4.operand.codes),
        "up.weight_scale": nvfp4.operand.scales.view(ml_dtypes.float8_e4m3fn),
        "up.weight_scale_2": np.array(nvfp4.tensor_scale, np.float32),
        "up.input_scale": np.array(1, np.float32),
    }
    save_file(packed, "nvfp4.safetensors")
    eye = np.eye(64).astype(ml_dtypes.bfloat16)
    save_file({"x": eye, "w": fp8, "w_scale": np.array(0.5, np.float32)}, "fp8.safetensors")
    assert np.allclose(bit2rack.gemm(eye, "nvfp4.safetensors").d.T, nvfp4.dequantise(), rtol=1e-6, atol=0)
    d = bit2rack.gemm("fp8.safetensors:x", "fp8.safetensors:w", format="fp8").d
    assert np.allclose(d.T, fp8.astype(float) / 2, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    "name", ["nvfp4", "nvfp4-ue5m3", "mxfp6", "lut3", "fp8", "fp8-block", "fp8-channel", "e5m2", "bf16"]
)
def test_nan_and_infinity_spoil_only_their_own_rows(name):
    a = A.copy()
    a[0, 3], a[1, 70] = np.nan, np.inf
    result = bit2rack.gemm(a, B, format=name)
    assert np.isnan(result.d[0]).all() and result.non_finite == 2 * len(B)
    infinite = name in ("e5m2", "bf16")
    np.testing.assert_array_equal(result.d[1], np.sign(B[:, 70]) * np.inf if infinite else np.nan)
    assert result.relative_error == pytest.approx(ERRORS[name], rel=0.25)


def test_the_error_of_degenerate_products():
    assert bit2rack.gemm(0 * A, B).relative_error == 0
    assert bit2rack.gemm(1e6 * A, B, format="fp16").relative_error == np.inf
    assert np.isnan(bit2rack.gemm(np.nan * A, B).relative_error)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("transposed.npy", "transpose B"),
        ("complex.npy", "unsupported dtype complex64"),
        ("bf16.npy", "save it as float32"),
        ("objects.npy", "pickled"),
        ("pickle.npy", "pickles"),
        ("cut.npy", "truncated"),
        ("cut.safetensors", "truncated"),
        ("whole.safetensors:ids", "unsupported dtype I64"),
        ("whole.safetensors:codes", "codes_scale_2"),
        ("missing.safetensors", "cannot read"),
        ("both.npz", "'a', 'b'"),
        ("both.npz:c", "unknown tensor 'c'"),
        ("b.npy --format fp5", "unknown format"),
        ("b.npy --format nvfp4,fp8", "cannot be mixed"),
        ("b.npy --format auto", "--max-error"),
        ("b.npy --preset hopper", "hopper profile has no"),
        ("b.npy --set tensor_core.sparse=true", "dense"),
        ("b.npy --set tensor_core.family=fp8", "family=fp4"),
        ("b.npy --set nvfp4_mac.k=64", "runs on tensor_core"),
    ],
)
def test_bad_input_gets_one_clear_message(cli, files, arguments, cause):
    np.save("transposed.npy", B.T)
    np.save("complex.npy", B.astype(np.complex64))
    np.save("bf16.npy", B.astype(ml_dtypes.bfloat16))
    np.save("objects.npy", B.astype(object))
    (files / "pickle.npy").write_bytes(pickle.dumps(B))
    save_file({"b": B, "ids": np.arange(3), "codes": np.zeros((2, 8), np.uint8)}, "whole.safetensors")
    for whole, cut in (("b.npy", "cut.npy"), ("whole.safetensors", "cut.safetensors")):
        (files / cut).write_bytes((files / whole).read_bytes()[:-9])
    cli("gemm", "a.npy", *arguments.split(), "-o", "d.npy").assert_refused(cause)
    assert not (files / "d.npy").exists()
