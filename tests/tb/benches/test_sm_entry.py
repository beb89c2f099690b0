"""The SM's entry in `blocks.json`. Another test holds the shipped files to the RTL."""

import pytest

from bit2rack import characterize, estimate
from bit2rack.common.blocks_file import BlocksFile, shipped_blocks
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
    ],
)
def test_other_settings_reach_the_figures(settings):
    entry = characterize("sm", overrides=settings.split()).blocks["sm"]
    assert_follows_its_parameters(entry, Design.of(overrides=settings.split()).parameters("sm"))


def test_the_rack_says_that_it_reads_nothing_of_the_sm():
    entry = shipped_blocks("rubin").blocks["sm"]
    changes = {"parameters": entry.parameters | {"arrays": 2}, "rates": entry.rates | {"macs_per_cycle": 1}}
    blocks = BlocksFile(preset="rubin", overrides={"sm.arrays": 2}, blocks={"sm": entry.model_copy(update=changes)})
    plain, given = (estimate(model="llama-3.1-8b", blocks=each) for each in (None, blocks))
    assert (given.ttft_ms, given.tpot_ms) == (plain.ttft_ms, plain.tpot_ms)
    assert given.unused == ["sm.macs_per_cycle", "sm.arrays"]
    assert any("no effect on any answer: sm.macs_per_cycle, sm.arrays" in note for note in given.notes)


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
