"""A trace's unit of time and its hash blocks are read rightly, and what was assumed is said."""

import json
from math import ceil, floor

import pytest

from bit2rack import InputError
from bit2rack.system_model.workloads import traces
from bit2rack.system_model.workloads.source import load_traffic
from bit2rack.system_model.workloads.trace_options import TraceOptions

LENGTHS = (700, 5000, 12_345, 40_001)
RUN = {
    "backend": "vllm",
    "num_prompts": 3,
    "request_throughput": 1.0,
    "input_lens": [100, 200, 300],
    "output_lens": [10, 20, 30],
    "start_times": [5000.5, 5002.5, 5001.0],
    "errors": ["", "", ""],
}


@pytest.fixture
def load(tmp_path):
    def traffic(content, limit=None, speedup=1, prefix_reuse=True, **options):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / "trace").write_text(text)
        more = {"limit": limit, "speedup": speedup, "seed": 0, "prefix_reuse": prefix_reuse}
        return load_traffic(tmp_path / "trace", TraceOptions(**options), **more)

    return traffic


def request(time, tokens=40, ids=None, **more):
    hashes = {} if ids is None else {"hash_ids": list(ids)}
    return {"timestamp": time, "input_length": tokens, "output_length": 5, **hashes, **more}


def hashed(size, rounded=ceil):
    return [request(1000 * row, tokens, range(rounded(tokens / size))) for row, tokens in enumerate(LENGTHS)]


def blocks(traffic):
    return [session.requests[0].prefix_blocks for session in traffic.sessions]


def says(traffic, words):
    return any(words in note for note in traffic.notes)


@pytest.mark.parametrize("ids", [None, range(3)])
def test_bailian_is_in_seconds_with_or_without_hashes(load, ids):
    traffic = load([request(time, ids=ids, chat_id=time, turn=1) for time in (2, 32)])
    assert (traffic.reading.span_s, traffic.reading.arrivals_per_s) == (30, 2 / 30)
    assert traffic.reading.hash_block_tokens == (ids and 16)
    assert says(traffic, "ignored: chat_id, turn")


def test_bailian_as_csv(load):
    assert load("chat_id,timestamp,input_length,output_length\n0,0.5,9,9\n1,3,9,9\n").reading.span_s == 2.5


@pytest.mark.parametrize(
    ("times", "unit", "span_s"),
    [((0, 2000), "ms", 2), ((1_700_000_000, 1_700_000_002), "s", 2), ((0, 2e9, 2e9), "ms", 2e6)],
)
def test_mooncakes_names_mean_milliseconds_unless_the_times_are_unix_times(load, times, unit, span_s):
    traffic = load([request(time) for time in times])
    assert (traffic.reading.time_unit, traffic.reading.span_s) == (unit, span_s)
    assert says(traffic, "give --time-unit") == (unit == "ms")


@pytest.mark.parametrize(("unit", "span_s"), [("s", 4000), ("ms", 4), ("us", 4e-3), ("ns", 4e-6)])
@pytest.mark.parametrize("title", ["timestamp", "arrival_ms", "arrival"])
def test_the_given_unit_wins(load, title, unit, span_s):
    traffic = load(f"{title},input_length,output_length\n0,1,1\n4000,1,1\n", time_unit=unit)
    assert traffic.reading.span_s == pytest.approx(span_s)
    assert says(traffic, "overrules") == (title == "arrival_ms" and unit != "ms")


@pytest.mark.parametrize("rounded", [ceil, floor])
@pytest.mark.parametrize("size", [1, 16, 64, 100, 256, 512, 1024])
def test_the_hashes_decide_their_block_size(load, size, rounded):
    traffic = load(hashed(size, rounded))
    assert traffic.reading.hash_block_tokens == size
    assert says(traffic, "taken to stand for") == (size != 512)
    *_, shorter, longer = blocks(traffic)
    assert len(longer) == 40_001 // 512
    assert shorter == longer[: len(shorter)]


def test_hashes_that_leave_the_size_open_need_the_option(load):
    trace = [request(0, 1000, range(10))]
    with pytest.raises(InputError, match="100 to 111 tokens; give --hash-block-tokens"):
        load(trace)
    assert load(trace, hash_block_tokens=100).reading.hash_block_tokens == 100


