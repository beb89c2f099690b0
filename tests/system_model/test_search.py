import csv
import random
from itertools import pairwise
from math import ceil

import numpy as np
import pytest

from bit2rack import ablate, estimate, sweep
from bit2rack.common.blocks_file import shipped_blocks
from bit2rack.system_model.commands.sweep import estimate_options
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.inference.batch_curve import BatchCurve
from bit2rack.system_model.inference.batch_table import BatchTable
from bit2rack.system_model.inference.stacking import stack

SMALL = {"model": "qwen3-30b-a3b", "system": "gb200-nvl72", "gpus": 8, "isl": 4096, "osl": 512}


@pytest.fixture(scope="module")
def found():
    return sweep(**SMALL, max_ttft_ms=1000, max_tpot_ms=15)


def test_the_frontier_trades_speed_for_throughput_within_the_limits(found):
    assert found.evaluated > len(found.frontier) > 5
    assert found.best == found.frontier[-1]
    for faster, slower in pairwise(found.frontier):
        assert faster.tokens_per_s_per_user > slower.tokens_per_s_per_user
        assert faster.tokens_per_s_per_gpu < slower.tokens_per_s_per_gpu
    assert all(p.ttft_ms <= 1000 and p.tpot_ms <= 15 and p.gpus_used <= 8 for p in found.frontier)


@pytest.mark.parametrize("mode", ["aggregated", "disaggregated"])
@pytest.mark.parametrize(("change", "gpus"), [({}, 8), ({"draft_tokens": 2}, 8), ({"system": "vr-nvl144-cpx"}, 24)])
def test_estimate_reproduces_each_point(mode, change, gpus):
    options = {name: value for name, value in (SMALL | change).items() if name != "gpus"}
    result = sweep(**options, gpus=8, mode=mode, max_tpot_ms=15)
    assert result.gpus == gpus
    assert result.best_estimate.tpot_ms == pytest.approx(result.best.tpot_ms)
    for point in result.frontier[::3]:
        again = estimate(**options, **estimate_options(point))
        assert (again.ttft_ms, again.tpot_ms) == pytest.approx((point.ttft_ms, point.tpot_ms), rel=1e-6)
        assert again.tokens_per_s_per_gpu * point.gpus_used / gpus == pytest.approx(point.tokens_per_s_per_gpu)


def test_a_tighter_limit_never_gains(found):
    assert sweep(**SMALL, max_ttft_ms=1000, max_tpot_ms=6).best.tokens_per_s_per_gpu < found.best.tokens_per_s_per_gpu


@pytest.mark.parametrize("mode", ["aggregated", "disaggregated"])
@pytest.mark.parametrize(("ttft_ms", "tpot_ms"), [(2000, 5), (5000, 10), (300, 20)])
def test_the_best_deployment_has_no_room_for_more_users(mode, ttft_ms, tpot_ms):
    options = {"model": "llama-3.1-70b", "isl": 1024}
    found = sweep(**options, gpus=16, mode=mode, max_ttft_ms=ttft_ms, max_tpot_ms=tpot_ms)
    load, rate = estimate_options(found.best), found.best_estimate.tokens_per_s_per_gpu
    workers = load.get("decode_workers", 1)
    for share in (1.03, 1.1, 1.2):
        fuller = estimate(**options, **load | {"concurrency": workers * ceil(found.best.concurrency * share)})
        assert fuller.ttft_ms > ttft_ms or fuller.tpot_ms > tpot_ms or fuller.tokens_per_s_per_gpu < 1.01 * rate


def test_a_quicker_prefill_does_not_cost_the_best_deployment_a_worker():
    """With 2:4 attention, 13 busy prefill workers would overload the decode pool, and 12 would starve it."""
    options = {"model": "llama-3.1-70b", "isl": 1024, "max_ttft_ms": 1000, "max_tpot_ms": 10, "mode": "disaggregated"}
    dense, sparse = (sweep(**options, sparse_attention=is_on).best for is_on in (False, True))
    assert sparse.tokens_per_s_per_gpu >= dense.tokens_per_s_per_gpu


