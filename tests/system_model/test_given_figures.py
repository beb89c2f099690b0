"""Each edit of a blocks file changes an answer, is refused, or is named as having no effect."""

import pytest

from bit2rack import InputError, estimate, system
from bit2rack.common.blocks_file import BlocksFile, shipped_blocks
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.hardware.given_figures import replacement_notes, unused_figures

RUBIN = shipped_blocks("rubin").blocks


def edited(block, table, preset="rubin", /, **changes):
    entry = shipped_blocks(preset).blocks[block]
    update = {table: getattr(entry, table) | changes} if table else changes
    return BlocksFile(preset=preset, blocks={block: entry.model_copy(update=update)})


def made_worse(preset):
    """Every figure of every block, a thousand times worse."""
    for block, entry in shipped_blocks(preset).blocks.items():
        for key in ("latency_cycles", "initiation_interval_cycles"):
            yield f"{block}.{key}", edited(block, None, preset, **{key: getattr(entry, key) * 1000})
        for key, rate in entry.rates.items():
            yield f"{block}.{key}", edited(block, "rates", preset, **{key: rate / 1000})
        for key, cycles in entry.cycles.items():
            yield f"{block}.{key}", edited(block, "cycles", preset, **{key: cycles * 1000})


def times_ms(name, blocks, **options):
    """A small model with every kind of kernel, on two GPUs."""
    result = estimate(**{"model": "qwen3-30b-a3b"} | options, system=name, attn_dp=2, isl=4096, blocks=blocks)
    return result.ttft_ms, result.tpot_ms


WAYS = {
    "vr-nvl72": [
        {},
        {"dtype": "lut3"},
        {"dtype": "bf16", "sparse_attention": True},
        {"kv_dtype": "fp8", "sparse_attention": True},
    ],
    "gb200-nvl72": [{}],
    "h100": [{}],
}


@pytest.mark.parametrize("name", WAYS)
def test_a_figure_that_is_a_thousand_times_worse_slows_an_estimate_or_is_unused(name):
    hardware, ways = load_system(name), [*WAYS[name], {"model": "llama-3.1-8b"}]
    shipped = [times_ms(name, None, **way) for way in ways]
    for figure, blocks in made_worse(hardware.parts.gpu.preset):
        changed = (times_ms(name, blocks, **way) for way in ways)
        if unused_figures(blocks, hardware):
            assert (unused_figures(blocks, hardware), next(changed)) == ([figure], shipped[0])
        else:
            assert any(sum(now) > 1.001 * sum(usual) for now, usual in zip(changed, shipped, strict=True)), figure


@pytest.mark.parametrize(
    "figure",
    [
        "nvfp4_mac.macs_per_cycle",
        "nvfp4_mac.latency_cycles",
        "nvfp4_mac.initiation_interval_cycles",
        "tensor_core.initiation_interval_cycles",
        "tensor_core.fp4_accumulator_loop",
        "tma.requests_per_cycle",
        "counted_write.flits_per_cycle",
        "tile_scheduler.launches_per_cycle",
        "sm.smem_bytes_per_cycle",
        "sm.load_round_trip",
        "sm.graph_gap",
    ],
)
def test_the_figures_that_must_count_do(figure):
    assert unused_figures(dict(made_worse("rubin"))[figure], load_system("vr-nvl72")) == []


def test_a_rate_that_only_sets_a_peak_is_unused_by_an_estimate():
    blocks = edited("tensor_core", "rates", fp4_sparse_macs_per_cycle=8192)
    assert (estimate(blocks=blocks).unused, system(blocks=blocks).unused) == (
        ["tensor_core.fp4_sparse_macs_per_cycle"],
        [],
    )


def test_two_changes_that_hide_each_other_are_both_used():
    blocks = edited("softmax", None, initiation_interval_cycles=2, rates={"scores_per_cycle": 8})
    assert system(blocks=blocks).unused == []


def test_an_interval_holds_the_rates_that_were_left_as_they_were():
    summary = system(blocks=edited("tensor_core", None, initiation_interval_cycles=8))
    assert summary.dense_pflops_per_gpu["nvfp4"] == pytest.approx(system().dense_pflops_per_gpu["nvfp4"] / 8)
    assert any("only every 8 cycles" in note for note in summary.notes)


@pytest.mark.parametrize(
    ("sizing", "words"),
    [("scaled_to_preset", "scaled to the preset's array"), ("another_size", "used at that size")],
)
def test_the_answer_says_whether_an_array_was_scaled(sizing, words):
    assert words in notes_of(edited("tensor_core", None, sizing=sizing))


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
        "The blocks file changes tensor_core.lut3_macs_per_cycle, only for lut3 weights. "
        "The area and the energy per operation of tensor_core stay as shipped; `explore` measures them."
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


def test_no_edit_makes_a_wait_negative():
    for key in ("graph_gap", "dependent_gap", "load_round_trip", "stage_issue", "vector_command"):
        result = estimate(model="llama-3.1-8b", tp=2, blocks=edited("sm", "cycles", **{key: 0}))
        assert min(result.breakdown.values()) >= 0, key


@pytest.mark.parametrize("name", ["vr-nvl72", "gb300-nvl72", "b200", "h100"])
@pytest.mark.parametrize("preset", ["rubin", "blackwell-ultra", "blackwell", "hopper"])
def test_any_presets_file_gives_any_gpu_that_presets_peaks(name, preset):
    gpu, rates = load_system(name).parts.gpu, shipped_blocks(preset).blocks["tensor_core"].rates
    peaks = system(name, blocks=shipped_blocks(preset)).dense_pflops_per_gpu
    for dtype, mode in (("nvfp4", "fp4"), ("fp8", "fp8"), ("bf16", "16bit")):
        rate = rates.get(f"{mode}_macs_per_cycle")
        assert peaks[dtype] == (rate and pytest.approx(2 * rate * 4 * gpu.sms * gpu.clock_ghz / 1e6))


def test_the_figures_that_the_manual_calls_unused_are():
    phases = ("_prologue", "_step", "_drain", "full_gap", "remote_gap", "sm.initiation_interval_cycles")
    for figure, blocks in made_worse("rubin"):
        if figure.startswith(("attention.", "sparse_decompressor.", "tensor_core.tf32")) or figure.endswith(phases):
            assert unused_figures(blocks, load_system("vr-nvl72")) == [figure]


@pytest.mark.parametrize(
    ("block", "longer"),
    [("tensor_core", {"fp4_latency": 3000}), ("tile_scheduler", {"tile_latency": 2000, "grid_latency": 2000})],
)
def test_a_latency_that_is_given_twice_is_the_longer_of_the_two(block, longer):
    entry = RUBIN[block]
    one, both = (
        estimate(blocks=edited(block, None, cycles=entry.cycles | longer, latency_cycles=entry.latency_cycles + more))
        for more in (0, 1)
    )
    assert both.tpot_ms == one.tpot_ms > 1.01 * estimate().tpot_ms


def test_a_count_of_arrays_that_was_changed_without_the_rates_is_unused():
    assert [system(blocks=edited("sm", "parameters", arrays=count)).unused for count in (1, 16)] == [["sm.arrays"]] * 2


def test_sparse_attention_names_the_rate_that_it_lacks():
    rates = {name: rate for name, rate in RUBIN["tensor_core"].rates.items() if name != "fp8_sparse_macs_per_cycle"}
    with pytest.raises(InputError, match="has no fp8_sparse_macs_per_cycle rate"):
        estimate(sparse_attention=True, blocks=edited("tensor_core", None, rates=rates))
