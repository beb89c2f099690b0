"""What an engine adds to a step: balancing, small kernels, graphs, and rounds of prompts."""

from dataclasses import replace

import numpy as np
import pytest

from bit2rack import estimate
from bit2rack.system_model.constants.assumed_kernels import POPULARITY_SHAPE
from bit2rack.system_model.constants.fitted_engines import ENGINES, Arrivals, Engine
from bit2rack.system_model.costs.routing import independent_load
from bit2rack.system_model.inference.rounds import prefill_round

WIDE = {"model": "deepseek-r1", "attn_dp": 32, "concurrency": 8192, "isl": 1024}


@pytest.mark.parametrize(("tokens", "ep"), [(64, 8), (2048, 8), (2048, 32), (16384, 64)])
def test_the_busiest_gpu_gets_what_sampled_routing_gives_it(tokens, ep):
    rng, busiest = np.random.default_rng(0), []
    for popularity in rng.gamma(POPULARITY_SHAPE, size=(200, 256)):
        rows = rng.multinomial(tokens * 8, popularity / popularity.sum()).clip(max=tokens)
        busiest.append(rows.reshape(ep, -1).sum(axis=1).max())
    load = independent_load(tokens, 256, 8, ep, 256 // ep, balancer=False)
    assert load.rows == pytest.approx(np.mean(busiest), rel=0.15)


def test_copies_split_an_expert_that_no_placement_can_balance():
    """With one expert on each GPU the busiest has about six times the mean, however they are placed."""
    mean = 16384 * 8 / 256
    placed, copied = (independent_load(16384, 256, 8, ep, 1, balancer=True).rows for ep in (256, 320))
    assert placed > 5 * mean and copied < placed / 2


def test_balancing_shortens_the_experts_and_says_where_it_cannot():
    plain, balanced = (estimate(**WIDE, load_balancing=each) for each in (False, True))
    assert balanced.breakdown["prefill.experts"] < 0.85 * plain.breakdown["prefill.experts"]
    for options in ({"model": "llama-3.1-70b"}, {"tp": 4}):
        result = estimate(**options, load_balancing=True)
        assert result.tpot_ms == estimate(**options).tpot_ms
        assert any(note.startswith("load_balancing has no effect") for note in result.notes)


def test_only_block_scaled_inputs_have_a_quantiser():
    def quantising_ms(**options):
        return estimate(model="llama-3.1-70b", tp=4, **options).breakdown.get("decode.input_quantising", 0)

    assert quantising_ms(dtype="mxfp8") > quantising_ms(dtype="fp8_block") > 0
    assert (
        quantising_ms(dtype="fp8") == quantising_ms(dtype="nvfp4") == quantising_ms(dtype="mxfp8", system="h200") == 0
    )


def test_hopper_expands_the_formats_with_mx_scales():
    expanded = estimate(model="llama-3.1-70b", system="h200", tp=4, dtype="mxfp8")
    assert "H200 reads no MX scales, so mxfp8 weights are multiplied in BF16." in expanded.notes
    assert expanded.ttft_ms > 1.2 * estimate(model="llama-3.1-70b", system="h200", tp=4, dtype="fp8").ttft_ms
    on_hopper = estimate(model="deepseek-v4", system="h200", tp=8)
    assert (on_hopper.dtype, on_hopper.moe_dtype) == ("fp8_block", "w4a16_mxfp4")


def test_vllm_replays_a_short_prompt_from_graphs():
    def host_ms(system, isl):
        options = {"model": "llama-3.1-70b", "engine": "vllm", "dtype": "fp8", "tp": 8, "concurrency": 1}
        return estimate(**options, system=system, isl=isl).breakdown["prefill.host"]

    assert max(host_ms("h200", 512), host_ms("b300", 513)) < 1 < 3 < host_ms("h200", 513)


def test_a_token_waits_for_one_full_step_at_most():
    options = {"model": "llama-3.1-70b", "tp": 8, "osl": 16}
    alone, loaded = (estimate(**options, concurrency=users) for users in (1, 256))
    assert loaded.breakdown["decode.other_prefills"] < alone.ttft_ms and loaded.ttft_ms > 100 * alone.ttft_ms


def test_a_prompt_is_held_until_the_other_ranks_have_one_or_its_time_is_up():
    arrivals = replace(Arrivals(), companions=0, balancing_steps=50)
    assert prefill_round(8, 1, 999, arrivals).held_steps == 0
    # One prompt comes in each step, so the first waits 7 steps and the last none.
    assert prefill_round(125, 8, 998, arrivals).held_steps == pytest.approx(3.5, abs=0.5)
    lonely = prefill_round(2, 8, 10**6, arrivals)
    assert (lonely.held_steps, lonely.evenness) == pytest.approx((50, 1 / 8), rel=0.01)


def test_an_architecture_scales_only_what_an_engine_adds():
    engine = Engine(matmul_efficiency=0.8, routing_us=10, pooled_share=0.5).on(0.8)
    assert (1 / engine.matmul_efficiency, engine.routing_us, engine.pooled_share) == pytest.approx((1.2, 8, 0.5))


@pytest.mark.parametrize("engine", ENGINES)
def test_a_short_prompt_reads_the_experts_as_a_decode_does(engine):
    options = {"model": "qwen3-235b-a22b", "engine": engine, "tp": 2, "concurrency": 1}
    spent = estimate(**options, isl=40).breakdown
    assert spent["prefill.expert_loss"] < 2 * spent["prefill.experts"]


@pytest.mark.parametrize("engine", ENGINES)
def test_block_scaled_fp8_is_quicker_than_bf16_where_the_weights_set_the_time(engine):
    options = {"model": "llama-3.1-70b", "engine": engine, "tp": 1, "concurrency": 1, "isl": 1024}
    assert estimate(**options, dtype="fp8_block").tpot_ms < 0.85 * estimate(**options, dtype="bf16").tpot_ms


def test_the_fitted_time_of_quantising_inputs_counts_as_fitted():
    result = estimate(
        model="deepseek-r1", system="h200", dtype="fp8_block", tp=8, concurrency=1, isl=1024, engine="vllm"
    )
    assert result.breakdown["decode.input_quantising"] > 0.2 * result.tpot_ms
    assert result.time_from["fitted"] == pytest.approx(0.71, abs=0.02)