@pytest.mark.parametrize(("tokens", "ids"), [(1024, 3), (7000, 5)])
def test_the_usual_size_stands_where_no_other_is_clear(load, tokens, ids):
    traffic = load([request(0, tokens, range(ids))])
    assert traffic.reading.hash_block_tokens == 512
    assert says(traffic, "cover only the start") == (tokens == 7000)


def test_a_given_size_that_does_not_fit_is_refused_or_noted(load):
    with pytest.raises(InputError, match=r"line 1, .* too many for 700 tokens if each stands for 128"):
        load(hashed(64), hash_block_tokens=128)
    traffic = load(hashed(64), hash_block_tokens=32)
    assert says(traffic, "cover only the start of 4")
    assert len(blocks(traffic)[-1]) == 20_000 // 512


def test_a_block_is_shared_only_if_all_the_text_up_to_its_end_is(load):
    ids = list(range(96))
    late, early = [*ids[:40], 999, *ids[41:]], [999, *ids[1:]]
    first, second, third = blocks(load([request(0, 1536, each) for each in (ids, late, early)]))
    assert (len(first), set(first) & set(second), set(first) & set(third)) == (3, {first[0]}, set())


@pytest.mark.parametrize(
    ("content", "options", "note"),
    [
        ("time,isl,osl\n2024-01-01 10:00,1,1\n2024-01-01 10:01,1,1", {"time_unit": "ms"}, "the times are dates"),
        ([request(5)], {"time_unit": "s"}, "--time-unit has no effect"),
        ([request(5)], {"speedup": 2}, "--speedup has no effect"),
        ([request(5)], {"hash_block_tokens": 16}, "has no hash ids"),
        (hashed(16), {"hash_block_tokens": 16, "prefix_reuse": False}, "prefix reuse is off"),
    ],
)
def test_an_option_without_effect_is_named(load, content, options, note):
    assert says(load(content, **options), note)
    assert not says(load(content), "no effect")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_vllm_result_of_any_length_is_read(load, monkeypatch, indent):
    monkeypatch.setattr(traces, "MAX_RECORD_CHARACTERS", 150)
    text = json.dumps(RUN | {"generated_texts": ["word " * 99] * 3}, indent=indent)
    rows = [(arrival_s, *request[:2]) for arrival_s, (request,) in load(text).sessions]
    assert rows == [(0, 100, 10), (0.5, 300, 30), (2, 200, 20)]
    assert load(text, limit=2).reading.arrivals == 2


@pytest.mark.parametrize("start", [0.0, 5000.7])
def test_a_request_that_failed_in_vllm_has_no_output_and_stretches_nothing(load, start):
    traffic = load([RUN | {"start_times": [5000.5, start, 5001.0], "errors": ["", "Bad Request", ""]}])
    assert [session.requests[0].output_tokens for session in traffic.sessions] == [10, 0, 30]
    assert traffic.reading.span_s == 0.5
    assert says(traffic, "1 of the run's 3 requests failed")


def test_a_closed_loop_run_says_who_set_its_pace(load):
    assert says(load([RUN | {"max_concurrency": 2}]), "closed-loop:users=2")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ([{"num_prompts": 3, "duration": 2.0, "total_input_tokens": 600, "latencies": [1, 1, 1]}], "--save-detailed"),
        ([{key: value for key, value in RUN.items() if key != "start_times"}], "without the arrays start_times;"),
        ([RUN, RUN], "holds 2 runs"),
        ([RUN | {"output_lens": [1]}], "output_lens has 1 entries, and start_times has 3"),
        ([RUN | {"input_lens": [1, -1, 1]}], "entry 2 of input_lens: '-1'"),
        ([RUN | {"start_times": [1, None, 1]}], "entry 2 of start_times: it is blank"),
    ],
)
def test_a_vllm_result_that_cannot_be_replayed_is_refused(load, content, cause):
    with pytest.raises(InputError, match=cause):
        load(content)


def test_a_plain_trace_may_have_one_of_vllms_keys(load):
    assert load([request(0, num_prompts=1), request(3000, num_prompts=1)]).reading.span_s == 3
