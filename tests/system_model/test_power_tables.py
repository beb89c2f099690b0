"""Tables of measured watts, in `predict` and `calibrate`."""

import csv
import json
from dataclasses import replace

import pytest

from bit2rack import calibrate, estimate, predict
from bit2rack.system_model.constants.calibration_file import shipped_calibration
from bit2rack.system_model.constants.fitted_energy import Energy

RUNS = "gpu,engine,model,tp,isl,osl,concurrency"


def write(path, header, rows):
    path.write_text("\n".join([header, *rows]))
    return path


def column(path, name):
    with path.open() as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def test_a_fit_finds_the_energies_that_made_the_watts(tmp_path):
    truth, shipped = replace(Energy(), idle_w_per_sm=0.8, memory_pj_per_bit=7, logic_scale=0.7), shipped_calibration()
    constants = shipped.constants | {"energy": {"hopper": vars(truth)}}
    rows = [f"h100,bf16,{m},{n},{n}" for m in (1, 16, 64, 256, 1024) for n in (512, 1024, 2048, 4096, 16384)] * 40
    shapes = write(tmp_path / "shapes.csv", "gpu,dtype,m,n,k,gpu_power_w", [f"{row}," for row in rows])
    predict(shapes, calibration=shipped.model_copy(update={"constants": constants}), output=tmp_path / "made.csv")
    watts = column(tmp_path / "made.csv", "predicted_gpu_power_w")
    table = write(tmp_path / "watts.csv", "gpu,dtype,m,n,k,gpu_power_w", map("{},{}".format, rows, watts))
    result = calibrate(table, folds=1)
    assert list(result.errors) == ["gemm_power"] and result.errors["gemm_power"]["gpu_power_w"].p90 < 0.05
    assert result.calibration.constants["energy"]["hopper"]["idle_w_per_sm"] == pytest.approx(0.8, rel=0.15)
    assert result.calibration.constants["gemm.bf16"] == shipped.constants["gemm.bf16"]
    assert estimate(system="h100", calibration=result.calibration).gpu_power_w < estimate(system="h100").gpu_power_w


def test_a_run_with_watts_and_without_is_timed_once(tmp_path):
    runs = [f"h100,vllm,llama-3.1-8b,1,128,128,{users},{5 + users / 10}" for users in (1, 8, 64)]
    write(tmp_path / "times.csv", f"{RUNS},tpot_ms", runs[:2])
    write(tmp_path / "a_watts.csv", f"{RUNS},tpot_ms,gpu_power_w", [f"{run},400" for run in runs])
    write(tmp_path / "trace.csv", "time_s,gpu_power_w", ["0,70", "0.1,75"])
    result = calibrate(tmp_path, folds=1)
    assert result.errors["serving_aggregated"]["tpot_ms"].rows == 3
    assert result.errors["serving_aggregated_power"]["gpu_power_w"].rows == 3
    assert set(result.errors_by_file[str(tmp_path / "a_watts.csv")]) == {"tpot_ms", "gpu_power_w"}
    for words in ("2 rows with watts repeat", "trace.csv is a trace of power"):
        assert any(words in note for note in result.notes)


def test_a_run_that_records_its_batch_draws_what_that_load_does(tmp_path):
    table = write(tmp_path / "in.csv", "gpu,engine,model,tp,mean_batch,mean_osl", ["h100,vllm,llama-3.1-8b,1,15.9,300"])
    result = predict(table, output=tmp_path / "out.csv")
    wanted = estimate(model="llama-3.1-8b", system="h100", engine="vllm", tp=1, isl=512, osl=300, concurrency=16)
    assert column(tmp_path / "out.csv", "predicted_gpu_power_w") == pytest.approx([wanted.gpu_power_w], rel=1e-5)
    assert any("prompts of 512" in note for note in result.notes)


def test_a_stored_calibration_without_energies_takes_the_shipped_ones(tmp_path):
    stored = shipped_calibration().model_dump()
    del stored["constants"]["energy"]
    (tmp_path / "old.json").write_text(json.dumps(stored))
    assert estimate(calibration=tmp_path / "old.json").gpu_power_w == estimate().gpu_power_w


def test_the_measured_runs_are_answered_within_the_target(shared):
    models = [shared / "models", shared / "more_models"]
    blind = predict(shared / "measured/blind/power.csv", models=models)
    assert blind.answered == blind.rows
    in_sample = predict(shared / "measured/power/serving.csv", models=models).errors["gpu_power_w"]
    stored = shipped_calibration().tables["serving_aggregated_power"]
    assert stored.cross_validated
    for errors in (in_sample, stored.errors["gpu_power_w"]):
        assert errors.rows == 976 and errors.median < 0.11 and errors.p90 < 0.30


@pytest.mark.parametrize("watts", [0.6, 4800])
def test_watts_in_another_unit_or_of_a_whole_server_are_refused(cli, tmp_path, watts):
    table = write(tmp_path / "in.csv", "gpu,dtype,m,n,k,gpu_power_w", [f"h100,bf16,64,64,64,{watts}"])
    cli("calibrate", table).assert_refused("line 2", "watts of one GPU")


def test_a_column_of_caps_is_said_to_have_no_effect(tmp_path):
    table = write(tmp_path / "in.csv", f"{RUNS},power_cap_w", ["h100,vllm,llama-3.1-8b,1,128,128,1,350"])
    assert any("power_cap_w has no effect" in note for note in predict(table).notes)
