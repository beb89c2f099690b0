import json
import shlex
from dataclasses import replace

import pytest

import bit2rack
from bit2rack.cli.main import run
from bit2rack.common.presets import Design
from bit2rack.tb.benches.sparse_decompressor.bench import SparseDecompressorBench
from bit2rack.tb.benches.tensor_core.bench import TensorCoreBench
from bit2rack.tb.catalog import BENCHES, bench_for
from bit2rack.tb.env.ledger import Request, matching_tests
from bit2rack.tb.mutation.builds import builds_of
from bit2rack.tb.mutation.equivalence import prove_in_block, prove_in_module, prove_in_pipeline
from bit2rack.tb.mutation.netlist import apply, draw
from bit2rack.tb.mutation.trial import run_trials
from bit2rack.tb.sim.verilog import Verilog, to_verilog

BLOCK = "sparse_decompressor"
TINY = [f"{BLOCK}.lanes=4", f"{BLOCK}.format=e2m3"]


def mutate_json(capsys, *words):
    status = run([*words, "--json"])
    return status, json.loads(capsys.readouterr().out)


def test_a_weak_selection_leaves_survivors_that_backpressure_kills(capsys):
    settings = [word for setting in TINY for word in ("--set", setting)]
    options = ["--count", "20", "--seed", "3", "--sim", "icarus", "--test", "directed", *settings]
    status, result = mutate_json(capsys, "mutate", BLOCK, *options)
    block = result["blocks"][BLOCK]
    assert status == 1 and not result["passed"]
    assert result["killed"] + result["survived"] + result["equivalent"] == 20
    assert min(result["killed"], result["survived"], result["equivalent"]) > 0
    assert block["kill_rate"] == result["killed"] / (20 - result["equivalent"])
    assert [parameters["lanes"] for parameters in block["parameters"]] == [4]

    # Without backpressure the skid buffer never holds a beat.
    survivor = next(mutant for mutant in block["survivors"] if mutant["net"].startswith("held"))
    rerun = shlex.split(survivor["rerun"])[1:]
    assert mutate_json(capsys, *rerun)[1]["blocks"][BLOCK]["survivors"] == [survivor]
    status, result = mutate_json(capsys, *rerun, "--test", "random_idle_none_stall_random")
    (killed,) = result["blocks"][BLOCK]["kills"]
    assert status == 0 and killed["mutation"] == survivor["mutation"] and "stall" in killed["evidence"]


@pytest.fixture(scope="module")
def trial_parts():
    bench = bench_for(Design.of(overrides=TINY), BLOCK)
    original = to_verilog(bench.block(), BLOCK)
    design = apply(original, *draw(original, range(1, 21), seed=3))
    return design, Request(bench, design.streams, matching_tests("directed"), 1, 4)


def test_a_build_that_fails_unmutated_kills_nothing(trial_parts):
    design, request = trial_parts
    other_format = SparseDecompressorBench(replace(request.bench.parameters, format="e4m3"))
    with pytest.raises(bit2rack.CheckFailed, match="fails with no mutation"):
        run_trials("icarus", design, replace(request, bench=other_format), [1])


def test_no_mutant_that_is_killed_can_be_proved(trial_parts):
    design, request = trial_parts
    killed = [number for number, trial in run_trials("icarus", design, request, range(1, 9)).items() if trial.kill]
    assert killed
    for mutation in draw(to_verilog(request.bench.block(), BLOCK), range(1, 21), seed=3)[1]:
        if mutation.number in killed:
            assert not any(attempt(design, mutation, 5).equivalent for attempt in (prove_in_module, prove_in_pipeline))


def test_a_simulator_that_stops_is_no_kill(trial_parts):
    design, request = trial_parts
    text = design.files["mutants.v"].replace(
        "endmodule", "always @(posedge clk) if (mutant == 99) $finish;\nendmodule", 1
    )
    trials = run_trials("icarus", replace(design, files={"mutants.v": text}), request, [99, 98])
    assert trials[99].inconclusive and not trials[99].kill
    assert not trials[98].inconclusive and not trials[98].kill


def one_mutant(trial_parts, verilog, module, cell, port, bit, mode):
    streams = {
        name: replace(stream, bits=8, fields=(replace(stream.fields[0], element_bits=8, shape=()),))
        for name, stream in trial_parts[0].streams.items()
    }
    original = Verilog("top", {"top.v": verilog}, streams)
    netlist, (mutation,) = draw(original, range(1, 2), seed=1)
    cells = netlist.partition(f"module \\{module}\n")[2]
    name = cells.partition(f"cell {cell} ")[2].split()[0]
    where = f"-module {module} -cell {name} -port {port} -portbit {bit}"
    mutation = replace(mutation, module=module, command=f"mutate -ctrl mutant 16 1 -mode {mode} {where}")
    return apply(original, netlist, [mutation]), mutation


