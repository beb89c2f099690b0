"""Prefill on two kinds of GPU, wide and redundant experts, and the search of a draft's length."""

import csv

import pytest

from bit2rack import InputError, ablate, estimate, serve_trace, sweep
from bit2rack.system_model.commands.options import EstimateOptions
from bit2rack.system_model.commands.scenario import Scenario
from bit2rack.system_model.commands.sweep import estimate_options
from bit2rack.system_model.inference.search_space import SearchSpace

CPX, LLAMA = "vr-nvl144-cpx", "llama-3.1-8b"


def total(result):
    return result.best.tokens_per_s_per_gpu * result.gpus


def layouts(gpus=72, isl=8192, **options):
    scenario = Scenario.load(EstimateOptions(**options))
    device = scenario.device()
    space = SearchSpace(scenario.model, device, scenario.precision(device), scenario.worker_settings)
    return [worker.layout for worker in space.workers(gpus, isl, 1024)]


@pytest.mark.parametrize("limits", [{}, {"max_ttft_ms": 4000, "max_tpot_ms": 6}, {"max_ttft_ms": 900}])
@pytest.mark.parametrize("mode", ["both", "disaggregated"])
def test_cpx_never_lowers_the_total(mode, limits):
    options = {"model": "qwen3-32b", "gpus": 5, "isl": 30_000, "osl": 128, "mode": mode} | limits
    assert total(sweep(**options, system=CPX)) >= total(sweep(**options, system="vr-nvl72")) * (1 - 1e-9)


def test_each_point_says_where_it_prefills_and_estimate_reproduces_it():
    options, places = {"model": LLAMA, "system": CPX, "isl": 30_000, "osl": 128}, set()
    result = sweep(**options, gpus=6, mode="disaggregated", max_tpot_ms=4)
    for point in {each.prefill_on: each for each in result.frontier}.values():
        again = estimate(**options, **estimate_options(point))
        assert (again.ttft_ms, again.tpot_ms) == pytest.approx((point.ttft_ms, point.tpot_ms))
        assert again.tokens_per_s_per_gpu * again.gpus == pytest.approx(point.tokens_per_s_per_gpu * result.gpus)
        assert ("CPX" in again.pools.prefill_gpu) == (point.prefill_on != "main")
        places.add(point.prefill_on)
    assert places == {"main", "cpx", "both"}


def test_two_prefill_pools_add_their_rates(cli):
    options = {"model": LLAMA, "system": CPX, "isl": 30_000, "osl": 2, "tp": 8, "concurrency": 400}
    cpx, main, both = (estimate(**options, prefill_on=place) for place in ("cpx", "main", "both"))
    cpx_rate, main_rate, rate = (each.tokens_per_s_per_gpu * each.gpus for each in (cpx, main, both))
    assert rate == pytest.approx(cpx_rate + main_rate, rel=0.01)
    assert both.pools.main_prefill_share == pytest.approx(main_rate / rate, rel=0.01)
    assert both.joules_per_token < max(cpx.joules_per_token, main.joules_per_token)
    assert "Second prefill pool: 3 x" in cli("estimate", "--system", CPX, "--main-prefill-workers", 3).out
    cli("estimate", "--prefill-on", "cpx").assert_refused("vr-nvl72 has none")
    cli("estimate", "--system", CPX, "--prefill-on", "main", "--main-prefill-tp", 2).assert_refused("second prefill")


def test_the_search_widens_only_where_that_can_help():
    rack = layouts()
    assert {12, 18, 24, 36, 48, 72} <= {layout.ep for layout in rack}
    assert {layout.ep for layout in layouts(system="b200")} <= {1, 2, 4, 8, 16, 32, 64}
    assert max((layout.cp, layout.pp) for layout in rack) == (1, 4)
    long = layouts(isl=1 << 20)
    assert max(layout.cp for layout in long) == max(layout.pp for layout in long) == 16
    assert set(layouts(40, 1 << 20)) == {layout for layout in long if layout.gpus <= 40}


@pytest.mark.parametrize(("ep", "asked", "copies"), [(32, 0, 0), (32, 32, 32), (32, 1, 32), (72, 0, 32), (48, 40, 80)])
def test_redundant_experts_are_rounded_up_and_take_memory(ep, asked, copies):
    """DeepSeek-R1 has 58 layers of 256 experts, each with three matrices of 7,168 x 2,048."""
    result, whole = estimate(attn_dp=ep, redundant_experts=asked), estimate(attn_dp=256, concurrency=1)
    expert_gb = 58 * 3 * 7168 * 2048 * (1 / 2 + 1 / 16) / 1e9
    assert result.redundant_experts == copies
    assert result.memory_gb["weights"] - whole.memory_gb["weights"] == pytest.approx(
        ((256 + copies) / ep - 1) * expert_gb
    )
    assert any(f"{copies} redundant experts" in note for note in result.notes) == (copies != asked)


def test_redundant_experts_are_never_ignored_in_silence():
    for options in ({"model": LLAMA}, {"tp": 8}):
        assert any("redundant_experts has no effect" in note for note in estimate(**options, redundant_experts=8).notes)
    assert estimate(attn_dp=320, ep=320, redundant_experts=64).redundant_experts == 64
    with pytest.raises(InputError, match="more than the model's 256 experts"):
        estimate(attn_dp=8, ep=8, redundant_experts=2000)
    served = serve_trace("poisson:requests=2", gpus=8, attn_dp=8, redundant_experts=1)
    assert any("8 redundant experts" in note for note in served.notes)


def test_a_drafter_takes_memory():
    """Llama has no drafter of its own, so it gets a 33rd layer."""
    plain, drafting = (estimate(model=LLAMA, dtype="bf16", draft_tokens=count).memory_gb for count in (0, 3))
    layer_params = 4096 * (6144 + 4096 + 3 * 14336 + 2)
    assert drafting["weights"] - plain["weights"] == pytest.approx(2 * (layer_params + 2 * 4096**2) / 1e9)
    assert drafting["kv_cache"] / plain["kv_cache"] == pytest.approx(33 / 32)


def test_a_sweep_finds_the_best_of_the_draft_lengths(tmp_path):
    options = {"model": LLAMA, "gpus": 2, "isl": 1024, "max_tpot_ms": 3}
    result = sweep(**options, max_draft_tokens=2, output=tmp_path / "f.csv")
    fixed = [sweep(**options, draft_tokens=count) for count in range(3)]
    assert result.best == max(fixed, key=total).best
    assert result.evaluated == sum(each.evaluated for each in fixed)
    assert result.frontier[0].draft_tokens > 0
    assert result.best_estimate.tpot_ms == pytest.approx(result.best.tpot_ms)
    with (tmp_path / "f.csv").open() as file:
        assert [int(row["draft_tokens"]) for row in csv.DictReader(file)] == [p.draft_tokens for p in result.frontier]
    with pytest.raises(InputError, match="give one of them"):
        sweep(**options, draft_tokens=1, max_draft_tokens=2)


def test_ablate_searches_the_draft_too(cli):
    options = {"model": LLAMA, "gpus": 1, "isl": 1024, "max_tpot_ms": 3, "max_draft_tokens": 1}
    assert ablate(**options, search=True).best == sweep(**options).best
    cli("ablate", "--max-draft-tokens", 1).assert_refused("without --search")
