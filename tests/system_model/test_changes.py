"""`without` and `assume`, and what a served trace tells of its workers and its course."""

import pytest

from bit2rack import InputError, ablate, estimate, serve_trace, sweep
from bit2rack.common.blocks_file import BlocksFile, shipped_blocks

MODEL = {"model": "llama-3.1-70b", "tp": 4}
RATE = "tensor_core.fp4_macs_per_cycle"
TRACE = "poisson:rate=50,requests=40,isl=4096,osl=24"


def slow_core():
    entry = shipped_blocks("rubin").blocks["tensor_core"]
    slow = entry.model_copy(update={"rates": entry.rates | {"fp4_macs_per_cycle": 2048}})
    return BlocksFile(blocks={"tensor_core": slow})


def test_without_a_mechanism_is_that_row_of_an_ablation():
    ablation = ablate(**MODEL)
    rows = {each.name: [each.name] for each in ablation.mechanisms if each.name != "sparse_attention"}
    for mechanism in (*ablation.mechanisms, ablation.together):
        if mechanism.name != "sparse_attention":
            result = estimate(**MODEL, without=rows.get(mechanism.name, list(rows)))
            assert result.tpot_ms / ablation.baseline.tpot_ms == mechanism.tpot_ratio
    assert ablation.together.tpot_ratio > 1.3


def test_an_assumed_figure_acts_as_a_blocks_file_does_and_is_marked():
    assumed, given = estimate(**MODEL, assume=f"{RATE}=2048"), estimate(**MODEL, blocks=slow_core())
    assert assumed.breakdown == given.breakdown != estimate(**MODEL).breakdown
    assert f"Assumed: {RATE} is 2,048, where the RTL measures 8,192." in assumed.notes
    assert RATE in assumed.inputs["assumed"]
    assert "a block's figures are assumed" in assumed.accuracy.reasons


def test_changes_reach_sweep_and_serve_trace():
    small = {"model": "llama-3.1-8b", "gpus": 1}
    for change in ({"without": "hbm"}, {"assume": f"{RATE}=512"}):
        assert sweep(**small, **change).best.tokens_per_s_per_gpu < sweep(**small).best.tokens_per_s_per_gpu
        assert serve_trace(TRACE, **small, **change).duration_s > serve_trace(TRACE, **small).duration_s


def test_a_prefill_pool_of_rubins_loses_the_mechanism_too():
    pools = {"model": "llama-3.1-8b", "prefill_gpus": 1, "decode_gpus": 1, "without": "hbm"}
    assert serve_trace(TRACE, **pools, prefill_system="vr-nvl72").ttft_ms == serve_trace(TRACE, **pools).ttft_ms


def test_an_ablation_says_that_a_mechanism_is_gone_already():
    notes = {each.name: each.note for each in ablate(**MODEL, without="hbm").mechanisms}
    assert notes["hbm"] == "--without has taken it away already"


@pytest.mark.parametrize(
    "change, note",
    [
        ({"assume": f"{RATE}=8192"}, "8,192 is what was measured"),
        ({"launch": "tile", "without": "tile_launch"}, "runs as dependent"),
        ({"assume": "attention.latency_cycles=1"}, "no effect on any answer"),
        ({"assume": f"{RATE}=1", "without": "doubled_k"}, "assumed for tensor_core have no effect"),
        ({"blocks": slow_core(), "without": "doubled_k"}, "assumed for tensor_core have no effect"),
    ],
)
def test_a_change_without_effect_is_said(change, note):
    result = estimate(**MODEL, **change)
    assert any(note in each for each in result.notes)
    assert result.tpot_ms == estimate(**MODEL, without=change.get("without", ())).tpot_ms


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"assume": "8192"}, "BLOCK.FIGURE=VALUE"),
        ({"assume": "tensor_cor.latency_cycles=1"}, "did you mean 'tensor_core'"),
        ({"assume": "tensor_core.k_fp4=64"}, "unknown figure of tensor_core"),
        ({"assume": f"{RATE}=fast"}, "must be a number"),
        ({"assume": f"{RATE}=0"}, f"cannot assume {RATE}"),
        ({"assume": f"{RATE}=nan"}, f"cannot assume {RATE}"),
        ({"assume": "sm.latency_cycles=1.5"}, "whole number"),
        ({"assume": [f"{RATE}=1", f"{RATE}=2"]}, "twice"),
        ({"without": "gravity"}, "must be one of doubled_k"),
        ({"without": "hbm", "system": "b200"}, "no Rubin"),
    ],
)
def test_a_bad_change_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        estimate(**MODEL, **change)


def test_the_workers_and_the_intervals_add_up_to_the_run():
    served = serve_trace(TRACE, model="llama-3.1-8b", prefill_gpus=3, decode_gpus=2, tp=1, prefill_tp=1)
    for pool in served.pools:
        assert len(pool.worker_utilisation) == pool.workers
        assert sum(pool.worker_utilisation) / pool.workers == pytest.approx(pool.utilisation)
    intervals = served.intervals
    assert intervals[-1].end_s == pytest.approx(served.duration_s)
    assert sum(each.output_tokens for each in intervals) == pytest.approx(served.output_tokens)
    with_tokens = [each for each in intervals if each.output_tokens]
    joules = sum(each.joules_per_token * each.output_tokens for each in with_tokens)
    assert 0.8 * len(with_tokens) / len(intervals) < joules / served.power.joules <= 1 + 1e-9
    assert all(0 < each.ttft_ms <= served.ttft_ms.max for each in intervals if each.ttft_ms is not None)


def test_an_estimate_with_no_layout_shows_a_sweep_that_does_better(cli):
    shown = cli("estimate", "--model", "llama-3.1-8b", "--system", "h100", "--isl", 512).out
    command = shown.splitlines()[-1].split()
    assert command[:2] == ["bit2rack", "sweep"]
    best, smallest = cli(*command[1:], "--json").json["best"], estimate(model="llama-3.1-8b", system="h100", isl=512)
    assert best["tpot_ms"] <= smallest.tpot_ms + 0.01
    assert best["tokens_per_s_per_gpu"] > smallest.tokens_per_s_per_gpu
    assert "bit2rack sweep" not in cli("estimate", "--model", "llama-3.1-8b", "--tp", 1).out
