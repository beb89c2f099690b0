"""A step as a timeline of dependent kernels: how they are launched, and where their time comes from."""

import json
from collections import Counter
from dataclasses import fields, replace
from functools import partial

import pytest

from bit2rack import InputError, estimate
from bit2rack.common.blocks_file import BlocksFile, shipped_blocks
from bit2rack.system_model.commands.options import EstimateOptions
from bit2rack.system_model.commands.scenario import Scenario
from bit2rack.system_model.constants.calibration_file import shipped_calibration
from bit2rack.system_model.constants.fitted_engines import Engine
from bit2rack.system_model.forward.layout import Layout
from bit2rack.system_model.forward.step import forward_pass
from bit2rack.system_model.forward.worker import Worker
from bit2rack.system_model.workloads.batch import Batch

ONE_USER = {"model": "deepseek-r1", "tp": 8, "concurrency": 1, "isl": 1024}
LAUNCHES = ("graph", "dependent", "tile", "persistent")
CYCLE_MS = 1 / 2.384e6


@pytest.mark.parametrize(
    ("system", "engine", "launch"),
    [
        ("h200", "vllm", "graph"),
        ("h200", "sglang", "dependent"),
        ("b200", "vllm", "dependent"),
        ("vr-nvl72", "vllm", "tile"),
    ],
)
def test_the_default_is_what_the_engine_does(system, engine, launch):
    options = {"model": "llama-3.1-8b", "system": system, "engine": engine}
    assert estimate(**options) == estimate(**options, launch=launch)


def test_each_launch_gains_on_the_one_before():
    graph, dependent, tile, persistent = (estimate(model="llama-3.1-70b", isl=5000, launch=each) for each in LAUNCHES)
    assert graph.tpot_ms > dependent.tpot_ms > tile.tpot_ms > persistent.tpot_ms
    assert dependent.breakdown["prefill.idle_last_wave"] > tile.breakdown["prefill.idle_last_wave"] == 0


def test_an_early_start_hides_the_start_less_the_release():
    """A layer has ten kernels. The embedding's norm comes first, after the host, and the head last."""
    graph, early = (estimate(model="qwen3-32b", tp=1, dtype="fp8", launch=each).breakdown for each in LAUNCHES[:2])
    start_cycles, release_cycles = 538, 291
    kernels = graph["decode.kernel_gap"] / (start_cycles * CYCLE_MS)
    assert kernels == pytest.approx(64 * 10 + 2)
    # The up projection and the head fill the SMs, but each lies between kernels that take none.
    hidden_ms = graph["decode.kernel_gap"] - early["decode.kernel_gap"]
    assert hidden_ms == pytest.approx((kernels - 1) * (start_cycles - release_cycles) * CYCLE_MS)


def test_a_matmul_that_follows_one_on_all_sms_cannot_start_early(tmp_path):
    estimate(model="deepseek-r1", tp=8, isl=8192, launch="dependent", timeline=tmp_path / "layer.json")
    events = json.loads((tmp_path / "layer.json").read_text())["traceEvents"]
    early = {(e["pid"], e["name"]): e["args"]["starts_early"] for e in events if e["ph"] == "X" and e["tid"] == 0}
    assert (early[1, "weights.q_up"], early[1, "kv_up_as_run"], early[2, "kv_up_as_run"]) == (True, False, True)


def test_a_persistent_kernel_is_labelled_as_a_bound_and_launches_nothing():
    result = estimate(**ONE_USER, launch="persistent")
    assert any("is a bound" in note for note in result.notes)
    assert [result.breakdown[f"decode.{name}"] for name in ("kernel_launch", "prologue", "expert_routing")] == [0, 0, 0]


def test_a_gpu_without_the_scheduler_refuses_to_launch_by_tile():
    with pytest.raises(InputError, match="B200 has none"):
        estimate(system="b200", launch="tile")


def test_every_command_that_serves_a_model_takes_a_launch(cli, tmp_path):
    small, steps, kernels = ("--model", "llama-3.1-8b"), tmp_path / "steps.csv", tmp_path / "gemm.csv"
    steps.write_text(
        "gpu,engine,model,tp,phase,batch,new_tokens,past_kv_tokens,step_ms\nb200,vllm,llama-3.1-8b,1,decode,1,1,9,3\n"
    )
    for command, key in [
        (("ablate", *small), "baseline"),
        (("sweep", *small, "--gpus", 1), "frontier"),
        (("serve-trace", "poisson:requests=2", *small, "--gpus", 1), "tpot_ms"),
        (("predict", steps), "errors"),
    ]:
        graph, fused = (cli(*command, "--launch", each, "--json").json for each in ("graph", "persistent"))
        assert graph[key] != fused[key], command
        assert "is a bound" in json.dumps(fused), command
    kernels.write_text("gpu,dtype,m,n,k\nb200,bf16,8,64,64\n")
    assert (
        "launch has no effect on a table of gemm."
        in cli("predict", kernels, "--launch", "graph", "--json").json["notes"]
    )


