import re
from dataclasses import replace

import numpy as np
import pytest

from bit2rack import synth
from bit2rack.common.asic_figures import shipped_asic
from bit2rack.common.errors import CheckFailed
from bit2rack.common.presets import PRESETS, Design, settings_of
from bit2rack.rtl.toolkit.ports import stream_ports
from bit2rack.tb.catalog import bench_for
from bit2rack.tb.env.checker import Observed
from bit2rack.tb.env.workload import cut_from, gaussian
from bit2rack.tb.sim.payload import pack_beat, unpack_beat
from bit2rack.tb.sim.verilog import Verilog
from bit2rack.tb.synth.asic import assumptions
from bit2rack.tb.synth.asic.activity import Window
from bit2rack.tb.synth.asic.energy import EnergyMeter
from bit2rack.tb.synth.asic.flow import Flow, module_area_um2
from bit2rack.tb.synth.asic.generic import generic_library
from bit2rack.tb.synth.asic.liberty_writer import liberty_text
from bit2rack.tb.synth.asic.mapping import map_unit, tool_files
from bit2rack.tb.synth.asic.netlist import Instance, Module, Netlist, named_units, read_netlist
from bit2rack.tb.synth.asic.priced import measure_afresh, measure_build, priced_builds
from bit2rack.tb.synth.asic.saif import read_top
from bit2rack.tb.synth.asic.timing import critical_path

LIBRARY = generic_library()
TINY = ["sparse_decompressor.lanes=4", "sparse_decompressor.format=e4m3"]
COMMAND = ["synth", "sparse_decompressor", "--set", TINY[0], "--set", TINY[1]]

# A path of one exclusive-or in each of `links` modules, between two ports.
CHAIN = """
module chain (input clk, input [{links}:0] x, output y);
  wire [{links}:0] between;
  assign between[0] = x[0];
  assign y = between[{links}];
{instances}
endmodule
module chain_link (input a, input b, output y);
  assign y = a ^ b;
endmodule
"""
MEMORY = """
module store (input clk, input write, input [7:0] address, input [3:0] d, output reg [3:0] q);
  reg [3:0] words [0:{words}-1];
  always @(posedge clk) begin
    if (write) words[address] <= d;
    q <= words[address];
  end
endmodule
"""


def mapped(top, text):
    units = named_units(Verilog(top, {"design.v": text}, {}), flat=False)
    return read_netlist(units, [map_unit((unit, tool_files(LIBRARY))) for unit in units], LIBRARY)


def chain(links):
    instance = "  chain_link link{0} (.a(between[{0}]), .b(x[{1}]), .y(between[{1}]));"
    instances = "\n".join(instance.format(n, n + 1) for n in range(links))
    return mapped("chain", CHAIN.format(links=links, instances=instances))


def window(nets, cycles=10, period_ps=100):
    """`nets` has the time high and the toggles of each net of the top."""
    lines = (
        f"    ({net} (T0 0) (T1 {high}) (TZ 0) (TX 0) (TB 0) (TC {toggles}))" for net, (high, toggles) in nets.items()
    )
    return Window("\n".join([" (INSTANCE TOP", "  (INSTANCE top", *lines]), cycles, period_ps)


def tiny(**options):
    return synth("sparse_decompressor", asic=True, overrides=TINY, **options)


def test_a_path_is_timed_across_modules_and_includes_its_registers():
    two, four, six = (critical_path(chain(links), LIBRARY) for links in (2, 4, 6))
    link_ps = (six.period_ps - four.period_ps) / 2
    assert 10 < link_ps == pytest.approx((four.period_ps - two.period_ps) / 2, rel=0.05)
    flip_flop = LIBRARY.flip_flop
    registers_ps = flip_flop.arcs[0].tables_ps["cell_rise"].at(LIBRARY.typical_slew_ps, 1) + flip_flop.setup_ps.at(0, 0)
    assert two.period_ps - 2 * link_ps == pytest.approx(registers_ps, rel=0.2)
    assert (six.start, six.end) == ("x", "y")