def test_the_command_writes_the_frontier(cli, tmp_path):
    outcome = cli("sweep", "--model", "llama-3.1-8b", "--gpus", 2, "--json", "-o", tmp_path / "f.csv")
    rows = list(csv.DictReader((tmp_path / "f.csv").open()))
    assert [float(row["tokens_per_s_per_gpu"]) for row in rows] == [
        p["tokens_per_s_per_gpu"] for p in outcome.json["frontier"]
    ]
    assert "Best:" in cli("sweep", "--model", "llama-3.1-8b", "--gpus", 1).out


def test_limits_that_nothing_meets_fail_and_a_model_that_cannot_fit_is_refused(cli):
    outcome = cli("sweep", "--model", "llama-3.1-8b", "--gpus", 2, "--max-tpot-ms", 0.001, "--json")
    assert (outcome.status, outcome.json["best"]) == (1, None)
    cli("sweep", "--model", "deepseek-r1", "--system", "h100", "--gpus", 2).assert_refused("does not fit")
    cli("sweep", "--gpus", 0).assert_refused("gpus must be")


def test_every_mechanism_is_worth_something_where_it_applies():
    result = ablate(model="deepseek-r1", attn_dp=16, concurrency=64, isl=65536)
    worth = {each.name: each for each in result.mechanisms}
    assert len(worth) == 8
    assert all(max(each.ttft_ratio, each.tpot_ratio) > 1 for each in worth.values())
    assert worth["doubled_k"].ttft_ratio > 1.04
    assert worth["hbm"].tpot_ratio > 1.1
    assert "nearly nothing" in worth["tma_override"].note
    assert "lossy" in worth["sparse_attention"].note
    assert result.together.tpot_ratio > worth["hbm"].tpot_ratio


def test_a_mechanism_that_is_already_off_is_worth_exactly_nothing():
    worth = {each.name: each for each in ablate(model="llama-3.1-8b", blocks=shipped_blocks("blackwell")).mechanisms}
    for name in ("doubled_k", "exp_rate", "counted_writes", "tma_override", "tile_launch", "nvlink"):
        assert (worth[name].ttft_ratio, worth[name].tpot_ratio) == (1, 1)


def test_the_ablate_command_takes_the_options_of_estimate(cli):
    assert cli("ablate", "--model", "llama-3.1-70b", "--tp", 4, "--json").json["baseline"]["layout"]["tp"] == 4
    assert "counted_writes" in cli("ablate", "--model", "llama-3.1-8b").out
    cli("ablate", "--system", "h100").assert_refused("no Rubin")


