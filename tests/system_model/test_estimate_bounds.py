"""Whole estimates of random cases, against what the hardware could do at best."""

import random

import pytest

from bit2rack.system_model.calibration.predict import context_for
from bit2rack.system_model.commands.estimate import estimate
from bit2rack.system_model.commands.system import system
from bit2rack.system_model.constants.fitted_engines import ENGINES
from bit2rack.system_model.models.catalog import load_model, model_names
from bit2rack.system_model.models.dtypes import DTYPES, KV_DTYPES

SYSTEMS = ("h200", "b200", "gb300-nvl72", "vr-nvl72")
FASTER = ("clock_ghz", "memory_tb_per_s", "nvlink_gb_per_s", "network_gb_per_s")
SEEDS = range(60)


def case(seed):
    rng = random.Random(seed)
    name, on = model_names()[seed % len(model_names())], rng.choice(SYSTEMS)
    network, tp = load_model(name), rng.choice([1, 2, 4, 8])
    options = {"model": name, "system": on, "engine": rng.choice(ENGINES), "queue": True}
    options |= {"dtype": rng.choice(["fp8", "fp8_block"] + ["nvfp4"] * (on != "h200")), "tp": tp}
    # Enough GPUs to hold the weights in half their memory.
    gpus = next(n for n in (8, 16, 32, 64) if network.params() / n < 70e9)
    options |= {"attn_dp": gpus // tp} if network.has_experts else {"pp": gpus // tp}
    options |= {key: int(2 ** rng.uniform(0, bits)) for key, bits in (("isl", 15), ("osl", 12), ("concurrency", 10))}
    if rng.random() < 0.4:
        options |= {"prefill_workers": rng.randint(1, 4), "decode_workers": rng.randint(1, 3)}
        options |= {f"prefill_{way}": options[way] for way in ("tp", "attn_dp", "pp") if way in options}
    return options


@pytest.mark.parametrize("seed", SEEDS)
def test_no_estimate_beats_the_roofline(seed):
    options = case(seed)
    result, network = estimate(**options), load_model(options["model"])
    device, layout = context_for(None, None, None).device(options["system"]), result.layout
    dtype, isl = DTYPES[result.dtype], result.isl
    multiplied = network.params(active=True) - (2 - network.tied_embeddings) * network.vocabulary * network.hidden
    token_s = 2 * multiplied / device.peak_flops[dtype.mode]
    weights_s = multiplied * dtype.element_bytes / device.peak_memory_bytes_per_s
    assert result.ttft_ms / 1e3 >= max(isl * token_s / layout.gpus, weights_s / layout.stage_gpus)
    assert result.tpot_ms is None if result.osl == 1 else result.tpot_ms / 1e3 >= weights_s / layout.stage_gpus

    # For each token out, a GPU's share of the requests' arithmetic and of reading their caches.
    gpu_s = 1 / result.tokens_per_s_per_gpu
    assert gpu_s >= token_s * (isl + result.osl - 1) / result.osl
    if not any(getattr(layer, "selected", 0) for layer in network.sublayers):  # those read part of their cache
        cache_s = network.cache_bytes(isl, KV_DTYPES[result.kv_dtype]) / device.peak_memory_bytes_per_s
        assert gpu_s >= cache_s * (result.osl - 1) / result.osl


@pytest.mark.parametrize("seed", SEEDS)
def test_faster_hardware_is_never_slower(seed, system_file):
    """A faster pool sends its users to the other pool sooner and so loads it more. Only whole requests must gain."""
    options = case(seed)
    figures, pooled = system(options["system"]).figures, "prefill_workers" in options

    def times_ms(on):
        loaded = estimate(**options | {"system": on})
        result = estimate(**options | {"system": on, "concurrency": 1}) if pooled else loaded
        return loaded.ttft_ms + (loaded.osl - 1) * (loaded.tpot_ms or 0), result.ttft_ms, result.tpot_ms or 0

    base = times_ms(options["system"])
    for figure in FASTER:
        text = f'extends = "{options["system"]}"\n[gpu]\n{figure} = {1.3 * figures[f"gpu.{figure}"].value}'
        for faster_ms, base_ms in zip(times_ms(system_file(text, f"{figure}.toml")), base, strict=True):
            assert faster_ms <= base_ms * (1 + 1e-9), figure


@pytest.mark.parametrize("seed", SEEDS)
def test_no_tpot_is_below_that_of_the_lightest_load(seed):
    options = case(seed) | {"draft_tokens": seed % 4}
    options["osl"] += 1
    lightest = estimate(**options | {"concurrency": 1}).tpot_ms
    for users in (2, options["concurrency"], 200 * options["concurrency"]):
        assert estimate(**options | {"concurrency": users}).tpot_ms >= lightest * (1 - 1e-9), users


@pytest.mark.parametrize("seed", SEEDS)
def test_a_longer_prompt_never_shortens_the_ttft(seed):
    options = case(seed)
    lengths = sorted({options["isl"], options["isl"] + 1, 4096, 4097, 8191, 8192, 8193, 16384, 16385})
    ttfts = [estimate(**options | {"isl": isl}).ttft_ms for isl in lengths]
    assert ttfts == pytest.approx(sorted(ttfts), rel=1e-9)


def test_a_starved_worker_is_priced_at_the_batch_that_it_runs():
    pools = {"system": "gb200-nvl72", "isl": 2048, "attn_dp": 32, "prefill_tp": 4, "draft_tokens": 2}
    light, starved, more_starved = (estimate(**pools, concurrency=users) for users in (32, 20_000, 40_000))
    assert 32 < starved.pools.decode_batch < 1000
    assert light.tpot_ms < starved.tpot_ms == pytest.approx(more_starved.tpot_ms)
    assert sum(ms for name, ms in starved.breakdown.items() if "decode." in name) == pytest.approx(starved.tpot_ms)
    assert any("prefill pool is the limit" in note for note in starved.notes)