def test_the_energy_of_a_flip_flop_by_hand():
    cell = Instance("held", "DFF", {"CK": [2], "D": [3], "QN": [4]})
    module = Module("one", "", {"clk": [2], "d": [3]}, {"q": [4]}, [cell], [], [], nets={"clk": 2, "d": 3, "q": 4})
    netlist = Netlist({"one": module})
    (energy,) = EnergyMeter(netlist, LIBRARY).by_unit(window({"clk": (0, 20), "d": (0, 5), "q": (0, 4)})).values()

    def toggle_fj(pin):
        return (pin.capacitance_ff + assumptions.WIRE_FF_PER_SINK) * 0.7**2 / 2 + pin.energies_fj[0].values[0][0]

    clock, data = LIBRARY.flip_flop.inputs
    assert energy.clock_fj == pytest.approx(2 * toggle_fj(clock))
    assert energy.data_fj == pytest.approx(0.5 * toggle_fj(data) + 0.4 * LIBRARY.flip_flop.output.internal_fj(0, 0))


def test_a_large_memory_is_counted_by_its_bits_and_its_accesses():
    small, large = (mapped("store", MEMORY.format(words=words)) for words in (8, 256))
    assert not small.modules[small.top].macros
    module = large.modules[large.top]
    macro_um2 = 1024 * assumptions.MACRO_BIT_IN_FLIP_FLOPS * LIBRARY.flip_flop.area_um2
    assert module_area_um2(module, LIBRARY) == pytest.approx(macro_um2, rel=0.1)
    assert module_area_um2(module, LIBRARY) >= macro_um2

    def macro_fj(high_ps):
        nets = dict.fromkeys(module.nets, (high_ps, 0))
        return EnergyMeter(large, LIBRARY).by_unit(window(nets))[large.top].macro_fj

    assert macro_fj(1000) == pytest.approx(2 * macro_fj(0))  # it reads in every cycle, and now writes as well
    assert macro_fj(0) > 0


def test_the_command_and_its_files(cli, tmp_path):
    result = cli(*COMMAND, "--asic", "-o", tmp_path, "--json").json
    assert result["area_um2"] == pytest.approx(sum(module["area_um2"] for module in result["modules"]))
    assert result["pj_per_op"] == pytest.approx(sum(module["pj_per_op"] for module in result["modules"]))
    assert (result["energy"]["compared"], result["energy"]["ops_per_cycle"], result["clock_gates"]) == (384, 4, 2)

    netlist, activity = ((tmp_path / name).read_text() for name in ("netlist.v", "activity.saif"))
    kinds = [kind for kind in re.findall(r"^  (\w+) \S+ +\($", netlist, re.MULTILINE) if kind in LIBRARY.cells]
    assert sum(LIBRARY.cells[kind].area_um2 for kind in kinds) == pytest.approx(result["area_um2"])
    top = read_top(activity)
    assert "(INSTANCE bit2rack_sparse_decompressor" in activity
    assert set(re.findall(r"wire (n_\d+);", netlist)) == {
        net for each in (top, top.children["skid"]) for net in each.toggles if net.startswith("n_")
    }
    # A net that is high throughout never toggles, and the clock does so twice a cycle.
    assert (top.toggles["m_axis_tready"], top.toggles["clk"]) == (0, 2 * result["energy"]["cycles"])

    from_file = tiny(liberty=tmp_path / "generic.lib", output=tmp_path)
    assert from_file.notes == []
    assert (from_file.area_um2, from_file.pj_per_op) == pytest.approx(
        (result["area_um2"], result["pj_per_op"]), rel=0.05
    )
    assert "All 384 of the netlist's results passed" in cli(*COMMAND, "--asic").out


