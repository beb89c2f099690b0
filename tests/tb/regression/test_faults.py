"""The bench must fail on a faulty design. Each fault is a wrapper around the real cell."""

import shlex
from xml.etree import ElementTree

import pytest

from bit2rack import generate
from bit2rack.tb.env.ledger import Ledger
from bit2rack.tb.env.verdict import verdict
from bit2rack.tb.sim.cocotb_run import CocotbOutcome

SMALL = ["--set", "nvfp4_mac.k=64", "--set", "nvfp4_mac.scale=ue8m0"]
WRAPPER = """
module faulty(input clk, input rst, input s_axis_tvalid, output s_axis_tready, input [575:0] s_axis_tdata,
              output m_axis_tvalid, input m_axis_tready, output [31:0] m_axis_tdata);
  wire in_ready, valid;
  wire [31:0] d;
  reg [15:0] count;
  reg started = 0;
  wire fifth = count == 5;
  always @(posedge clk) begin
    count <= rst ? 0 : count + (valid && ({ready}));
    started <= 1;
  end
  bit2rack_nvfp4_mac good(.clk(clk), .rst({rst}), .s_axis_tvalid({in_valid}), .s_axis_tready(in_ready),
    .s_axis_tdata(s_axis_tdata), .m_axis_tvalid(valid), .m_axis_tready({ready}), .m_axis_tdata(d));
  assign s_axis_tready = {in_ready};
  assign m_axis_tvalid = {valid};
  assign m_axis_tdata = {data};
  {extra}
endmodule
"""
HEALTHY = {
    "rst": "rst", "in_valid": "s_axis_tvalid", "in_ready": "in_ready", "ready": "m_axis_tready",
    "valid": "valid", "data": "d", "extra": "",
}  # fmt: skip
FAULTS = {
    "corrupted": ({"data": "d ^ fifth"}, "directed", "result 5 on m_axis differs: d is"),
    "dropped": ({"valid": "valid && !fifth"}, "directed", "result 5 on m_axis differs"),
    "dropped_tail": ({"valid": "valid && count < 5"}, "directed", "results never came"),
    "x": ({"data": "fifth ? {d[31:4], 1'bx, d[2:0]} : d"}, "directed", "m_axis_tdata is X at bit 3"),
    "hang": ({"in_valid": "1'b0", "in_ready": "1'b0"}, "directed", "the design takes no more input"),
    "no_test": ({"extra": "initial $finish;"}, "directed", "directed: "),
    "invented": ({"in_valid": "1'b1"}, "random_idle_bursts_stall_none", "on m_axis"),
    "withdrawn": ({"valid": "valid && m_axis_tready"}, "random_ready_after_valid", "time-out"),
    "unstable": ({"data": "m_axis_tready ? d : ~d"}, "random_idle_none_stall_random", "changed before"),
    "no_reset": ({"rst": "!started"}, "reset_in_mid_stream", "reset_in_mid_stream: cycle"),
    "logged": ({"extra": 'always @(posedge clk) if (fifth) $error("mine");'}, "directed", "my design.sv:18: mine"),
}


@pytest.fixture
def verify_with(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (good,) = generate("nvfp4_mac", tmp_path, overrides=SMALL[1::2]).files

    def run(changes, test, *more):
        (tmp_path / "my design.sv").write_text(WRAPPER.format(**HEALTHY | changes))
        rtl = ["--rtl", good, "--rtl", "my design.sv", "--top", "faulty"]
        return cli("verify", "nvfp4_mac", "--sim", "icarus", "--test", test, *SMALL, *rtl, "--json", *more)

    return run


def test_the_wrapper_alone_passes(verify_with):
    outcome = verify_with({}, ",".join({test for _, test, _ in FAULTS.values()}))
    assert (outcome.status, outcome.json["failed"]) == (0, 0)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_exits_with_1_and_is_named(verify_with, fault):
    changes, test, message = FAULTS[fault]
    outcome = verify_with(changes, test)
    assert (outcome.status, outcome.json["passed"], outcome.json["failed"]) == (1, 0, 1)
    assert message in outcome.json["runs"][0]["failure"]


@pytest.mark.parametrize("command", ["verify", "mutate"])
@pytest.mark.parametrize(
    ("globs", "cause"), [("nothing*", "'nothing*'"), ("reset*,directd", "'directed'?"), ("", "''")]
)
def test_a_filter_that_matches_nothing_is_bad_input(cli, command, globs, cause):
    cli(command, "tma", "--test", globs).assert_refused("no test matches", cause)


def test_the_rerun_line_fails_the_same_way_and_leaves_waves(verify_with, cli, tmp_path):
    (first,) = verify_with({"data": "d ^ (count == 30)"}, "d*,r*", "--seed", 7, "--junit", "j.xml").json["runs"]
    assert "scales_a = [" in first["failure"]
    junit = ElementTree.parse(tmp_path / "j.xml").getroot()
    assert (junit.get("failures"), junit.get("errors")) == ("1", "0")
    assert first["rerun"] in junit.find(".//failure").text
    (again,) = cli(*shlex.split(first["rerun"])[1:], "--json").json["runs"]
    assert again["failure"].split(" differs")[1].split("\n")[0] == first["failure"].split(" differs")[1].split("\n")[0]
    assert "m_axis_tdata" in next((tmp_path / "build" / "waves").glob("*.vcd")).read_text()


@pytest.mark.parametrize(
    ("tests", "ledger", "reason"),
    [
        ({}, None, "no test ran"),
        ({"t": None}, None, "ended before its checks"),
        ({"t": None}, Ledger("t", finished=True), "0 results were compared, of 0"),
        ({"t": None}, Ledger("t", sent=3, compared=2, finished=True), "2 results were compared, of 3"),
        ({"t": "skipped"}, Ledger("t", sent=1, compared=1, finished=True), "skipped"),
    ],
)
def test_a_pass_needs_positive_evidence(tests, ledger, reason):
    assert reason in verdict(CocotbOutcome(tests, None, ""), {"t": ledger})[1]
