"""What the benches measure reaches the rack's figures."""

import json

import pytest

from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.system_model.commands.estimate import estimate
from bit2rack.system_model.commands.system import system
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.hardware.gpu_figures import gpu_figures
from bit2rack.system_model.hardware.measured import MeasuredChip

# Between them these use every kind of operation.
CASES = [
    {"model": "deepseek-r1", "tp": 2, "attn_dp": 4, "pp": 2},
    {"model": "llama-3.1-70b", "tp": 4},
    {"model": "llama-3.1-70b", "tp": 4, "sparse_attention": True},
]


def own_entries(breakdown):
    """A slower decode step saves more by riding along with a prompt, so the stalls for other prompts can shrink."""
    return [name for name in breakdown if not name.endswith("other_prefills")]


def test_the_latency_of_every_block_that_is_read_lengthens_the_breakdown(changed_block):
    for name in shipped_blocks("rubin").blocks.keys() - {"attention", "sparse_decompressor"}:
        slower = changed_block(name, latency_cycles=shipped_blocks("rubin").blocks[name].latency_cycles + 1)
        growth = []
        for case in CASES:
            before, after = estimate(**case).breakdown, estimate(**case, blocks=slower).breakdown
            # Work overlaps, so a longer latency can hide more of another entry. Only the sum must not fall.
            growth.append(sum(after.values()) - sum(before.values()))
        assert max(growth) > 0, name
        assert min(growth) >= 0, name


def test_tensor_core_latency_is_paid_once_for_each_matmul(changed_block):
    result = estimate(model="llama-3.1-70b", blocks=changed_block("tensor_core", latency_cycles=30 + 2384))
    added_ms = (
        result.breakdown["decode.tensor_core_latency"]
        - estimate(model="llama-3.1-70b").breakdown["decode.tensor_core_latency"]
    )
    assert added_ms == pytest.approx((80 * (4 + 2) + 1) * 1e-3)  # 1 us each


@pytest.mark.parametrize("case", CASES)
def test_half_the_fp4_rate_halves_the_peak_and_lengthens_prefill(changed_block, case):
    rates = shipped_blocks("rubin").blocks["tensor_core"].rates
    halved = changed_block("tensor_core", rates=rates | {"fp4_macs_per_cycle": rates["fp4_macs_per_cycle"] / 2})
    peaks = system().dense_pflops_per_gpu
    assert system(blocks=halved).dense_pflops_per_gpu == pytest.approx(peaks | {"nvfp4": peaks["nvfp4"] / 2})
    case = case | {"concurrency": 1}  # or the wait for other ranks would be most of the TTFT
    slow, usual = estimate(**case, blocks=halved), estimate(**case)
    assert slow.ttft_ms - usual.ttft_ms > 0.04 * (usual.ttft_ms - usual.breakdown["prefill.request"])
    assert estimate(**case, dtype="fp8", blocks=halved).ttft_ms == estimate(**case, dtype="fp8").ttft_ms


def test_a_file_without_the_tensor_core_keeps_the_shipped_one(changed_block):
    assert system(blocks=changed_block("nvfp4_mac", latency_cycles=99)).totals == system().totals


def test_a_missing_rate_leaves_its_published_peak_unchecked(changed_block):
    summary = system(blocks=changed_block("tensor_core", rates={"16bit_macs_per_cycle": 1024}))
    assert summary.checks["sparse_nvfp4_pflops"].derived is None


def the_old_way(changed_block, block, switch):
    return changed_block(block, parameters=shipped_blocks("rubin").blocks[block].parameters | {switch: False})


@pytest.mark.parametrize(
    ("block", "switch", "entry"),
    [
        ("counted_write", "counted", "decode.synchronisation"),
        ("tma", "override", "decode.descriptor_stalls"),
        ("tile_scheduler", "tile_launch", "prefill.idle_last_wave"),
    ],
)
def test_each_old_way_costs_time_in_its_own_entry(changed_block, block, switch, entry):
    new, old = (
        estimate(**CASES[0], blocks=blocks).breakdown for blocks in (None, the_old_way(changed_block, block, switch))
    )
    assert old[entry] > new[entry]
    assert sum(old.values()) > sum(new.values())
    if switch != "tile_launch":  # without it, matmuls choose other tiles, which moves time among the entries
        assert all(old[name] >= new[name] for name in own_entries(new))
    assert not shipped_blocks("blackwell").blocks[block].parameters[switch]


def test_the_handshake_costs_two_more_crossings_and_its_measured_cycles(changed_block):
    old_way = the_old_way(changed_block, "counted_write", "counted")
    new, old = (estimate(**CASES[1], blocks=blocks).breakdown["decode.synchronisation"] for blocks in (None, old_way))
    extra_cycles = shipped_blocks("rubin").blocks["counted_write"].cycles["handshake_extra"]
    phases = 80 * 2 + 1  # two one-shot all-reduces in each layer, then the gather of the logits
    assert old - new == pytest.approx(phases * (2 * 0.6e-3 + extra_cycles / 2.384e6))