PROVABLE = """
module step(input clk, rst, go, input [3:0] x, output [3:0] y, output late);
  reg [3:0] phase, deep;
  always @(posedge clk) begin
    phase <= rst || phase == 4'd5 ? 4'd0 : phase + 4'd1;
    deep <= rst ? 4'd0 : x == 4'd9 ? deep + 4'd1 : 4'd0;
  end
  assign y = x - phase, late = &deep;
endmodule
module top(input clk, rst, s_axis_tvalid, m_axis_tready, input [7:0] s_axis_tdata,
           output s_axis_tready, m_axis_tvalid, output [7:0] m_axis_tdata);
  wire [3:0] y;
  wire late;
  step step(clk, rst, s_axis_tvalid, s_axis_tdata[3:0], y, late);
  assign m_axis_tdata = s_axis_tvalid ? {late, y} ^ s_axis_tdata : 8'h55;
  assign m_axis_tvalid = s_axis_tvalid, s_axis_tready = m_axis_tready & late | m_axis_tready;
endmodule
"""


@pytest.mark.parametrize(
    ("module", "cell", "port", "bit", "mode", "proof"),
    [
        ("step", "$sub", "B", 3, "const0", "in every reachable state of its module"),  # the phase stays below 8
        ("top", "$or", "A", 0, "const0", "in any state of its module"),  # an absorbed term
        ("top", "$or", "B", 0, "const0", None),
        ("step", "$sub", "B", 2, "const0", None),
        ("step", "$reduce_and", "Y", 0, "const0", None),  # only 15 nines in a row show it
        ("top", "$mux", "A", 1, "inv", "in every reachable state of the block"),  # a payload that is not valid
        ("top", "$mux", "B", 1, "inv", None),
    ],
)
def test_only_what_changes_nothing_is_proved(trial_parts, module, cell, port, bit, mode, proof):
    design, mutation = one_mutant(trial_parts, PROVABLE, module, cell, port, bit, mode)
    answers = [attempt(design, mutation, 10) for attempt in (prove_in_module, prove_in_block)]
    assert next((answer.reason for answer in answers if answer.equivalent), None) == proof
    assert proof or answers[1].reason == "some input tells it apart"


PIPELINE = """
module top(input clk, rst, s_axis_tvalid, m_axis_tready, input [7:0] s_axis_tdata,
           output s_axis_tready, m_axis_tvalid, output [7:0] m_axis_tdata);
  reg [7:0] x, not_x, masked, total, old, late;
  always @(posedge clk) begin
    if (m_axis_tready) begin
      x <= s_axis_tdata;
      not_x <= ~s_axis_tdata;
      old <= not_x;
      masked <= x & not_x;
      total <= total + x;
    end
    late <= x;
  end
  assign m_axis_tdata = (x | old) ^ (masked * total) - late;
  assign m_axis_tvalid = s_axis_tvalid, s_axis_tready = m_axis_tready;
endmodule
"""


@pytest.mark.parametrize(
    ("cell", "port", "mode", "proved"),
    [
        ("$and", "Y", "const0", True),  # its operands are a value and its inverse, a stage later
        ("$mul", "B", "inv", True),  # so the other factor is zero
        ("$and", "B", "const1", False),
        ("$or", "Y", "const1", False),  # these two are of different beats
        ("$add", "B", "const0", False),  # a loop is cut, so what enters it must not differ
        ("$dff", "D", "const0", False),  # nor what enters a register that never stalls
        ("$dffe", "EN", "const1", False),
    ],
)
def test_a_proof_through_the_pipeline_follows_each_beat(trial_parts, cell, port, mode, proved):
    design, mutation = one_mutant(trial_parts, PIPELINE, "top", cell, port, 0, mode)
    assert prove_in_pipeline(design, mutation, 10).equivalent == proved


def test_builds_follow_the_preset_and_the_user():
    def families(preset):
        return {b.parameters.family for b in builds_of(Design.of(preset), TensorCoreBench)}

    assert families("rubin") == {"fp4", "fp8", "16bit", "tf32", "lut3"}
    assert families("blackwell") == {"fp4", "fp8", "16bit", "tf32"}
    assert families("hopper") == {"fp8", "16bit", "tf32"}
    chosen = builds_of(Design.of(overrides=["tensor_core.family=fp8", "tensor_core.rows=3"]), TensorCoreBench)
    assert {(b.parameters.family, b.parameters.rows) for b in chosen} == {("fp8", 3)}


@pytest.mark.parametrize("block", BENCHES.values(), ids=BENCHES)
def test_the_default_preset_drops_none_of_a_block_s_builds(block):
    assert len(builds_of(Design.of(), block)) == max(1, len(block.mutation.builds))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"count": 0}, "--count"), ({"only": 101}, "--only"), ({"test": "none"}, "no test"), ({"sim": "vcs"}, "--sim")],
)
def test_bad_options(options, message):
    with pytest.raises(bit2rack.InputError, match=message):
        bit2rack.mutate(BLOCK, **options)
