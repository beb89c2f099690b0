"""Lengths with a long tail: their moments, what they cost, and the simulator's check of both."""

import csv
import shlex
from dataclasses import asdict
from random import Random
from statistics import fmean, pstdev

import pytest

from bit2rack import InputError, ablate, estimate, serve_trace
from bit2rack.system_model.workloads.generators import parse_generator
from bit2rack.system_model.workloads.length_mix import log_normal_mix, tail_of

LLAMA = {"model": "llama-3.1-8b", "system": "h200", "tp": 1}
DEEPSEEK = {"model": "deepseek-r1", "system": "gb200-nvl72", "attn_dp": 8}


@pytest.fixture
def trace(tmp_path):
    def write(*pairs):
        path = tmp_path / "my trace.csv"
        rows = (f"{n},{isl},{osl}\n" for n, (isl, osl) in enumerate(pairs))
        path.write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n" + "".join(rows))
        return path

    return write


def test_a_log_normal_has_its_known_moments():
    tail = tail_of(log_normal_mix(1000, 1, 400, 2), 0.9999)
    assert (tail.isl, tail.osl, tail.running_isl) == pytest.approx((1000, 400, 1000), rel=1e-4)
    assert (tail.prefilling_isl, tail.running_osl) == pytest.approx((1000 * (1 + 1), 400 * (1 + 4)), rel=0.01)
    # The median is the mean over sqrt(1 + cv^2), and the 99th percentile lies 2.326 x sqrt(ln 2) above it.
    assert estimate(**LLAMA, isl=1000, isl_cv=1).lengths.p99_isl == 4905


def test_a_trace_has_the_moments_worked_by_hand(trace):
    pairs = [(100, 100)] * 3 + [(900, 700)]
    result = estimate(**LLAMA, lengths=trace(*pairs, (50, 0)))
    assert (result.isl, result.osl, result.lengths.p99_isl, result.lengths.longest) == (300, 250, 900, 1600)
    assert result.lengths.mean_context == pytest.approx((300 * 150 + 700 * 1250) / 1000)
    assert any("failed" in note and "1 of the trace's 5" in note for note in result.notes)
    tail = tail_of({(100, 100): 3, (900, 700): 1}, 1)
    assert (tail.prefilling_isl, tail.chunks(300)) == pytest.approx((840_000 / 1200, (3 + 3) / 4))


@pytest.mark.parametrize("pools", [{}, {"prefill_workers": 2}])
def test_a_trace_of_equal_lengths_is_the_plain_load(trace, pools):
    traced = estimate(**DEEPSEEK, **pools, lengths=trace(*[(9000, 300)] * 3))
    plain = estimate(**DEEPSEEK, **pools, isl=9000, osl=300)
    assert asdict(traced) | {"lengths": None, "notes": plain.notes} == asdict(plain)


@pytest.mark.parametrize("pools", [{}, {"prefill_workers": 2}])
def test_a_slight_tail_changes_little(pools):
    slight, plain = (estimate(**DEEPSEEK, **pools, isl=3000, isl_cv=cv, osl_cv=cv) for cv in (1e-3, 0))
    for figure in ("ttft_ms", "tpot_ms", "joules_per_token", "memory_gb_per_gpu"):
        assert getattr(slight, figure) == pytest.approx(getattr(plain, figure), rel=0.005)


def test_long_answers_cost_what_their_context_does():
    """With a cv of 1, the answers in flight are twice the mean."""
    options = LLAMA | {"isl": 16, "concurrency": 128}
    tailed, doubled = estimate(**options, osl=1000, osl_cv=1), estimate(**options, osl=2000)
    assert tailed.breakdown["decode.attention"] == pytest.approx(doubled.breakdown["decode.attention"], rel=0.02)
    assert tailed.memory_gb["kv_cache"] == pytest.approx(doubled.memory_gb["kv_cache"], rel=0.02)
    assert tailed.joules_per_token == pytest.approx(doubled.joules_per_token, rel=0.05)
    assert tailed.joules_per_token > 1.15 * estimate(**options, osl=1000).joules_per_token


@pytest.mark.parametrize(("engine", "held_tokens"), [("trtllm", 1000 + 8000), ("vllm", 1000 + 4000)])
def test_the_cache_holds_fewer_requests_of_a_tail(engine, held_tokens):
    result = estimate(**LLAMA, engine=engine, isl=1000, osl=4000, osl_cv=1, concurrency=5000, queue=True)
    assert result.running == pytest.approx(result.kv_cache_tokens / held_tokens, rel=0.02)


def test_a_prompts_attention_follows_the_mean_square():
    tailed, plain = (estimate(**LLAMA, isl=16384, isl_cv=cv, concurrency=1).breakdown for cv in (0.5, 0))
    assert tailed["prefill.attention"] == pytest.approx(1.25 * plain["prefill.attention"], rel=0.05)


def test_only_attention_dp_waits_for_the_fullest_rank():
    def growth(**layout):
        options = {"model": "deepseek-r1", "system": "gb200-nvl72", "concurrency": 128, **layout}
        tailed, plain = (estimate(**options, isl_cv=cv).breakdown["decode.attention"] for cv in (1, 0))
        return tailed / plain

    assert growth(tp=8) == pytest.approx(1, rel=0.01)
    assert growth(attn_dp=8) > 1.2


