import pytest

from bit2rack.common.errors import InputError
from bit2rack.system_model.commands.system import system
from bit2rack.system_model.constants.calibration_file import CalibrationFile
from bit2rack.system_model.hardware.catalog import system_names

EXTENDS = 'extends = "vr-nvl72"\n'


def test_every_documented_system_is_shipped():
    racks = {"vr-nvl72", "vr-nvl72-revised", "vr-nvl144-cpx", "gb300-nvl72", "gb200-nvl72"}
    assert set(system_names()) == racks | {"b300", "b200", "h200", "h100"}


@pytest.mark.parametrize("name", system_names())
def test_every_figure_has_a_source_and_a_date(name):
    figures = system(name).figures
    assert "gpu.clock_ghz" in figures
    assert all(figure.date and " " in figure.source for figure in figures.values())


@pytest.mark.parametrize(
    ("name", "key", "percent"),
    [
        ("vr-nvl72", "gpu_dense_nvfp4_pflops", 0),
        ("vr-nvl72", "dense_fp8_pflops", 0),
        ("vr-nvl72", "dense_bf16_pflops", 9),
        ("vr-nvl72", "sparse_nvfp4_pflops", 5),
        ("vr-nvl72", "fp64_pflops", -1),
        ("vr-nvl72", "nvlink_tb_per_s", 0),
        ("vr-nvl72", "c2c_tb_per_s", 0),
        ("vr-nvl72", "network_tb_per_s", 0),
        ("vr-nvl72-revised", "gpu_dense_fp8_pflops", 0),
        ("vr-nvl72-revised", "nvlink_tb_per_s", -17),
        ("vr-nvl144-cpx", "prefill_gpu_sparse_nvfp4_pflops", 0),
        ("vr-nvl144-cpx", "fast_memory_tb", -7),
        ("vr-nvl144-cpx", "memory_tb_per_s", 10),
        ("gb300-nvl72", "gpu_dense_bf16_pflops", 0),
        ("gb200-nvl72", "gpu_dense_nvfp4_pflops", 3),
        ("b200", "gpu_dense_fp8_pflops", 6),
        ("h100", "gpu_dense_bf16_pflops", 0),
    ],
)
def test_residuals_against_the_datasheets(name, key, percent):
    assert 100 * system(name).checks[key].residual == pytest.approx(percent, abs=0.5)


@pytest.mark.parametrize("name", ["vr-nvl72", "vr-nvl72-revised"])
def test_every_published_total_of_the_rack_is_checked(name):
    totals = {check.published for key, check in system(name).checks.items() if not key.startswith("gpu_")}
    assert totals == {3600, 1260, 288, 2.4, 20.7, 1580, 260, 65, 28.8, 3168, 54}


def test_transfers_follow_the_calibration_and_say_whose_it_is():
    assert any("inherits blackwell's" in note for note in system().notes)
    slow = CalibrationFile(constants={"fused_allreduce": {"rubin": {"launch_us": 9.0}}})
    assert system(calibration=slow).transfers["all-reduce of 4"].small_us > 9
    assert system().transfers["all-reduce of 4"].small_us < 5
    with pytest.raises(InputError, match="launch_us must be"):
        system(calibration=CalibrationFile(constants={"fused_allreduce": {"rubin": {"launch_us": 1e6}}}))


def test_hopper_has_no_nvfp4():
    summary = system("h200")
    assert summary.dense_pflops_per_gpu["nvfp4"] is None
    assert "dense_nvfp4_pflops" not in summary.totals


def test_a_file_overrides_only_what_it_names(system_file):
    system_file(EXTENDS + "[gpu]\nmemory_tb_per_s = 30", "parent.toml")
    sms = '{ value = 112, status = "observed", source = "my lab", date = 2026-11-02 }'
    summary = system(system_file(f'extends = "parent.toml"\n[gpu]\nsms = {sms}'))
    base = system("vr-nvl72")
    assert summary.totals["memory_tb_per_s"] == 72 * 30
    assert summary.totals["dense_fp8_pflops"] == pytest.approx(base.totals["dense_fp8_pflops"] / 2)
    assert summary.figures["gpu.memory_tb_per_s"].status == "assumed"
    assert summary.figures["gpu.sms"].date == "2026-11-02"
    assert summary.figures["gpu.memory_gb"] == base.figures["gpu.memory_gb"]
    assert not summary.checks


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (EXTENDS + "[gpu]\nmemory_tb_per_sec = 30", "did you mean 'memory_tb_per_s'"),
        (EXTENDS + "[gpus]\nsms = 1", "did you mean 'gpu'"),
        ('extend = "h100"', "did you mean 'extends'"),
        ('extends = "vr-nvl27"', "did you mean 'vr-nvl72'"),
        (EXTENDS + '[gpu]\npreset = "ruben"', "did you mean 'rubin'"),
        (EXTENDS + "[published]\nmemory_tbs = 1", "did you mean 'memory_tb'"),
        (EXTENDS + "[gpu]\nsms = { valeu = 3 }", "did you mean 'value'"),
        (EXTENDS + "[gpu]\nsms = 0", "gpu.sms"),
        (EXTENDS + "[gpu]\nsms = true", "gpu.sms"),
        (EXTENDS + "[gpu]\nclock_ghz = nan", "gpu.clock_ghz"),
        (EXTENDS + "[rack]\nprefill_gpus = 4", "must be given together"),
        (EXTENDS + "[cluster]\nsuperpod_gpus = 4", "must hold"),
        (EXTENDS + "gpu = 3", "must be a table"),
        (EXTENDS + "version = 2", "version 2"),
        ('extends = "mine.toml"', "extends itself"),
        ("extends = 3", "must be text"),
        ("[gpu", "not valid TOML"),
        ("", "gpu: Field required"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(system_file, text, cause):
    with pytest.raises(InputError, match=cause):
        system(system_file(text))