@pytest.mark.signoff
def test_a_flat_mapping_is_one_module_of_about_the_same_figures():
    flat, by_module = tiny(flat=True), tiny()
    assert (flat.method, len(flat.modules), len(by_module.modules)) == ("flat", 1, 2)
    assert (flat.area_um2, flat.pj_per_op) == pytest.approx((by_module.area_um2, by_module.pj_per_op), rel=0.15)


def test_energy_follows_the_operands(tmp_path):
    np.save(tmp_path / "gaussian.npy", gaussian(seed=0)(384, 4))
    np.save(tmp_path / "one_row.npy", np.array([1.5, -2, 0.25, 3]))
    random, zeros = tiny(), tiny(operands="zeros")
    assert tiny(operands=tmp_path / "gaussian.npy").pj_per_op == random.pj_per_op
    assert tiny(operands=tmp_path / "one_row.npy").pj_per_op == pytest.approx(zeros.pj_per_op, rel=0.01)
    assert zeros.pj_per_op < 0.75 * random.pj_per_op
    assert zeros.energy.clock_share > 0.95


def test_a_large_file_is_sampled_from_end_to_end():
    rows = cut_from(np.arange(1 << 20).reshape(1024, 1024))(384, 32)
    assert (np.diff(rows, axis=1) == 1).all() and len(set(rows[:, 0])) == 384
    assert rows[:128].min() < 1 << 17 < 7 << 17 < rows[:128].max()


def test_an_idle_block_stops_its_clocks():
    result = tiny(operands="zeros")
    assert result.energy.idle_pj_per_cycle < 0.2 * result.pj_per_op * result.energy.ops_per_cycle


