import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

from bit2rack import calibrate, estimate, predict
from bit2rack.system_model.calibration.limits import constants_at_limit
from bit2rack.system_model.constants.calibration_file import shipped_calibration
from bit2rack.system_model.constants.fitted_engines import Arrivals, Engine, Handover

HEADER = "gpu,dtype,m,n,k,latency_us"
ROWS = ["b200,bf16,1,1536,2048,6.5", "h100,fp8,4096,4096,4096,120.25", "rubin,nvfp4,8192,8192,8192,50.5"]


def predicted(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "in.csv").write_bytes(text.encode(encoding))
    predict(tmp_path / "in.csv", output=tmp_path / "out.csv", **options)
    lines = (tmp_path / "out.csv").read_text().splitlines()
    rows = csv.DictReader(lines, delimiter=";" if ";" in lines[0] else ",")
    return [float(row["predicted_latency_us"].replace(",", ".") or "nan") for row in rows]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: "GEMM timings\n\n" + text.replace("\n", "\n\n") + "\n,,,,,",
        lambda text: text.upper().replace(",", " , ").replace("LATENCY_US", "Latency us"),
        lambda text: "\n".join(line.rpartition(",")[0] for line in text.splitlines()),
        lambda text: text.replace("6.5", "6500"),
    ],
    ids=["windows", "semicolons", "tabs", "title", "case", "unmeasured", "other_measurements"],
)
def test_a_table_predicts_the_same_however_it_was_saved(tmp_path, save):
    text = "\n".join([HEADER, *ROWS])
    assert predicted(tmp_path, save(text)) == predicted(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{HEADER}\nb200,bf16,one,8,8,1", "line 2, column m: 'one' is not a number"),
        (f'{HEADER}\nb200,bf16,8,8,8,"1,024"', "no thousands separator"),
        (f"{HEADER}\n\nb200,bf16,0,8,8,1", "line 3, column m"),
        (f"{HEADER}\nb200,bf16,,8,8,1", "column m: it is blank"),
        (f"{HEADER}\nb200,bf16,1,8,8,-1", "must be positive"),
        (f"{HEADER}\nb200,bf16,1,8,8,1,1", "7 cells under 6 columns"),
        (f"{HEADER}\nb201,bf16,1,8,8,1", "unknown system 'b201'"),
        ("gpu,dtype,m,n\nb200,bf16,1,8", "has no k"),
        (HEADER, "has no rows"),
        ("a,b\n1,2", "no header"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(cli, tmp_path, text, cause):
    (tmp_path / "in.csv").write_text(text)
    cli("predict", tmp_path / "in.csv").assert_refused("in.csv", cause)


def test_a_row_without_an_answer_keeps_its_place_and_text_stays_text(cli, tmp_path):
    (tmp_path / "in.csv").write_text(f"{HEADER},remark\n{ROWS[0]},=1+1\nh100,nvfp4,1,8,8,1,-3\n{ROWS[1]},x")
    outcome = cli("predict", tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--json")
    assert (outcome.status, outcome.json["rows"], outcome.json["answered"], list(outcome.json["unanswered"])) == (
        1,
        3,
        2,
        ["3"],
    )
    rows = list(csv.DictReader((tmp_path / "out.csv").open()))
    assert [(row["remark"], bool(row["predicted_latency_us"])) for row in rows] == [
        ("'=1+1", True),
        ("-3", False),
        ("x", True),
    ]


def test_a_user_s_table_moves_only_its_own_constants_and_always_alike(tmp_path):
    rng = np.random.default_rng(0)
    shapes = [f"rubin,bf16,{m},{n},{k}" for m, n, k in 2 ** rng.integers([0, 10, 10], 15, (60, 3))]
    ours = predicted(tmp_path, "\n".join(["gpu,dtype,m,n,k", *shapes]))
    (tmp_path / "tables").mkdir()
    slower = tmp_path / "tables" / "mine.csv"
    slower.write_text("\n".join([HEADER, *(f"{shape},{1.4 * time}" for shape, time in zip(shapes, ours, strict=True))]))

    result = calibrate(tmp_path / "tables", output=tmp_path / "fit.json", folds=2)
    assert predict(slower).errors["latency_us"].median > 0.25
    assert predict(slower, calibration=tmp_path / "fit.json").errors["latency_us"].median < 0.03
    assert result.errors["gemm"]["latency_us"].median < 0.08
    assert calibrate(slower, folds=1).calibration.constants == result.calibration.constants
    for system, moves in (("vr-nvl72", True), ("gb200-nvl72", False)):
        before, after = (
            estimate(model="llama-3.1-8b", dtype="bf16", system=system, calibration=c)
            for c in (None, tmp_path / "fit.json")
        )
        assert (after.ttft_ms > before.ttft_ms) == moves


def test_an_unmeasured_gpu_says_whose_constants_it_inherits():
    assert any("inherits blackwell's" in note for note in estimate(system="vr-nvl72").notes)
    assert not any("inherits" in note for note in estimate(system="gb200-nvl72").notes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 2}, "reads up to 1"),
        ({"constants": {"engine": {"trtllm": {"host_stp_us": 1}}}}, "did you mean 'host_step_us'"),
        ({"constants": {"engine": {"trtllm": {"host_step_us": 1e9}}}}, "must be from"),
    ],
)
def test_a_bad_calibration_is_refused(cli, tmp_path, change, cause):
    (tmp_path / "c.json").write_text(json.dumps(shipped_calibration().model_dump() | change))
    cli("estimate", "--calibration", tmp_path / "c.json").assert_refused(cause)