def test_the_longest_request_must_fit_unless_it_is_cut(trace):
    options = LLAMA | {"lengths": trace(*[(100, 100)] * 99, (5_000_000, 1)), "concurrency": 1}
    with pytest.raises(InputError, match="the longest request has 5,000,001 tokens"):
        estimate(**options, max_length=10**7)
    assert estimate(**options).lengths.longest == 131_072
    cut = estimate(**options, max_length=60_000).lengths
    assert (cut.mean_isl, cut.cut_share) == pytest.approx(((9900 + 59_999) / 100, 0.01))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lengths": "t.csv", "isl": 5, "osl_cv": 1}, "leave out isl and osl_cv"),
        ({"lengths": "t.csv", "length_spread": 0.2}, "leave out length_spread"),
        ({"isl_cv": 1, "length_spread": 0.2}, "give one of them"),
        ({"isl_cv": -1}, "isl_cv"),
        ({"max_length": 9000}, "there is none"),
        ({"osl_cv": 1, "max_length": 4096}, "no room for an answer"),
    ],
)
def test_options_that_contradict_each_other_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        estimate(**LLAMA, **options)


def test_a_trace_of_failures_is_refused_and_an_idle_limit_noted(trace):
    with pytest.raises(InputError, match="no request with both"):
        estimate(**LLAMA, lengths=trace((5, 0), (0, 5)))
    assert any("max_length has no effect" in note for note in estimate(**LLAMA, max_length=10**5).notes)


def test_a_row_of_totals_is_no_request(trace):
    path = trace((5, 6), (7, 8))
    path.write_text(path.read_text() + "Total,12,14\n")
    with pytest.raises(InputError, match=r"line 4.*no request"):
        estimate(**LLAMA, lengths=path)


def test_the_command_that_sweep_prints_reproduces_its_best_point(trace, cli):
    path, scenario = trace(*[(500, 100)] * 5, (30_000, 3001)), ("--model", "gpt-oss-120b", "--system", "b200")
    swept = ("sweep", *scenario, "--gpus", 4, "--lengths", path, "--max-length", 32_000)
    best, printed = cli(*swept, "--json").json["best"], cli(*swept).out
    again = cli(*shlex.split(printed.partition("run: bit2rack ")[2].splitlines()[0]), "--json").json
    assert again["lengths"]["longest"] == 32_000
    assert (again["ttft_ms"], again["tpot_ms"]) == pytest.approx((best["ttft_ms"], best["tpot_ms"]))


def test_ablate_takes_the_tail():
    options = {"model": "llama-3.1-8b", "osl_cv": 1.5}
    assert ablate(**options).baseline.tpot_ms == estimate(**options).tpot_ms > estimate(model="llama-3.1-8b").tpot_ms


def test_a_generator_draws_the_same_distribution():
    def drawn(settings):
        return [each.requests[0] for each in parse_generator(f"poisson:{settings}").generate(Random(0))]

    inputs = [each.input_tokens for each in drawn("requests=5000,isl=1000,isl_cv=0.5")]
    assert (fmean(inputs), pstdev(inputs)) == pytest.approx((1000, 500), rel=0.05)
    assert max(sum(each[:2]) for each in drawn("isl_cv=1,osl_cv=1,max_length=3000")) == 3000
    with pytest.raises(InputError, match="give one of them"):
        drawn("spread=0.2,osl_cv=1")


@pytest.mark.parametrize(
    ("options", "pools", "isl", "osl", "turns"),
    [
        (LLAMA, {"gpus": 1}, 256, 2048, 14),
        (DEEPSEEK | {"prefill_attn_dp": 4}, {"prefill_gpus": 4, "decode_gpus": 8}, 8192, 64, 14),
    ],
)
def test_the_simulator_settles_where_a_tail_says_and_not_where_its_means_do(tmp_path, options, pools, isl, osl, turns):
    users, tail = 64, {"isl_cv": 1, "osl_cv": 1, "max_length": 65_536}
    settings = ",".join(f"{name}={value}" for name, value in tail.items())
    loop = f"closed-loop:users={users},turns={turns},isl={isl},osl={osl},stagger=1,{settings}"
    gpus = serve_trace(loop, output=tmp_path / "requests.csv", **options, **pools).gpus
    with (tmp_path / "requests.csv").open() as file:
        rows = list(csv.DictReader(file))
    # The loop is full until the first user's last turn.
    end_s = min(float(row["arrival_s"]) for row in rows if int(row["turn"]) == turns - 1)
    rows = [row for row in rows if 0.2 * end_s < float(row["arrival_s"]) < end_s]
    tokens = sum(int(row["output_tokens"]) for row in rows)
    whole_ms, first_ms = (sum(float(row[column]) for row in rows) for column in ("end_to_end_ms", "ttft_ms"))
    tokens_per_s_per_gpu = 1e3 * users * tokens / whole_ms / gpus

    plain, tailed = (estimate(**options, isl=isl, osl=osl, concurrency=users, **each) for each in ({}, tail))
    assert tailed.tokens_per_s_per_gpu == pytest.approx(tokens_per_s_per_gpu, rel=0.1)
    assert tailed.tpot_ms == pytest.approx((whole_ms - first_ms) / (tokens - len(rows)), rel=0.1)
    assert plain.tokens_per_s_per_gpu > 1.15 * tokens_per_s_per_gpu
