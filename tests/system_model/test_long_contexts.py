from itertools import pairwise

import pytest

from bit2rack import InputError, estimate, model, serve_trace, sweep
from bit2rack.system_model.commands.options import EstimateOptions
from bit2rack.system_model.commands.scenario import Scenario
from bit2rack.system_model.costs.operations.collectives import ContextExchange
from bit2rack.system_model.forward.layout import ParallelDegrees
from bit2rack.system_model.forward.placement import build_worker
from bit2rack.system_model.forward.step import forward_pass
from bit2rack.system_model.inference.passes import mean_chunk, middle_chunk, prefill_step
from bit2rack.system_model.workloads.batch import Batch

MILLION = 1 << 20
LLAMA = "llama-3.1-8b"
FAMILIES = [LLAMA, "deepseek-r1", "glm-5", "gpt-oss-20b", "qwen3.5-397b-a17b", "deepseek-v4-pro", "minimax-m3"]


def worker_of(name, **degrees):
    scenario = Scenario.load(EstimateOptions(model=name))
    device = scenario.device()
    return build_worker(scenario.model, device, scenario.precision(device), ParallelDegrees(**degrees))


def flops(worker, batch, kind):
    return sum(each.flops * repeats for each, repeats in forward_pass(worker, batch) if each.kind == kind)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_group_divides_the_cache_and_the_work_of_every_kind_of_layer(name):
    one, four = worker_of(name, tp=1), worker_of(name, tp=1, cp=4)
    assert four.layout.gpus == 4
    assert 1 <= 4 * four.sequence_bytes(MILLION) / one.sequence_bytes(MILLION) < 1.05
    for batch in (Batch(1, 1, 8192, MILLION), Batch(8, 8, 2, MILLION, decode=True)):
        assert 4 * flops(four, batch, "attention") == pytest.approx(flops(one, batch, "attention"), rel=0.02)
        assert 4 * flops(four, batch, "experts") == pytest.approx(flops(one, batch, "experts"))
        assert any(isinstance(each, ContextExchange) for each, _ in forward_pass(four, batch))
        assert not any(isinstance(each, ContextExchange) for each, _ in forward_pass(one, batch))
    # Unlike attention DP, the group also shares the work on a single sequence.
    alone = Batch(1, 1, 1, MILLION, decode=True)
    assert flops(four, alone, "attention") < 0.4 * flops(one, alone, "attention")


def test_windows_stay_whole_and_need_no_exchange_in_decode():
    """gpt-oss-20b has 12 full layers and 12 with a window of 128, each with 8 KV heads of 64."""
    four = worker_of("gpt-oss-20b", tp=1, cp=4)
    token_bytes = 12 * 2 * 8 * 64 * four.precision.kv.element_bytes
    assert four.sequence_bytes(4096) == (4096 / 4 + 128) * token_bytes
    operations = forward_pass(four, Batch(1, 1, 1, 4096, decode=True))
    exchanges = {each.name: (each.size_bytes, count) for each, count in operations if type(each) is ContextExchange}
    assert exchanges == dict.fromkeys(("gather_queries", "return_partial_outputs"), (64 * 64 * 2, 12))


def test_context_parallelism_helps_long_sequences_and_hurts_short_ones():
    def ratios(isl):
        one, four = (estimate(model=LLAMA, system="h200", tp=1, cp=cp, isl=isl, concurrency=1) for cp in (1, 4))
        return four.ttft_ms / one.ttft_ms, four.tpot_ms / one.tpot_ms

    assert all(0.2 < ratio < 0.6 for ratio in ratios(500_000))
    assert ratios(128)[1] > 1


def test_the_command_takes_both_degrees(cli):
    plain = cli("estimate", "--json").json
    assert cli("estimate", "--cp", 1, "--json").json == plain
    both = cli("estimate", "--cp", 2, "--prefill-cp", 4, "--json").json
    assert (both["layout"]["cp"], both["pools"]["prefill_layout"]["cp"]) == (2, 4)
    assert {"prefill.context_exchange", "decode.context_exchange"} <= set(both["breakdown"])
    assert "context parallelism was not measured" in both["accuracy"]["reasons"]
    cli("estimate", "--tp", 2, "--cp", 2, "--ep", 8).assert_refused("tp x cp x attn_dp = 2 x 2 x 1")
    cli("sweep", "--cp", 16, "--gpus", 8).assert_refused("needs more than the 8")


