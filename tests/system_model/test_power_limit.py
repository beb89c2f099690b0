"""Each operation's energy, and the limit that lowers the clock."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bit2rack import estimate, serve_trace, sweep, train
from bit2rack.common.asic_figures import shipped_asic
from bit2rack.common.blocks_file import BlocksFile, shipped_blocks
from bit2rack.common.errors import InputError
from bit2rack.system_model.commands.sweep import estimate_options
from bit2rack.system_model.constants.assumed_energy import CLOCK_SHARES
from bit2rack.system_model.constants.calibration_file import load_calibration
from bit2rack.system_model.costs.device import Device
from bit2rack.system_model.costs.energy import Work
from bit2rack.system_model.costs.operations.compute import Matmul
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.inference.step_time import priced_step
from bit2rack.system_model.models.dtypes import FP8
from bit2rack.system_model.power.draw import PowerModel, power_model
from bit2rack.system_model.power.governor import Demand, govern

LLAMA = "llama-3.1-70b"
PREFILL = {"model": LLAMA, "dtype": "fp8", "tp": 2, "osl": 1, "concurrency": 8}
TOY = PowerModel(
    limit_w=1000, idle_w=100, cores_w=200, tensor_scale=2, exp_scale=3, smem_j_per_byte=4, memory_j_per_byte=5,
    link_j_per_byte=6, voltage_floor_share=0.6,
)  # fmt: skip
ALL_CLOCKED = tuple(1 / clock for clock in CLOCK_SHARES)


def device(system):
    return Device(system, None, load_calibration(None))


def test_the_draw_by_hand():
    """At half the clock the voltage is 0.8, and only the cores feel it."""
    assert TOY.draw(Work(10, 10, 10, 10, 10), 2, 0.5) == (100, 10, 15, 20, 25, 30)
    assert TOY.draw(Work(10, 10, 10, 10, 10), 2, 0.5, 0.5) == pytest.approx((32, 6.4, 9.6, 12.8, 25, 30))


def test_the_clock_by_hand():
    """At half the clock these 1,200 J take 2 s and 0.64 of the energy, beside 64 W of static power."""
    run = govern(TOY._replace(limit_w=100 + 64 + 384), Demand(Work(tensor_j=600), ALL_CLOCKED), 1.0, 1)
    assert (run.clock_share, run.seconds) == pytest.approx((0.5, 2))
    assert govern(TOY, Demand(Work(tensor_j=300), ALL_CLOCKED), 1.0, 1).seconds == 1


@given(work=st.tuples(*[st.floats(0, 1e4)] * 5), clocked=st.floats(0, 1), limit_w=st.floats(101, 5000))
def test_a_step_uses_the_limit_and_never_exceeds_it(work, clocked, limit_w):
    power, demand = TOY._replace(limit_w=limit_w), Demand(Work(*work), [1 + clocked * (x - 1) for x in ALL_CLOCKED])
    run = govern(power, demand, 1.0, 1)
    free_w = power.idle_w + sum(power.draw(demand.work, 1, 1))
    assert power.idle_w + sum(run.draw(power, demand.work)) == pytest.approx(min(free_w, limit_w))
    assert 1 - 1e-9 <= govern(power._replace(limit_w=2 * limit_w), demand, 1.0, 1).seconds <= run.seconds + 1e-9
    in_arrays = govern(power._replace(limit_w=np.array([limit_w, 1e9])), demand, 1.0, 1)
    assert in_arrays.seconds == pytest.approx([run.seconds, 1])


@pytest.mark.parametrize("rows", [1, 8192])
def test_a_lower_clock_slows_a_kernel_as_a_slower_gpu_does(rows):
    system, matmul = load_system("b200"), [(Matmul("", "", rows, 16384, 32768, FP8), 1)]
    clocked_s = priced_step(device(system), matmul).totals.demand.clocked_s
    for clock, seconds in zip(CLOCK_SHARES[:-1], clocked_s, strict=False):
        slower = device(system.with_gpu(clock_ghz=clock * system.parts.gpu.clock_ghz))
        assert seconds == pytest.approx(priced_step(slower, matmul).totals.demand.clocked_s[0], rel=0.03 + 0.2 / rows)


@pytest.mark.parametrize(
    "deployment", [PREFILL, PREFILL | {"osl": 64, "pp": 2}, {"attn_dp": 8, "concurrency": 64, "prefill_workers": 2}]
)
def test_a_lower_limit_slows_prefill_and_is_never_exceeded(deployment):
    results = {cap: estimate(**deployment, power_cap_w=cap) for cap in (1100, 800, 500, 400)}
    for higher, lower in ((1100, 800), (800, 500), (500, 400)):
        assert results[lower].ttft_ms > results[higher].ttft_ms
        assert results[lower].tokens_per_s_per_gpu < results[higher].tokens_per_s_per_gpu
    for cap, result in results.items():
        assert result.gpu_power_w <= cap * (1 + 1e-9)
        assert result.clock_shares["prefill"] < 1 and result.breakdown["prefill.power_limit"] > 0
        assert sum(ms for name, ms in result.breakdown.items() if "prefill." in name) == pytest.approx(result.ttft_ms)


def test_prefill_feels_a_cap_more_than_decode():
    free, capped = (estimate(**PREFILL | {"osl": 64, "concurrency": 1}, power_cap_w=cap) for cap in (None, 1400))
    assert capped.ttft_ms / free.ttft_ms > 1.1 > capped.tpot_ms / free.tpot_ms


def test_a_system_s_own_limit_holds_both_ways(system_file):
    load = PREFILL | {"model": "llama-3.1-8b", "dtype": "bf16", "tp": 1}

    def rated(watts):
        return estimate(**load, system=system_file(f'extends = "h100"\n[gpu]\npower_w = {watts}'))

    assert rated(100).ttft_ms > rated(500).ttft_ms > rated(700).ttft_ms > rated(2000).ttft_ms == rated(3000).ttft_ms
    assert rated(100).gpu_power_w <= 100 + 1e-6 and any("idle at only 50 W" in note for note in rated(100).notes)
    assert rated(500).ttft_ms == estimate(**load, system="h100", power_cap_w=500).ttft_ms


def test_a_cap_that_cannot_act_is_refused_or_noted(cli):
    for command in (["estimate"], ["sweep"], ["train"], ["ablate"], ["serve-trace", "poisson:requests=2"]):
        cli(*command, "--power-cap-w", 50).assert_refused("must exceed", "idle Rubin")
    assert any("power_cap_w has no effect" in note for note in estimate(power_cap_w=5000).notes)


def test_a_wider_core_draws_more_at_full_use(system_file):
    unlimited = system_file('extends = "h100"\n[gpu]\npower_w = 5000')
    core = shipped_blocks("hopper").blocks["tensor_core"]
    watts = []
    for width in (0.25, 0.5, 1, 2):
        rates = {name: width * rate for name, rate in core.rates.items()}
        blocks = BlocksFile(blocks={"tensor_core": core.model_copy(update={"rates": rates})})
        watts.append(estimate(**PREFILL, system=unlimited, blocks=blocks).gpu_power_w)
    assert watts == sorted(set(watts))


def test_the_rtl_s_energy_and_area_reach_the_watts():
    def with_build(name, **factors):
        build = shipped_asic("rubin")[name]
        changed = build.model_copy(update={key: factor * getattr(build, key) for key, factor in factors.items()})
        return estimate(**PREFILL, blocks=BlocksFile(blocks={}, asic={name: changed}))

    usual = estimate(**PREFILL).tokens_per_joule
    assert with_build("tensor_core.fp8", pj_per_op=2).tokens_per_joule < 0.9 * usual
    assert with_build("softmax", pj_per_op=2).tokens_per_joule < usual
    assert with_build("tensor_core.fp4", pj_per_op=2).tokens_per_joule == usual
    larger = with_build("tensor_core.fp4", area_um2=4)
    assert larger.tokens_per_joule < usual and any("area and energy of tensor_core.fp4" in n for n in larger.notes)
    stray = BlocksFile(blocks={}, asic={"tensor_core.fp6": shipped_asic("rubin")["softmax"]})
    assert estimate(blocks=stray).unused == ["asic.tensor_core.fp6"]


def test_a_system_file_s_shares_take_the_place_of_the_fit(system_file):
    shares = "idle_share = 0.1\ncores_share = 0.2\ntensor_share = 0.5\nmemory_share = 0.3\nlinks_share = 0.05"
    path = system_file(f'extends = "b200"\n[power]\n{shares}')
    gpu = device(load_system(path))
    at_peak = Work(gpu.mac_j["fp8"] * gpu.peak_flops["fp8"] / 2, 0, 0, 7.7e12, 900e9)
    assert (power_model(gpu).idle_w, *power_model(gpu).draw(at_peak, 1, 1)) == pytest.approx(
        (100, 200, 500, 0, 0, 300, 50)
    )
    assert estimate(system=path).power_status == "assumed"


def test_power_says_how_it_is_known():
    rubin = estimate()
    assert (estimate(system="b200").power_status, rubin.power_status) == ("fitted", "extrapolated")
    assert any("Rubin's power is extrapolated" in note for note in rubin.notes)
    assert rubin.tokens_per_joule == pytest.approx(rubin.tokens_per_s_per_gpu * 0.93 / (rubin.gpu_power_w + 260))
    assert rubin.tokens_per_s_per_mw == pytest.approx(1e6 * rubin.tokens_per_s_per_gpu * 0.93 / (2300 + 260 + 88))


def test_a_sweep_keeps_the_limit_as_estimate_does():
    load = {"model": "llama-3.1-8b", "power_cap_w": 700, "isl": 2048, "osl": 256}
    capped, free = sweep(**load, gpus=2), sweep(**load | {"power_cap_w": None}, gpus=2)
    assert capped.best.tokens_per_s_per_gpu < 0.9 * free.best.tokens_per_s_per_gpu
    for point in capped.frontier[::3]:
        alone = estimate(**load, **estimate_options(point))
        assert point.gpu_power_w <= 700 + 1e-6
        assert (point.ttft_ms, point.tokens_per_joule) == pytest.approx((alone.ttft_ms, alone.tokens_per_joule))


@pytest.mark.parametrize("layout", [{"model": LLAMA, "tp": 2}, {"model": "deepseek-r1", "attn_dp": 8}])
@pytest.mark.parametrize("cap_w", [None, 800])
def test_a_simulation_draws_what_an_estimate_does(layout, cap_w):
    steady = estimate(**layout, isl=2048, osl=128, concurrency=32, power_cap_w=cap_w)
    trace = "closed-loop:users=32,turns=8,isl=2048,osl=128,stagger=1"
    served = serve_trace(trace, **layout, gpus=steady.gpus, power_cap_w=cap_w, prefix_reuse=False)
    assert served.power.gpu_power_w == pytest.approx(steady.gpu_power_w, rel=0.15)


TRAINING = {"model": LLAMA, "system": "gb200-nvl72", "gpus": 64, "tp": 2, "pp": 4, "vp": 1, "global_batch": 128}


def test_a_limit_slows_training_and_holds_in_every_sample():
    steps = {cap: train(**TRAINING, power_cap_w=cap) for cap in (1200, 900, 400)}
    assert steps[1200].step_s < steps[900].step_s < steps[400].step_s
    for cap, step in steps.items():
        assert step.power.peak_kw <= 64 * (cap + 260) / 0.93 / 1e3 * (1 + 1e-6)
        assert sum(step.breakdown.values()) == pytest.approx(step.step_s)


def test_a_training_trace_swings_with_the_pipeline_and_holds_the_step_s_energy(tmp_path):
    step = train(**TRAINING, power_csv=tmp_path / "power.csv")
    _, seconds, load_w, grid_w = np.loadtxt(tmp_path / "power.csv", delimiter=",", skiprows=1).T
    assert seconds.sum() == pytest.approx(3 * step.step_s, abs=0.06)
    assert load_w.mean() / 1e3 == pytest.approx(step.power.mean_kw, rel=0.01)
    assert grid_w.mean() == pytest.approx(load_w.mean(), rel=0.01)
    assert step.tokens_per_joule == pytest.approx(128 * 4096 / step.step_s / (1e3 * step.power.mean_kw))
    power = step.power
    assert power.trough_kw < 0.7 * power.peak_kw
    assert power.trough_kw < power.smoothed_trough_kw < power.smoothed_peak_kw < power.peak_kw


def test_an_idle_share_of_everything_is_refused(system_file):
    with pytest.raises(InputError, match="no power to work with"):
        estimate(system=system_file('extends = "b200"\n[power]\nidle_share = 1.0'))


def test_ranks_without_a_prompt_draw_little():
    layout = {"model": "deepseek-r1", "system": "b200", "attn_dp": 8}
    one, all_eight = (estimate(**layout, isl=32000, osl=2, concurrency=users).gpu_power_w for users in (1, 8))
    served = serve_trace("closed-loop:users=1,turns=3,isl=32000,osl=2", **layout, gpus=8)
    assert one == pytest.approx(served.power.gpu_power_w, rel=0.1) and one < all_eight


@pytest.mark.parametrize("seq", [128, 2048])
def test_a_trace_of_short_steps_holds_whole_ones(seq):
    power = train(model="llama-3.1-8b", gpus=8, tp=8, global_batch=1, seq=seq).power
    assert power.trough_kw <= power.mean_kw <= power.peak_kw
    assert np.mean(power.trace.load_w) / 1e3 == pytest.approx(power.mean_kw)


def test_more_cores_in_a_system_file_take_static_power_and_a_factor_is_named(system_file):
    usual, wide = (load_system(system_file(f'extends = "b200"\n[gpu]\ntensor_cores_per_sm = {n}')) for n in (4, 16))
    assert power_model(device(wide)).cores_w > 1.5 * power_model(device(usual)).cores_w
    scaled = estimate(system=system_file('extends = "b200"\n[power]\nlogic_energy_factor = 0.3'))
    assert scaled.power_status == "extrapolated" and any("logic_energy_factor of 0.3" in n for n in scaled.notes)
