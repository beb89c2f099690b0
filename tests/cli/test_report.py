import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import plotly.graph_objects as go
import pytest
from pydantic_core import to_json

import bit2rack
from bit2rack.cli.report.content import without_folders
from bit2rack.cli.report.options import ReportOptions
from bit2rack.cli.report.sections import SECTIONS, frontier, parity, serving, summary, timings, verification
from bit2rack.cli.report.study import Study
from bit2rack.cli.report.verification_file import given_verification
from bit2rack.common.blocks_file import BlocksFile, shipped_blocks
from bit2rack.system_model.constants.calibration_file import shipped_calibration
from bit2rack.tb.coverage.results import BlockCoverage, CoverageResult, FeatureResult, Figure, TestStatus
from bit2rack.tb.mutation.results import BlockMutation, Mutant, MutateResult
from bit2rack.tb.synth.results import SynthesisSignoff, SynthResult

SMALL = {"model": "llama-3.1-8b", "isl": 512, "osl": 16}
FEW_REQUESTS = "poisson:rate=5,requests=20,isl=64,osl=8"
FILE_NAME = "<script>alert(1)<a href='x'>\"%{x}&amp;<b>"
TEXT = f"</script>{FILE_NAME}"
RUN = {
    "block": "tma", "preset": "rubin", "variant": "", "sim": "icarus", "seed": 1, "passed": True, "tests": 2,
    "compared": 1234, "cycles": 5678, "handshakes": "", "coverage": {}, "failure": None, "rerun": "", "seconds": 1.0,
}  # fmt: skip
LLAMA = {
    "model_type": "llama", "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 4,
    "num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 32000,
}  # fmt: skip


class Page(HTMLParser):
    """The tags, the figures, and the text that a reader sees in each kind of tag."""

    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.texts = source, [], {}
        self.feed(source)
        self.figures = [json.loads(given["data-figure"]) for _, given in self.tags if "data-figure" in given]
        self.text = " ".join(t for tag, texts in self.texts.items() if tag not in ("script", "style") for t in texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.setdefault(self.tags[-1][0] if self.tags else "", []).append(data)

    def assert_inert(self):
        assert [tag for tag, _ in self.tags].count("script") == 2
        links = {value for _, given in self.tags for key, value in given.items() if key.endswith(("href", "src"))}
        assert {link for link in links if not link.startswith("#")} == {"data:,"}


def study_of(**options):
    return Study(ReportOptions(**options))


def claimed_to_pass(*runs):
    return {"passed": len(runs), "failed": 0, "compared": 1234, "repeated": 0, "causes": [], "runs": runs}


def stored(folder, *runs, name="verify.json"):
    (folder / name).write_text(json.dumps(claimed_to_pass(*runs)))
    return folder / name


def signoff_folder(folder, text="plain"):
    figure = Figure(hit=1999, total=2000, excluded=3, percent=99.95, goal_percent=100, met=False)
    feature = FeatureResult("f", text, False, ["rubin"], [TestStatus("directed", "bench", "passed")], {"a.b": 0})
    block = BlockCoverage(False, ["rubin"], 2, figure, figure, figure, [feature], [], [], [text])
    mutants = BlockMutation(97, 1, 2, 90, 0.99, True, [{}], [Mutant(1, "", "inverted", "m", text, "", "")], [], [])
    build = SynthResult("tma", {}, "full", "flat", 5, 6, 0, 7, 49, "m", "a", "b", {}, None)
    results = {
        "coverage": CoverageResult(0, 1, 2, {text: block}),
        "mutate": MutateResult(97, 1, 2, True, 1, {text: mutants}),
        "synth": SynthesisSignoff({text: build}, [text]),
        "soak": claimed_to_pass(RUN, RUN | {"compared": 0}),
    }
    for name, result in results.items():
        (folder / f"{name}.json").write_bytes(to_json(result))
    return folder


def test_sign_off_shows_only_what_was_run_and_never_rounds_up(tmp_path, cli):
    cli("report", "--signoff", tmp_path, "-o", tmp_path / "page.html").assert_refused("holds none of")
    names = ("Coverage", "Mutation", "Synthesis", "Soak")
    assert [SECTIONS[name](Study()) for name in names] == [None] * 4
    sections = [SECTIONS[name](study_of(signoff=signoff_folder(tmp_path))) for name in names]
    assert [(section.title, section.tone) for section in sections] == [
        ("0 of 1 blocks meet their coverage goals", "failed"),
        ("The benches kill 97 of 98 mutants", "plain"),
        ("The deepest stage has 49 levels of gates", "failed"),
        ("1 of 2 seeded runs passed", "failed"),
    ]
    assert sections[0].tables[0].rows[0][2] == "99.9% of 2,000"


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("soak", '"passed":true', '"passed":"yes"', "soak.json: runs.0.passed: Input should be a valid boolean"),
        ("soak", '"runs":[', '"runs":[],"was":[', "soak.json has no runs"),
        ("coverage", '"hit":1999', '"hit":-1', "coverage.json: blocks.plain.bins.hit"),
        ("mutate", '"blocks":', '"blocks":{},"was":', "mutate.json has no blocks"),
        ("synth", '"luts"', '"LUTs"', "synth.json: builds.plain.luts: Field required"),
    ],
)
def test_a_damaged_sign_off_result_is_refused(tmp_path, cli, name, old, new, cause):
    path = signoff_folder(tmp_path) / f"{name}.json"
    path.write_text(path.read_text().replace(old, new))
    cli("report", "--signoff", tmp_path, "-o", tmp_path / "page.html").assert_refused(cause)