def test_a_sweep_searches_the_degrees_unless_they_are_given():
    """TP cannot divide MLA's cache, so a million tokens need a group."""
    searched = sweep(model="deepseek-r1", system="gb200-nvl72", gpus=8, isl=MILLION).frontier
    assert max(point.layout.cp for point in searched) > 1
    fixed = sweep(model=LLAMA, gpus=9, mode="disaggregated", cp=2, prefill_cp=3).frontier
    assert {(point.layout.cp, point.prefill_layout.cp) for point in fixed} == {(2, 3)}


def test_one_chunk_stands_for_a_pipeline_of_growing_chunks():
    worker, chunks, stages = worker_of(LLAMA, pp=8), 16, 8
    size = worker.chunk_tokens

    def seconds(batch):
        return sum(prefill_step(worker, batch).totals.least_s)

    free_at_s = [0.0] * stages
    for index in range(chunks):
        done_s, stage_s = 0.0, seconds(Batch(1, 1, size, index * size)) / stages
        for stage in range(stages):
            done_s = free_at_s[stage] = max(done_s, free_at_s[stage]) + stage_s
    steps = (chunks + stages - 1) / stages
    assert steps * seconds(middle_chunk(worker, chunks * size, 1, 1)) == pytest.approx(free_at_s[-1], rel=0.005)
    assert steps * seconds(mean_chunk(worker, chunks * size, 1, 1)) < 0.9 * free_at_s[-1]


@pytest.mark.parametrize("layout", [{"pp": 8}, {"tp": 1, "pp": 2, "cp": 2, "chunk_tokens": 4096}])
def test_the_simulator_pipelines_a_prompt_as_the_estimate_does(layout):
    def simulated_ms(isl):
        trace = f"closed-loop:users=1,turns=1,isl={isl},osl=2"
        return serve_trace(trace, model=LLAMA, system="h200", gpus=8, **layout).ttft_ms.mean

    isl = 15 * 8192
    estimated = estimate(model=LLAMA, system="h200", isl=isl, osl=2, concurrency=1, **layout)
    assert simulated_ms(isl) == pytest.approx(estimated.ttft_ms, rel=0.03)
    # A last chunk of one token cannot pass the long one ahead of it.
    assert simulated_ms(isl + 1) > simulated_ms(isl)


def test_smaller_chunks_fill_a_pipeline_sooner_and_take_less_memory():
    options = {"model": "llama-3.1-70b", "system": "h200", "pp": 8, "isl": 32768, "concurrency": 1}
    results = [estimate(**options, chunk_tokens=tokens) for tokens in (32768, 8192, 4096)]
    for larger, smaller in pairwise(results):
        assert smaller.ttft_ms < larger.ttft_ms
        assert smaller.memory_gb["activations"] < larger.memory_gb["activations"]
    assert results[1] == estimate(**options)
    with pytest.raises(InputError, match="chunk_tokens"):
        sweep(model=LLAMA, gpus=1, chunk_tokens=10**9)


@pytest.mark.parametrize("name", ["nvfp4", "FP4"])
def test_an_fp4_cache_counts_its_scales(name, cli):
    summary = model(LLAMA, context=1000, kv_dtype=name)
    assert (summary.kv_dtype, summary.kv_bytes_per_sequence) == ("nvfp4", 1000 * 32 * 2 * 8 * (64 + 128 // 16))
    cli("model", LLAMA, "--kv-dtype", "fp3").assert_refused("KV dtype")


@pytest.mark.parametrize(("system", "kernels"), [("b200", "fp8"), ("h200", "bf16")])
def test_an_fp4_cache_is_read_faster_and_multiplied_as_before(system, kernels):
    options = {"model": LLAMA, "system": system, "tp": 1, "isl": 32768, "concurrency": 16}
    four, wider = (estimate(**options, kv_dtype=each) for each in ("fp4", kernels))
    assert four.breakdown["decode.attention"] < 0.7 * wider.breakdown["decode.attention"]
    assert four.breakdown["prefill.attention"] == wider.breakdown["prefill.attention"]
    assert any(f"priced as the {kernels} kernels" in note for note in four.notes)
    assert four.accuracy.status == "extrapolated"
