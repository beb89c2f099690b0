"""`port-map` drafts a map that joins, or says what is left to do."""

import tomllib
from pathlib import Path

import pytest

from bit2rack import port_map
from bit2rack.common.presets import Design
from bit2rack.tb.catalog import BENCHES
from bit2rack.tb.user_rtl.design import UserRtl
from bit2rack.tb.user_rtl.reading import YOSYS

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("block", "top"), [("exp_unit", "exp_bf16"), pytest.param("tensor_core", "dot_tree", marks=pytest.mark.signoff)]
)
def test_the_draft_of_an_example_finds_its_build_and_its_ports(block, top):
    draft = tomllib.loads(port_map(block, rtl=EXAMPLES / top / "files.f", top=top).text)
    written = tomllib.loads((EXAMPLES / top / "ports.toml").read_text())
    assert (draft["set"], draft["pipeline"]["handshake"]) == (written["set"], written["pipeline"]["handshake"])
    assert {pin: to for pin, to in written["ports"].items() if pin != "fmt"}.items() <= draft["ports"].items()
    assert draft["supports"].items() <= written["supports"].items()


@pytest.mark.parametrize(
    ("block", "ports", "expected", "doubts"),
    [
        (
            "nvfp4_mac",
            "#(parameter LATENCY = 5) (input aclk, aresetn, stall, scan_en, input [3:0] op_a [32], op_b [32],"
            " input [15:0] sf_a, sf_b, input [31:0] acc_in, output [31:0] result, output overflow)",
            {"aresetn": "!rst", "stall": "!enable", "scan_en": 0, "sf_b": "s_axis.scales_b", "acc_in": "s_axis.c"},
            ["latency", "overflow"],
        ),
        (
            "sparse_compressor",
            "(input clk, rst, inValid, outReady, input [127:0] bf16_in, output inReady, outValid,"
            " output [63:0] data_out, output [7:0] idx)",
            {"outReady": "m_axis_tready", "bf16_in": "s_axis.values", "idx": "m_axis.metadata"},
            ["modes"],
        ),
        (
            "exp_unit",
            "(input clock, reset, start, input [15:0] io_fp16_x_0, io_fp16_x_1,"
            " output done, output [15:0] io_y_0, io_y_1)",
            {"start": "s_axis_tvalid", "io_fp16_x_1": "s_axis.x[1]", "io_y_0": "m_axis.y[0]"},
            [],
        ),
    ],
)
def test_a_draft_joins_as_it_is_and_lists_its_guesses(block, ports, expected, doubts):
    Path("mine.sv").write_text(f"module mine {ports}; endmodule")
    draft = port_map(block, rtl="mine.sv", top="mine", output="map.toml")
    assert expected.items() <= tomllib.loads(draft.text)["ports"].items()
    assert [line.partition(":")[0] for line in draft.to_do] == doubts
    assert UserRtl.of({"rtl": "mine.sv", "port_map": "map.toml"}, Design.of(), [BENCHES[block]], [YOSYS]).top == "mine"


def test_the_drafts_parameters_are_those_of_a_port_map():
    Path("mine.sv").write_text(
        "package p; typedef enum {A, B} e_t; endpackage module mine #(parameter int unsigned N = 2, p::e_t E = p::B,"
        ' parameter FILE = "a.hex", type T = logic) (input [N-1:0][31:0] x, output [N-1:0][31:0] y); endmodule'
    )
    text = port_map("exp_unit", rtl="mine.sv", top="mine", parameters=["N=4"]).text
    assert (tomllib.loads(text)["parameters"], tomllib.loads(text)["set"]["lanes"]) == ({"N": 4}, 4)
    assert '# E = "p::B"\n# FILE = "a.hex"\n\n' in text


def test_the_command_prints_the_draft_and_writes_over_no_file(cli):
    Path("mine.sv").write_text("module mine(input clk, input [12:0] strange); endmodule")
    command = ["port-map", "tma", "--rtl", "mine.sv", "--top", "mine"]
    assert "# strange =  # no field has its 13 bits" in cli(*command).out
    assert "strange: no field" in cli(*command, "-o", "map.toml").out
    cli(*command, "-o", "map.toml").assert_refused("may hold your edits")
    cli("port-map", "tma").assert_refused("--rtl and --top")
