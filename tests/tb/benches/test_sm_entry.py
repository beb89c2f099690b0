"""The SM's entry in `blocks.json`. Another test holds the shipped files to the RTL."""

import pytest

from bit2rack import characterize, estimate, system
from bit2rack.common.blocks_file import BlocksFile, shipped_blocks
from bit2rack.common.parameters.node import NodeParameters
from bit2rack.common.presets import PRESETS, Design
from bit2rack.common.sm_interface import LINE_BYTES


def assert_follows_its_parameters(entry, sm):
    """Arrays that are narrower than a preset's get few columns, and wait a little for each A."""
    assert 0.9 < entry.rates["dot_products_per_cycle"] / sm.dot_products_per_cycle <= 1
    assert entry.rates["macs_per_cycle"] == entry.rates["dot_products_per_cycle"] * sm.datapath.k
    assert entry.rates["copy_rows_per_cycle"] == 1
    assert entry.cycles["barrier_handover"] == sm.barrier_cycles
    assert entry.cycles["stage_issue"] == sm.smem_cycles + 1 + 2 * sm.copy_issue_cycles
    assert entry.cycles["load_round_trip"] > sm.l2_cycles + sm.copy_cycles + sm.smem_cycles


@pytest.mark.parametrize("preset", PRESETS)
def test_the_shipped_figures_are_those_that_the_parameters_promise(preset):
    entry, sm = shipped_blocks(preset).blocks["sm"], Design.of(preset).parameters("sm")
    assert_follows_its_parameters(entry, sm)
    assert entry.rates["dot_products_per_cycle"] == sm.dot_products_per_cycle
    assert entry.rates["smem_bytes_per_cycle"] == LINE_BYTES


@pytest.mark.signoff
@pytest.mark.parametrize(
    "settings",
    [
        "tensor_core.rows=1 tensor_core.cols=1 tma.cache_entries=1",
        "tensor_core.family=16bit sm.pair=true sm.barrier_cycles=100 sm.copy_issue_cycles=20 sm.l2_cycles=900",
        "tensor_core.k_fp4=256 tensor_core.rows=4",
        "sm.barrier_cycles=780",
    ],
)
def test_other_settings_reach_the_figures(settings):
    entry = characterize("sm", overrides=settings.split(), kernels=False).blocks["sm"]
    assert_follows_its_parameters(entry, Design.of(overrides=settings.split()).parameters("sm"))