def test_every_measured_row_is_answered(shared):
    for table in sorted((shared / "measured").glob("*.csv")):
        result = predict(table, models=shared / "models")
        assert result.answered == result.rows, table
        assert table.stem.startswith(result.kind)


def test_a_constant_that_ends_at_a_limit_is_named(tmp_path):
    """No share of its peak lets memory stream these weights so quickly."""
    rows = [f"h100,bf16,1,{n},16384,{n / 200}" for n in (8192, 16384, 32768)]
    (tmp_path / "gemm.csv").write_text("\n".join([HEADER, *rows]))
    result = calibrate(tmp_path / "gemm.csv", folds=1)
    assert "gemm.bf16.hopper.memory_share" in result.at_limit
    assert all(".hopper." in name and name.startswith(("gemm.bf16", "stream")) for name in result.at_limit)
    assert any("at a limit" in note and "gemm.bf16.hopper.memory_share" in note for note in result.notes)


def test_the_manual_names_the_engine_constants_that_are_at_a_limit():
    manual = (Path(__file__).parents[2] / "docs/architecture/rack/calibration.md").read_text()
    named = set(re.findall(r"`((?:engine|arrivals|handover)\.\w+\.\w+)`", manual))
    assert named == set(constants_at_limit(shipped_calibration(), [Engine, Arrivals, Handover]))


def test_measured_runs_are_not_fitted_to_a_bound(cli, tmp_path):
    cli("calibrate", tmp_path, "--launch", "persistent").assert_refused("is a bound")


def test_listed_rows_are_left_out_of_the_fit(cli, tmp_path):
    (tmp_path / "gemm.csv").write_text("\n".join([HEADER, *ROWS[:2], "h100,fp8,4096,4096,4096,9000"]))
    (tmp_path / "faulty.csv").write_text("table,line,gpu,latency_us\ngemm,4,H100,9000.0\nmoe,2,h100,1")
    (tmp_path / "later").mkdir()
    (tmp_path / "later/gemm.csv").write_text("\n".join([HEADER, *ROWS[:2]]))
    result, clean = calibrate(tmp_path, folds=1), calibrate(tmp_path / "later", folds=1)
    assert result.calibration.constants == clean.calibration.constants
    assert result.errors_by_file == {str(tmp_path / "gemm.csv"): clean.errors["gemm"]}
    for words in ("leaves out 1 of the rows", "lists rows of moe, which is not among", "are not read: later"):
        assert any(words in note for note in result.notes)
    (tmp_path / "faulty.csv").write_text("table,line,latency_us\ngemm,3,9000")
    cli("calibrate", tmp_path).assert_refused("faulty.csv, line 2", "has no such line 3")
    cli("calibrate", tmp_path / "faulty.csv").assert_refused("no table of measurements")


def test_a_further_column_does_not_change_the_kind_of_a_table(tmp_path):
    (tmp_path / "in.csv").write_text("gpu,model,kv_dtype,batch,q_heads,kv_tokens\nb200,mine,fp8,1,16,4096")
    assert predict(tmp_path / "in.csv").kind == "mla_decode"


@pytest.mark.parametrize(
    "table", ["serving/aggregated", "serving/disaggregated", "blind/aggregated", "blind/disaggregated"]
)
def test_every_newer_run_is_answered(shared, table):
    result = predict(shared / f"measured/{table}.csv", models=[shared / "models", shared / "more_models"])
    assert result.answered == result.rows
    assert all(each.median < 0.11 for each in result.errors.values()) and len(result.errors) == 2 * ("serving" in table)


def test_a_whole_table_may_have_the_columns_of_a_list(tmp_path):
    (tmp_path / "gemm.csv").write_text(f"table,line,{HEADER}\nnotes,7,{ROWS[0]}")
    assert calibrate(tmp_path, folds=1).errors["gemm"]["latency_us"].rows == 1


def test_one_engine_s_rows_leave_the_others_as_they_were(tmp_path):
    (tmp_path / "steps.csv").write_text(
        "gpu,engine,model,tp,phase,batch,new_tokens,past_kv_tokens,step_ms\nb300,vllm,llama-3.1-8b,1,decode,1,1,99,5"
    )
    mine = calibrate(tmp_path, folds=1).calibration
    for engine, is_same in (("vllm", False), ("sglang", True)):
        assert (estimate(engine=engine, calibration=mine).tpot_ms == estimate(engine=engine).tpot_ms) == is_same
