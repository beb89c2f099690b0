import csv
import json
import random
from collections import defaultdict
from statistics import fmean

import pytest

from bit2rack import CheckFailed, estimate, serve_trace
from bit2rack.system_model.serving.kv_cache import KvCache

LLAMA = {"model": "llama-3.1-70b", "dtype": "nvfp4"}
ONE_GPU = {**LLAMA, "gpus": 1, "tp": 1}
POOLS = {**LLAMA, "prefill_gpus": 2, "decode_gpus": 2, "tp": 1, "prefill_tp": 1}


@pytest.fixture
def trace(tmp_path):
    """A Mooncake file of (seconds, input, output, first prefix block) requests."""

    def write(*requests):
        lines = (
            {"timestamp": 1e3 * s, "input_length": i, "output_length": o, "hash_ids": [*range(b, b - i // -512)]}
            for s, i, o, b in requests
        )
        (tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, lines)))
        return tmp_path / "trace.jsonl"

    return write


@pytest.fixture
def rows(tmp_path):
    """The result, and its rows."""

    def run(workload, **options):
        result = serve_trace(workload, output=tmp_path / "requests.csv", **options)
        with (tmp_path / "requests.csv").open() as file:
            return result, list(csv.DictReader(file))

    return run


@pytest.fixture
def small_gpu(system_file):
    """Beside Llama's weights, it has room for about 84,000 tokens."""
    return system_file('extends = "vr-nvl72"\n[gpu]\nmemory_gb = 62')


@pytest.mark.parametrize(
    "name",
    ["azure_llm_2023_code.csv", "azure_llm_2023_conv.csv", "mooncake_conversation.jsonl", "mooncake_synthetic.jsonl"],
)
def test_every_request_of_a_real_trace_ends(shared, rows, name):
    result, served = rows(shared / "traces" / name, prefill_gpus=24, decode_gpus=48, prefill_tp=4, tp=4, speedup=10)
    completed = [row for row in served if row["status"] == "completed"]
    assert (len(served), len(completed)) == (2000, result.completed)
    assert sum(int(row["output_tokens"]) for row in completed) == result.output_tokens
    assert all("exceeds the context" in row["reason"] for row in served if row["status"] == "rejected")


def test_a_single_server_queues_as_m_d_1():
    """A prompt fills a step, so service is one at a time and always as long."""
    options = {"model": "llama-3.1-8b", "gpus": 1, "tp": 1}
    alone = serve_trace("poisson:requests=1,isl=8192,osl=1", **options)
    service_s, load = alone.pools[0].utilisation * alone.duration_s, 0.6
    queued = serve_trace(f"poisson:rate={load / service_s},requests=30000,isl=8192,osl=1", **options)
    waited_s = (queued.ttft_ms.mean - alone.ttft_ms.mean) / 1e3
    assert waited_s == pytest.approx(load * service_s / (2 * (1 - load)), rel=0.03)
    assert queued.pools[0].utilisation == pytest.approx(load, rel=0.03)


@pytest.mark.parametrize("spread", [0, 0.2])
@pytest.mark.parametrize(
    ("options", "gpus", "users", "isl"),
    [
        (LLAMA | {"tp": 4}, 4, 1, 8192),
        (LLAMA | {"tp": 4}, 4, 32, 8192),
        (LLAMA | {"tp": 2, "pp": 2, "draft_tokens": 2}, 4, 16, 1024),
        ({"model": "llama-3.1-70b", "system": "h200", "tp": 4, "engine": "vllm"}, 4, 64, 1024),
        ({"model": "deepseek-r1", "tp": 8, "engine": "sglang", "system": "b200"}, 8, 16, 1024),
        ({"model": "llama-3.1-70b", "system": "h100", "tp": 8, "engine": "vllm"}, 8, 128, 4096),
        ({"model": "deepseek-r1", "tp": 4}, 4, 64, 4096),
        ({"model": "deepseek-r1", "attn_dp": 8}, 8, 64, 2048),
    ],
)
def test_a_closed_loop_settles_where_estimate_says(rows, options, gpus, users, isl, spread):
    loop = f"closed-loop:users={users},turns=16,isl={isl},osl=512,spread={spread},stagger=1"
    steady = estimate(**options, isl=isl, osl=512, concurrency=users, length_spread=spread)
    assert_settled(*rows(loop, gpus=gpus, **options), steady)


@pytest.mark.parametrize(("engine", "users"), [("trtllm", 16), ("trtllm", 64), ("vllm", 64), ("sglang", 64)])
def test_both_count_the_wait_for_other_ranks(rows, engine, users):
    options = {"model": "deepseek-r1", "attn_dp": 8, "engine": engine}
    _, served = rows(f"closed-loop:users={users},turns=8,isl=2048,osl=512,spread=0.2,stagger=1", gpus=8, **options)
    steady = estimate(**options, isl=2048, osl=512, concurrency=users, length_spread=0.2)
    simulated_ms = fmean(float(row["ttft_ms"]) for row in served if 2 <= int(row["turn"]) < 7)
    assert steady.ttft_ms - steady.breakdown["prefill.opening_burst"] == pytest.approx(simulated_ms, rel=0.4)


def test_two_pools_settle_where_estimate_says(rows):
    options = LLAMA | {"tp": 2, "prefill_tp": 1}
    loop = "closed-loop:users=32,turns=16,isl=4096,osl=512,stagger=1"
    steady = estimate(**options, prefill_workers=3, decode_workers=2, isl=4096, osl=512, concurrency=32)
    assert_settled(*rows(loop, prefill_gpus=3, decode_gpus=4, **options), steady)


def assert_settled(result, served, steady):
    """Without the first and last turns, in which the loop fills and drains."""

    def mean(column):
        return fmean(float(row[column]) for row in served if 2 <= int(row["turn"]) < 14)

    tokens_per_s = steady.concurrency * mean("output_tokens") / mean("end_to_end_ms") * 1e3
    assert tokens_per_s / result.gpus == pytest.approx(steady.tokens_per_s_per_gpu, rel=0.1)
    assert mean("tpot_ms") == pytest.approx(steady.tpot_ms, rel=0.1)
    steady_w = steady.joules_per_token * steady.tokens_per_s_per_gpu * steady.gpus
    assert 1e3 * result.power.mean_kw == pytest.approx(steady_w, rel=0.1)
    if steady.layout.attn_dp == 1:  # equal requests on several ranks fall into step with the wait for each other
        opening_ms = steady.breakdown.get("prefill.opening_burst", 0)
        assert mean("ttft_ms") == pytest.approx(
            steady.ttft_ms - opening_ms, rel=0.05 if steady.concurrency == 1 else 0.25
        )


def test_one_seed_gives_one_result():
    runs = [serve_trace("agentic:sessions=8,turns=3,spread=0.5", **POOLS, router="random", seed=s) for s in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize("seed", range(24))
def test_nothing_is_lost_under_pressure(trace, rows, system_file, seed):
    """`serve_trace` itself refuses a run whose tokens or pages don't balance."""
    dice = random.Random(seed)
    model, memory_gb = dice.choice([("llama-3.1-70b", 56), ("gpt-oss-120b", 80), ("qwen3-30b-a3b", 24)])
    requests = [
        (dice.random(), dice.randint(1, 9000), dice.choice([1, 2, 700, 3000]), 100 * dice.randrange(4))
        for _ in range(40)
    ]
    result, served = rows(
        trace(*requests),
        model=model,
        system=system_file(f'extends = "vr-nvl72"\n[gpu]\nmemory_gb = {memory_gb}'),
        **dice.choice([{"gpus": 2}, {"prefill_gpus": 2, "decode_gpus": 2, "prefill_pp": 2}]),
        **dice.choice([{"tp": 1}, {"attn_dp": 2}]),
        router=dice.choice(["prefix", "least-loaded", "round-robin", "random"]),
        host_kv_gb=dice.choice([0, 0.5, 100]),
        storage_kv_gb=dice.choice([0, 2]),
        max_batch=dice.choice([3, 512]),
    )
    assert (result.completed, result.output_tokens) == (40, sum(output for _, _, output, _ in requests))
    assert all(0 < float(row["ttft_ms"]) <= float(row["end_to_end_ms"]) for row in served)
    assert all(0 < pool.peak_kv_share <= 1 and pool.utilisation <= 1 for pool in result.pools)


def test_a_leaked_page_fails_the_run(monkeypatch):
    release = KvCache.release

    def leak(cache, holding):
        holding.pages -= 1
        release(cache, holding)

    monkeypatch.setattr(KvCache, "release", leak)
    with pytest.raises(CheckFailed, match="KV pages"):
        serve_trace("poisson:requests=2", **ONE_GPU)


def test_a_rejection_has_its_reason(trace, rows, small_gpu):
    requests = [(0, 100, 5, 0), (1, 131072, 1, 0), (2, 120000, 1, 0), (3, 100, 0, 0)]
    result, served = rows(trace(*requests), system=small_gpu, **ONE_GPU)
    assert [row["reason"] for row in served] == [
        "",
        "exceeds the context of 131,072 tokens",
        "exceeds one worker's KV cache",
        "failed in the trace: no output tokens",
    ]
    assert (result.requests, result.completed, result.rejected, result.goodput.share) == (4, 1, 3, 0.25)


def test_a_slower_kv_link_lengthens_latency(trace):
    one = trace((0, 32768, 2, 0))
    ttft_ms = [serve_trace(one, **POOLS, kv_link=link).ttft_ms.max for link in ("nvlink", "network", "pcie")]
    wire_ms = [1e3 * 32768 * 80 * 2 * 8 * 128 / (0.85 * rate * 1e9) for rate in (1800, 200, 128)]
    assert [ms - ttft_ms[0] for ms in ttft_ms] == pytest.approx([ms - wire_ms[0] for ms in wire_ms], abs=0.01)


def test_transfers_to_one_worker_queue_for_its_link(trace, rows):
    _, served = rows(trace((0, 8192, 2, 0), (0, 8192, 2, 100)), **POOLS | {"decode_gpus": 1}, kv_link_gb_per_s=1)
    first, second = sorted(float(row["ttft_ms"]) for row in served)
    assert second - first == pytest.approx(1e3 * 8192 * 80 * 2 * 8 * 128 / 0.85e9, rel=1e-3)


def test_a_prefix_hit_shortens_the_ttft_on_the_worker_that_has_it(trace, rows):
    twice = trace((0, 20000, 2, 0), (10, 20000, 2, 0))
    _, (cold, warm) = rows(twice, **LLAMA, gpus=4, tp=1)
    assert (cold["reused_tokens"], warm["reused_tokens"]) == ("0", str(20000 // 512 * 512))
    assert float(warm["ttft_ms"]) < float(cold["ttft_ms"]) / 4
    for missing in ({"prefix_reuse": False}, {"router": "round-robin"}):
        assert serve_trace(twice, **LLAMA, gpus=4, tp=1, **missing).ttft_ms.mean == pytest.approx(
            float(cold["ttft_ms"])
        )


def test_queued_prompts_find_the_prefix_that_the_first_computes(trace):
    queued = trace(*[(0, 32769, 2, 0)] * 20)
    assert serve_trace(queued, **ONE_GPU).ledger.reused_gpu_tokens >= 18 * 32768


def test_a_spilled_prefix_costs_less_than_computing_it_again(trace, rows, small_gpu):
    evicted = trace((0, 65000, 2, 0), (60, 80000, 2, 1000), (120, 65000, 2, 0))
    tiers = [{}, {"host_kv_gb": 0, "storage_kv_gb": 100}, {"host_kv_gb": 0}]
    (host, from_host), (storage, from_storage), (_, again) = (
        rows(evicted, system=small_gpu, **ONE_GPU, **tier) for tier in tiers
    )
    assert host.ledger.reused_host_tokens == storage.ledger.reused_storage_tokens > 55000
    assert float(from_host[2]["ttft_ms"]) < float(from_storage[2]["ttft_ms"]) < float(again[2]["ttft_ms"]) / 3


def test_swapping_a_preempted_sequence_costs_less_than_computing_it_again(trace, small_gpu):
    crowd = trace((0, 40000, 6000, 0), (0, 40000, 6000, 1000))
    options = {"system": small_gpu, "prefix_reuse": False, "preemption": "swap", **ONE_GPU}
    swapped, again = (serve_trace(crowd, host_kv_gb=gb, **options) for gb in (100, 0))
    assert (swapped.ledger.swaps, swapped.ledger.recomputations) == (1, 0)
    assert (again.ledger.swaps, again.ledger.recomputations) == (0, 1)
    assert swapped.duration_s < again.duration_s - 0.5


@pytest.mark.parametrize(("engine", "preemption"), [("trtllm", "none"), ("vllm", "recompute"), ("sglang", "recompute")])
def test_a_full_cache_is_handled_as_the_engine_does(trace, engine, preemption):
    options = {**LLAMA, "engine": engine, "memory_utilization": 0.25, "tp": 1}
    half = estimate(**options, concurrency=1).kv_cache_tokens // 2
    crowd = trace((0, half - 1000, 2000, 0), (0, half - 1000, 2000, 1000))
    result = serve_trace(crowd, gpus=1, prefix_reuse=False, **options)
    assert (result.completed, result.preemption) == (2, preemption)
    assert (result.ledger.swaps, result.ledger.recomputations) == (0, preemption == "recompute")


def test_an_agent_reuses_its_context_and_waits_for_a_core(system_file, rows):
    agents = "agentic:sessions=6,turns=4,rate=100,tool_s=5,isl=1024,osl=16"
    result, served = rows(agents, **ONE_GPU)
    assert [int(row["input_tokens"]) for row in served if row["session"] == "0"] == [5120, 6160, 7200, 8240]
    assert result.ledger.reused_gpu_tokens > 0.6 * result.input_tokens
    one_core = serve_trace(agents, system=system_file('extends = "vr-nvl72"\n[cpu]\ncores = 2'), **ONE_GPU)
    tool_s = one_core.power.joules_by_part["tool_calls"] / 2
    assert result.duration_s < tool_s < one_core.duration_s


def test_speedup_compresses_arrivals(trace, rows):
    _, served = rows(trace((5, 10, 2, 0), (105, 10, 2, 0)), speedup=20, **ONE_GPU)
    assert [float(row["arrival_s"]) for row in served] == [0, 5]


def test_cpx_prefills_over_pcie_and_another_system_over_the_network():
    small = {"prefill_gpus": 2, "decode_gpus": 1, **LLAMA}
    cpx = serve_trace("poisson:requests=5", system="vr-nvl144-cpx", **small)
    assert ([pool.gpu for pool in cpx.pools], cpx.kv_link) == (["Rubin CPX", "Rubin"], "pcie")
    mixed = serve_trace("poisson:requests=5", prefill_system="gb200-nvl72", **small)
    assert ([pool.gpu for pool in mixed.pools], mixed.kv_link) == (["GB200", "Rubin"], "network")


def test_a_cache_that_leaves_its_rack_crosses_the_network(trace, system_file):
    one = trace((0, 32768, 2, 0))
    apart = serve_trace(one, system=system_file('extends = "vr-nvl72"\n[rack]\nnvlink_domain_gpus = 1'), **POOLS)
    assert apart.ttft_ms.max == pytest.approx(serve_trace(one, **POOLS, kv_link="network").ttft_ms.max)
    racks = serve_trace(one, **LLAMA, prefill_gpus=48, decode_gpus=96, tp=1, prefill_tp=1)
    assert racks.ttft_ms.max == pytest.approx(serve_trace(one, **POOLS).ttft_ms.max)


def test_the_timeline_shows_every_step_and_request(tmp_path):
    result = serve_trace("poisson:requests=20,osl=300", **POOLS, timeline=tmp_path / "timeline.json")
    events = defaultdict(list)
    for event in json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]:
        events[event["ph"]].append(event)
    assert len(events["b"]) == len(events["e"]) == 40
    assert sum(event["args"]["prompt_tokens"] for event in events["X"]) == result.input_tokens
    assert sum(e["args"]["steps"] * e["args"]["sequences"] for e in events["X"]) == result.output_tokens - 20
    ends = defaultdict(int)
    for event in events["X"]:
        assert event["ts"] >= ends[event["tid"]]
        ends[event["tid"]] = event["ts"] + event["dur"]


def test_the_command(cli):
    arguments = ("serve-trace", "poisson:requests=9,osl=3", "--model", "llama-3.1-8b", "--gpus", 2)
    result = cli(*arguments, "--json").json
    assert [result[key] for key in ("requests", "completed", "rejected", "output_tokens")] == [9, 9, 0, 27]
    assert result["ttft_ms"]["p99"] >= result["ttft_ms"]["p50"] > result["tpot_ms"]["p50"] > 0
    assert "Power, extrapolated" in cli(*arguments).out
    assert "Rejected 9: exceeds the context" in cli(*arguments, "--max-context", 5).out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv", "cannot read"),
        ("poisson:rte=3", "did you mean 'rate'"),
        ("poisson:rate=0", "rate"),
        ("poisson:rate", "key=value"),
        ("closed-loop:users=4000000,turns=9", "limit"),
        ("poisson --speedup 0", "speedup"),
        ("poisson --speedup nan", "speedup"),
        ("poisson --gpus 1", "does not fit"),
        ("poisson --gpus 4 --tp 8", "larger than its pool"),
        ("poisson --prefill-gpus 72", "takes all 72"),
        ("poisson --gpus 8 --prefill-gpus 8 --decode-gpus 8", "8 + 8"),
        ("poisson --system vr-nvl144-cpx --kv-link nvlink", "use pcie or network"),
        ("poisson --prefill-system h200", "H200 cannot compute in nvfp4"),
        ("poisson --tp 4 --power-cap-w 100", "idle"),
        ("poisson --kv-link pcie", "two pools"),
        ("absent.csv --timeline /dev/null/a.json", "is not a directory"),
        ("poisson -o a.csv --power-csv a.csv", "file of its own"),
    ],
)
def test_bad_input(cli, arguments, cause):
    cli("serve-trace", *arguments.split()).assert_refused(cause)


def test_the_result_states_what_was_read(cli, trace):
    arguments = ("serve-trace", trace((0, 600, 2, 0), (4, 600, 2, 0)), "--model", "llama-3.1-8b", "--gpus", 1)
    read = cli(*arguments, "--speedup", 2, "--json").json["trace"]
    assert [read[key] for key in ("span_s", "arrivals_per_s", "time_unit", "hash_block_tokens")] == [4, 0.5, "ms", 512]
    assert "2 over 0.004 s, 500 a second; times read as us" in cli(*arguments, "--time-unit", "us").out
    notes = serve_trace("poisson:requests=2", time_unit="s", hash_block_tokens=16, **ONE_GPU).notes
    assert sum("has no effect" in note for note in notes) == 2