@pytest.mark.parametrize("preset", PRESETS)
def test_the_shipped_kernel_figures_agree_with_the_engines_rates_and_the_nodes_latencies(preset):
    entry, sm, node = shipped_blocks(preset).blocks["sm"], Design.of(preset).parameters("sm"), NodeParameters()
    rates, cycles, scores = entry.rates, entry.cycles, sm.lanes * 128
    assert entry.kernels_simulator == "verilator"
    assert rates["vector_values_per_cycle"] == sm.arrays * sm.vector_lanes
    assert rates["exp_values_per_cycle"] == sm.arrays * sm.softmax.exp_unit.lanes
    assert cycles["gemm_step"] >= sm.lanes * 256 * (LINE_BYTES // sm.k_bytes) / sm.dot_products_per_cycle
    assert cycles["attention_step"] >= scores / rates["softmax_values_per_cycle"]
    assert cycles["attention_step"] >= 2 * scores * 128 / (16 * sm.dot_products_per_cycle)
    assert ("sparse_attention_step" in cycles) == (sm.sparse_compressor is not None)
    load = cycles["load_round_trip"]
    assert cycles["graph_gap"] > node.start_cycles + load
    assert cycles["graph_gap"] > cycles["dependent_gap"] == cycles["tile_gap"] > node.release_cycles + load
    assert cycles["counted_remote_gap"] > node.link_cycles + cycles["tile_gap"]
    assert cycles["flag_remote_gap"] > cycles["counted_remote_gap"] + 2 * node.link_cycles


@pytest.mark.signoff
def test_other_settings_reach_the_kernels_figures():
    settings = ["tensor_core.k_fp4=64", "exp_unit.lanes=2", "sm.l2_cycles=400", "counted_write.flit_bytes=16"]
    entry, shipped = characterize("sm", overrides=settings).blocks["sm"], shipped_blocks("rubin").blocks["sm"]
    assert entry.rates["exp_values_per_cycle"] == shipped.rates["exp_values_per_cycle"] / 4
    for name in ("gemm_step", "attention_step", "rope_prologue", "tile_gap"):
        assert entry.cycles[name] > shipped.cycles[name]

    def on_the_way(of):
        return of.cycles["counted_remote_gap"] - of.cycles["tile_gap"]

    assert on_the_way(entry) > on_the_way(shipped) + 400 - 290, "memory commits later, and there are more flits"


@pytest.mark.signoff
def test_a_kernel_that_the_sm_cannot_run_is_left_out_with_the_reason():
    notes, small = [], ["tensor_core.family=16bit", "sm.arrays=1", "sm.lanes=16"]
    entry = characterize("sm", overrides=[*small, "sm.tmem_columns=128"], progress=notes.append).blocks["sm"]
    assert "gemm_step" not in entry.cycles and "tile_gap" in entry.cycles
    assert any(note.startswith("sm has no figures for gemm: ") for note in notes)
    entry = characterize("sm", overrides=[*small, "sm.vector_lanes=0"], progress=notes.append).blocks["sm"]
    assert entry.kernels_simulator is None and "need sm.vector_lanes" in notes[-1]


def test_an_sm_with_half_the_arrays_halves_the_racks_peaks():
    entry = shipped_blocks("rubin").blocks["sm"]
    rates = entry.rates | {name: entry.rates[name] / 2 for name in ("macs_per_cycle", "dot_products_per_cycle")}
    changes = {"parameters": entry.parameters | {"arrays": 2}, "rates": rates}
    blocks = BlocksFile(preset="rubin", overrides={"sm.arrays": 2}, blocks={"sm": entry.model_copy(update=changes)})
    plain, given = (system(blocks=each) for each in (None, blocks))
    assert given.dense_pflops_per_gpu == pytest.approx({name: x / 2 for name, x in plain.dense_pflops_per_gpu.items()})
    assert given.unused == []


def test_no_figure_that_an_older_file_may_lack_is_needed():
    shipped = shipped_blocks("rubin").blocks
    empty = {name: shipped[name].model_copy(update={"rates": {}}) for name in ("nvfp4_mac", "tma", "tile_scheduler")}
    empty["sm"] = shipped["sm"].model_copy(update={"rates": {}, "cycles": {}, "kernels_simulator": None})
    empty["exp_unit"] = shipped["exp_unit"].model_copy(update={"rates": {"fp16_results_per_cycle": 16}})
    plain, given = (estimate(model="llama-3.1-8b", blocks=each) for each in (None, BlocksFile(blocks=empty)))
    assert (given.breakdown, given.unused) == (plain.breakdown, [])


def test_a_setting_of_the_core_is_not_called_unused_because_the_sm_has_it_too():
    core, sm = (shipped_blocks("rubin").blocks[name] for name in ("tensor_core", "sm"))
    halved = {"fp4_macs_per_cycle": core.rates["fp4_macs_per_cycle"] / 2}
    entries = {
        "tensor_core": core.model_copy(
            update={"parameters": core.parameters | {"k_fp4": 64}, "rates": core.rates | halved}
        ),
        "sm": sm.model_copy(update={"parameters": sm.parameters | {"tensor_core.k_fp4": 64}}),
    }
    blocks = BlocksFile(preset="rubin", overrides={"tensor_core.k_fp4": 64}, blocks=entries)
    assert estimate(model="llama-3.1-8b", blocks=blocks).unused == []
