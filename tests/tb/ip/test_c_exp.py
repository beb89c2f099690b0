"""The C model's exponential, against silicon's hash and the golden model."""

import hashlib

import numpy as np
import pytest

from bit2rack.common.exp_table import ExpTable, load_table
from bit2rack.common.formats import BF16, FP16, FP32
from bit2rack.golden.exp_unit import exp2
from bit2rack.golden.numbers import encode

pytestmark = pytest.mark.usefixtures("no_undefined_behaviour")

RTX_4090_SHA256 = "b2a42c4a626469c986e33e43f16f41bde9d84de94347cd9ceaa1bd68d36bcdf0"


@pytest.fixture(scope="module")
def model(c_model):
    return c_model("exp_unit", loops="exp_loops.c")


def in_c(model, codes, fmt, table=None):
    x = np.asarray(codes, np.uint32)
    y = np.zeros_like(x)
    assert model.call("exp2_all", table and list(table.rows), fmt.name, len(x), x, y) == model["ok"]
    return y


@pytest.mark.parametrize(
    ("fmt", "stride"), [(FP16, 1), (BF16, 1), (FP32, 65_521), pytest.param(FP32, 509, marks=pytest.mark.signoff)]
)
def test_it_equals_golden(model, fmt, stride):
    edges = encode([0.0, -0.0, -126, -127, 127, 128, -128, np.inf, -np.inf], fmt).astype(np.int64)
    codes = np.concatenate([np.arange(0, 1 << fmt.bits, stride), edges, edges + 1, abs(edges - 1)])
    assert (in_c(model, codes, fmt) == exp2(codes, fmt)).all()


def test_a_users_table_comes_with_the_build_or_with_the_call(model, c_model, tmp_path):
    table = ExpTable(tuple((c0, c1 - 4096, c2 // 2) for c0, c1, c2 in load_table().rows))
    (tmp_path / "mine.csv").write_text(table.to_csv())
    built_in = c_model("exp_unit", {"table": str(tmp_path / "mine.csv")}, loops="exp_loops.c")
    for fmt in (FP32, FP16):
        codes = encode(np.linspace(-3, 3, 1001), fmt)
        expected = exp2(codes, fmt, table)
        assert (expected != exp2(codes, fmt)).any()
        assert (in_c(built_in, codes, fmt) == expected).all() and (in_c(model, codes, fmt, table) == expected).all()


@pytest.mark.signoff
def test_nvidias_table_gives_the_hash_measured_on_silicon(model, c_model, shared):
    path = shared / "vectors/exp/g80_ex2_table.csv"
    codes = (np.arange(1 << 23) / 2**23).astype("<f4").view("<u4")
    built_in = c_model("exp_unit", {"table": str(path)}, loops="exp_loops.c")
    for y in (in_c(built_in, codes, FP32), in_c(model, codes, FP32, load_table(path))):
        assert hashlib.sha256(y.astype("<u4").tobytes()).hexdigest() == RTX_4090_SHA256


def test_a_bad_argument_gives_its_status(model):
    assert model.call("exp2", "tf32", 0, [0]) == model.call("exp2", 99, 0, [0]) == model["bad_format"]
    assert model.call("exp2", "bf16", 1 << 16, [0]) == model["bad_code"]
    assert model.call("exp2", "fp32", 0, None) == model["null_pointer"]
    assert model.call("exp2_with_table", None, "fp32", 0, [0]) == model["null_pointer"]
    one = 1 << 25
    assert model.call("exp2_with_table", [one, 0, 0] * 64, "fp32", 0, [0]) == model["ok"]
    for row in ([one - 1, 0, 0], [2 * one, 0, 0], [2 * one - 9, 9, 0], [one, 1 << 16, 0], [one, 0, 1 << 10]):
        assert model.call("exp2_with_table", row * 64, "fp32", 0, [0]) == model["bad_table"], row
