"""Faults that only a long run or a long stall shows, simulations that get stuck, and a design's own checks."""

import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from bit2rack import CheckFailed, InputError, characterize, verify
from bit2rack.common.presets import Design
from bit2rack.tb.catalog import BENCHES
from bit2rack.tb.env.bench import Stimulus
from bit2rack.tb.env.endurance import RUN_BEATS, RUN_RESULTS, lengthened
from bit2rack.tb.regression.triage import normalised
from bit2rack.tb.sim.bulk import run_bulk
from bit2rack.tb.sim.heartbeat import TIMEOUT_S
from bit2rack.tb.user_rtl.design import UserRtl

# A decompressor of four bytes with one register. Each fault goes into a file that it includes.
DESIGN = """module mine(
  input clk, input rst, input s_axis_tvalid, output s_axis_tready, input [23:0] s_axis_tdata, input s_axis_tlast,
  output reg m_axis_tvalid, input m_axis_tready, output reg [39:0] m_axis_tdata, output reg m_axis_tlast);
  wire [1:0] low = s_axis_tdata[17:16], high = s_axis_tdata[19:18];
  wire [31:0] dense = s_axis_tdata[7:0] << 8 * low | s_axis_tdata[15:8] << 8 * high;
  wire take = s_axis_tvalid && s_axis_tready;
  integer beats = 0, blocked = 0, starved = 0;
  assign s_axis_tready = m_axis_tready || !m_axis_tvalid;
  always @(posedge clk) begin
    if (s_axis_tready) begin
      {m_axis_tvalid, m_axis_tlast} <= {s_axis_tvalid, s_axis_tlast};
      m_axis_tdata <= low < high ? {8'd0, dense} : {8'd1, 32'd0};
    end
    beats <= beats + take;
    blocked <= s_axis_tvalid && !s_axis_tready ? blocked + 1 : 0;
    starved <= s_axis_tvalid ? 0 : starved + 1;
    `include "fault.svh"
    if (rst) {m_axis_tvalid, beats, blocked, starved} <= 0;
  end
endmodule
"""
TINY = ["sparse_decompressor.lanes=4", "sparse_decompressor.format=e4m3"]
PLACE = "my rtl/fault.svh:2"
# The directed test has 16 beats, so a fault at the 20th is first met by the test after it.
TWO_TESTS = "directed,random_idle_none_stall_none"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mine(fault="", outside=""):
    Path("my rtl").mkdir(exist_ok=True)
    Path("my rtl/top.sv").write_text(DESIGN.replace("endmodule", f"{outside}\nendmodule"))
    Path("my rtl/fault.svh").write_text(f"\n{fault}\n")
    return {"rtl": "my rtl/top.sv", "top": "mine", "overrides": TINY}


def run_of(design, sim, **options):
    (run,) = verify("sparse_decompressor", sim=sim, **design, **options).runs
    return run


def on_both(*cases, always_on_verilator=1):
    """Each case costs Verilator a build, so `make test` gives it only the first ones."""
    return [
        pytest.param(sim, *case, marks=[pytest.mark.signoff] * (sim == "verilator" and n >= always_on_verilator))
        for n, case in enumerate(cases)
        for sim in ("icarus", "verilator")
    ]


def test_a_late_fault_fails_with_no_option_and_only_the_first_seed_endures():
    result = verify("sparse_decompressor", seeds=2, **mine("if (take && beats == 4096) m_axis_tlast <= !s_axis_tlast;"))
    failed = [run for run in result.runs if not run.passed]
    assert [(run.sim, run.seed) for run in failed] == [("verilator", 1)]
    assert failed[0].failure.startswith("endurance_run: ") and "result 4096 on m_axis differs" in failed[0].failure
    assert "--test endurance_run" in failed[0].rerun


def test_icarus_alone_gives_a_users_design_the_endurance_tests():
    run = run_of(mine(), "icarus")
    assert (run.failure, run.tests) == (None, 16)
    assert run.compared > RUN_BEATS and run.endurance_cycles > RUN_BEATS + 2000


def test_a_run_without_them_says_so():
    lines = []
    verify("sparse_decompressor", tests_per_seed=1, sim="icarus", progress=lines.append)
    assert "the endurance tests were left out" in lines[-1]


@pytest.mark.parametrize(
    ("fault", "test", "message"),
    [
        ("if (blocked == 1024) m_axis_tvalid <= 0;", "endurance_output_stall", "m_axis_tvalid fell before"),
        ("if (take && starved > 1024) m_axis_tvalid <= 0;", "endurance_input_stall", "differs"),
        ("if (take && beats == 9) m_axis_tdata[39] <= 1;", "directed", "padding m_axis_tdata[39:33] is 0x40"),
        ("if (take && beats == 9) m_axis_tdata[33] <= 1'bx;", "directed", "m_axis_tdata is X at bit 33"),
        ("if (take && s_axis_tdata[23]) m_axis_tlast <= !s_axis_tlast;", "directed", "differs: last"),
    ],
)
def test_a_time_out_and_a_misuse_of_padding_are_caught(fault, test, message):
    failure = run_of(mine(fault), "icarus", test="directed,endurance*stall").failure
    assert failure.startswith(f"{test}: ") and message in failure