def test_a_netlist_that_differs_from_golden_fails():
    bench = bench_for(Design.of(overrides=TINY), "sparse_decompressor")
    flow = Flow(bench, bench, LIBRARY)
    netlist = flow.simulated_netlist
    top = netlist.modules[netlist.top]
    netlist.modules[netlist.top] = replace(top, verilog=top.verilog.replace("  NAND2 ", "  NOR2 "))
    with pytest.raises(CheckFailed, match="netlist of sparse_decompressor"):
        flow.power(bench.energy_workload(gaussian(seed=0)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--liberty", "cells.lib"], "--liberty can have no effect without --asic"),
        (["--operands", "zeros"], "--operands can have no effect without --asic"),
        (["-o", "out"], "-o can have no effect without --asic"),
        (["--asic", "--place"], "--place is for an FPGA"),
        (["--asic", "--liberty", "missing.lib"], "cannot read missing.lib"),
        (["--asic", "--operands", "ones"], "takes gaussian, zeros or a file"),
        (["--asic", "--operands", "zeros", "--operands", "zeros"], "once for each of values, but got 2"),
        (["--asic", "--operands", "nan.npy"], "holds a NaN"),
    ],
)
def test_bad_options_are_refused(cli, arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("nan.npy", [np.nan])
    outcome = cli(*COMMAND, *arguments)
    assert outcome.status == 2
    assert message in outcome.err


def test_operands_are_refused_where_there_is_no_workload(cli):
    assert "tile_scheduler has no workload" in cli("synth", "tile_scheduler", "--asic", "--operands", "zeros").err


def test_builds_are_equal_when_their_hardware_is():
    def changed(*overrides):
        before, after = priced_builds(Design.of()), priced_builds(Design.of(overrides=overrides))
        return {name for name in before if before[name] != after[name]}

    assert changed("tensor_core.k_fp4=64") == {"tensor_core.fp4"}
    assert changed("tensor_core.fused=true") == {"tensor_core.fp4", "tensor_core.fp8"}
    assert changed("tensor_core.rows=4") == {"tensor_core.fp4", "tensor_core.fp8", "tensor_core.16bit"}
    assert changed("exp_unit.lanes=4") == changed("softmax.exp_format=fp32") == {"exp_unit", "softmax"}
    assert changed("tensor_core.k_fp8_sparse=64", "tensor_core.family=tf32", "tensor_core.sparse=true") == set()
    assert changed("tensor_core.fp4_sparsity=pairs") == set()


@pytest.mark.parametrize("preset", PRESETS)
def test_the_shipped_figures_are_for_the_presets_builds(preset):
    builds, shipped = priced_builds(Design.of(preset)), shipped_asic(preset)
    assert {name: settings_of(build.parameters) for name, build in builds.items()} == {
        name: figures.parameters for name, figures in shipped.items()
    }
    assert {name: measure_build(build) for name, build in builds.items()} == shipped


@pytest.mark.signoff
@pytest.mark.parametrize("preset", PRESETS)
def test_the_shipped_figures_are_todays(preset):
    """If this fails, run `make asic-figures`. The margin is for another release of Yosys."""
    for name, build in priced_builds(Design.of(preset)).items():
        fresh, shipped = (
            each.model_dump(exclude={"parameters"}) for each in (measure_afresh(build), shipped_asic(preset)[name])
        )
        assert fresh == pytest.approx(shipped, rel=0.02), name


@pytest.mark.signoff
def test_one_cell_stands_for_the_whole_array():
    overrides = {"tensor_core.family": "tf32", "tensor_core.rows": 3, "tensor_core.cols": 3}
    scaled, whole = (synth("tensor_core", asic=True, full_size=each, overrides=overrides) for each in (False, True))
    assert (scaled.energy.simulated, whole.energy.simulated) == ({"rows": 1, "cols": 1}, {})
    assert scaled.area_um2 == whole.area_um2
    assert scaled.pj_per_op == pytest.approx(whole.pj_per_op, rel=0.03)
    assert scaled.period_ps == pytest.approx(whole.period_ps, rel=0.05)


@pytest.mark.signoff
def test_a_library_with_no_clock_gate_costs_more(tmp_path):
    (tmp_path / "ungated.lib").write_text(liberty_text(replace(LIBRARY, clock_gate=None)))
    gated, ungated = tiny(), tiny(liberty=tmp_path / "ungated.lib")
    assert (ungated.clock_gates, "no clock gate" in ungated.notes[0]) == (0, True)
    assert ungated.area_um2 > gated.area_um2
    assert ungated.energy.idle_pj_per_cycle > 5 * gated.energy.idle_pj_per_cycle


@pytest.mark.signoff
def test_a_block_with_no_workload_has_an_area_and_a_period():
    result = synth("counted_write", asic=True)
    assert (result.pj_per_op, result.energy) == (None, None)
    assert min(result.area_um2, result.period_ps, result.macro_bits) > 0
    assert "was not simulated" in result.notes[0]


@pytest.mark.parametrize("block", ["nvfp4_mac", "tensor_core", "sparse_compressor", "exp_unit", "softmax"])
def test_each_workload_fits_the_ports_of_each_variant_and_the_golden_model(block):
    for bench in bench_for(Design.of(), block).variants():
        workload = bench.energy_workload(*map(gaussian, range(len(bench.energy_operands))))
        port, checker = stream_ports(bench.block())["i"], bench.checker()
        for beat in workload.beats["i"]:
            checker.observe(Observed("i", True, unpack_beat(port, pack_beat(port, beat)), 0, 0, back_to_back=True))
        assert checker.outstanding == workload.results > 0


@pytest.mark.signoff
@pytest.mark.parametrize(("block", "rests_when_idle"), [("attention", True), ("tma", False)])
def test_a_block_with_several_input_streams_has_an_energy(cli, block, rests_when_idle):
    """The tma's first stages stop only under backpressure, as docs/verification/asic.md says."""
    result = cli("synth", block, "--asic", "--set", "attention.rows=1", "--set", "attention.cols=1", "--json").json
    energy = result["energy"]
    assert energy["compared"] > 0 and energy["idle_pj_per_cycle"] > 0
    assert (result["pj_per_op"] * energy["ops_per_cycle"] > energy["idle_pj_per_cycle"]) == rests_when_idle
