from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bit2rack.common.csv_file import read_csv
from bit2rack.common.errors import InputError
from bit2rack.system_model.commands.estimate import estimate
from bit2rack.system_model.commands.predict import predict
from bit2rack.system_model.constants.calibration_file import CalibrationFile, shipped_calibration
from bit2rack.system_model.constants.fitted_engines import ENGINES, Arrivals, Engine
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.system_model.inference.batch_curve import BatchCurve
from bit2rack.system_model.inference.closed_loop import Loop, loop_latency
from bit2rack.system_model.inference.phases import Decode, Prefill
from bit2rack.system_model.inference.pools import DecodePool, PrefillPool, join_pools
from bit2rack.system_model.inference.speculation import Speculation
from bit2rack.system_model.inference.step_time import StepTotals
from bit2rack.system_model.power.draw import PowerModel

LLAMA = "llama-3.1-70b"
MEASURED = {"model": LLAMA, "system": "h200", "dtype": "fp8", "tp": 4, "isl": 1024, "osl": 1024}
IDEAL = Engine(**{name: float("efficiency" in name or "loss" in name) for name in Engine.limits()})
EVEN = Arrivals(**dict.fromkeys(Arrivals.limits(), 0))
NO_LIMIT = PowerModel(*[1] * 9)._replace(limit_w=1e9)


def taking(seconds, shareable=0):
    """What isn't shareable is attention."""
    return StepTotals(least_s=(seconds * shareable, 0, seconds * (1 - shareable), 0, 0), kernel_count=1000)


def loop(prefill_s=0.1, decode_s=0.01, users=11, osl=100, waiting_share=0, shareable=0):
    prefill = Prefill(taking(prefill_s), taking(prefill_s), 1, 1, 1, NO_LIMIT)
    return Loop(prefill, Decode(taking(decode_s, shareable), users, 1, NO_LIMIT), osl, waiting_share)


def test_other_users_prompts_stall_the_tokens():
    """Ten prompts of 0.1 s fall evenly before the 100 tokens, the first included."""
    assert loop_latency(loop(), IDEAL, EVEN)[:2] == pytest.approx((0.1 + 0.01, 0.01 + 0.01))


def test_a_burst_puts_half_the_other_prompts_before_the_first_token():
    assert loop_latency(loop(), IDEAL, replace(EVEN, burst_share=1))[:2] == pytest.approx((0.1 + 0.5 + 0.005, 0.015))


def test_a_decode_step_can_ride_along_with_a_prompt():
    assert loop_latency(loop(shareable=1), IDEAL, EVEN).tpot_s == pytest.approx(0.019)


def test_a_short_prompt_waits_for_the_host_to_launch_its_kernels():
    latency = loop_latency(loop(prefill_s=0.001, users=1), replace(IDEAL, eager_kernel_us=50), EVEN)
    assert latency.ttft_s == pytest.approx(0.05, rel=0.02)


def test_twice_the_users_that_fit_wait_one_whole_request():
    assert loop_latency(loop(waiting_share=1), IDEAL, EVEN).ttft_s == pytest.approx(0.11 + 0.11 + 99 * 0.02)


@given(
    users=st.integers(1, 500),
    osl=st.integers(1, 8) | st.integers(1, 2000),
    burst_share=st.floats(0, 1),
    waited_steps=st.floats(1, 8),
)
def test_a_request_lasts_as_long_as_the_gpu_is_busy(users, osl, burst_share, waited_steps):
    """Every user's prompt once, and the decode steps that the request runs or waits for."""
    arrivals = replace(EVEN, burst_share=burst_share, waited_steps=waited_steps)
    latency = loop_latency(loop(users=users, osl=osl), IDEAL, arrivals)
    decode_steps = osl - 1 + min(waited_steps, users - 1, osl - 1)
    assert latency.ttft_s + (osl - 1) * latency.tpot_s == pytest.approx(users * 0.1 + decode_steps * 0.01)


def test_prompts_that_share_one_step_pay_for_it_once():
    shared = loop(users=4, osl=1)._replace(prefill=Prefill(taking(0.1), taking(0.25), 4, 1, 1, NO_LIMIT))
    assert loop_latency(shared, IDEAL, replace(EVEN, burst_share=0.5)).ttft_s == pytest.approx(0.25)