@pytest.mark.parametrize(
    ("sim", "check", "message"),
    on_both(
        ('assert (beats != 20) else $error("my check %0d", beats);', f"an error at {PLACE}: my check 20"),
        ('if (beats == 20) $fatal(1, "it is over");', f"an error at {PLACE}: it is over"),
        ('if (beats == 20) $error("two\\nlines");', f"an error at {PLACE}: two lines"),
        ('if (beats == 20) $error("\\n  got 1\\n  want 2");', f"an error at {PLACE}: got 1 want 2"),
        ('if (beats == 20) begin $write("x"); $finish; end', "fault.svh:2"),
        ("if (beats == 20) $error;", f"an error at {PLACE}: "),
        ("assert (beats != 20);", f"an error at {PLACE}: "),
        ("if (beats == 20) $finish;", f"$finish at {PLACE}"),
        ("if (beats == 20) $stop;", f"$stop at {PLACE}"),
    ),
)
def test_a_designs_own_message_comes_with_its_place_and_its_test(sim, check, message):
    run = run_of(mine(check), sim, test=f"{TWO_TESTS},reset*")
    assert not run.passed
    assert run.failure.startswith("random_idle_none_stall_none: ") and message in run.failure.splitlines()[0]
    assert "--test random_idle_none_stall_none" in run.rerun


@pytest.mark.parametrize(
    ("sim", "outside"),
    on_both(('initial $fatal(1, "mine");',), ('final $error("mine");',), always_on_verilator=0),
)
def test_so_does_one_from_before_or_after_the_tests(sim, outside):
    assert "top.sv:20: mine" in run_of(mine(outside=outside), sim, test="directed").failure.splitlines()[0]


@pytest.mark.parametrize("sim", ["icarus", "verilator"])
@pytest.mark.parametrize("task", ['$error("too narrow")', '$fatal(1, "too narrow")'])
def test_a_check_during_elaboration_stops_the_build_with_its_message(sim, task):
    with pytest.raises(InputError, match=r"top\.sv:20.*too narrow"):
        run_of(mine(outside=f"if (1) begin : g {task}; end"), sim, test="directed,")


def test_a_cause_keeps_the_line_of_a_check():
    assert normalised("directed: an error at top.sv:20: got 7") == "an error at top.sv:20: got N"


def test_a_warning_fails_nothing():
    assert run_of(mine('if (beats == 2) $warning("FATAL errors are masked");'), "icarus", test="directed").passed


def test_characterize_shows_the_message_too():
    with pytest.raises(CheckFailed, match=f"{PLACE}: mine"):
        characterize("sparse_decompressor", **mine('if (beats == 2) $error("mine");'))


@pytest.mark.parametrize(
    ("sim", "fault", "outside"),
    on_both(
        ("while (beats == 20) $fflush;", ""),
        ("", "reg flip = 0; always @(flip or beats) if (beats == 20) flip <= !flip;"),
        ('while (beats == 20) $display("again");', ""),
        always_on_verilator=2,
    ),
)
def test_a_loop_of_zero_delay_fails_in_its_test(sim, fault, outside):
    run = run_of(mine(fault, outside), sim, test=TWO_TESTS, timeout=3, junit="j.xml")
    assert run.failure.startswith("random_idle_none_stall_none: ") and "stopped advancing" in run.failure
    assert "--timeout" in shlex.split(run.rerun)
    root = ElementTree.parse("j.xml").getroot()
    assert [(each.get("failures"), each.get("errors")) for each in (root, root[0])] == [("0", "1")] * 2
    assert "stopped advancing" in root.find(".//error").get("message")


@pytest.mark.signoff
@pytest.mark.parametrize("sim", ["icarus", "verilator"])
def test_a_loop_before_the_first_clock_edge_fails_by_default(sim):
    failure = run_of(mine(outside="initial while (beats == 0) $fflush;"), sim).failure
    assert f"stopped advancing, and was ended after {TIMEOUT_S:g} s" in failure


@pytest.mark.parametrize(
    ("sim", "fault", "message"),
    on_both(
        ("if (take) m_axis_tdata[39] <= 1;", r"padding m_axis_tdata\[39:33\]"),
        ('if (take) $error("mine");', f"{PLACE}: mine"),
        always_on_verilator=0,
    ),
)
def test_bulk_vectors_are_checked_alike(sim, fault, message):
    options = mine(fault)
    design = UserRtl.of(
        {"rtl": options["rtl"], "top": "mine"}, Design.of("rubin", TINY), [BENCHES["sparse_decompressor"]], [sim]
    )
    beats = {"values": np.ones((3, 2), int), "metadata": np.full((3, 1), 4), "last": np.ones(3, int)}
    with pytest.raises(CheckFailed, match=message):
        run_bulk(design.verilog, {"i": [beats]}, {"o": 3}, simulator=sim)


@pytest.mark.parametrize("size_of", [lambda asked: asked, lambda asked: asked // 7 + 1, lambda _: 3])
def test_a_stimulus_gets_long_enough_however_a_bench_takes_its_length(size_of):
    def draw(transactions):
        return Stimulus({"i": [{}] * 4 * size_of(transactions)}, size_of(transactions))

    stimulus = lengthened(draw, 1, RUN_BEATS, RUN_RESULTS)
    assert RUN_RESULTS <= stimulus.results < 2 * RUN_RESULTS and len(stimulus.beats["i"]) >= RUN_BEATS


@pytest.mark.signoff
def test_each_of_several_outputs_gets_its_share_of_a_long_run():
    (run,) = verify("counted_write", sim="verilator", test="endurance_run").runs
    assert run.passed and run.compared >= 4 * RUN_BEATS
