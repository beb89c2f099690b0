"""The three designs in other teams' styles, through every command that takes a user's RTL."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from bit2rack import InputError, characterize, coverage, estimate, gemm, generate, mutate, replay, synth, verify

EXAMPLES = Path(__file__).parents[3] / "examples"
DESIGNS = ("exp_bf16", "dot_tree", "blackwell_cell")
QUICK = {"sim": "icarus", "test": "directed,random_idle_none_stall_none"}
signoff = pytest.mark.signoff


def design(name, files="files.f"):
    return {"rtl": EXAMPLES / name / files, "port_map": EXAMPLES / name / "ports.toml"}


@pytest.mark.parametrize("name", DESIGNS)
def test_each_passes_and_its_broken_copy_fails(name, tmp_path):
    good = verify(**design(name), **QUICK, junit=tmp_path / "junit.xml")
    assert (good.passed, good.failed) == (1, 0) and good.not_tested == good.runs[0].not_tested != []
    case = ElementTree.parse(tmp_path / "junit.xml").find(".//testcase")
    assert case.get("name").endswith("narrowed") and good.not_tested[0] in case.findtext("system-out")
    assert "differs" in verify(**design(name, "buggy.f"), **QUICK).runs[0].failure


@signoff
@pytest.mark.parametrize("name", DESIGNS)
def test_each_passes_every_test_on_both_simulators_and_its_broken_copy_on_neither(name):
    assert (verify(**design(name)).passed, verify(**design(name, "buggy.f")).failed) == (2, 2)


@signoff
def test_the_adder_tree_equals_its_python_model_and_not_nvidias_sums():
    assert verify(**design("dot_tree"), reference=f"{EXAMPLES / 'dot_tree/model.py'}:dot").passed == 2
    assert verify(**design("dot_tree"), ulps=4, **QUICK).failed


def test_the_exp_units_rate_times_softmax(cli, tmp_path):
    options = [word for key, path in design("exp_bf16").items() for word in (f"--{key.replace('_', '-')}", path)]
    assert "x outside -64 to 16" in cli("characterize", *options, "-o", tmp_path / "mine.json").out
    case = {"model": "llama-3.1-8b", "isl": 32000, "tp": 1, "concurrency": 1}
    mine = estimate(**case, blocks=tmp_path / "mine.json")
    assert mine.ttft_ms > 1.5 * estimate(**case).ttft_ms
    assert "Softmax is timed at its bf16 rate, since it has no fp16." in mine.notes


@signoff
@pytest.mark.parametrize(("name", "k"), [("dot_tree", 4), ("blackwell_cell", 16)])
def test_a_cells_rate_reaches_the_rack(name, k):
    blocks = characterize(**design(name))
    timing = blocks.blocks["tensor_core"]
    assert (timing.user_rtl.rates, timing.rates["16bit_macs_per_cycle"]) == ({"16bit_macs_per_cycle": k}, 64 * k)
    assert (timing.latency_cycles, timing.cycles["16bit_accumulator_loop"]) == (4 + 14, 4 + 1)
    case = {"model": "llama-3.1-8b", "dtype": "bf16", "isl": 8000, "tp": 1, "concurrency": 1}
    mine = estimate(**case, blocks=blocks)
    assert (mine.ttft_ms > 2 * estimate(**case).ttft_ms) == (k == 4)
    assert any(f"what {name} leaves out" in note for note in mine.notes)


def test_replay_runs_what_the_cell_has_and_skips_the_rest(shared):
    folder = shared / "vectors/silicon/model_validation"
    result = replay([folder / "B200/fp16", folder / "V100"], on="icarus", limit=60, **design("blackwell_cell"))
    assert (result.total, result.matched, result.skipped) == (60, 60, 180)
    assert any("volta sums in another way" in (file.note or "") for file in result.files)


@signoff
def test_the_cell_matches_all_its_silicon_vectors_and_its_broken_copy_does_not(shared):
    good, broken = (replay(shared / "vectors", **design("blackwell_cell", files)) for files in ("files.f", "buggy.f"))
    assert good.matched == good.total == broken.total == 30_888 and not broken.passed


@signoff
def test_replay_skips_the_subnormals_of_a_design_that_flushes_them(shared):
    result = replay(shared / "vectors/corners/bf16_bf16_fp32.npz", **design("dot_tree"))
    assert 0 < result.skipped < 2500 and result.matched < result.total


@pytest.mark.parametrize("on", ["icarus", pytest.param("golden", marks=signoff)])
def test_gemm_on_the_cell_gives_the_golden_models_bits(on):
    a, b = np.random.default_rng(0).normal(size=(2, 3, 20))
    mine = gemm(a, b, format="bf16", on=on, **design("blackwell_cell"))
    assert np.array_equal(mine.d, gemm(a, b, format="bf16").d)
    assert (mine.on, mine.cycles) == (on.replace("golden", "verilator"), 2 * (9 + 4))
    with pytest.raises(InputError, match="blackwell_cell has no e2m1 x e2m1"):
        gemm(a, b, on=on, **design("blackwell_cell"))
    with pytest.raises(InputError, match="not on 'exp_unit'"):
        gemm(a, b, **design("exp_bf16"))


@signoff
@pytest.mark.parametrize("block", ["nvfp4_mac", "tensor_core"])
def test_gemm_on_our_own_verilog_as_a_users(block, tmp_path):
    settings = {"nvfp4_mac.k": 64} if block == "nvfp4_mac" else {"tensor_core.rows": 1, "tensor_core.cols": 2}
    ours, (a, b) = generate(block, tmp_path, overrides=settings), np.random.default_rng(0).normal(size=(2, 5, 200))
    mine = gemm(a, b, rtl=ours.file_list, top=ours.top, overrides=settings)
    assert mine.block == block and np.array_equal(mine.d, gemm(a, b).d)


@signoff
@pytest.mark.parametrize("name", DESIGNS)
def test_coverage_counts_the_designs_own_lines_and_its_supported_bins(name):
    result = coverage(**design(name))
    (block,) = result.blocks.values()
    assert (block.errors, block.bins.met, block.toggles.met, block.lines.total > 0) == ([], True, True, True)
    assert any("cell_pkg.sv" in note for note in result.notes) == (name == "blackwell_cell")
    assert all(name in place for hole in block.uncovered if hole.kind == "lines" for place in hole.where)
    assert result.not_tested


@signoff
@pytest.mark.parametrize("name", DESIGNS)
def test_mutants_lie_in_the_designs_own_files(name):
    (block,) = mutate(**design(name), count=12, prove_seconds=2).blocks.values()
    assert block.killed >= 7
    places = re.findall(r" at (\S+):\d+", " ".join(each.mutation for each in (*block.kills, *block.survivors)))
    assert places and all(name in place for place in places)


@signoff
@pytest.mark.parametrize(("block", "name"), [("exp_unit", "exp_bf16"), ("tensor_core", "dot_tree")])
def test_synthesis_leaves_out_the_benchs_queue(block, name):
    fpga, asic = synth(block, **design(name)), synth(block, asic=True, **design(name))
    assert 100 < fpga.flip_flops < 500 and fpga.block_ram_kbits == asic.macro_bits == 0
    assert asic.pj_per_op > 0 and asic.energy.compared > 0 and name in fpga.notes[0]
