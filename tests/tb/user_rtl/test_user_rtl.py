"""A user's design in our bench: its sources, its ports, its latency and its rounding."""

import shlex
from pathlib import Path

import numpy as np
import pytest

from bit2rack import InputError, characterize, generate, verify
from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.common.formats import BF16, FP16, FP32
from bit2rack.common.presets import Design, overrides_for
from bit2rack.rtl.toolkit.ports import stream_ports
from bit2rack.tb.catalog import BENCHES, bench_for
from bit2rack.tb.env.checker import Observed
from bit2rack.tb.env.ulps import Floats, ulp_distance
from bit2rack.tb.sim.payload import pack_beat, unpack_beat
from bit2rack.tb.user_rtl.file_list import SourceList
from bit2rack.tb.user_rtl.sources import Sources

# A decompressor of four bytes behind a delay line. It takes a beat while fewer than CREDITS are inside.
DESIGN = """module mine #(parameter DELAY = 0, CREDITS = 4096, SLOTS = 4096, ECHO = 0) (
  input clk, input rst, input s_axis_tvalid, output s_axis_tready, input [23:0] s_axis_tdata, input s_axis_tlast,
  output m_axis_tvalid, input m_axis_tready, output [39:0] m_axis_tdata, output m_axis_tlast);
  wire [1:0] low = s_axis_tdata[17:16], high = s_axis_tdata[19:18];
  wire [31:0] dense = s_axis_tdata[7:0] << 8 * low | s_axis_tdata[15:8] << 8 * high;
  wire [40:0] result = {s_axis_tlast, low < high ? {8'd0, dense} : {8'd1, 32'd0}};
  if (DELAY == 0) begin : at_once
    assign {m_axis_tvalid, s_axis_tready, m_axis_tlast, m_axis_tdata} = {s_axis_tvalid, m_axis_tready, result};
  end else begin : queued
    reg [40:0] slots [0:SLOTS-1];
    integer due [0:4095];
    integer now, head, tail, quiet;
    assign s_axis_tready = tail - head < CREDITS;
    assign m_axis_tvalid = head < tail && now >= due[head % 4096] || ECHO && quiet == DELAY;
    assign {m_axis_tlast, m_axis_tdata} = head < tail ? slots[head % SLOTS] : 0;
    always @(posedge clk) begin
      now <= now + 1;
      quiet <= head == tail && tail > 0 ? quiet + 1 : 0;
      if (s_axis_tvalid && s_axis_tready) begin
        slots[tail % SLOTS] <= result; due[tail % 4096] <= now + DELAY; tail <= tail + 1;
      end
      if (m_axis_tvalid && m_axis_tready) head <= head + 1;
      if (rst) {now, head, tail, quiet} <= 0;
    end
  end
endmodule
"""
TINY = ["sparse_decompressor.lanes=4", "sparse_decompressor.format=e4m3"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def mine(port_map="", source=DESIGN, **parameters):
    Path("my design.sv").write_text(source)
    settings = "".join(f"parameters.{name} = {value}\n" for name, value in parameters.items())
    Path("map.toml").write_text(f"version = 1\n{settings}[ports]\n{port_map}")
    return {"rtl": "my design.sv", "top": "mine", "port_map": "map.toml", "overrides": TINY, "sim": "icarus"}


def failure(test, design, **more):
    return verify("sparse_decompressor", test=test, **design | more).runs[0].failure


@pytest.mark.parametrize(
    ("delay", "tests"),
    [(0, "directed,*valid,reset*"), (520, "directed"), pytest.param(600, "*", marks=pytest.mark.signoff)],
)
def test_any_latency_passes(delay, tests):
    assert failure(tests, mine(DELAY=delay)) is None


@pytest.mark.signoff
def test_the_watchdog_can_be_set():
    assert "raise --max-latency" in failure("directed", mine(DELAY=600), max_latency=0)


@pytest.mark.signoff
def test_a_late_extra_result_is_seen():
    assert "answers no input" in failure("directed", mine(DELAY=100, ECHO=1))


def test_a_deep_pipeline_is_filled():
    """The 40 beats of a random test would fit in these 64 slots."""
    assert "differs" in failure("random_idle_none_stall_none", mine(DELAY=100, SLOTS=64))


def test_a_deep_buffer_that_overflows_in_a_long_stall_is_seen():
    assert "m_axis changed before" in failure("endurance_output_stall", mine(DELAY=1, SLOTS=1024))


def test_a_rate_that_only_a_burst_reaches_is_not_reported():
    """A credit can be used again in the cycle after its result has left."""
    timing = characterize("sparse_decompressor", **mine(DELAY=64, CREDITS=32)).blocks["sparse_decompressor"]
    assert (timing.latency_cycles, timing.initiation_interval_cycles) == (64, 65 / 32)
    assert timing.rates["values_per_cycle"] == pytest.approx(4 * 32 / 65)


def test_a_rate_that_lasts_only_until_a_reserve_is_spent_is_not_reported():
    tiring = DESIGN.replace("tail - head < CREDITS", "tail < 300 || now % 3 == 0")
    timing = characterize("sparse_decompressor", **mine(source=tiring, DELAY=1)).blocks["sparse_decompressor"]
    assert timing.rates["values_per_cycle"] == pytest.approx(4 / 3)


def test_fields_elements_and_a_design_with_no_clock():
    source = """module mine(input v, output r, input [7:0] a, b, input [3:0] meta, input l, output ov, input stall,
      output [31:0] dense, output good, ol, spare);
      assign {ov, r, ol, good, spare} = {v, !stall, l, meta[1:0] < meta[3:2], 1'b0};
      assign dense = good ? a << 8 * meta[1:0] | b << 8 * meta[3:2] : 0;
    endmodule"""
    targets = {
        "v": "s_axis_tvalid", "r": "s_axis_tready", "a": "s_axis.values[0]", "b": "s_axis.values[1]",
        "meta": "s_axis.metadata", "l": "s_axis_tlast", "ov": "m_axis_tvalid", "stall": "!m_axis_tready",
        "dense": "m_axis.values", "good": "!m_axis.error", "ol": "m_axis.last",
    }  # fmt: skip
    port_map = "".join(f'{port} = "{target}"\n' for port, target in targets.items())
    assert failure("directed,*random_stall_random", mine(port_map, source)) is None
    with pytest.raises(InputError, match=r"no port for m_axis\.error"):
        failure("*", mine(port_map.replace("!m_axis.error", "open"), source))


@pytest.mark.parametrize(
    ("port_map", "edit", "message"),
    [
        ("", ("s_axis_tlast", "s_axis_tlst"), "no port for s_axis_tlast; is s_axis_tlst meant?"),
        ("", ("[23:0]", "[24:0]"), "port s_axis_tdata of mine has 25 bits, but with these parameters"),
        ("", ("input clk,", "input clk, input scan,"), "nothing drives input scan"),
        ("", ("wire [31:0] dense =", "wire [31:0] dense = ="), "my design.sv:5: syntax error"),
        ("", ("module mine", '`include "gone.svh"\nmodule mine'), "gone.svh not found"),
        ("", ("module mine", "module other"), '"mine"'),
        ('clck = "clk"', (), "'clck'; did you mean 'clk'?"),
        ('clk = "clck"', (), "port clk of mine is joined to an unknown signal 'clck'"),
        ('clk = "clk & rst"', (), "is not of the form"),
        ('clk = "m_axis_tvalid"', (), "port clk of mine is an input, but"),
        ('rst = "open"', (), "cannot be left open"),
        ("rst = 2", (), "cannot hold 2"),
        ('rst = "1\'b0"', (), "write rst as a number"),
        ("rst = 0.5", (), "rst must be a whole number"),
        ("m_axis_tlast = 0", (), "only an input can be tied"),
        ('m_axis_tlast = "m_axis_tvalid"', (), "m_axis_tlast and m_axis_tvalid of mine both drive"),
        ('s_axis_tdata = "s_axis.values[2]"', (), "the last element is 1"),
        ("[parameters]\nDEALY = 1", (), "DEALY"),
        ("[parameter]", (), "did you mean 'parameters'?"),
    ],
)
def test_a_design_that_does_not_fit_is_refused_by_name(cli, port_map, edit, message):
    mine(port_map, DESIGN.replace(*edit) if edit else DESIGN)
    options = ["--rtl", "my design.sv", "--top", "mine", "--port-map", "map.toml", "--set", TINY[0], "--set", TINY[1]]
    cli("verify", "sparse_decompressor", "--sim", "icarus", *options).assert_refused(message)


@pytest.mark.parametrize(
    ("edit", "message"),
    [(("dense =", "dense = ="), "my design.sv:5:"), (("[39:0] m", "[99:0] m"), "m_axis_tdata of mine has 100 bits")],
)
def test_verilator_names_the_cause_too(edit, message):
    with pytest.raises(InputError, match=message):
        failure("*", mine(source=DESIGN.replace(*edit)), sim="verilator")


def test_includes_and_packages_travel_as_text():
    files = {
        "a/top.sv": '`include "../b/defs.svh"\n// `include "unused.svh"\nmodule top; import outer::*; endmodule',
        "a/unused.svh": "",
        "a/types.sv": "package outer; import inner::*; endpackage",
        "a/inner.sv": "package inner; endpackage",
        "a/defs.svh": "`define NEAR",
        "b/defs.svh": '`include "defs.svh"\n`include "../a/defs.svh"',
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    sources = Sources.read(SourceList([Path("a/top.sv")]))
    assert [name for name in sources.files if name.endswith(".sv")] == ["inner.sv", "types.sv", "top.sv"]
    assert sources.files["defs.svh"] == '`include "defs.svh"\n`include "_defs.svh"\n'
    assert (sources.files["_defs.svh"], len(sources.files)) == ("`define NEAR\n", 5)


@pytest.mark.parametrize(
    ("a", "b", "fmt", "distance"),
    [
        (0x3F800000, 0x3F7FFFFE, FP32, 2),  # across a power of two
        (0x0000, 0x8000, FP16, 0),
        (0x0001, 0x8002, FP16, 3),
        (0x7BFF, 0x7C00, FP16, None),  # the largest number and infinity
        (0x7BFF, 0x7C00, BF16, 1),
        (0x7C00, 0x7C01, FP16, None),
        (0x7C00, 0xFC00, FP16, None),
        (0xFC00, 0xFC00, FP16, 0),
        (0x7FFFFFFF, 0xFFC00000, FP32, 0),
    ],
)
def test_ulp_distance(a, b, fmt, distance):
    assert ulp_distance(a, b, fmt) == ulp_distance(b, a, fmt) == distance


def test_each_half_of_a_word_is_its_own_number_or_must_be_exact():
    assert Floats(FP16, 2).distance(0x3C00_3C00, 0x3C02_3BFF) == 2
    assert Floats(FP16, 1).distance(0x0000_3C00, 0x0001_3C00) is None


ROUGH_EXP = """module rough(input clk, rst, s_axis_tvalid, m_axis_tready, input [39:0] s_axis_tdata,
  output s_axis_tready, m_axis_tvalid, output [31:0] m_axis_tdata);
  wire [31:0] y;
  reg [1:0] formats [0:63];
  reg [5:0] head, tail;
  always @(posedge clk) begin
    formats[tail] <= s_axis_tdata[33:32];
    tail <= rst ? 0 : tail + (s_axis_tvalid && s_axis_tready);
    head <= rst ? 0 : head + (m_axis_tvalid && m_axis_tready);
  end
  TOP exact(.*, .m_axis_tdata(y));
  // Results below 2 gain 3 ulps in FP32, and 1 in the 16-bit formats.
  assign m_axis_tdata = y + (formats[head] == 0 ? 3 * !y[30] : {15'd0, !y[30], 15'd0, !y[14]});
endmodule
"""


def verilog_of(block, overrides):
    generated = generate(block, "ours", overrides=overrides)
    return generated.top, [path for path in generated.files if str(path).endswith(".v")]


@pytest.mark.signoff
def test_an_exp_unit_that_is_a_few_ulps_off(cli):
    top, files = verilog_of("exp_unit", ["exp_unit.lanes=1"])
    Path("rough.sv").write_text(ROUGH_EXP.replace("TOP", top))
    design = ["exp_unit", "--set", "exp_unit.lanes=1", "--sim", "icarus", "--top", "rough", "--json"]
    design += [word for path in [*files, "rough.sv"] for word in ("--rtl", path)]
    directed = ["verify", *design, "--test", "directed"]
    exact, tight, loose = cli(*directed), cli(*directed, "--ulps", 2), cli(*directed, "--ulps", 4)
    assert (exact.status, tight.status, loose.status) == (1, 1, 0)
    assert "in fp32, 3 ulps off" in tight.json["runs"][0]["failure"]
    assert "--ulps" in shlex.split(tight.json["runs"][0]["rerun"])
    assert loose.json["runs"][0]["worst_ulps"] == 3
    assert cli("characterize", *design, "--ulps", 3).json["blocks"]["exp_unit"]["user_rtl"]["ulps"] == 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("verify tma --rtl a.v --top a --ulps 1", "no meaning for tma"),
        ("characterize sparse_compressor --rtl a.v --top a --ulps 0", "no meaning for sparse_compressor"),
        ("verify exp_unit --rtl a.v --top a --ulps -1", "--ulps must be at least 0"),
        ("verify exp_unit --ulps 1", "needs --rtl"),
    ],
)
def test_ulps_are_refused_where_they_mean_nothing(cli, command, message):
    cli(*command.split()).assert_refused(message)


