"""Everything in examples/ runs, and does what its README says."""

import subprocess
import sys
from pathlib import Path

import pytest

from bit2rack import coverage, estimate, mutate, synth, verify
from bit2rack.common.blocks_file import load_blocks
from bit2rack.tb.sim.tools import find_tool

EXAMPLES = Path(__file__).parents[1] / "examples"
FOLDER = EXAMPLES / "compressor"
AMAX = EXAMPLES / "amax" / "bench.py"


def options(source="compressor.sv"):
    return ["sparse_compressor", "--rtl", FOLDER / source, "--top", "compressor", "--port-map", FOLDER / "ports.toml"]


def run_script(path, *arguments):
    # cocotb's runner behaves differently when it sees pytest's variable.
    environment = {k: v for k, v in find_tool("icarus").environment().items() if k != "PYTEST_CURRENT_TEST"}
    command = [sys.executable, path, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_the_compressor_passes_on_both_simulators(cli):
    outcome = cli("verify", *options(), "--test", "directed,reset*", "--json")
    assert (outcome.status, outcome.json["passed"]) == (0, 2)


def test_the_subtle_bug_fails(cli):
    outcome = cli("verify", *options("compressor_buggy.sv"), "--sim", "icarus", "--test", "directed", "--json")
    (run,) = outcome.json["runs"]
    assert outcome.status == 1
    assert "is 0x0, expected 0x80000000" in run["failure"]
    assert "--port-map" in run["rerun"]


@pytest.mark.signoff
def test_the_compressors_cycles_reach_the_rack_model(cli, tmp_path):
    assert "your compressor" in cli("characterize", *options(), "-o", tmp_path / "mine.json").out
    timing = load_blocks(tmp_path / "mine.json").blocks["sparse_compressor"]
    assert (timing.latency_cycles, timing.rates, timing.user_rtl.top) == (2, {"values_per_cycle": 32}, "compressor")
    case = {"model": "llama-3.1-70b", "tp": 4, "sparse_attention": True}
    mine = estimate(**case, blocks=tmp_path / "mine.json")
    assert mine.tpot_ms < estimate(**case).tpot_ms
    assert "Its sparse_compressor is your own design, compressor." in mine.notes


@pytest.mark.parametrize(
    ("source", "status"), [("compressor.sv", 0), pytest.param("compressor_buggy.sv", 1, marks=pytest.mark.signoff)]
)
def test_the_plain_cocotb_test(source, status):
    done = run_script(FOLDER / "plain_cocotb.py", FOLDER / source)
    assert (done.returncode, f"TESTS=1 PASS={1 - status}" in done.stdout) == (status, True)


@pytest.mark.signoff
def test_the_what_if_goes_from_lanes_to_tokens():
    done = run_script(EXAMPLES / "what_if.py", "1", "8")
    few, many = ([float(word) for word in line.split()] for line in done.stdout.splitlines()[1:])
    assert (few[:2], many[:2]) == ([1, 2], [8, 16])
    assert few[2] > many[2] and few[3] < many[3]


def test_the_example_block_passes_on_both_simulators_with_every_bin_hit():
    icarus, verilator = verify(AMAX).runs
    assert (icarus.failure, verilator.failure) == (None, None)
    assert all(hits for bins in icarus.coverage.values() for hits in bins.values())


@pytest.mark.signoff
def test_the_example_block_meets_the_goals_of_coverage_and_mutation_and_is_synthesised():
    assert coverage(AMAX).passed == 1
    mutated = mutate(AMAX)
    assert mutated.passed and mutated.killed > 80
    assert synth(AMAX).flip_flops >= 3 * 15  # the running maximum, the result and the skid buffer's copy
