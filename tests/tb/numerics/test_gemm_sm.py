"""`gemm --block sm`, and the kernel on the RTL."""

import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import bit2rack
from bit2rack.common.presets import Design
from bit2rack.golden.sm.gemm import gemm_kernel
from bit2rack.golden.tensor_core import compute
from bit2rack.tb.benches.matrix_stimulus import modes, random_product
from bit2rack.tb.benches.sm.run import run_on_rtl
from bit2rack.tb.numerics.sm_settings import sm_for
from bit2rack.tb.sim.bulk import Traffic

ROOT = Path(__file__).parents[3]
A, B = (np.random.default_rng(rows).normal(size=(rows, 203)).astype(np.float32) for rows in (13, 21))
TIMING_BUILD = {"preset": "blackwell", "format": "bf16", "overrides": ["sm.exact=false"]}
"""The build that the tests of `cycles` use too."""
SMALL_EXACT_BUILD = {
    "tensor_core.rows": 1, "tensor_core.k_fp4": 64, "tma.cache_entries": 4, "sm.arrays": 1,
    "sm.lanes": 16, "sm.smem_kib": 32, "sm.tmem_columns": 64, "sm.barriers": 24, "sm.copies_in_flight": 64,
}  # fmt: skip
signoff = pytest.mark.signoff


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", A)
    np.save("b.npy", B)


def assert_bits_of_plain_gemm(a, b, on_sm, **options):
    result = bit2rack.gemm(a, b, block="sm", **options | on_sm)
    assert result.d.tobytes() == bit2rack.gemm(a, b, **options).d.tobytes()
    return result


