import csv

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bit2rack import estimate, serve_trace
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.power.facility import coolant_litres_per_min, power_trace, smoothed

ASSUMED_POWER = load_system("vr-nvl72").parts.power
WORKER = {"model": "llama-3.1-70b", "gpus": 2, "tp": 2}
BUSY = "closed-loop:users=32,turns=2,isl=8192,osl=64"


def test_the_trace_integrates_to_the_joules(tmp_path):
    pools = {"model": "llama-3.1-70b", "system": "vr-nvl144-cpx", "prefill_gpus": 3, "decode_gpus": 2}
    result = serve_trace("agentic:sessions=10,turns=4", power_csv=tmp_path / "power.csv", **pools)
    with (tmp_path / "power.csv").open() as file:
        joules = sum(float(row["seconds"]) * float(row["load_w"]) for row in csv.DictReader(file))
    assert joules == pytest.approx(result.power.joules, rel=1e-6)
    assert result.power.trace.sample_s * sum(result.power.trace.load_w) == pytest.approx(joules, rel=1e-6)
    assert result.joules_per_token * result.output_tokens == pytest.approx(joules, rel=1e-6)
    assert all(part > 0 for name, part in result.power.joules_by_part.items() if name != "gpu_links")


def test_a_burst_is_split_between_the_samples_that_it_spans():
    trace = power_trace(
        [np.array([[0.04, 0.07, 100.0]])], 10, 0.2, 1, ASSUMED_POWER.model_copy(update={"supply_efficiency": 0.5})
    )
    assert trace.load_w == pytest.approx([60, 220, 60, 20])


def test_a_power_cap_lowers_clocks_and_throughput():
    runs = {cap: serve_trace(BUSY, power_cap_w=cap, **WORKER) for cap in (None, 2300, 1200, 800, 400)}
    assert runs[2300].tokens_per_s == pytest.approx(runs[None].tokens_per_s)
    for higher, lower in ((2300, 1200), (1200, 800), (800, 400)):
        assert runs[lower].tokens_per_s < runs[higher].tokens_per_s
        assert runs[lower].pools[0].mean_clock_share < runs[higher].pools[0].mean_clock_share
        assert runs[lower].power.gpus_in_budget >= runs[higher].power.gpus_in_budget
        assert runs[lower].power.peak_kw <= 2 * (lower + 260) / 0.93 / 1e3 * (1 + 1e-6)


def test_a_budget_holds_more_gpus_at_their_real_draw():
    power = serve_trace(BUSY, power_budget_kw=1000, **WORKER).power
    assert power.gpus_in_budget_at_rated == int(1e6 * 0.93 / (2300 + 260 + 88))
    assert power.gpus_in_budget == int(2000 / power.smoothed_peak_kw) > power.gpus_in_budget_at_rated


def test_stored_energy_flattens_short_peaks():
    load_w = [1000.0, 1000, 3000, 1000] * 100
    assert max(smoothed(load_w, 0.05, 4000, 2)) < 1700
    assert smoothed(load_w, 0.05, 0, 2) == load_w
    assert max(smoothed([0.0] + [1000.0] * 999, 0.05, 400, 2)) <= 1000


@given(load_w=st.lists(st.floats(0, 1e4), min_size=1, max_size=200), capacity_j=st.floats(0, 1e3))
def test_the_store_neither_overflows_nor_makes_energy(load_w, capacity_j):
    grid_w = smoothed(load_w, 0.05, capacity_j, 2)
    assert np.abs(np.cumsum(np.subtract(grid_w, load_w)) * 0.05).max() <= capacity_j / 2 + 1e-6
    assert min(grid_w) >= 0 and max(grid_w) <= max(load_w) + 1e-6


def test_coolant_flow():
    assert coolant_litres_per_min(120e3, ASSUMED_POWER) == pytest.approx(180)


def test_a_system_file_sets_the_constants(system_file):
    lossy = system_file('extends = "vr-nvl72"\n[power]\nsupply_efficiency = 0.465')
    assert estimate(system=lossy).joules_per_token == pytest.approx(2 * estimate().joules_per_token)
