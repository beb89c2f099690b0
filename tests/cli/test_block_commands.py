import pytest


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("generate tensorcore", "did you mean 'tensor_core'"),
        ("generate nvfp4_mac --set nvfp4_mac.k=65", "nvfp4_mac.k must be one of 16, 32, 64, 96, 128, not 65"),
        ("generate nvfp4_mac --set nvfp4_mac.k=many", "must be a whole number"),
        ("generate nvfp4_mac --set nvfp4_mac.kk=64", "did you mean 'k'"),
        ("generate nvfp4_mac --set k=64", "BLOCK.KEY"),
        ("generate nvfp4_mac --preset hopper", "the hopper preset has no nvfp4_mac"),
        ("generate tensor_core --preset hopper --set tensor_core.family=fp4", "hopper profile has no fp4"),
        ("characterize --set tensor_core.rows=0", "tensor_core.rows must be from 1 to 32, not 0"),
        ("characterize nvfp4_mac --sim vcs", "icarus, verilator"),
        ("verify --preset volta", "unknown preset"),
        ("verify --seeds 0", "--seeds must be from 1 to"),
        ("verify --seed x", "--seed"),
        ("verify nvfp4_mac --top mine", "--rtl and --top go together"),
        ("verify nvfp4_mac --top mine --rtl absent.v", "cannot read absent.v"),
        ("replay absent", "absent does not exist"),
        ("replay . --on spice", "--on must be one of"),
    ],
)
def test_bad_input_gives_one_message(cli, arguments, cause):
    cli(*arguments.split()).assert_refused(cause)


def test_a_missing_tool_says_how_to_get_it(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("BIT2RACK_CACHE", str(tmp_path))
    cli("verify", "nvfp4_mac").assert_refused("yosys is not installed", "bit2rack setup")
    (tmp_path / "yosys").write_text("#!/bin/sh\necho Yosys 0.23")
    (tmp_path / "yosys").chmod(0o755)
    cli("generate", "nvfp4_mac").assert_refused("yosys 0.23", "too old")


def test_verilog_that_does_not_compile_is_bad_input(cli, tmp_path):
    (tmp_path / "bad.v").write_text("module mine(; endmodule")
    cli("verify", "nvfp4_mac", "--rtl", tmp_path / "bad.v", "--top", "mine").assert_refused("bad", "error")


def test_setup_lists_the_tools(cli):
    assert set(cli("setup", "--json").json["tools"]) == {"icarus", "verilator", "yosys"}


def test_halving_k_in_the_rtl_reaches_the_rack(cli, tmp_path):
    path = tmp_path / "blocks.json"
    assert cli("characterize", "tensor_core", "--set", "tensor_core.k_fp4=64", "-o", path).status == 0
    full, half = (
        cli("system", "vr-nvl72", *more, "--json").json["dense_pflops_per_gpu"] for more in ([], ["--blocks", path])
    )
    assert (half["nvfp4"], half["fp8"]) == (pytest.approx(full["nvfp4"] / 2), full["fp8"])
    full, half = (
        cli("estimate", "--model", "llama-3.1-70b", *more, "--json").json for more in ([], ["--blocks", path])
    )
    assert half["ttft_ms"] > 1.2 * full["ttft_ms"]