@pytest.mark.parametrize(
    "options",
    [
        *({"format": name} for name in ("bf16", "fp16", "fp8", "mxfp8", "nvfp4", "mxfp4", "nvfp4-ue5m3x32")),
        *({"format": name} for name in ("mxfp8,mxfp4", "fp6", "fp8-block", "fp8-channel")),
        {"format": "fp8", "result": "fp16"},
        {"format": "fp8", "preset": "hopper", "promote": True},
        {"format": "nvfp4", "preset": "blackwell-ultra"},
        {"format": "auto", "max_error": 0.05},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_the_golden_sm_gives_the_bits_of_plain_gemm(options):
    result = assert_bits_of_plain_gemm(A, B, {}, **options)
    assert (result.block, result.cycles, result.sm.matrix_cycles, result.notes) == ("sm", None, None, [])


@pytest.mark.parametrize("tile", ["16x16x128", " 16 X 16 X 128", (16, 16, 128), np.array([16, 16, 128])])
def test_the_tile_the_stages_and_the_pair_are_used(tile):
    sm = assert_bits_of_plain_gemm(A, B, {"tile": tile, "stages": 2, "overrides": ["sm.pair=true"]}).sm
    assert (sm.tile, sm.stages, sm.sms) == ((16, 16, 128), 2, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--tile 16x16x128", "--tile belongs to the SM's kernel; add --block sm"),
        ("--stages 2", "add --block sm"),
        ("--timeline t.json --on verilator", "add --block sm"),
        ("--set sm.pair=true", "would change nothing without --block sm"),
        ("--block tma", "--block must be one of tensor_core, sm"),
        ("--block sm --format tf32", "not tf32"),
        ("--block sm --format lut3", "not lut3"),
        ("--block sm --set tensor_core.sparse=true", "dense"),
        ("--block sm --set tensor_core.family=fp8", "needs tensor_core.family=fp4"),
        ("--block sm --set tensor_core.rows=3", "rows is 1, 2, 4 or 8, not 3"),
        ("--block sm --set attention.rows=4", "would change nothing"),
        ("--block sm --tile 16x16", "written MxNxK"),
        ("--block sm --tile 0x16x128", "written MxNxK"),
        ("--block sm --format fp16 --set tensor_core.profile=volta --set tensor_core.family=16bit", "16 bytes"),
        ("--block sm --tile 16x16x64", "multiple of the instruction's 128"),
        ("--block sm --stages 0", "stages must be from 1"),
        ("--block sm --tile 128x256x1024 --stages 4", "this SM has 328"),
        ("--block sm --timeline t.json", "needs --on verilator"),
        ("--block sm --on verilator --timeline a.npy", "this command's input"),
        ("--block sm --on verilator --timeline d.npy -o d.npy", "cannot both"),
    ],
)
def test_bad_input_is_refused(cli, files, options, cause):
    cli("gemm", "a.npy", "b.npy", *options.split()).assert_refused(cause)


def test_a_promoted_product_starts_where_its_whole_operands_fit_and_counts_its_kernels():
    a, b = np.ones((2040, 256), np.float32), np.ones((8, 256), np.float32)
    options = TIMING_BUILD | {"overrides": ["sm.exact=false", "sm.l2_mib=1"]}
    notes = " ".join(bit2rack.gemm(a, b, block="sm", on="verilator", promote=True, **options).notes)
    assert "start in HBM" in notes and "this is 2 kernels" in notes


def test_settings_that_have_no_effect_are_named():
    idle = ["sm.smem_cycles=20", "tma.request_bytes=32", "tensor_core.k_fp8=32", "sm.b_collector=false"]
    result = bit2rack.gemm(A, B, block="sm", overrides=[*idle, "sm.smem_kib=64"], full_size=True)
    names = ", ".join(setting.partition("=")[0] for setting in idle)
    assert result.notes == [f"These settings have no effect on the golden model: {names}, --full-size."]


def test_the_timing_build_gives_the_real_width_s_cycles_and_golden_s_values():
    a, b = (np.random.default_rng(rows).normal(size=(rows, 4096)).astype(np.float32) for rows in (128, 256))
    result = assert_bits_of_plain_gemm(a, b, {"on": "verilator"} | TIMING_BUILD, format="bf16", preset="blackwell")
    sm = result.sm
    assert (result.cells, sm.arrays, sm.exact, sm.tile) == ((8, 8), 4, False, (128, 256, 64))
    assert sm.matrix_cycles["busy"] == 128 * 256 * 4096 / (256 * 16) == round(result.utilisation * result.cycles)
    assert result.utilisation > 0.8
    assert sum(sm.matrix_cycles.values()) == result.cycles
    assert sum(sm.barrier_cycles.values()) == sm.matrix_cycles["barrier"]
    assert result.notes == [
        "The cycles come from the timing build, which has no arithmetic, so D comes from the golden model."
    ]


def test_one_stage_leaves_the_matrix_engine_waiting_for_loads():
    one, four = (
        bit2rack.gemm(A, B, block="sm", on="verilator", tile="16x24x32", stages=n, **TIMING_BUILD) for n in (1, 4)
    )
    assert one.sm.barrier_cycles["full"] > 0.5 * one.cycles
    assert one.cycles > 1.5 * four.cycles


def test_the_timeline_holds_every_engine_of_every_run(cli, files):
    options = ["--block=sm", "--on=verilator", "--preset=blackwell", "--format=bf16", "--set=sm.exact=false"]
    options.append("--promote")
    result = cli("gemm", "a.npy", "b.npy", *options, "--timeline", "t.json", "--json").json
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    tracks = {each["args"]["name"]: each["tid"] for each in events if each["name"] == "thread_name"}
    assert list(tracks) == ["load", "matrix", "vector", "store"]
    totals = Counter()
    for name, track in tracks.items():
        end = 0
        for each in (each for each in events if each["ph"] == "X" and each["tid"] == track):
            assert each["ts"] >= end
            end = each["ts"] + each["dur"]
            totals[name, each["name"].partition("[")[0]] += each["dur"]
        assert result["cycles"] / 2 < end <= result["cycles"]
    assert totals["matrix", "busy"] == result["sm"]["matrix_cycles"]["busy"]
    assert totals["matrix", "wait full"] == result["sm"]["barrier_cycles"]["full"] > 0
    assert re.search(r"barrier full +[\d,]+ +\d+\.\d%", cli("gemm", "a.npy", "b.npy", *options).out)


@signoff
def test_a_small_exact_build_gives_the_bits_of_plain_gemm():
    result = assert_bits_of_plain_gemm(A, B, {"on": "verilator", "overrides": SMALL_EXACT_BUILD}, format="nvfp4")
    assert (result.cells, result.sm.arrays, result.sm.exact) == ((1, 2), 1, True)
    assert result.utilisation == pytest.approx(13 * 21 * 203 / (2 * 64 * result.cycles))
    assert "does 2 dot products a cycle and the preset's does 256" in result.notes[-1]


@signoff
@pytest.mark.parametrize(("name", "on"), [("mxfp8", "verilator"), ("fp8-block", "verilator"), ("bf16", "icarus")])
def test_the_everyday_exact_build_gives_the_bits_of_plain_gemm(name, on):
    result = assert_bits_of_plain_gemm(A, B, {"on": on}, format=name)
    assert (result.cells, result.sm.arrays, result.sm.exact) == ((2, 2), 1, True)


@signoff
@pytest.mark.parametrize(
    ("preset", "family", "overrides", "seeds"),
    [
        ("rubin", "fp4", SMALL_EXACT_BUILD, 6),
        ("rubin", "fp4", {}, 12),
        ("rubin", "fp8", {}, 12),
        ("rubin", "fp8", {"sm.pair": True}, 12),
        ("blackwell-ultra", "fp4", {"sm.pair": True}, 12),
        ("hopper", "16bit", {}, 12),
    ],
)
def test_seeded_kernels_give_golden_s_bits_on_the_rtl_under_stalls(preset, family, overrides, seeds):
    design = Design.of(preset, overrides)
    mode = modes(design.parameters("sm").in_family(family).datapath.arithmetic)[0]
    sm = sm_for(design, mode, full_size=False)
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        sizes = {
            "tile_m": sm.sms * (2 * sm.lanes, 8, min(24, sm.lanes))[seed % 3],
            "tile_n": sm.sms * 8 * int(rng.integers(1, 4)),
            "tile_k": sm.datapath.k * int(rng.integers(1, 5)),
            "stages": int(rng.integers(1, 4)),
        }
        shape = tuple(int(sizes[side] * rng.uniform(1.1, 2.5)) for side in ("tile_m", "tile_n", "tile_k"))
        product = random_product(rng, sm.datapath, shape)
        kernel = gemm_kernel(sm, product, **sizes)
        run = run_on_rtl(kernel.program, cold=seed % 2 == 1, traffic=Traffic(idle=0.2, stall=0.2, seed=seed))
        np.testing.assert_array_equal(kernel.result(run.memory), compute(product, sm.datapath), str(kernel.plan))


@signoff
@pytest.mark.parametrize("name", ["bf16", "fp8", "nvfp4"])
def test_a_real_layer_gives_the_bits_of_plain_gemm(shared, name):
    a, b = (shared / "tensors" / f"{tensor}.npy" for tensor in ("activations", "weights"))
    assert assert_bits_of_plain_gemm(a, b, {"on": "verilator"}, format=name).utilisation > 0.5


def test_the_manual_s_program_for_the_sm_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/commands.md").read_text(), re.DOTALL)
    (example,) = [each for each in examples if "sm.Program" in each]
    exec(example, {})
    assert capsys.readouterr().out.startswith("True")
    assert '"wait loaded"' in Path("copy.json").read_text()