def test_reading_results_loads_none_of_the_simulation_libraries():
    program = "import sys, bit2rack.cli.report.api; print({'amaranth', 'cocotb', 'pyuvm'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


def gemm_table(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("gpu,dtype,m,n,k,latency_us\n" + "".join(f"h100,bf16,{m},1024,1024,{m}\n" for m in rows))


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    """A whole report, in which every name that a user can choose holds markup."""
    folder = tmp_path_factory.mktemp("private")
    model, system, trace = (folder / f"{FILE_NAME}.{suffix}" for suffix in ("json", "toml", "csv"))
    model.write_text(json.dumps(LLAMA))
    system.write_text(f'extends = "vr-nvl72"\n[gpu]\nname = {json.dumps(TEXT)}\n')
    trace.write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n2024-05-10 00:00:00,64,8\n2024-05-10 00:00:01,64,8\n")
    gemm_table(folder / "measured" / f"{FILE_NAME}.csv", range(1, 9))
    shipped = shipped_calibration()
    failed = RUN | {"block": TEXT, "passed": False, "failure": f"{folder}/core.v: {TEXT}"}
    return bit2rack.report(
        **SMALL | {"model": model},
        system=system,
        trace=trace,
        measured=folder / "measured",
        verification=stored(folder, RUN, failed, name=f"{FILE_NAME}.txt"),
        signoff=signoff_folder(folder, TEXT),
        calibration=shipped.model_copy(update={"tables": shipped.tables | {TEXT: shipped.tables["gemm"]}}),
        output=folder / "report.html",
    ).path


def test_names_stay_text_and_the_page_stands_alone(hostile):
    page = Page(hostile.read_text())
    page.assert_inert()
    assert page.texts["h1"][0] == f"{FILE_NAME} on {FILE_NAME}"
    assert f"core.v: {TEXT}" in page.text
    assert [given["id"] for tag, given in page.tags if tag == "section"] == [name.lower() for name in SECTIONS]
    assert any(given.get("content", "").startswith("default-src 'none'") for _, given in page.tags)
    for folder in (hostile.parent, Path(__file__).parents[2]):
        assert f"{folder}/" not in page.source
    in_charts = json.dumps(page.figures)
    assert "alert(1)" in in_charts
    assert not any(markup in in_charts for markup in ("<script", "<a ", "<b>", "%{x}"))
    for figure in page.figures:
        go.Figure(figure)  # refuses a key or a value that plotly does not know


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_browser_draws_every_chart_without_complaint(hostile, tmp_path):
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync enable-logging=stderr dump-dom" + " no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}", hostile.as_uri()]
    browser = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert [line for line in browser.stderr.splitlines() if ":CONSOLE" in line] == []
    page = Page(browser.stdout)
    page.assert_inert()
    assert sum(given.get("class") == "cartesianlayer" for _, given in page.tags) == len(page.figures) == 15
    assert TEXT in page.texts["text"]  # a bar's label, as SVG


