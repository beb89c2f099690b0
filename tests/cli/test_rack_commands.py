import subprocess
import sys

import pytest

from bit2rack.cli.rack_commands import show_comparison
from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.system_model.commands.estimate import estimate


def test_system(cli):
    result = cli("system", "vr-nvl72", "--json").json
    assert result["gpus"] == 72
    assert result["dense_pflops_per_gpu"] == pytest.approx({"nvfp4": 35, "fp8": 17.5, "bf16": 4.375}, rel=1e-3)
    assert result["totals"]["cpu_cores"] == 3168
    assert "+9.4%" in cli("system", "vr-nvl72").out
    assert "none" in cli("system", "h100").out


def test_model(cli):
    result = cli("model", "llama-3.1-8b", "--context", 10, "--kv-dtype", "fp8", "--json").json
    assert result["total_params"] == result["active_params"] == 8_030_261_248
    assert result["kv_bytes_per_sequence"] == 10 * 32 * 2 * 8 * 128
    assert "8,030,261,248" in cli("model", "llama-3.1-8b").out


def test_estimate_passes_on_every_option(cli):
    options = {"model": "qwen3-235b-a22b", "system": "b200", "dtype": "fp8", "kv_dtype": "bf16"}
    options |= {"isl": 500, "osl": 50, "concurrency": 24, "engine": "vllm"}
    layout = {"tp": 2, "pp": 3, "attn_dp": 4, "ep": 8}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in (options | layout).items()]
    result = cli("estimate", *flags, "--json").json
    assert {key: result[key] for key in options} == options
    assert result["layout"] == layout | {"cp": 1, "moe_tp": 1, "gpus": 24}
    expected = estimate(**options, **layout)
    for key in ("ttft_ms", "tpot_ms", "tokens_per_s_per_gpu", "memory_gb_per_gpu", "breakdown"):
        assert result[key] == getattr(expected, key)


def test_estimate_shows_its_layout_and_how_far_to_trust_it(cli):
    out = cli("estimate", "--system", "h200").out
    assert "8 GPUs (TP8)" in out
    assert "on measured runs (median / p90): TTFT" in out
    rubin = cli("estimate").out
    assert "Extrapolated" in rubin and "inherits blackwell's constants" in rubin


def test_blocks_file(cli, tmp_path):
    path = tmp_path / "blocks.json"
    shipped_blocks("blackwell").save(path)
    peaks = cli("system", "vr-nvl72", "--blocks", path, "--json").json["dense_pflops_per_gpu"]
    assert peaks["nvfp4"] == pytest.approx(17.5, rel=1e-3)
    assert cli("estimate", "--blocks", path, "--json").json["ttft_ms"] > estimate().ttft_ms
    path.write_text("{")
    cli("estimate", "--blocks", path).assert_refused("not valid JSON")


def test_comparison(capsys):
    estimates = [estimate(system=name) for name in ("vr-nvl72", "gb200-nvl72")]
    show_comparison(estimates)
    out = capsys.readouterr().out
    for each in estimates:
        (row,) = (line for line in out.splitlines() if f"{each.system}," in line)
        assert f"{each.tpot_ms:,.2f}" in row
    assert out.count("The layout is the smallest") == 1


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("system vr-nvl27", "did you mean 'vr-nvl72'"),
        ("system absent.toml", "cannot read"),
        ("model deepseek-r2", "did you mean"),
        ("model deepseek-r1 --context 0", "context"),
        ("model deepseek-r1 --kv-dtype int3", "KV dtype"),
        ("estimate --system h100 --tp 1", "does not fit"),
        ("estimate --concurrency 1000000", "does not fit"),
        ("estimate --system h100 --dtype nvfp4", "H100 cannot compute in nvfp4"),
        ("estimate --tp 3", "128 attention heads"),
        ("estimate --tp 0", "tp must be"),
        ("estimate --tp 8 --ep 3", "must divide"),
        ("estimate --pp 62", "61 layers"),
        ("estimate --model mixtral-8x7b --attn-dp 16 --ep 16", "8 experts"),
        ("estimate --model llama-3.1-8b --ep 2", "needs experts"),
        ("estimate --engine tgi", "engine"),
    ],
)
def test_bad_input(cli, command, cause):
    cli(*command.split()).assert_refused(cause)


def test_the_rack_model_starts_without_heavy_libraries():
    script = "import sys, bit2rack; bit2rack.estimate(); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"numpy", "amaranth", "huggingface_hub"} & set(loaded.split())
