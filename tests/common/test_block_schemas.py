"""Each built-in block's entry is checked against its own schema."""

import json

import pytest

from bit2rack import InputError
from bit2rack.common.block_schemas import SCHEMAS
from bit2rack.common.blocks_file import SHIPPED_FOLDER, BlocksFile, given_blocks, load_blocks, shipped_blocks
from bit2rack.common.presets import PRESETS


@pytest.fixture
def load(tmp_path):
    def edited(block, preset="rubin", **changes):
        entry = shipped_blocks("rubin").blocks[block].model_dump() | changes
        (tmp_path / "blocks.json").write_text(json.dumps({"version": 1, "preset": preset, "blocks": {block: entry}}))
        return load_blocks(tmp_path / "blocks.json").blocks[block]

    return edited


@pytest.mark.parametrize("preset", PRESETS)
def test_what_characterize_writes_passes(preset):
    assert load_blocks(SHIPPED_FOLDER / f"{preset}.json") == shipped_blocks(preset)


@pytest.mark.parametrize("block", SCHEMAS)
def test_a_schema_names_only_what_is_measured(block):
    entry, schema = shipped_blocks("rubin").blocks[block], SCHEMAS[block]
    assert (set(schema.rates), set(schema.cycles)) == (set(entry.rates), set(entry.cycles))


@pytest.mark.parametrize(
    ("block", "changes", "cause"),
    [
        ("exp_unit", {"rates": {"fp16_result_per_cycle": 1}}, "blocks.exp_unit: .* mean 'fp16_results_per_cycle'"),
        ("tma", {"cycles": {"miss_penality": 1}}, "did you mean 'miss_penalty'"),
        ("softmax", {"cycles": {"drain": 1}}, "unknown duration 'drain'; this block has none"),
        ("tma", {"parameters": {"overide": True}}, "did you mean 'override'"),
        ("tma", {"scaled_from": {"cache_entry": 4}}, "did you mean 'cache_entries'"),
        ("tma", {"preset": "ruben"}, "did you mean 'rubin'"),
        ("tile_scheduler", {"parameters": {"tile_launch": "no"}}, "tile_launch must be true or false, not 'no'"),
        ("tile_scheduler", {"parameters": {"tile_launch": 0}}, "true or false, not 0"),
        ("tma", {"parameters": {"override": True, "lookahead": True}}, "lookahead must be a whole number"),
        ("tma", {"parameters": {}}, "lack override and lookahead"),
        ("softmax", {"parameters": {"tile": 16}}, "lack exp_format"),
        ("softmax", {"parameters": {"exp_format": "fp8"}}, "exp_format must be one of"),
        ("softmax", {"parameters": {"exp_format": "fp16", "exp_unit.lanes": 0}}, "exp_unit.lanes must be one of"),
        ("tensor_core", {"parameters": {"cols": -1}}, "cols must be from 1 to 32"),
        ("softmax", {"rates": {"scores_per_cycle": 5e-324}}, "scores_per_cycle must be from"),
        ("softmax", {"rates": {"scores_per_cycle": 1e300}}, "scores_per_cycle must be from"),
        ("softmax", {"rates": {"scores_per_cycle": True}}, "a number is needed"),
        ("softmax", {"latency_cycles": 10**400}, "latency_cycles must be from"),
        ("softmax", {"initiation_interval_cycles": 0}, "initiation_interval_cycles must be from 1"),
        ("tma", {"cycles": {"miss_penalty": 1e308}}, "miss_penalty must be from"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_entry_is_refused_with_its_cause(load, block, changes, cause):
    with pytest.raises(InputError, match=cause):
        load(block, **changes)


def test_parameters_that_only_describe_may_be_left_out(load):
    assert load("tensor_core", parameters={}).rates == shipped_blocks("rubin").blocks["tensor_core"].rates


def test_blocks_made_in_python_are_checked_too():
    entry = shipped_blocks("rubin").blocks["softmax"].model_copy(update={"rates": {"scores_per_cycle": float("nan")}})
    with pytest.raises(InputError, match="not nan"):
        given_blocks(BlocksFile(blocks={"softmax": entry}))