def test_the_command_on_hopper_says_what_does_not_apply(cli, tmp_path):
    options = [word for name, value in SMALL.items() for word in (f"--{name}", value)]
    path = tmp_path / "new" / "r.html"
    outcome = cli("report", *options, "--system", "h100", "--trace", FEW_REQUESTS, "-o", path, "--json")
    assert (outcome.status, outcome.json) == (0, {"path": str(path), "unused": []})
    page, swept = Page(path.read_text()), bit2rack.sweep(**SMALL, system="h100")
    for phrase in ("is no Rubin", "Verification was not run", "h100, fp8", "vr-nvl72, nvfp4", "not affiliated"):
        assert phrase in page.text
    assert "pass" not in page.texts["td"]
    assert f"{swept.best.tokens_per_s_per_gpu:,.0f}" in page.texts["strong"]
    throughput, energy = (figure["data"][0] for figure in page.figures[:2])
    assert throughput["x"] == pytest.approx([point.tokens_per_s_per_user for point in swept.frontier], rel=1e-4)
    assert throughput["y"] == pytest.approx([point.tokens_per_s_per_gpu for point in swept.frontier], rel=1e-4)
    assert energy["y"][-1] == pytest.approx(1 / swept.best_estimate.joules_per_token, rel=1e-4)


def test_a_model_too_large_for_the_system_still_gets_a_page(tmp_path):
    path = bit2rack.report(model="hypothetical-2t-moe", system="h100", dtype="bf16", output=tmp_path / "r.html").path
    text = Page(path.read_text()).text
    for phrase in ("has no deployment on h100", "h100 is left out", "does not fit", "No requests were served"):
        assert phrase in text


def test_the_default_load_follows_the_frontier():
    study = study_of(model="llama-3.1-70b", system="h100", isl=32768, osl=16)
    section = serving.build(study)
    rate = float(section.lead.split()[3])
    assert rate == pytest.approx(0.6 * study.chosen.swept.best.tokens_per_s_per_gpu * 8 / 16, rel=0.01)
    assert section == serving.build(study)


def test_blocks_reach_only_the_chosen_system_and_a_namesake_keeps_its_rival(tmp_path):
    core = shipped_blocks("rubin").blocks["tensor_core"]
    slow = core.model_copy(update={"latency_cycles": 777, "rates": {k: v / 4 for k, v in core.rates.items()}})
    (tmp_path / "vr-nvl72.toml").write_text('extends = "vr-nvl72"')
    study = study_of(**SMALL, system=tmp_path / "vr-nvl72.toml", blocks=BlocksFile(blocks={"tensor_core": slow}))
    chart = frontier.build(study).charts[0]
    peaks = {name: max(trace["y"]) for name, trace in zip(chart.legend, chart.figure["data"], strict=True)}
    assert peaks["vr-nvl72 (your file), nvfp4"] < 0.9 * peaks["vr-nvl72, nvfp4"]
    assert len(set(chart.legend.values())) == 4
    assert "tensor_core changed" in summary.build(study).notes[0]
    assert ("tensor_core", "777") in [row[:2] for row in timings.build(study).tables[0].rows]


@pytest.mark.parametrize("change", [{}, {"passed": False}, {"compared": 0}, {"tests": 0}, {"failure": "a mismatch"}])
def test_a_pass_needs_evidence(tmp_path, change):
    study = study_of(verification=stored(tmp_path, RUN, RUN | change))
    section = verification.build(study)
    assert [row[1] for row in section.tables[0].rows] == ["pass", "FAIL" if change else "pass"]
    assert section.tone == ("failed" if change else "plain")
    assert verification.status_tile(study).value == ("1 FAILED" if change else "2 of 2")
    assert "Not run: nvfp4_mac" in section.notes[-1]