@given(
    prefill_s=st.floats(1e-3, 1),
    decode_s=st.floats(1e-3, 1),
    users=st.integers(1, 2000),
    osl=st.integers(1, 2000),
    shareable=st.floats(0, 1),
)
def test_a_faster_step_never_slows_the_loop(prefill_s, decode_s, users, osl, shareable):
    engine, load = Engine(), (users, osl, 0, shareable)
    base = loop_latency(loop(prefill_s, decode_s, *load), engine, Arrivals())
    assert base.ttft_s >= prefill_s and base.tpot_s >= decode_s
    for faster in (loop(0.8 * prefill_s, decode_s, *load), loop(prefill_s, 0.8 * decode_s, *load)):
        latency = loop_latency(faster, engine, Arrivals())
        assert latency.ttft_s <= base.ttft_s * (1 + 1e-9) and latency.tpot_s <= base.tpot_s * (1 + 1e-9)


def test_a_starved_decode_pool_runs_a_smaller_batch():
    """TPOT is 10 ms + 0.1 ms a request. Two requests a second of 1,000 later tokens each keep 25 decoding."""
    prefill = PrefillPool(latency_s=0.5, requests_per_s=2, gpus=1, opening_share=0)
    decode = DecodePool(BatchCurve((1, 50, 100), (0.0101, 0.015, 0.02)), gpus=1, running=100, osl=1001, transfer_s=0)
    joined = join_pools(prefill, 1, decode, 1, users=100)
    assert joined == pytest.approx((75 / 2, 0.0125, 1001, 2, 25, 1))
    assert join_pools(prefill, 10, decode, 1, users=100).ttft_s == pytest.approx(0.5, rel=0.05)


def test_pools_add_up_and_keep_prompts_out_of_the_tpot():
    split = estimate(**MEASURED | {"isl": 8192}, concurrency=64, prefill_workers=3, prefill_tp=2, decode_workers=2)
    assert split.gpus == 3 * 2 + 2 * 4
    assert split.tpot_ms < estimate(**MEASURED | {"isl": 8192}, concurrency=32).tpot_ms
    latency_s = (split.ttft_ms + 1023 * split.tpot_ms) / 1e3
    assert split.tokens_per_s_per_gpu * split.gpus == pytest.approx(64 * 1024 / latency_s)
    # A quarter of the cache, over a link of 50 GB/s.
    wire_ms = 1e3 * 8192 * 80 * 2 * 2 * 128 / 50e9
    assert wire_ms < split.breakdown["prefill.kv_transfer"] < 2 * wire_ms


def test_a_prefill_pool_uses_the_gpus_built_for_it():
    pools = estimate(model=LLAMA, system="vr-nvl144-cpx", prefill_workers=1).pools
    assert pools and pools.prefill_gpu == "Rubin CPX"


def test_speculation_pays_only_when_drafts_are_accepted():
    assert Speculation(3, 0.5).tokens_per_step == 1 + 0.5 + 0.25 + 0.125
    plain = estimate(**MEASURED, concurrency=4).tpot_ms
    never, always = (estimate(**MEASURED, concurrency=4, draft_tokens=3, acceptance=p).tpot_ms for p in (0, 1))
    assert plain / 4 < always < plain / 2 < plain < never


def test_requests_wait_when_the_cache_is_full():
    full, fuller = (estimate(**MEASURED | {"tp": 1}, concurrency=users, queue=True) for users in (2000, 4000))
    assert full.running == fuller.running < 2000
    assert (fuller.tpot_ms, fuller.tokens_per_s_per_gpu) == pytest.approx((full.tpot_ms, full.tokens_per_s_per_gpu))
    assert fuller.ttft_ms > 2 * full.ttft_ms
    assert 0.99 < full.memory_gb_per_gpu / full.usable_memory_gb_per_gpu <= 1


def test_a_million_tokens_prefill_sooner_down_a_pipeline():
    one, four = (estimate(model=LLAMA, isl=10**6, concurrency=1, tp=4, pp=pp) for pp in (1, 4))
    assert 3.5 < one.ttft_ms / four.ttft_ms < 4