@pytest.mark.parametrize("block", ["tensor_core", "attention"])
def test_each_figure_belongs_to_one_build(block):
    timing, builds = shipped_blocks("rubin").blocks[block], bench_for(Design.of(), block).variants()
    assert sorted(key for build in builds for key in build.variant_figures()) == sorted([*timing.rates, *timing.cycles])


@pytest.mark.parametrize(
    ("block", "field"),
    [("nvfp4_mac", "d"), ("tensor_core", "d"), ("softmax", "p"), ("softmax", "sum"), ("attention", "o")],
)
def test_the_other_blocks_count_ulps(block, field):
    bench = bench_for(Design.of(), block)
    checker = bench.checker()
    checker.ulps, twin = 1, bench.checker().model
    results = []
    for stream, beats in bench.probes(np.random.default_rng(0))["lone"].beats.items():
        port = stream_ports(bench.block())[stream]
        for beat in (unpack_beat(port, pack_beat(port, beat)) for beat in beats):
            checker.observe(Observed(stream, True, beat, 0, 0, False))
            results += [result for _, result in twin(stream, beat)]
    nudged = {field: np.asarray(results[0][field]) ^ 1}
    assert checker.observe(Observed("o", False, nudged, 1, 1, False)) == checker.worst_ulps == 1


@pytest.mark.signoff
@pytest.mark.parametrize("block", ["counted_write", "tma", "tile_scheduler", "softmax", "attention"])
def test_our_own_verilog_measures_the_same_as_a_users(block):
    small = overrides_for(block, BENCHES[block].small)
    top, files = verilog_of(block, small)
    timing = characterize(block, rtl=files, top=top, overrides=small).blocks[block]
    ours = characterize(block, overrides=small).blocks[block]
    assert timing.user_rtl.top == top
    assert timing.model_copy(update={"user_rtl": None}) == ours


def test_a_sparse_fp4_core_with_the_first_release_s_ports_is_told_the_setting_for_them():
    sparse = ["tensor_core.rows=1", "tensor_core.cols=1", "tensor_core.sparse=true"]
    top, files = verilog_of("tensor_core", [*sparse, "tensor_core.fp4_sparsity=pairs"])
    with pytest.raises(InputError, match=r"has 1384 bits.*fp4_sparsity=pairs"):
        verify("tensor_core", rtl=files, top=top, sim="icarus", overrides=sparse)
