"""The formula against the kernels that `characterize` ran on the RTL. benchmarks/kernel_formula.py runs many more."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.common.kernel_time.attention import AttentionTile, attention_phases
from bit2rack.common.kernel_time.gemm import gemm_phases
from bit2rack.common.kernel_time.instruction import instruction_cycles
from bit2rack.common.kernel_time.main_loop import GemmTile, main_loop
from bit2rack.common.presets import Design
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.hardware.gpu_figures import gpu_figures
from bit2rack.system_model.hardware.measured import MeasuredChip
from bit2rack.tb.benches.sm.formula_cases import ChainCase
from bit2rack.tb.numerics.cycle_model import copy_engine_of, matrix_engine_of

SYSTEMS = {"rubin": "vr-nvl72", "blackwell-ultra": "gb300-nvl72", "blackwell": "b200", "hopper": "h100"}
STEPS = 24


def figures(preset):
    return gpu_figures(MeasuredChip(load_system(SYSTEMS[preset]).parts.gpu)).sm


def on_rtl(preset, kernel):
    cycles = shipped_blocks(preset).blocks["sm"].cycles
    prologue, step, drain = (cycles[f"{kernel}_{phase}"] for phase in ("prologue", "step", "drain"))
    return step, prologue + STEPS * step + drain


@pytest.mark.parametrize(
    ("preset", "tile"),
    [
        ("rubin", GemmTile("fp4", 128, 256, scale_bytes=16)),
        ("blackwell", GemmTile("fp4", 128, 256, scale_bytes=16)),
        ("blackwell-ultra", GemmTile("fp4", 128, 256, row_bytes=192, scale_bytes=24)),
        ("hopper", GemmTile("fp8", 64, 256)),
    ],
)
def test_a_gemm_takes_as_long_as_on_the_rtl(preset, tile):
    phases = gemm_phases(figures(preset), tile)
    assert (phases.k_tile.step, phases.cycles(STEPS)) == pytest.approx(on_rtl(preset, "gemm"), rel=0.05)


@pytest.mark.parametrize(
    ("preset", "kernel"), [*((each, "attention") for each in SYSTEMS), ("rubin", "sparse_attention")]
)
def test_attention_takes_as_long_as_on_the_rtl(preset, kernel):
    sm = figures(preset)
    phases = attention_phases(sm, AttentionTile("16bit", sm.matrix.lanes, 128, 128, sparse=kernel != "attention"))
    assert (phases.step, phases.cycles(STEPS)) == pytest.approx(on_rtl(preset, kernel), rel=0.08)


@pytest.mark.parametrize(
    ("tiles", "cycles"),
    [(2, (27_775, 23_962, 23_959)), (4, (27_783, 27_774, 27_774)), (5, (55_543, 51_730, 34_717))],
)
def test_a_chain_takes_as_long_as_in_the_manuals_table(tiles, cycles):
    """benchmarks/sm_clusters.py measures these."""
    sm = Design.of("rubin", ()).parameters("sm")
    cases = (ChainCase(tiles, launch, rows=128) for launch in ("graph", "dependent", "tile"))
    assert [case.by_formula(figures("rubin"), sm) for case in cases] == pytest.approx(cycles, rel=0.05)


@pytest.mark.parametrize(
    ("tile", "stages", "bound", "step"),
    [
        (GemmTile("16bit", 128, 256), 4, "tensor", 4 * 128),
        (GemmTile("16bit", 128, 256), 1, "stages", 427 + 384 + 512 + 104),
        (GemmTile("fp8", 128, 64, row_bytes=32), 8, "copy", 128 + 64),
        (GemmTile("16bit", 8, 8), 8, "copy", 120),
        (GemmTile("16bit", 256, 64), 8, "smem", 256 + 2 * 64),
    ],
)
def test_each_bound_of_the_main_loop_by_hand(tile, stages, bound, step):
    sm = figures("blackwell")
    assert main_loop(sm.matrix, sm.copy, tile, stages)[:2] == (step, bound)


@pytest.mark.parametrize("preset", SYSTEMS)
def test_parameters_imply_the_figures_that_were_measured(preset):
    """`cycles --on model` works from the parameters, and the rack model from `blocks.json`."""
    sm, measured, entry = Design.of(preset, ()).parameters("sm"), figures(preset), shipped_blocks(preset).blocks["sm"]
    for family in {"fp4", "fp8", "16bit"} & measured.matrix.instructions.keys():
        implied = matrix_engine_of(replace(sm, tensor_core=replace(sm.tensor_core, family=family)))
        assert implied.instructions[family] == pytest.approx(measured.matrix.instructions[family], abs=2)
        assert implied[1:] == measured.matrix[1:]
    assert copy_engine_of(sm) == pytest.approx(measured.copy, rel=0.04)
    probe = instruction_cycles(measured.matrix, sm.tensor_core.family, sm.lanes, 128)
    assert probe == (entry.latency_cycles, entry.initiation_interval_cycles)


@pytest.mark.signoff
def test_the_formula_holds_on_changed_designs():
    benchmark = Path(__file__).parents[2] / "benchmarks/kernel_formula.py"
    assert subprocess.run([sys.executable, benchmark], check=False).returncode == 0
