"""The report's sections on the SM, and the shipped measurements behind them."""

import pytest

import bit2rack
from bit2rack.cli.report.options import ReportOptions
from bit2rack.cli.report.sections import parity, sm_check, sm_timeline
from bit2rack.cli.report.sm_figures import HEAD_DIM, KEYS, QUERIES, shipped_sm_figures
from bit2rack.cli.report.sm_measurement import compare_cycles, measure_timeline
from bit2rack.cli.report.study import Study
from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.common.presets import PRESETS
from bit2rack.tb.numerics.sm_settings import BLOCKS

RUNS = [(preset, False) for preset in PRESETS] + [("rubin", True)]
GEMMS = (
    "gpu,dtype,tile_m,tile_n,tile_k,stages,cycles_per_k_tile\nb200,bf16,128,256,64,4,500\nb200,bf16,64,64,64,2,400\n"
)


def study_of(**options):
    return Study(ReportOptions(model="llama-3.1-8b", gpus=1, mode="aggregated", **options))


@pytest.mark.signoff
@pytest.mark.parametrize(("preset", "sparse"), RUNS)
def test_the_shipped_timelines_are_what_the_rtl_does(preset, sparse):
    assert measure_timeline(preset, sparse=sparse) == shipped_sm_figures().timeline(preset, sparse=sparse)


@pytest.mark.signoff
def test_the_shipped_errors_are_the_rtls_against_a_b200(shared):
    tables = (shared / "measured/cycles" / name for name in ("mma.csv", "one_sm_gemm.csv"))
    errors = {each.name: each.errors for table in tables for each in compare_cycles(table, "verilator")[0]}
    assert errors == shipped_sm_figures().b200_errors


@pytest.mark.signoff
def test_the_rtl_is_plotted_when_it_is_asked_for(tmp_path):
    (tmp_path / "ours.csv").write_text(GEMMS)
    (chart,) = sm_check.build(study_of(measured=tmp_path, cycles_on="verilator")).charts
    of_rtl = bit2rack.cycles(tmp_path / "ours.csv").predicted["cycles_per_k_tile"]
    assert chart.title.endswith("RTL") and chart.figure["data"][1]["y"] == pytest.approx(of_rtl, rel=1e-4)


@pytest.mark.parametrize(("preset", "sparse"), RUNS)
def test_a_shipped_timeline_does_the_kernels_products_at_the_blocks_rate(preset, sparse):
    run = shipped_sm_figures().timeline(preset, sparse=sparse)
    assert {sum(each.cycles for each in stretches) for stretches in run.engines.values()} == {run.cycles}
    # A dot product takes 16 of K, and 2:4 halves the second of the two products.
    dot_products = (1.5 if sparse else 2) * QUERIES * KEYS * HEAD_DIM / 16
    busy = sum(each.cycles for each in run.engines["matrix"] if each.state == "busy")
    assert busy == dot_products / shipped_blocks(preset).blocks["sm"].rates["dot_products_per_cycle"]


def test_the_timeline_is_of_the_systems_preset_and_draws_every_stretch():
    section, run = sm_timeline.build(study_of(system="h100")), shipped_sm_figures().timeline("hopper")
    assert [chart.title.partition(":")[0] for chart in section.charts] == ["hopper", "rubin"]
    (trace,) = section.charts[0].figure["data"]
    drawn = [
        (start, cycles)
        for lane, start, cycles in zip(trace["y"], trace["base"], trace["x"], strict=True)
        if lane == "store"
    ]
    stores = run.engines["store"]
    assert [cycles for _, cycles in drawn] == [each.cycles for each in stores if each.state != "idle"]
    assert drawn[-1][0] == sum(
        each.cycles for each in stores[: max(n for n, each in enumerate(stores) if each.state != "idle")]
    )


def test_the_page_says_when_the_sm_is_not_the_users():
    assert set(sm_timeline.SM_BLOCKS) == set(BLOCKS)
    assert "is not the SM" not in sm_timeline.build(study_of(without=["counted_writes"])).notes[0]
    assert "whose exp_unit, softmax changed" in sm_timeline.build(study_of(without=["exp_rate"])).notes[0]
    assert "rubin preset, which these tables do not check" in sm_check.build(study_of()).notes[1]
    assert "do not check" not in " ".join(sm_check.build(study_of(system="b200")).notes)


@pytest.mark.parametrize("inside", [".", "cycles"])
def test_tables_of_cycles_are_plotted_and_their_neighbours_named(tmp_path, inside):
    folder = tmp_path / inside
    folder.mkdir(exist_ok=True)
    (folder / "ours.csv").write_text(f"{GEMMS}b200,bf16,128,256,64,99,500\n")
    (folder / "other.csv").write_text("n,ss_cycles\n8,18\n")
    study = study_of(measured=tmp_path)
    section, of_racks = sm_check.build(study), parity.build(study)
    (chart,), predicted = section.charts, bit2rack.cycles(folder / "ours.csv", on="model").predicted
    dots = chart.figure["data"][1]
    assert dots["x"] == [500, 400] and dots["y"] == pytest.approx(predicted["cycles_per_k_tile"][:2], rel=1e-4)
    assert chart.title.endswith("formula") and "1 of 3 rows have no prediction" in " ".join(section.notes)
    said = of_racks.lead if of_racks else section.notes[-1]
    assert "other.csv" in said and str(tmp_path) not in said


def test_a_table_of_cycles_that_lacks_a_column_is_refused(tmp_path):
    (tmp_path / "ours.csv").write_text("gpu,dtype,tile_m,tile_n,tile_k,cycles_per_k_tile\nb200,bf16,128,256,64,500\n")
    with pytest.raises(bit2rack.InputError, match="has no stages"):
        sm_check.build(study_of(measured=tmp_path))