def test_a_dispatch_hides_behind_the_shared_experts():
    scenario = Scenario.load(EstimateOptions(model="deepseek-r1"))
    device = scenario.device()
    worker = Worker(scenario.model, device, scenario.precision(device), Layout(attn_dp=16, ep=16))
    operations = {each.name: each for each, _ in forward_pass(worker, Batch(1, 16, 8192, 0))}
    dispatch, (shared,) = operations["expert_dispatch"], operations["shared_experts"].kernels(device)
    (beside,), (alone,) = dispatch.kernels(device), replace(dispatch, beside=None).kernels(device)
    shared_s = shared.busy_s - shared.excess_s
    assert beside.busy_s + shared_s == pytest.approx((alone.busy_s**3 + shared_s**3) ** (1 / 3))
    assert 0 < beside.seconds < alone.seconds


@pytest.mark.parametrize("options", [ONE_USER, {"attn_dp": 16, "concurrency": 512}, {"decode_workers": 2}])
def test_the_shares_of_the_tpot_add_up(options):
    shares = estimate(**{"model": "deepseek-r1"} | options).time_from
    assert list(shares) == ["rtl", "system", "fitted"]
    assert sum(shares.values()) == pytest.approx(1)
    assert min(shares.values()) > 0


def by_source_ms(**options):
    result = estimate(**ONE_USER, **options)
    return {source: share * result.tpot_ms for source, share in result.time_from.items()}


def with_engine(limit):
    """A calibration whose TensorRT-LLM has every constant at its fastest or at its slowest."""
    values = {each.name: Engine.limits()[each.name][limit != ("efficiency" in each.name)] for each in fields(Engine)}
    shipped = shipped_calibration()
    return shipped.model_copy(update={"constants": shipped.constants | {"engine": {"trtllm": values}}})


def test_fitted_constants_move_only_the_fitted_time_and_never_below_zero():
    fast, usual, slow = (by_source_ms(calibration=each) for each in (with_engine(False), None, with_engine(True)))
    assert 0 < fast.pop("fitted") < usual.pop("fitted") < slow.pop("fitted")
    assert fast == pytest.approx(usual) == slow
    assert min(estimate(**ONE_USER, calibration=with_engine(False)).breakdown.values()) >= 0


def test_a_blocks_latency_moves_the_rtls_time_and_a_links_the_systems(system_file):
    core = shipped_blocks("rubin").blocks["tile_scheduler"].model_copy(update={"latency_cycles": 2000})
    link = system_file('extends = "vr-nvl72"\n[rack]\nnvlink_latency_us = 0.9')
    by_source = partial(by_source_ms, calibration=with_engine(False))  # else a fitted loss grows with each wait
    usual = by_source()
    for source, changed in (
        ("rtl", {"blocks": BlocksFile(blocks={"tile_scheduler": core})}),
        ("system", {"system": link}),
    ):
        assert [name for name, ms in by_source(**changed).items() if ms != pytest.approx(usual[name])] == [source]


def test_one_output_token_has_no_shares():
    assert estimate(osl=1).time_from is None


def test_a_layers_timeline_is_the_steps_time_for_one_layer(cli, tmp_path):
    options = ("--model", "llama-3.1-70b", "--tp", 2, "--concurrency", 1)
    parts = cli("estimate", *options, "--timeline", tmp_path / "layer.json", "--json").json["breakdown"]
    events = json.loads((tmp_path / "layer.json").read_text())["traceEvents"]
    decode = [each for each in events if each["ph"] == "X" and each["pid"] == 2]
    kernels, slices = ([each for each in decode if (each["tid"] == 0) == is_kernel] for is_kernel in (True, False))
    assert [each["name"] for each in kernels] == [
        *("weights.qkv", "attention", "weights.output", "residual", "residual_norm"),
        *("weights.up", "activation", "weights.down", "residual", "residual_norm"),
    ]
    for track in (kernels, slices):
        assert [each["ts"] for each in track[1:]] == pytest.approx([each["ts"] + each["dur"] for each in track[:-1]])
    total_us = sum((Counter({each["name"]: each["dur"]}) for each in slices), Counter())
    for name in ("attention", "feed_forward", "matmul_loss", "all_reduce"):
        assert 80 * total_us[name] / 1e3 == pytest.approx(parts[f"decode.{name}"])


def test_the_table_gives_a_users_speed_and_the_shares(cli):
    result, table = estimate(), cli("estimate").out
    assert f"A user gets {result.tokens_per_s_per_user:,.1f} tokens/s" in table
    assert f"fitted {result.time_from['fitted']:.0%}" in table