def test_a_result_of_verify_is_read_from_memory_and_from_its_json(cli, tmp_path):
    outcome = cli("verify", "nvfp4_mac", "--sim", "icarus", "--test", "directed", "--json")
    (tmp_path / "v.json").write_text(outcome.out)
    runs = given_verification(tmp_path / "v.json").runs
    assert [(run.fault, run.compared) for run in runs] == [(None, outcome.json["compared"])]
    (in_memory,) = given_verification(bit2rack.verify("nvfp4_mac", sim="icarus", test="directed")).runs
    assert runs == [replace(in_memory, seconds=runs[0].seconds)]


def test_a_large_table_is_thinned_the_same_way_each_time(tmp_path):
    gemm_table(tmp_path / "gemm.csv", range(1, 1001))
    first, second = (parity.build(study_of(measured=tmp_path)) for _ in range(2))
    assert first == second and "in-sample" in first.lead
    dots = first.charts[0].figure["data"][1]
    assert len(dots["x"]) == parity.MOST_POINTS and max(dots["x"]) > 900
    bit2rack.predict(tmp_path / "gemm.csv", output=tmp_path / "out.txt")
    predicted = [float(line.rpartition(",")[2]) for line in (tmp_path / "out.txt").read_text().splitlines()[1:]]
    assert dots["y"] == pytest.approx([predicted[int(m) - 1] for m in dots["x"]], rel=1e-4)


def test_models_are_found_beside_the_tables(tmp_path):
    for folder in ("measured", "models/our-model"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "measured/steps.csv").write_text(
        "gpu,engine,model,gemm_dtype,moe_dtype,kv_dtype,tp,attn_dp,moe_tp,moe_ep,phase,batch,new_tokens,"
        "past_kv_tokens,step_ms\nh100,trtllm,our-model,bf16,bf16,bf16,1,1,1,1,decode,4,1,128,2\n"
    )
    without_config = parity.build(study_of(measured=tmp_path / "measured"))
    assert "config.json" in without_config.lead and str(tmp_path) not in without_config.lead
    (tmp_path / "models/our-model/config.json").write_text(json.dumps(LLAMA))
    assert len(parity.build(study_of(measured=tmp_path / "measured")).charts) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model", "deepsek-r1"], "did you mean"),
        (["--system", "h100", "--dtype", "nvfp4"], "nvfp4"),
        (["--isl", 0], "isl"),
        (["--measured", "nowhere"], "nowhere is not a folder"),
        (["--measured", "."], "holds no CSV"),
        (["--models", "."], "needs measured"),
        (["--cycles-on", "verilator"], "needs measured"),
        (["--draft-tokens", 1, "--max-draft-tokens", 2], "give one of them"),
        (["--system", "h100", "--sparse-attention"], "sparse_compressor"),
        (["--system", "h100", "--without", "hbm"], "is no Rubin"),
        (["--lengths", "nowhere.csv"], "nowhere.csv"),
        (["--lengths", "report.html"], "this command's input"),
        (["--verification", "verify.json"], "runs"),
        (["--trace", "nowhere.csv", "--model", "llama-3.1-8b"], "nowhere.csv"),
        (["--trace", "report.html"], "this command's input"),
    ],
)
def test_bad_input_is_refused_and_leaves_the_old_page(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    stored(tmp_path)
    Path("report.html").write_text("the old page")
    cli("report", *arguments).assert_refused(cause)
    assert Path("report.html").read_text() == "the old page"


def test_only_absolute_folders_are_cut_from_a_message():
    assert without_folders("cannot read /home/a b/c/d.v: 3 tokens/s/GPU in org/model") == (
        "cannot read d.v: 3 tokens/s/GPU in org/model"
    )
