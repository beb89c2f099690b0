"""The report follows the options of `sweep`, and its numbers are those of the commands."""

import html
import re
import shlex
from inspect import signature

import pytest

import bit2rack
from bit2rack.cli.report.options import ReportOptions
from bit2rack.cli.report.sections import frontier, mechanisms, serving, summary, timings
from bit2rack.cli.report.study import Study
from bit2rack.system_model.commands.sweep import estimate_options

# Few GPUs and long requests keep the sweeps and the serving runs short.
SMALL = {"model": "llama-3.1-70b", "isl": 32768, "osl": 64, "gpus": 4}
TRACE = "poisson:rate=5,requests=20,isl=64,osl=8"


def study_of(**options):
    return Study(ReportOptions(**SMALL | options))


def bars_of(chart):
    (trace,) = chart.figure["data"]
    return dict(zip(trace["y"], trace["x"], strict=True))


def test_every_option_of_sweep_is_the_reports_with_the_same_default():
    of_sweep, of_report = (dict(signature(each).parameters) for each in (bit2rack.sweep, bit2rack.report))
    del of_sweep["output"]
    assert {name: of_report.get(name) for name in of_sweep} == of_sweep


def test_the_page_states_the_scenario_and_what_each_part_cannot_follow(tmp_path):
    options = {"engine": "vllm", "sparse_attention": True, "launch": "tile", "power_cap_w": 1800, "acceptance": 0.5}
    options |= SMALL | {"max_ttft_ms": 5000, "without": ["hbm"]}
    source = html.unescape(bit2rack.report(**options, output=tmp_path / "r.html").path.read_text())
    header, *sections = source.partition("</main>")[0].split('<section id="')
    text = {each.partition('"')[0]: each for each in sections}
    assert "served by vllm on 4 GPUs, with a TTFT of at most 5,000 ms" in header
    for flags in ("--sparse-attention", "--launch tile", "--power-cap-w 1800", "--without hbm", "vr-nvl72 (changed)"):
        assert flags in header
    assert f"<strong>{bit2rack.sweep(**options).best.tokens_per_s_per_gpu:#.3g}</strong>" in text["summary"]
    assert "acceptance has no effect" in text["summary"]
    for phrase in ("runs without --sparse-attention", "runs without --launch", "power_cap_w has no effect on GB200"):
        assert phrase in text["frontier"]
    assert all(f"Every point of {name}<" in text["frontier"] for name in ("gb200-nvl72", "vr-nvl72"))
    assert "left out: HBM bandwidth" in text["mechanisms"]
    assert "5,000 ms to the first token and 50 ms" in text["serving"]
    assert "rubin (2:4)" in text["timeline"]
    unread = {name: re.findall("no effect on this section: (.*)", each) for name, each in text.items()}
    assert "--engine" in unread["timeline"][0] and "--sparse-attention" not in unread["timeline"][0]
    assert "--sparse-attention" in unread["blocks"][0] and "--without" not in unread["blocks"][0]
    assert unread["serving"] == []


def test_the_best_deployment_within_the_limits_is_ablated_and_served(cli):
    limits = {"mode": "disaggregated", "max_tpot_ms": 6}
    study, best = study_of(**limits), bit2rack.sweep(**SMALL, **limits).best
    assert best != bit2rack.sweep(**SMALL, mode="disaggregated").best
    result = bit2rack.ablate(model=SMALL["model"], isl=SMALL["isl"], osl=SMALL["osl"], **estimate_options(best))
    section = mechanisms.build(study)
    lost = sorted((100 - 100 / each.throughput_ratio for each in result.mechanisms), reverse=True)
    assert list(bars_of(section.charts[0]).values()) == pytest.approx(lost, rel=1e-4)
    assert frontier.deployment_text(best) in section.lead
    notes = {row[0]: row[-1] for row in section.tables[0].rows}
    assert "over the TPOT limit" in notes["HBM bandwidth"] and "over the" not in notes["TMA override"]

    section = serving.build(study)
    assert f"on {best.prefill_workers} x {best.prefill_layout} feeding {best.workers} x {best.layout}." in section.lead
    (command,) = (note.partition("This run is bit2rack ")[2] for note in section.notes if "This run is" in note)
    again = cli(*shlex.split(command), "--json").json
    assert float(section.tiles[1].value) == pytest.approx(again["tpot_ms"]["p50"], rel=5e-3)
    assert again["goodput"]["max_tpot_ms"] == 6


@pytest.mark.signoff
def test_a_new_search_gives_the_ratios_of_ablate():
    small = SMALL | {"gpus": 2, "mode": "aggregated"}
    section, result = mechanisms.build(study_of(**small, search=True)), bit2rack.ablate(**small, search=True)
    lost = sorted((100 - 100 / each.best_throughput_ratio for each in result.mechanisms), reverse=True)
    assert list(bars_of(section.charts[1]).values()) == pytest.approx(lost, rel=1e-4)
    assert f"{1 - 1 / result.together.best_throughput_ratio:.0%} after a new search" in section.lead


def test_limits_that_nothing_meets_leave_sections_that_say_so():
    study = study_of(max_tpot_ms=0.01)
    study.check()
    for module in (summary, frontier, mechanisms, serving):
        assert module.build(study).lead == "Why: no deployment meets the latency limits."


def test_the_lengths_of_a_file_are_served_and_its_folder_is_not_named(tmp_path):
    path = tmp_path / "ours.csv"
    path.write_text("arrival_s,input_tokens,output_tokens\n0,30000,20\n0,50000,40\n0,9,0\n")
    study = Study(ReportOptions(model=SMALL["model"], gpus=2, lengths=path, max_length=40001))
    assert "2 requests in ours.csv" in " ".join(summary.build(study).notes)
    section = serving.build(study)
    assert "drawn from ours.csv" in " ".join(section.notes) and str(tmp_path) not in " ".join(section.notes)
    assert re.search(r" (\d+) of \1 requests complete", section.lead)


@pytest.mark.signoff
def test_a_rack_with_prefill_gpus_is_served_on_a_deployment_that_the_simulator_can_run():
    study = study_of(system="vr-nvl144-cpx")
    assert study.chosen.swept.best.prefill_on == "both"
    section = serving.build(study)
    assert "of this deployment's throughput" in section.lead
    assert any("best deployment that does not" in note for note in section.notes)


def test_a_tail_reaches_the_generator():
    notes = " ".join(serving.build(study_of(gpus=2, isl_cv=0.3, max_length=50000)).notes)
    assert "isl=32768,osl=64,isl_cv=0.3,max_length=50000" in notes


@pytest.mark.parametrize(("mode", "is_split"), [("aggregated", False), ("disaggregated", True)])
def test_a_users_trace_follows_the_mode_and_names_the_lengths_that_it_ignores(mode, is_split):
    section = serving.build(study_of(trace=TRACE, mode=mode, gpus=2))
    assert ("feeding" in section.lead) == is_split
    assert "These options have no effect on this section: --isl, --osl." in section.notes


def test_the_table_of_blocks_marks_what_is_not_measured():
    rows = timings.build(study_of(without=["tma_override"], assume=["exp_unit.latency_cycles=99"])).tables[0].rows
    by_block = {row[0]: row for row in rows}
    assert (by_block["exp_unit"][1], by_block["exp_unit"][-1]) == ("99", "assumed: latency_cycles")
    assert by_block["tma"][-1].startswith("Blackwell's")
