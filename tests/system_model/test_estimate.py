import re

import pytest

from bit2rack.common.errors import InputError
from bit2rack.system_model.commands.estimate import estimate
from bit2rack.system_model.commands.model import model
from bit2rack.system_model.commands.system import system
from bit2rack.system_model.constants.fitted_engines import ENGINES
from bit2rack.system_model.forward.layout import Layout
from bit2rack.system_model.hardware.catalog import system_names

LLAMA = "llama-3.1-70b"


@pytest.mark.parametrize("name", system_names())
@pytest.mark.parametrize("model_name", ["deepseek-r1", LLAMA])
def test_the_default_layout_fits_and_the_parts_add_up(name, model_name):
    result = estimate(model=model_name, system=name)
    assert result.memory_gb_per_gpu < system(name).figures["gpu.memory_gb"].value
    for phase, total in (("prefill.", result.ttft_ms), ("decode.", result.tpot_ms)):
        assert sum(ms for key, ms in result.breakdown.items() if key.startswith(phase)) == pytest.approx(total)
    latency_s = (result.ttft_ms + (result.osl - 1) * result.tpot_ms) / 1e3
    tokens_per_s = result.concurrency * result.osl / latency_s
    assert result.tokens_per_s_per_gpu * result.layout.gpus == pytest.approx(tokens_per_s)


def test_chunking_keeps_attention_quadratic():
    """Each tile also has a fixed cost, which is linear in the length and so drops out of a second difference."""
    one, two, four = (
        estimate(model=LLAMA, isl=n * 2**17, concurrency=1).breakdown["prefill.attention"] for n in (1, 2, 4)
    )
    assert (four - 2 * two) / (two - 2 * one) == pytest.approx(4, rel=1e-3)
    assert 3.9 < four / two <= 4


@pytest.mark.parametrize("engine", ENGINES)
def test_prompts_without_decode_queue_behind_each_other(engine):
    """Handling a request takes no GPU time, so it is paid once."""
    alone, crowd = (estimate(model=LLAMA, tp=1, osl=1, concurrency=users, engine=engine) for users in (1, 10))
    request_ms = alone.breakdown["prefill.request"]
    assert crowd.ttft_ms - request_ms == pytest.approx(10 * (alone.ttft_ms - request_ms))


def test_decode_runs_the_indexer_even_while_every_key_is_chosen():
    breakdown = estimate(model="deepseek-v3.2", isl=256, osl=256).breakdown
    assert breakdown["decode.indexer"] > 0
    assert "prefill.indexer" not in breakdown


def test_a_norm_across_heads_adds_an_all_reduce(config_file):
    """Two layers of two branches each; OLMo's norm adds a third exchange to each layer."""
    per_head, per_layer = (
        estimate(model=config_file(model_type=family, head_dim=8), tp=2, isl=8, osl=8, concurrency=1).breakdown
        for family in ("qwen3", "olmo2")
    )
    hop_ms = (per_layer["decode.link_latency"] - per_head["decode.link_latency"]) / 2
    assert hop_ms == pytest.approx(per_head["decode.link_latency"] / 5)  # the fifth gathers the logits


def test_attention_dp_on_a_dense_model_is_replication_whose_ranks_wait_for_each_other():
    one, four = (estimate(model=LLAMA, attn_dp=ranks, concurrency=8 * ranks) for ranks in (1, 4))
    one_step, four_steps = (each.tpot_ms - each.breakdown["decode.other_prefills"] for each in (one, four))
    assert four_steps == pytest.approx(one_step) and four.tpot_ms > one.tpot_ms
    assert four.breakdown["prefill.other_ranks"] > one.breakdown.get("prefill.other_ranks", 0) == 0


def test_the_network_bounds_a_group_beyond_its_nvlink_domain():
    assert estimate(system="h200", attn_dp=8).bounds["prefill.expert_combine"].startswith("nvlink")
    assert estimate(system="h200", attn_dp=16).bounds["prefill.expert_combine"].startswith("network")
    assert estimate(system="h200", tp=8, pp=2).bounds["prefill.pipeline_send"] == "network"


@pytest.mark.parametrize(
    ("name", "layout", "share"),
    [
        (LLAMA, {"tp": 4}, 1 / 4),
        (LLAMA, {"tp": 16}, 1 / 8),  # only 8 KV heads
        (LLAMA, {"pp": 4}, 1 / 4),
        ("deepseek-r1", {"tp": 8}, 1),
        ("deepseek-r1", {"attn_dp": 8}, 1 / 8),
    ],
)
def test_share_of_the_kv_cache_on_one_gpu(name, layout, share):
    result = estimate(model=name, isl=900, osl=100, concurrency=16, kv_dtype="bf16", **layout)
    whole = 16 * model(name, context=1000).kv_bytes_per_sequence
    assert result.memory_gb["kv_cache"] * 1e9 == pytest.approx(share * whole)


@pytest.mark.parametrize("ep", [1, 2, 8])
def test_sharded_weights_add_up_to_the_model(ep):
    weights_gb = estimate(model="mixtral-8x7b", dtype="bf16", tp=8, ep=ep).memory_gb["weights"]
    assert 8 * weights_gb * 1e9 == pytest.approx(2 * model("mixtral-8x7b").total_params, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "layout"),
    [
        ({"model": LLAMA}, Layout()),
        ({"system": "h200"}, Layout(tp=8)),
        ({"system": "h100"}, Layout(tp=8, pp=2)),
        ({"attn_dp": 72}, Layout(attn_dp=72, ep=72)),
        ({"ep": 8}, Layout(tp=8, ep=8)),
    ],
)
def test_a_layout_is_completed(options, layout):
    assert estimate(**options).layout == layout


def test_the_advised_concurrency_is_the_largest_that_fits():
    with pytest.raises(InputError, match="does not fit") as refusal:
        estimate(model=LLAMA, tp=1, concurrency=5000)
    most = int(re.search(r"at most (\d+)", str(refusal.value))[1])
    assert estimate(model=LLAMA, tp=1, concurrency=most).concurrency == most
    with pytest.raises(InputError, match="does not fit"):
        estimate(model=LLAMA, tp=1, concurrency=most + 1)


@pytest.mark.parametrize("figure", ["clock_ghz = 3", "memory_tb_per_s = 30", "nvlink_gb_per_s = 3600"])
def test_faster_hardware_is_faster(system_file, figure):
    faster = estimate(system=system_file(f'extends = "vr-nvl72"\n[gpu]\n{figure}'), tp=2, attn_dp=4)
    base = estimate(tp=2, attn_dp=4)
    assert faster.ttft_ms < base.ttft_ms
    assert faster.tpot_ms < base.tpot_ms
