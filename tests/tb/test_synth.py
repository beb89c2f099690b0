from collections import Counter
from dataclasses import replace

import pytest

from bit2rack import synth
from bit2rack.common.errors import ToolError
from bit2rack.tb.sim.verilog import Verilog
from bit2rack.tb.synth import place
from bit2rack.tb.synth.netlists import GENERIC, Area, count_gates, longest_path, synthesise, total_cells
from bit2rack.tb.synth.targets import MXFP4_CELL, missed_targets
from bit2rack.tb.synth.units import Hierarchy

TINY = ["sparse_decompressor.lanes=4", "sparse_decompressor.format=e4m3"]

# Two gates in each of three instances and one flip-flop; the longest path runs through all three.
CHAIN = """
module {top} (input clk, input [6:0] x, output y);
  wire first, second, third;
  {top}_link a (.x({{x[1:0], x[6]}}), .y(first));
  {top}_link b (.x({{x[3:2], first}}), .y(second));
  {top}_link c (.x({{x[5:4], second}}), .y(third));
  {top}_end held (.clk(clk), .d(third), .q(y));
endmodule
module {top}_link (input [2:0] x, output y);
  assign y = x[0] & x[1] ^ x[2];
endmodule
module {top}_end (input clk, input d, output reg q);
  always @(posedge clk) q <= d;
endmodule
"""


def chain(top):
    return Hierarchy(Verilog(top, {"chain.v": CHAIN.format(top=top)}, {}))


def test_gates_and_depth_are_counted_across_modules():
    units = chain("one").by_module()
    netlists, top = {unit.top: synthesise((unit, GENERIC)) for unit in units}, units[-1].top
    cells = total_cells(netlists, top)
    assert (count_gates(cells), cells["$_DFF_P_"], longest_path(netlists, top).gates) == (6, 1, 6)


def test_a_module_is_known_in_another_design():
    assert len(chain("one").by_module()) == 3
    assert chain("one").by_module() == chain("other").by_module()
    assert [chain("one").module_of(signal) for signal in ("held.q", "b.y", "first")] == ["one_end", "one_link", "one"]


def test_every_cell_made_of_luts_counts():
    cells = Counter(LUT2=1, LUT6=10, INV=100, SRL16E=1000, RAM64M8=10_000, FDRE=2, FDSE=1, CARRY4=7, RAMB36E2=2)
    assert Area.of(cells) == Area(luts=81_111, flip_flops=3, block_ram_kbits=72)
    with pytest.raises(ToolError, match="DSP48E2"):
        Area.of(Counter(DSP48E2=1))


def test_the_command(cli):
    result = cli("synth", "sparse_decompressor", "--set", TINY[0], "--set", TINY[1], "--json").json
    assert (result["size"], result["method"], result["placement"]) == ("full", "flat", None)
    assert 32 <= result["luts"] < result["gates"]  # at least a multiplexer for each bit of the four results
    assert result["flip_flops"] >= 64  # the results, and the skid buffer's copy
    assert 2 <= result["logic_depth"] <= 8
    assert "Deepest stage: from " in cli("synth", "sparse_decompressor", "--set", TINY[0], "--set", TINY[1]).out
    cli("synth", "nothing").assert_refused("nothing")


def test_a_missed_target_is_named():
    tiny = synth("sparse_decompressor", overrides=TINY)
    cell = replace(tiny, block="nvfp4_mac", parameters=MXFP4_CELL, luts=4000, logic_depth=48)
    assert missed_targets({"cell": cell, "tiny": tiny}) == []
    for builds, cause in [
        ({"cell": replace(cell, luts=4001)}, "4001 LUTs"),
        ({"cell": cell, "tiny": replace(tiny, logic_depth=49)}, "tiny is 49 gates deep"),
        ({"tiny": tiny}, "not synthesised"),
    ]:
        (missed,) = missed_targets(builds)
        assert cause in missed


def test_what_does_not_fit_has_no_clock_rate():
    placement = place.place_and_route(Verilog("none", {}, {}), Area(luts=90_000, flip_flops=0, block_ram_kbits=0))
    assert placement.clock_mhz is None
    assert "90,000" in placement.does_not_fit
