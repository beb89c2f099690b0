"""What `generate --dpi` writes, and SystemVerilog that calls it under Verilator."""

import re
from pathlib import Path

import pytest

from bit2rack import generate
from bit2rack.common.presets import overrides_for
from bit2rack.tb.catalog import BENCHES

WITH_A_MODEL = ["nvfp4_mac", "tensor_core", "exp_unit", "sparse_compressor"]
AMAX = Path(__file__).parents[3] / "examples/amax/bench.py"
ONE_CELL = {"rows": 1, "cols": 1}


def test_the_command_lists_its_files_and_the_core_names_them_all(cli, tmp_path):
    arguments = ["generate", "sparse_compressor", "-o", tmp_path, "--set", "sparse_compressor.lanes=4", "--json"]
    plain = cli(*arguments).json
    assert (plain["dpi"], plain["dpi_testbench"], plain["sva"]) == ([], None, [])
    assert len(list(tmp_path.iterdir())) == 4

    result = cli(*arguments, "--dpi", "--sva").json
    start = str(tmp_path / "bit2rack_sparse_compressor")
    assert result["files"] == plain["files"]
    assert result["dpi"] == [f"{start}_dpi_pkg.sv", f"{start}_model.c", f"{start}_model.h"]
    assert result["dpi_testbench"] == f"{start}_dpi_tb.sv"
    assert result["sva"] == [f"{start}_stream_checker.sv", f"{start}_checker.sv", f"{start}_bind.sv"]
    named = set(re.findall(r"bit2rack_\w+\.\w+", Path(result["core"]).read_text()))
    assert named == {path.name for path in tmp_path.iterdir() if path.suffix not in (".core", ".f")}


@pytest.mark.parametrize(
    "block", [*(name for name in BENCHES if name not in WITH_A_MODEL), pytest.param(AMAX, id="amax")]
)
def test_a_block_with_no_c_model_is_refused_before_anything_is_written(cli, tmp_path, block):
    cli("generate", block, "--dpi", "--sva", "-o", tmp_path).assert_refused("has no C model", *WITH_A_MODEL)
    assert not list(tmp_path.iterdir())


@pytest.mark.signoff
@pytest.mark.parametrize(
    ("block", "settings"),
    [
        ("nvfp4_mac", {"scale": "all"}),
        ("exp_unit", {"lanes": 2}),
        ("exp_unit", {"lanes": 1, "packed": False}),
        ("sparse_compressor", {"lanes": 8, "format": "e2m3"}),
        ("tensor_core", {"rows": 2, "cols": 2, "family": "16bit"}),
        ("tensor_core", ONE_CELL | {"family": "fp4", "sparse": True}),
        ("tensor_core", ONE_CELL | {"family": "fp8", "fused": True}),
        ("tensor_core", ONE_CELL | {"family": "fp8", "profile": "ada", "k_fp8": 16}),
        ("tensor_core", ONE_CELL | {"family": "tf32", "sparse": True}),
        ("tensor_core", ONE_CELL | {"family": "lut3", "k_fp8": 32}),
    ],
    ids=str,
)
def test_the_rtl_matches_the_c_model_in_the_generated_testbench(block, settings, tmp_path, tool, verilate):
    ip = generate(block, tmp_path, dpi=True, sva=True, overrides=overrides_for(block, settings))
    sources = [ip.waivers, *ip.files, ip.dpi[0], *ip.sva]
    linted = tool("verilator", "verilator", "--lint-only", "-Wall", *sources, folder=tmp_path)
    assert linted.returncode == 0, linted.stdout
    done = verilate(ip.dpi_testbench.stem, *sources, ip.dpi[1], ip.dpi_testbench, folder=tmp_path)("+beats=10000")
    assert done.returncode == 0 and re.search(r"PASS: \d{4,} beats", done.stdout), done.stdout


@pytest.mark.signoff
def test_a_user_calls_every_function_with_two_builds_in_one_simulation(without_rtl, verilate, tmp_path):
    results = [
        without_rtl("nvfp4_mac", dpi=True, prefix="wide"),
        without_rtl("nvfp4_mac", {"k": 64, "scale": "ue4m3"}, dpi=True, prefix="narrow"),
        without_rtl("exp_unit", dpi=True),
        without_rtl("sparse_compressor", dpi=True),
    ]
    sources = [path for result in results for path in result.dpi[:2]]
    done = verilate("caller", *sources, Path(__file__).with_name("caller.sv"), folder=tmp_path)()
    assert done.returncode == 0 and "PASS" in done.stdout, done.stdout
