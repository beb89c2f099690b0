"""How each engine divides a GPU's memory, against its own formula and against caches that engines logged."""

from csv import DictReader

import pytest

from bit2rack import InputError, estimate, predict, serve_trace, sweep, system

GIB = 2**30 / 1e9
SMALL = {"model": "llama-3.1-8b", "system": "h100", "dtype": "bf16", "tp": 1, "concurrency": 1}


def test_each_engine_takes_its_own_share():
    trtllm, vllm, sglang = (estimate(**SMALL, engine=engine) for engine in ("trtllm", "vllm", "sglang"))
    placed = vllm.memory_gb_per_gpu - vllm.memory_gb["kv_cache"]
    assert trtllm.usable_memory_gb_per_gpu == pytest.approx(placed + 0.9 * (85.9 - placed))
    assert vllm.usable_memory_gb_per_gpu == pytest.approx(0.92 * 85.9)
    assert sglang.usable_memory_gb_per_gpu == pytest.approx(85.9 - 14 * GIB + sglang.memory_gb["activations"])


@pytest.mark.parametrize("engine", ["trtllm", "vllm", "sglang"])
def test_the_share_and_the_reserve_move_the_cache_by_their_bytes(engine):
    def cache_gb(share, reserve_gb):
        result = estimate(**SMALL, engine=engine, memory_utilization=share, memory_reserve_gb=reserve_gb)
        assert result.memory_gb["reserve"] == reserve_gb
        return result.kv_cache_tokens * 32 * 2 * 8 * 128 * 2 / 1e9

    assert cache_gb(0.8, 1) - cache_gb(0.7, 1) == pytest.approx(8.59, abs=1e-3)
    assert cache_gb(0.8, 1) - cache_gb(0.8, 4) == pytest.approx(3, abs=1e-3)


def test_a_model_that_nearly_fills_a_gpu_fits_with_a_larger_share():
    options = {"model": "llama-3.1-70b", "system": "h100", "dtype": "int8", "tp": 1, "engine": "vllm", "osl": 100}
    with pytest.raises(InputError, match="a larger memory_utilization"):
        estimate(**options, isl=1948, concurrency=8)
    assert estimate(**options, isl=1948, concurrency=8, memory_utilization=0.98).running == 8


@pytest.mark.parametrize(("engine", "share", "logged"), [("vllm", 0.9, 178_880), ("sglang", 0.93, 367_404)])
def test_the_reserves_keep_the_caches_that_they_were_fitted_to(engine, share, logged):
    options = {"model": "qwen3-235b-a22b", "system": "h100", "dtype": "fp8_block", "tp": 4, "concurrency": 1}
    result = estimate(**options, engine=engine, memory_utilization=share)
    assert (result.kv_dtype, result.kv_cache_tokens) == ("bf16", pytest.approx(logged, rel=0.03))


def test_a_system_file_that_changes_the_memory_drops_its_parents_real_size(system_file):
    options = SMALL | {"engine": "vllm", "memory_utilization": 1}
    options["system"] = system_file('extends = "h100"\n[gpu]\nmemory_gb = 40')
    assert estimate(**options).usable_memory_gb_per_gpu == pytest.approx(40)


def test_a_refusal_names_the_share_only_where_it_matters():
    with pytest.raises(InputError, match=r"memory_utilization = 0\.01"):
        sweep(model="llama-3.1-8b", system="h100", memory_utilization=0.01)
    with pytest.raises(InputError, match=r"a narrower dtype$"):
        estimate(**SMALL | {"model": "llama-3.1-70b"})


def test_swapping_to_a_host_without_room_is_named():
    served = serve_trace("poisson:requests=2", model="llama-3.1-8b", system="h100", gpus=1, preemption="swap")
    assert any("give host_kv_gb" in note for note in served.notes)


def test_b300_has_figures_of_its_own():
    b300, gb300 = (system(name).figures for name in ("b300", "gb300-nvl72"))
    for figure in ("device_memory_gb", "memory_tb_per_s", "power_w"):
        assert b300[f"gpu.{figure}"].value < gb300[f"gpu.{figure}"].value


def test_a_table_takes_the_share_or_says_that_it_has_no_effect(tmp_path):
    runs, kernels = tmp_path / "runs.csv", tmp_path / "kernels.csv"
    runs.write_text("gpu,engine,model,tp,isl,osl,concurrency,ttft_ms\nh100,vllm,llama-3.1-8b,1,4000,500,64,1\n")
    kernels.write_text("gpu,dtype,m,n,k\nh100,bf16,8,64,64\n")
    roomy, tight = (predict(runs, memory_utilization=share).errors["ttft_ms"].median for share in (0.9, 0.3))
    assert tight > 2 * roomy
    assert any("not one request fits" in note for note in predict(runs, memory_utilization=0.05).notes)
    assert "memory_utilization has no effect on a table of gemm." in predict(kernels, memory_utilization=0.3).notes


def test_a_row_that_names_no_kv_dtype_gets_fp8_only_if_bf16_overflows(tmp_path):
    table, output = tmp_path / "runs.csv", tmp_path / "out.csv"
    cases = (("", 9, 16), ("bf16", 9, 16), ("", 9, 200), ("fp8", 9, 200), ("", 1, 16))
    rows = "".join(f"h100,vllm,llama-3.1-8b,fp8,{kv},1,4000,{osl},{users}\n" for kv, osl, users in cases)
    table.write_text(f"gpu,engine,model,gemm_dtype,kv_dtype,tp,isl,osl,concurrency\n{rows}")
    assert any("taken to cache in FP8" in note for note in predict(table, output=output).notes)
    light, bf16, heavy, fp8, one_token = (
        row["predicted_tpot_ms"] for row in DictReader(output.read_text().splitlines())
    )
    assert (float(light), float(heavy), one_token) == (float(bf16), float(fp8), "")
