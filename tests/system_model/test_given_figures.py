"""Each edit of a blocks file changes an answer, is refused, or is named as having no effect."""

import pytest

from bit2rack import InputError, estimate, system
from bit2rack.common.blocks_file import BlocksFile, shipped_blocks
from bit2rack.system_model.constants.calibration_file import load_calibration
from bit2rack.system_model.costs.device import Device
from bit2rack.system_model.costs.settings import DeviceSettings
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.hardware.given_figures import replacement_notes, unused_figures
from bit2rack.system_model.models.dtypes import KV_DTYPES

RUBIN = shipped_blocks("rubin").blocks


def edited(block, table, preset="rubin", /, **changes):
    entry = shipped_blocks(preset).blocks[block]
    update = {table: getattr(entry, table) | changes} if table else changes
    return BlocksFile(preset=preset, blocks={block: entry.model_copy(update=update)})


def every_edit(preset):
    for block, entry in shipped_blocks(preset).blocks.items():
        for key in ("latency_cycles", "initiation_interval_cycles"):
            yield f"{block}.{key}", edited(block, None, preset, **{key: getattr(entry, key) + 1})
        for key, rate in entry.rates.items():
            yield f"{block}.{key}", edited(block, "rates", preset, **{key: rate / 1000})
        for key, cycles in entry.cycles.items():
            yield f"{block}.{key}", edited(block, "cycles", preset, **{key: cycles + 1})
        for key, value in entry.parameters.items():
            other = {bool: not value, int: 2 * value, str: "fp32" if value == "fp16" else "fp16"}[type(value)]
            yield f"{block}.{key}", edited(block, "parameters", preset, **{key: other})


def all_that_the_costs_see(hardware, blocks):
    sparse = hardware.parts.gpu.preset == "rubin"
    seen = []
    for settings in (DeviceSettings(), DeviceSettings(sparse_attention=sparse)):
        device = Device(hardware, blocks, load_calibration(None), settings)
        movement, path = device.movement, device.attention_path
        seen += [value for value in vars(device).values() if isinstance(value, float | tuple | dict)]
        seen += [movement.tile_launch, movement.synchronisation_s(1e-6), movement.expert_descriptors_s(99, 1e6, 0)]
        seen += [path.score_time(dim, dim, kv.mode) for dim in (0.0, 1e6) for kv in KV_DTYPES.values()]
    return seen


@pytest.mark.parametrize("name", ["vr-nvl72", "gb200-nvl72", "h100"])
def test_a_figure_is_unused_exactly_if_nothing_follows_it(name):
    hardware = load_system(name)
    shipped, peaks = all_that_the_costs_see(hardware, None), system(hardware).totals
    for figure, blocks in every_edit(hardware.parts.gpu.preset):
        is_read = all_that_the_costs_see(hardware, blocks) != shipped
        if "sparse_macs" in figure:
            is_read |= system(hardware, blocks=blocks).totals != peaks
        assert unused_figures(blocks, hardware) == ([] if is_read else [figure]), figure


def notes_of(blocks, name="vr-nvl72"):
    return " ".join(replacement_notes(load_system(name), blocks))


def test_a_block_that_nothing_reads_is_not_said_to_be_replaced(cli, tmp_path):
    edited("sparse_decompressor", "rates", values_per_cycle=4).save(tmp_path / "blocks.json")
    result = cli("system", "--blocks", tmp_path / "blocks.json", "--json").json
    assert result["unused"] == ["sparse_decompressor.values_per_cycle"]
    table = cli("system", "--blocks", tmp_path / "blocks.json").out
    assert "no effect on any answer: sparse_decompressor.values_per_cycle" in table
    assert "replaces" not in table


def test_the_shipped_figures_replace_nothing():
    assert notes_of(shipped_blocks("rubin")) == "The blocks file's figures are the shipped ones, so it changes nothing."


def test_a_figure_that_needs_an_option_says_which():
    notes = notes_of(edited("sparse_compressor", None, latency_cycles=50))
    assert notes == "The blocks file changes sparse_compressor.latency_cycles, only for 2:4 attention."


@pytest.mark.parametrize(
    ("blocks", "figure", "words"),
    [
        (edited("tensor_core", "parameters", k_fp8=32), "tensor_core.k_fp8", "is 4,096, not 2,048"),
        (edited("exp_unit", "parameters", lanes=16), "exp_unit.lanes", "is 16, not 32"),
        (edited("softmax", None, initiation_interval_cycles=4), "softmax.initiation_interval_cycles", "is 16, not 4"),
    ],
)
def test_a_figure_changed_without_its_rates_is_named(blocks, figure, words):
    summary = system(blocks=blocks)
    assert summary.unused == [figure]
    assert any("disagree" in note and words in note for note in summary.notes)


def test_a_parameter_that_was_measured_acts_through_its_rates():
    entry = RUBIN["tensor_core"]
    halved = {"fp8_macs_per_cycle": 2048, "lut3_macs_per_cycle": 2048}
    update = {"parameters": entry.parameters | {"k_fp8": 32}, "rates": entry.rates | halved}
    blocks = BlocksFile(overrides={"tensor_core.k_fp8": 32}, blocks={"tensor_core": entry.model_copy(update=update)})
    assert notes_of(blocks) == (
        "The given blocks file replaces the shipped tensor_core. "
        "The blocks file changes tensor_core.lut3_macs_per_cycle, only for lut3 weights."
    )


def test_an_override_that_nothing_was_measured_with_is_unused():
    blocks = BlocksFile(overrides={"tensor_core.k_fp8": 32}, blocks={"tensor_core": RUBIN["tensor_core"]})
    assert system(blocks=blocks).unused == ["tensor_core.k_fp8"]


def test_a_rate_that_is_left_out_is_named():
    rates = {key: rate for key, rate in RUBIN["tensor_core"].rates.items() if key != "fp4_macs_per_cycle"}
    result = estimate(model="llama-3.1-8b", blocks=edited("tensor_core", None, rates=rates))
    assert result.dtype == "fp8"
    assert any("has no fp4_macs_per_cycle" in note for note in result.notes)


def test_a_misspelt_block_gets_a_suggestion():
    blocks = BlocksFile(blocks={"tensorcore": RUBIN["tensor_core"]})
    assert "Did you mean 'tensor_core'?" in notes_of(blocks)
    assert "tensorcore.fp4_macs_per_cycle" in system(blocks=blocks).unused


def test_a_figure_that_one_of_two_systems_reads_is_used():
    blocks, rubin, hopper = (
        edited("sparse_compressor", None, latency_cycles=50),
        *map(load_system, ("vr-nvl72", "h100")),
    )
    assert "sparse_compressor.latency_cycles" in unused_figures(blocks, hopper)
    assert "sparse_compressor.latency_cycles" not in unused_figures(blocks, hopper, rubin)


def test_a_slow_tma_holds_the_memory_back():
    slow, usual = (
        estimate(model="llama-3.1-70b", blocks=blocks) for blocks in (edited("tma", "rates", bytes_per_cycle=8), None)
    )
    assert slow.tpot_ms > 2 * usual.tpot_ms
    assert any("can copy only 4.27 of its memory's 22 TB/s" in note for note in slow.notes)
    assert system(blocks=edited("tma", "rates", bytes_per_cycle=128)).unused == ["tma.bytes_per_cycle"]


def test_no_edit_makes_a_launch_take_negative_time():
    with pytest.raises(InputError, match="tile_latency is more than"):
        estimate(system="b200", blocks=edited("tile_scheduler", "cycles", "blackwell", tile_latency=5000))
