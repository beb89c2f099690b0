"""`explore`. The presets ship their netlists' figures, so the quick tests vary what needs no new netlist."""

import csv
import json

import pytest

from bit2rack import explore, sweep
from bit2rack.cli.explore import api, measure
from bit2rack.common.asic_figures import shipped_asic
from bit2rack.common.blocks_file import BlocksFile
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.hardware.equal_area import rebuilt_chip

LOAD = {"model": "llama-3.1-8b", "gpus": 2, "isl": 2048, "osl": 128}
FLAGS = [word for name, value in LOAD.items() for word in (f"--{name}", value)]


def test_a_narrower_core_leaves_room_for_more_sms_and_is_measured_once(cli, tmp_path, monkeypatch):
    outputs = ["-o", tmp_path / "designs.csv", "--plot", tmp_path / "plot.html", "--save-designs", tmp_path / "saved"]
    arguments = ["explore", "--vary", "tensor_core.k_fp4=64,128", "--vary", "tensor_core.k_fp4=64", *FLAGS, *outputs]
    first = cli(*arguments, "--json")
    narrow, usual = first.json["points"]
    assert "swept 2 of 2" in first.err
    assert (narrow["overrides"], usual["sms"]) == ({"tensor_core.k_fp4": 64}, 224)
    assert usual["tokens_per_s_per_gpu"] == sweep(**LOAD).best.tokens_per_s_per_gpu
    assert narrow["sms"] > 224 and usual["area_mm2"] == pytest.approx(first.json["area_budget_mm2"])
    assert 0 <= usual["area_mm2"] - narrow["area_mm2"] < narrow["area_mm2"] / narrow["sms"]
    assert narrow["gpu_power_w"] <= 2300
    assert first.json["frontier"][-1] == max(first.json["points"], key=lambda each: each["tokens_per_s_per_gpu"])

    saved = {"system": tmp_path / "saved/design-1.toml", "blocks": tmp_path / "saved/design-1.json"}
    assert json.loads(saved["blocks"].read_text())["blocks"]["tensor_core"]["rates"]["fp4_macs_per_cycle"] == 4096
    assert sweep(**LOAD, **saved).best.tokens_per_joule == narrow["tokens_per_joule"]
    assert explore(vary="exp_unit.lanes=8", **LOAD, **saved).points[0].sms == narrow["sms"]
    with (tmp_path / "designs.csv").open() as file:
        rows = [(row["tensor_core.k_fp4"], int(row["sms"])) for row in csv.DictReader(file)]
    assert rows == [("64", narrow["sms"]), ("128", 224)]
    assert "tensor_core.k_fp4=64" in (tmp_path / "plot.html").read_text()

    def never(*_arguments, **_options):
        raise AssertionError("a kept result was worked out again")

    for name in ("characterize", "measure_build"):
        monkeypatch.setattr(measure, name, never)
    own = api.sweep_scenario
    monkeypatch.setattr(
        api, "sweep_scenario", lambda scenario, *rest: (never if scenario.blocks else own)(scenario, *rest)
    )
    assert cli(*arguments, "--json").json == first.json
    assert "Most tokens per joule" in cli(*arguments).out


def test_only_a_longer_period_changes_the_clock():
    parts, builds = load_system("vr-nvl72").parts, shipped_asic("rubin")
    slowest_ps = max(build.period_ps for build in builds.values())

    def clock_ghz(period_ps):
        changed = {name: build.model_copy(update={"period_ps": period_ps}) for name, build in builds.items()}
        return rebuilt_chip(parts.gpu, None, BlocksFile(blocks={}, asic=changed), parts.area).clock_ghz

    assert (clock_ghz(slowest_ps / 2), clock_ghz(2 * slowest_ps)) == pytest.approx((2.384, 2.384 / 2))


def test_a_parameter_that_costs_nothing_or_does_nothing_is_named():
    result = explore(vary="tile_scheduler.tile_launch=true,false", **LOAD)
    assert any("tile_launch changes no area that is priced" in note for note in result.notes)


def test_no_deployment_within_the_limits_is_a_failed_check(cli, tmp_path):
    outputs = ["--plot", tmp_path / "plot.html", "-o", tmp_path / "designs.csv"]
    outcome = cli("explore", "--vary", "tensor_core.k_fp4=128", *FLAGS, "--max-tpot-ms", 0.001, *outputs, "--json")
    assert (outcome.status, outcome.json["frontier"]) == (1, [])
    assert outcome.json["points"][0]["tokens_per_joule"] is None


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "name a parameter"),
        (["--vary", "tensor_core.k_fp4"], "is written BLOCK.KEY=A,B"),
        (["--vary", "tensor_core.k_fp4=64,,128"], "is written BLOCK.KEY=A,B"),
        (["--vary", "tensor_core.k_fp4=64,100"], "100"),
        (["--vary", "tensor_core.kfp4=64"], "k_fp4"),
        (["--vary", "nvfp4_mac.k=64"], "vary tensor_core.k_fp4"),
        (["--vary", "exp_unit.lanes=4", "--set", "exp_unit.lanes=2"], "both varied and fixed"),
        (["--vary", "sparse_compressor.lanes=8", "--system", "b200"], "has no sparse_compressor"),
        (["--vary", "exp_unit.lanes=4", "--gpus", 1], "does not fit"),
        (["--vary", "exp_unit.lanes=4", "-o", "same", "--plot", "same"], "a file of its own"),
    ],
)
def test_bad_input_is_refused_before_anything_is_measured(cli, arguments, cause):
    cli("explore", *arguments).assert_refused(cause)


@pytest.mark.signoff
def test_a_design_that_no_preset_has_is_mapped_and_timed():
    small, large = explore(vary=["sm.smem_kib=164,328"], overrides="exp_unit.lanes=2", **LOAD).points
    # The smaller softmax alone frees less than one SM's area.
    assert (small.sms, large.sms) == (226, 224)
    assert large.sm_area_mm2["softmax"] < 4 * shipped_asic("rubin")["softmax"].area_um2 / 1e6
