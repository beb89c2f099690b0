import numpy as np
import pytest

from bit2rack import replay

FP4_SETTINGS = ["tensor_core.k_fp4=64", "tensor_core.k_fp4=128", "nvfp4_mac.k=64", "nvfp4_mac.k=128"]


@pytest.fixture
def fp4_files(shared):
    return sorted(shared.glob("vectors/*/*fp4.npz"))


@pytest.mark.parametrize(
    ("on", "setting"),
    [
        *(("golden", setting) for setting in FP4_SETTINGS),
        *(pytest.param("verilator", setting, marks=pytest.mark.signoff) for setting in FP4_SETTINGS[:-1]),
        ("verilator", FP4_SETTINGS[-1]),
    ],
)
def test_fp4_matches_every_output(fp4_files, on, setting):
    result = replay(fp4_files, on=on, overrides=[setting])
    assert (result.total, result.matched) == (201_608, 201_608)


@pytest.mark.parametrize(("files", "limit"), [(1, 8), pytest.param(4, 100, marks=pytest.mark.signoff)])
def test_fp4_on_icarus(fp4_files, files, limit):
    result = replay(fp4_files[:files], on="icarus", limit=limit)
    assert result.total == result.matched == files * limit


@pytest.mark.parametrize(
    ("scale_format", "one", "blocks"), [("ue5m3", 0x78, 4), ("ue5m3", 0x78, 2), ("ue4m3", 0x38, 2)]
)
def test_a_file_may_hold_rubin_s_scales_and_its_shapes_give_their_block(tmp_path, scale_format, one, blocks):
    ones, scales = np.full((1, 1, 64), 0x2, np.uint8), np.full((1, 1, blocks), one, np.uint8)
    c, d = (np.full((1, 1, 1), value, np.float32).view(np.uint32) for value in (0, 64))
    names = {"a_format": "e2m1", "b_format": "e2m1", "d_format": "fp32", "scale_format": scale_format}
    np.savez(tmp_path / "v.npz", a=ones, b=ones, sa=scales, sb=scales, c=c, d=d, profile="rubin", **names)
    assert replay(tmp_path / "v.npz").passed


def test_golden_matches_every_gpu(shared):
    result = replay(shared / "vectors")
    assert (result.total, result.matched, result.skipped) == (315_600, 315_600, 0)


def test_rtl_matches_the_start_of_each_blackwell_file(shared):
    """Runs this short share their builds with tests/rtl. Sign-off has every output of every GPU."""
    result = replay(sorted(shared.glob("vectors/*/*.npz")), on="verilator", limit=500)
    assert (len(result.files), result.total, result.matched) == (16, 8000, 8000)


@pytest.mark.signoff
def test_rtl_matches_every_gpu(shared):
    result = replay(shared / "vectors", on="verilator")
    assert (result.total, result.matched, result.skipped) == (309_600, 309_600, 6_000)


def vectors(**changes):
    """Two jobs of 2 x 3 dot products, each 1 x 1 + 1 x 1 in FP16."""
    arrays = {
        "a": np.full((2, 2, 2), 0x3C00, np.uint16), "b": np.full((2, 3, 2), 0x3C00, np.uint16),
        "c": np.zeros((2, 2, 3), np.uint32), "d": np.full((2, 2, 3), 0x40000000, np.uint32),
        "a_format": "fp16", "b_format": "fp16", "d_format": "fp32", "profile": "ampere",
    }  # fmt: skip
    return {key: value for key, value in (arrays | changes).items() if value is not None}


def test_a_wrong_output_fails_and_is_located(cli, tmp_path):
    arrays = vectors()
    arrays["d"][1, 0, 2] += 1
    np.savez(tmp_path / "v.npz", **arrays)
    outcome = cli("replay", tmp_path)
    assert outcome.status == 1
    assert "d[1, 0, 2] is 0x40000000, recorded 0x40000001" in outcome.out
    assert [cli("replay", tmp_path, "--limit", n, "--json").json["matched"] for n in (1, 8, 9, 99)] == [1, 8, 8, 11]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"d": None}, "has no d"),
        ({"a_format": "fp61"}, "did you mean 'fp16'"),
        ({"profile": "pascal"}, "unknown profile"),
        ({"b": np.zeros((2, 3, 5), np.uint16)}, "do not agree"),
        ({"c": np.zeros((2, 2, 3), np.float32)}, "bit patterns"),
        ({"a": np.array([{}], object)}, "pickled"),
        ({"sa": np.zeros((2, 2, 1), np.uint8)}, "has no sb, scale_format"),
    ],
)
def test_a_malformed_npz_is_refused(cli, tmp_path, changes, cause):
    np.savez(tmp_path / "v.npz", **vectors(**changes))
    cli("replay", tmp_path / "v.npz").assert_refused("v.npz", cause)


@pytest.mark.parametrize("length", [0, 3, 200, -10])
def test_a_truncated_npz_is_refused(cli, tmp_path, length):
    np.savez(tmp_path / "v.npz", **vectors())
    (tmp_path / "v.npz").write_bytes((tmp_path / "v.npz").read_bytes()[:length])
    cli("replay", tmp_path).assert_refused("v.npz")


def test_matlab_text_files(cli, tmp_path):
    texts = {"a_V100_fp16": "3f800000 40000000 ", "b_V100_fp16": "40000000 40000000", "c_V100_fp32": "0" * 32}
    for name, text in (texts | {"d_V100_fp32": f"{0x40C00000:032b}"}).items():
        (tmp_path / f"{name}.txt").write_text(f"\ufeff{text}\r\n\r\n")
    assert cli("replay", tmp_path, "--json").json["matched"] == 1
    (tmp_path / "a_V100_fp16.txt").write_text("\n3f800000 4000000g")
    cli("replay", tmp_path).assert_refused("a_V100_fp16.txt, line 2", "4000000g")
    (tmp_path / "a_V100_fp16.txt").write_text("3f800001 40000000")
    cli("replay", tmp_path).assert_refused("3f800001 is no fp16 value")
