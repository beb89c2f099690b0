"""No command writes over a file that it reads, by whatever name."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import bit2rack
from bit2rack.common.exp_table import DEFAULT_TABLE_PATH

EXAMPLES = Path(__file__).parents[2] / "examples"
TABLE = "gpu,gpus,bytes,latency_us\nb200,2,1000,5\nb200,4,1000000,20\n"
SMALL_MODEL = "--model llama-3.1-8b"
COMPRESSOR = "sparse_compressor --sim icarus --rtl mine/compressor.sv --top compressor --port-map mine/ports.toml"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.ones((4, 64), np.float32)
    np.save("x.npy", x)
    np.savez("qkv.npz", q=x, k=x, v=x)
    save_file({"w": x}, "w.safetensors")
    Path("soft.npy").symlink_to("x.npy")
    Path("hard.npy").hardlink_to("x.npy")
    Path("tables").mkdir()
    Path("tables/nccl.csv").write_text(TABLE)
    Path("rack.toml").write_text('version = 1\nextends = "b200"\n')
    Path("trace.csv").write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n2024-01-01 00:00:00,10,2\n")
    shutil.copy(DEFAULT_TABLE_PATH, "exp.csv")
    shutil.copy(DEFAULT_TABLE_PATH, "bit2rack_exp_unit.f")
    shutil.copytree(EXAMPLES / "compressor", "mine")
    shutil.copytree(EXAMPLES / "amax", "amax")


@pytest.mark.parametrize(
    ("command", "victim"),
    [
        ("gemm x.npy x.npy -o x.npy", "x.npy"),
        ("gemm x.npy x.npy -o soft.npy", "x.npy"),
        ("gemm soft.npy soft.npy -o tables/../x.npy", "x.npy"),
        ("gemm x.npy x.npy -o missing/../x.npy", "x.npy"),
        ("gemm x.npy x.npy -o hard.npy", "hard.npy"),
        ("gemm x.npy qkv.npz:k -o qkv.npz", "qkv.npz"),
        ("gemm x.npy w.safetensors:w -o w.safetensors", "w.safetensors"),
        ("attention qkv.npz -o qkv.npz", "qkv.npz"),
        ("characterize exp_unit --set exp_unit.table=exp.csv -o exp.csv", "exp.csv"),
        ("generate exp_unit --set exp_unit.table=bit2rack_exp_unit.f -o .", "bit2rack_exp_unit.f"),
        (f"characterize {COMPRESSOR} -o mine/ports.toml", "mine/ports.toml"),
        (f"verify {COMPRESSOR} --junit mine/modes.svh", "mine/modes.svh"),
        (f"verify {COMPRESSOR} --junit mine/fp32_pkg.sv", "mine/fp32_pkg.sv"),
        ("characterize amax/bench.py -o amax/golden.py", "amax/golden.py"),
        ("verify amax/bench.py --junit amax/plan.toml", "amax/plan.toml"),
        ("predict tables/nccl.csv -o tables/nccl.csv", "tables/nccl.csv"),
        (f"sweep {SMALL_MODEL} --gpus 1 --system rack.toml -o rack.toml", "rack.toml"),
        (f"serve-trace trace.csv {SMALL_MODEL} --system rack.toml --timeline rack.toml", "rack.toml"),
        (f"report {SMALL_MODEL} --measured tables -o tables/nccl.csv", "tables/nccl.csv"),
        ("calibrate tables --folds 1 -o tables/nccl.csv", "tables/nccl.csv"),
    ],
)
def test_an_output_that_is_an_input_is_refused(cli, command, victim):
    before = Path(victim).read_bytes()
    cli(*command.split()).assert_refused("cannot write", "this command's input")
    assert Path(victim).read_bytes() == before


def test_a_file_that_is_not_read_may_be_replaced_even_in_an_input_folder():
    Path("tables/fit.json").write_text("old")
    bit2rack.calibrate("tables", folds=1, output="tables/fit.json")
    assert '"version"' in Path("tables/fit.json").read_text()


def test_one_command_may_replace_what_an_earlier_one_read():
    bit2rack.gemm("x.npy", "x.npy")
    bit2rack.gemm("qkv.npz:q", "qkv.npz:k", output="x.npy")
    assert np.load("x.npy").shape == (4, 4)
