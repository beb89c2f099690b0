from dataclasses import replace

import numpy as np
import pytest

import bit2rack
from bit2rack.common.exp_table import ExpTable, load_table
from bit2rack.common.formats import BF16, FP16, FP32
from bit2rack.common.parameters.attention import ExpUnitParameters
from bit2rack.common.presets import Design
from bit2rack.golden.exp_unit import exp2
from bit2rack.tb.benches.exp_unit.bench import ExpUnitBench
from bit2rack.tb.catalog import bench_for
from bit2rack.tb.numerics import exp as flow

RTX_4090_SHA256 = "b2a42c4a626469c986e33e43f16f41bde9d84de94347cd9ceaa1bd68d36bcdf0"
# From issue 2263 of Dao-AILab/flash-attention.
GB200_SAMPLES = {-10.221991: 0x3A5B7D5C, -12.472450: 0x39388261, -8.411281: 0x3B408029}
ONE_LANE = ExpUnitParameters(lanes=1)


@pytest.fixture
def silicon_table(shared):
    return shared / "vectors" / "exp" / "g80_ex2_table.csv"


@pytest.mark.first
def test_the_rtl_gives_the_hash_of_the_silicon(cli, silicon_table):
    outcome = cli("exp", "--table", silicon_table, "--on", "verilator", "--json")
    result = outcome.json
    assert (outcome.status, result["sha256"], result["mismatches"]) == (0, RTX_4090_SHA256, 0)
    assert (round(result["max_ulp"], 2), result["monotonic"]) == (1.39, True)


def test_the_samples_of_a_gb200(silicon_table):
    bench = ExpUnitBench(ExpUnitParameters(table=str(silicon_table)))
    codes = np.array(list(GB200_SAMPLES), np.float32).view(np.uint32)
    assert exp2(codes, FP32, bench.table).tolist() == list(GB200_SAMPLES.values())
    assert flow.on_exp_unit(codes, FP32, bench, "verilator").tolist() == list(GB200_SAMPLES.values())


def test_the_default_table_never_decreases_and_is_within_one_ulp():
    result = bit2rack.exp()
    assert (result.inputs, result.monotonic) == (1 << 23, True)
    assert 0.5 < result.max_ulp <= 1.0


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("fmt", [FP32, FP16, BF16], ids=lambda fmt: fmt.name)
def test_the_rtl_equals_golden_over_the_whole_range(fmt, packed):
    codes = np.arange(0, 1 << fmt.bits, 16381 if fmt == FP32 else 1)
    codes = np.concatenate([codes, codes[::-1]])  # the reversal moves each 16-bit code to the other half
    results = flow.on_exp_unit(codes, fmt, ExpUnitBench(replace(ONE_LANE, packed=packed)), "verilator")
    assert (results == exp2(codes, fmt)).all()


def test_an_edited_table_is_built_anew(tmp_path):
    path, rows = tmp_path / "table.csv", load_table().rows
    results = []
    for table in (load_table(), ExpTable(rows[::-1])):
        path.write_text(table.to_csv())
        results.append(bit2rack.exp(table=path, on="icarus", stride=65537, overrides=["exp_unit.lanes=1"]))
    assert [(r.inputs, r.mismatches, r.monotonic) for r in results] == [(128, 0, True), (128, 0, False)]


def test_a_result_that_differs_from_golden_fails_the_command(cli, monkeypatch):
    monkeypatch.setattr(flow, "on_exp_unit", lambda codes, fmt, *_: exp2(codes, fmt) ^ 1)
    outcome = cli("exp", "--on", "verilator", "--stride", 1 << 20)
    assert outcome.status == 1
    assert "differ from golden 8" in " ".join(outcome.out.split())


@pytest.mark.parametrize(
    ("preset", "per_sm"), [("rubin", (32, 64)), ("blackwell-ultra", (32, 32)), ("blackwell", (16, 16))]
)
def test_four_units_measure_the_rates_of_an_sm(preset, per_sm):
    rates = bit2rack.characterize("exp_unit", preset=preset).blocks["exp_unit"].rates
    assert [4 * rates[f"{name}_results_per_cycle"] for name in ("fp32", "fp16", "bf16")] == [*per_sm, per_sm[1]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["--stride", 0], "--stride"), (["--on", "gpu"], "--on"), (["--table", "missing.csv"], "missing.csv")],
)
def test_bad_requests_are_refused(cli, arguments, cause):
    cli("exp", *arguments).assert_refused(cause)


@pytest.mark.parametrize("block", ["exp_unit", "softmax", "attention"])
@pytest.mark.parametrize("c0", ["0x2000000", "0x3000000"])
def test_the_search_for_rounding_edges_ends_on_a_flat_table(tmp_path, block, c0):
    flat = tmp_path / "flat.csv"
    flat.write_text("c0,c1,c2\n" + f"{c0},0,0\n" * 64)
    bench = bench_for(Design.of("blackwell", {"exp_unit.table": str(flat)}), block)
    assert bench.directed().results > 0
    assert bench.random(np.random.default_rng(0), 9).results >= 9