@pytest.mark.parametrize("system", ["vr-nvl72", "gb300-nvl72", "gb200-nvl72"])
def test_no_point_is_faster_than_its_layouts_lightest_load(system):
    options = {"system": system, "isl": 1024, "draft_tokens": 3}
    lightest_ms = {}
    for point in sweep(**options).frontier:
        if point.layout not in lightest_ms:
            lightest_ms[point.layout] = estimate(**options, **estimate_options(point) | {"concurrency": 1}).tpot_ms
        assert point.tpot_ms >= lightest_ms[point.layout] * (1 - 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_more_gpus_never_lower_the_best_total(seed):
    rng = random.Random(seed)
    options = {"model": "llama-3.1-70b", "system": rng.choice(["h200", "b200", "vr-nvl144-cpx"])}
    options |= {"isl": rng.choice([128, 9000]), "osl": rng.choice([8, 1024]), "mode": "disaggregated"}
    options |= {"max_tpot_ms": 30, "max_ttft_ms": 2000} if seed % 2 else {}
    results = [sweep(**options, gpus=gpus) for gpus in (4, 7, 8, 9, 10, 17)]
    totals = [each.best.tokens_per_s_per_gpu * each.gpus for each in results]
    assert totals == pytest.approx(sorted(totals), rel=1e-9)


def test_a_sweep_leaves_out_loads_that_only_lengthen_a_queue():
    options = {"model": "llama-3.1-70b", "system": "b200", "isl": 16384, "osl": 32}
    for point in sweep(**options, mode="disaggregated").frontier:
        if point.concurrency > 1:
            load = estimate_options(point)
            full, fewer = (estimate(**options, **load | {"concurrency": load["concurrency"] // n}) for n in (1, 2))
            assert fewer.tokens_per_s_per_gpu < 0.999 * full.tokens_per_s_per_gpu


def test_one_pool_takes_no_more_users_than_raise_its_throughput():
    options = {"model": "llama-3.1-8b", "system": "h100", "osl": 1}
    *_, fewer, best = sweep(**options, gpus=1).frontier
    assert best.tokens_per_s_per_gpu >= 1.01 * fewer.tokens_per_s_per_gpu
    more = estimate(**options, tp=1, concurrency=best.concurrency * 4 // 3)
    assert more.tokens_per_s_per_gpu < 1.01 * best.tokens_per_s_per_gpu


def test_one_output_token_has_no_tpot(cli):
    options = ("--model", "llama-3.1-8b", "--osl", 1)
    one = cli("estimate", *options, "--json").json
    assert (one["tpot_ms"], one["tokens_per_s_per_user"]) == (None, None)
    assert cli("estimate", *options, "--prefill-tp", 1, "--json").json["pools"]["balanced_prefill_workers"] is None
    assert sum(one["breakdown"].values()) == pytest.approx(one["ttft_ms"])
    assert {each["tpot_ratio"] for each in cli("ablate", *options, "--json").json["mechanisms"]} == {None}
    swept = cli("sweep", *options, "--gpus", 2, "--max-tpot-ms", 1e-6, "--json").json
    assert {point["tpot_ms"] for point in swept["frontier"]} == {None}
    assert "max_tpot_ms has no effect." in swept["notes"]
    for command in ("estimate", "ablate", "sweep"):
        assert "has no TPOT" in cli(command, *options).out


def test_ablate_gives_the_throughput_of_this_deployment_and_of_the_best():
    options = {"model": "llama-3.1-70b", "isl": 1024, "osl": 256}
    limits = {"gpus": 2, "max_tpot_ms": 10, "mode": "aggregated"}
    result = ablate(**options, **limits, search=True)
    slower = load_system("vr-nvl72").with_gpu(memory_tb_per_s=load_system("gb200-nvl72").parts.gpu.memory_tb_per_s)
    (hbm,) = [each for each in result.mechanisms if each.name == "hbm"]
    without = estimate(**options, system=slower).tokens_per_s_per_gpu
    assert hbm.throughput_ratio == result.baseline.tokens_per_s_per_gpu / without > 1.1
    assert (result.best, hbm.best_without) == tuple(
        sweep(**options, **limits, system=on).best for on in ("vr-nvl72", slower)
    )
    assert hbm.best_throughput_ratio == result.best.tokens_per_s_per_gpu / hbm.best_without.tokens_per_s_per_gpu > 1


def test_ablate_says_when_no_deployment_is_left(cli):
    options = ("ablate", "--model", "llama-3.1-70b", "--isl", 128, "--gpus", 1, "--max-tpot-ms")
    fastest_ms = estimate(model="llama-3.1-70b", isl=128, concurrency=1).tpot_ms
    worth = {each["name"]: each for each in cli(*options, 1.1 * fastest_ms, "--search", "--json").json["mechanisms"]}
    assert (worth["hbm"]["best_throughput_ratio"], worth["hbm"]["note"]) == (
        None,
        "without it, no deployment meets the limits",
    )
    cli(*options, 0.001, "--search").assert_refused("no deployment meets")
    cli(*options, 50).assert_refused("--gpus and --max-tpot-ms would have no effect without --search")


def test_without_its_scheduler_a_gpu_that_was_told_to_launch_by_tile_launches_early():
    told, usual = (ablate(model="llama-3.1-8b", isl=5000, launch=each).mechanisms for each in ("tile", None))
    assert told == usual
    assert next(each for each in told if each.name == "tile_launch").ttft_ratio > 1


def test_a_table_of_batch_curves_answers_as_each_curve_does():
    rng = np.random.default_rng(0)
    ladders = [np.array([1, 2, 3, 4, 6, 8, 12][: rng.integers(1, 8)]) * 4.0 for _ in range(200)]
    curves = [BatchCurve(tuple(each), tuple(np.cumsum(rng.uniform(0.1, 1, len(each))))) for each in ladders]
    table, most = BatchTable(*map(np.array, stack(curves))), np.array([rng.uniform(1, each[-1]) for each in ladders])
    rates = rng.uniform(0.1, 20, len(curves))
    assert table.tpot_s(most) == pytest.approx([curve.tpot_s(x) for curve, x in zip(curves, most, strict=True)])
    settled = [c.settle(lambda s, rate=rate: rate * s, x) for c, rate, x in zip(curves, rates, most, strict=True)]
    assert table.settle(lambda tpot_s: rates * tpot_s, most) == pytest.approx(settled)