def test_a_measured_case_gets_its_error_band():
    accuracy = estimate(**MEASURED).accuracy
    assert accuracy.errors == shipped_calibration().tables["serving_aggregated"].errors
    assert accuracy.reasons == ()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"system": "vr-nvl72"}, "vr-nvl72 was not measured"),
        ({"model": "mixtral-8x7b"}, "mixtral-8x7b was not measured"),
        ({"isl": 20000}, "isl is 20,000, measured at 128 to 8,192"),
        ({"pp": 2}, "pp is 2, measured at 1"),
        ({"draft_tokens": 1}, "the drafts' acceptance is assumed"),
        ({"calibration": CalibrationFile()}, "the calibration has no serving_aggregated table"),
    ],
)
def test_anything_unmeasured_is_called_extrapolated(change, reason):
    accuracy = estimate(**MEASURED | change).accuracy
    assert (accuracy.status, accuracy.errors, accuracy.reasons) == ("extrapolated", {}, (reason,))


def test_a_loaded_system_is_the_same_as_its_name():
    assert estimate(system=load_system("b200")) == estimate(system="b200")


@pytest.mark.parametrize(
    "options", [{"acceptance": 1.5}, {"draft_tokens": -1}, {"length_spread": 2}, {"prefill_tp": 0}, {"moe_dtype": "x"}]
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(InputError, match="(?i)" + next(iter(options)).replace("_", ".")):
        estimate(**options)


@pytest.fixture
def predicted(tmp_path):
    """The predicted columns of a table of these rows."""

    def run(*rows):
        lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
        (tmp_path / "in.csv").write_text("\n".join(lines))
        predict(tmp_path / "in.csv", output=tmp_path / "out.csv")
        written = read_csv(tmp_path / "out.csv", lambda names: "gpu" in names)
        return [[float(cell) for cell in cells[len(rows[0]) :]] for _, cells in written.rows]

    return run


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("length_spread", [0, 0.2])
def test_a_table_row_gets_the_estimate(predicted, engine, length_spread):
    shared = {"model": "deepseek-r1", "engine": engine, "isl": 1024, "osl": 512, "length_spread": length_spread}
    row, options = {"gpu": "b200", "gemm_dtype": "nvfp4", **shared}, {"system": "b200", "dtype": "nvfp4", **shared}
    prefill = {"prefill_workers": 2, "prefill_tp": 4, "decode_workers": 3}
    # The largest load names its cache, since a row that overflows the default one is taken to have used FP8.
    loads = ((1, ""), (48, ""), (6000, "bf16"), (6000, "fp8"))
    for columns, ways in (
        ({"tp": 8, "moe_ep": 8}, {"tp": 8, "ep": 8}),
        ({**prefill, "decode_tp": 1, "decode_attn_dp": 8}, {**prefill, "attn_dp": 8}),
    ):
        table = predicted(*(row | columns | {"concurrency": users, "kv_dtype": kv} for users, kv in loads))
        for (users, kv), times in zip(loads, table, strict=True):
            result = estimate(**options, **ways, concurrency=users, kv_dtype=kv or None, queue=True)
            wanted = [result.ttft_ms, result.tpot_ms, result.tokens_per_s_per_gpu, result.gpu_power_w]
            assert times == pytest.approx(wanted, rel=1e-5)


def test_a_forward_pass_is_one_step_of_the_estimate(predicted):
    row = {"gpu": "h200", "engine": "trtllm", "model": LLAMA, "gemm_dtype": "fp8", "tp": 4, "batch": 1}
    (decode_ms,), (prefill_ms,) = predicted(
        row | {"phase": "decode", "new_tokens": 1, "past_kv_tokens": 8192 + 511},
        row | {"phase": "prefill", "new_tokens": 8192, "past_kv_tokens": 0},
    )
    alone = estimate(**MEASURED | {"isl": 8192}, concurrency=1)
    assert decode_ms == pytest.approx(alone.tpot_ms, rel=1e-5)
    assert prefill_ms == pytest.approx(alone.ttft_ms - alone.breakdown["prefill.request"], rel=1e-5)