def test_memory_latency_reaches_each_first_load_of_weights_or_cache(system_file):
    slow = system_file('extends = "vr-nvl72"\n[gpu]\nmemory_latency_us = 1.3')
    before, after = (estimate(**CASES[1], system=name, launch="graph").breakdown for name in ("vr-nvl72", slow))
    kernels = 80 * 5 + 1  # four matmuls and attention in each layer, and then the output head
    assert after["decode.memory_latency"] - before["decode.memory_latency"] == pytest.approx(kernels * 1e-3)


def test_a_slower_cell_slows_the_fp4_array_alone_and_counts_once(changed_block):
    cell, peaks = changed_block("nvfp4_mac", rates={"macs_per_cycle": 32}), system().dense_pflops_per_gpu
    assert system(blocks=cell).dense_pflops_per_gpu == pytest.approx(peaks | {"nvfp4": peaks["nvfp4"] / 4})
    core = changed_block(
        "tensor_core", rates=shipped_blocks("rubin").blocks["tensor_core"].rates | {"fp4_macs_per_cycle": 2048}
    )
    both = cell.model_copy(update={"blocks": cell.blocks | core.blocks})
    assert system(blocks=both).dense_pflops_per_gpu == system(blocks=cell).dense_pflops_per_gpu


def test_blackwells_blocks_in_a_rubin_are_blackwells_figures():
    """Every outer block was measured with its inner ones, so no change may count twice."""
    rubin, blackwell = (load_system(name).parts.gpu for name in ("vr-nvl72", "b200"))
    given, own = (
        gpu_figures(MeasuredChip(rubin, shipped_blocks("blackwell"))).sm,
        gpu_figures(MeasuredChip(blackwell)).sm,
    )
    assert (given.copy, given.gaps, given.smem_bytes) == (own.copy, own.gaps, own.smem_bytes)
    assert given.matrix.instructions.items() >= own.matrix.instructions.items()
    assert (given.vector.softmax_rate, given.vector.exp_rate) == (own.vector.softmax_rate, own.vector.exp_rate)


def test_every_rack_command_lists_the_unused_figures(changed_block, cli, tmp_path):
    path, table = tmp_path / "blocks.json", tmp_path / "gemm.csv"
    changed_block("attention", latency_cycles=999).save(path)
    table.write_text("gpu,dtype,m,n,k,latency_us\nrubin,bf16,8,64,64,3\n")
    small = ("--model", "llama-3.1-8b")
    for command in [
        ("system", "vr-nvl72"),
        ("model", "llama-3.1-8b"),
        ("estimate", *small),
        ("ablate", *small),
        ("sweep", *small, "--gpus", 1),
        ("train", *small, "--gpus", 4),
        ("serve-trace", "poisson:requests=2", *small, "--gpus", 1),
        ("predict", table),
        ("calibrate", table, "--folds", 1),
    ]:
        assert cli(*command, "--blocks", path, "--json").json["unused"] == ["attention.latency_cycles"], command


def test_a_warning_about_a_system_file_reaches_a_refusal_and_a_prefill_pool(system_file, cli):
    slow = system_file('extends = "vr-nvl72"\n[gpu]\nclock_ghz = 2384\nmemory_gb = 0.288')
    cli("estimate", "--system", slow).assert_refused("did you mean 288?")
    fast = system_file('extends = "vr-nvl72"\n[gpu]\nclock_ghz = 2384\n[rack]\nhost_gb_per_s = 64')
    served = cli("serve-trace", "poisson:requests=2", "--model", "llama-3.1-8b", "--prefill-system", fast).out
    assert "2.384" in served and "host_gb_per_s has no effect" in served


def test_a_slower_exp_unit_counts_beside_an_unchanged_softmax(changed_block):
    alone = changed_block("exp_unit", latency_cycles=48)
    whole = alone.model_copy(update={"blocks": shipped_blocks("rubin").blocks | alone.blocks})
    assert estimate(blocks=whole).tpot_ms == estimate(blocks=alone).tpot_ms > estimate().tpot_ms


def test_the_old_way_needs_its_durations(cli, tmp_path):
    parameters = shipped_blocks("rubin").blocks["counted_write"].parameters | {"counted": False}
    entry = shipped_blocks("rubin").blocks["counted_write"].model_dump() | {"parameters": parameters, "cycles": {}}
    (tmp_path / "blocks.json").write_text(json.dumps({"version": 1, "blocks": {"counted_write": entry}}))
    cli("estimate", "--blocks", tmp_path / "blocks.json").assert_refused("cycles lack handshake_extra")


def test_a_memory_rate_that_the_dies_cannot_reach_is_named(system_file):
    notes = estimate(system=system_file('extends = "b200"\n[gpu]\nmemory_tb_per_s = 40')).notes
    assert any("die_link_tb_per_s" in note and "of its memory's 40 TB/s" in note for note in notes)
