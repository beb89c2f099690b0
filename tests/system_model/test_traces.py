import json

import pytest

from bit2rack import InputError
from bit2rack.system_model.workloads import traces
from bit2rack.system_model.workloads.trace_layouts import find_layout
from bit2rack.system_model.workloads.traces import read_trace

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
PLAIN = "arrival,input,output\n"
RECORDS = [
    {"timestamp": 2500, "input_length": 600, "output_length": 7, "hash_ids": [0, 9]},
    {"timestamp": 1000, "input_length": 20, "output_length": 3, "hash_ids": [4]},
]
RECORD = json.dumps(RECORDS[0]) + "\n"


@pytest.fixture
def read(tmp_path):
    def rows(text, limit=None, encoding="utf-8"):
        (tmp_path / "trace").write_bytes(text.encode(encoding))
        sessions = read_trace(tmp_path / "trace", limit).sessions
        return [(arrival_s, *request[:2], len(request.prefix_blocks)) for arrival_s, (request,) in sessions]

    return rows


def azure(*times):
    return AZURE + "".join(f'"{time}",5,6\n' for time in times)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "text",
    [
        AZURE + "2023-11-16 18:17:03.2500000,4808,10\n2023-11-16 18:17:04.7500000,31,0\n",
        "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n5,A,4808,10,4818,x\n6.5,B,31,0,31,x",
        "Timestamp,Session ID,Elapsed time,Request tokens,Response tokens\n5,,9,4808,10\n6.5,a,1,31,0",
        "Monday's load\r\n\r\n Arrival (s) ; Input Tokens ; OUTPUT \r\n2,5;31;0\r\n;;\r\n1;4.808;10\r\n",
        'osl,isl,arrival_ms\n10,"4,808",500\n# a remark\nosl,isl,arrival_ms\n0,31.0,2000\n',
        "arrived_at\tnum_prefill_tokens\tnum_decode_tokens\n0\t4808\t10\n1.5\t31\t0\n",
        "time,prompt,prompt_tokens,completion_tokens\n1700000000000,hi,4808,10\n1700000001500,ho,31,0\n",
        '{"arrival": 0, "input": 4808, "output": 10}\n{"output": 0, "input": "31", "arrival": 1.5}',
    ],
)
def test_layouts_read_alike(read, text, encoding):
    assert read(text, encoding=encoding) == [(0, 4808, 10, 0), (1.5, 31, 0, 0)]


@pytest.mark.parametrize(
    "text",
    [
        "\n\n".join(map(json.dumps, RECORDS)),
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        'timestamp,input_length,output_length,hash_ids\n2500,600,7,"[0, 9]"\n1000,20,3,[4]\n',
    ],
)
def test_mooncake_is_in_milliseconds_and_has_prefixes(read, text):
    assert read(text) == [(0, 20, 3, 0), (1.5, 600, 7, 1)]
    assert read(text, limit=1) == [(0, 600, 7, 1)]


def test_equal_arrivals_keep_their_order(read):
    rows = read(PLAIN + "".join(f"{(row + 1) % 2},{row},1\n" for row in range(100)))
    assert [row[1] for row in rows] == [*range(1, 100, 2), *range(0, 100, 2)]


@pytest.mark.parametrize(
    ("first", "second", "gap_s"),
    [
        ("2024-05-10 00:00:00.009930+00:00", "2024-05-10 00:00:01+00:00", 0.99007),
        ("2024-05-10T12:00:00Z", "2024-05-10T14:00:03+02:00", 3),
        ("2024-05-10 12:00:00 UTC", "May 10 2024 13:00:03 GMT+1", 3),
        ("2024-03-10 01:59:59 PST", "2024-03-10 03:00:00 PDT", 1),
        ("12/11/2023 23:59:59.5", "13/11/2023 00:00:01", 1.5),
        ("11/12/2023 11:59:59 PM", "11/13/2023 12:00:01 AM", 2),
        ("01/02/2024 10:00", "01/02/2024 10:01", 60),
        ("30.11.2023 23:59:59,25", "01.12.2023 00:00:00,5", 1.25),
        ("2023/11/01 23:59:59", "2023/11/02 00:00:00", 1),
        ("16 Nov 2023 18:17:03.25", "Thursday, November 16, 2023 6:18:04 PM", 60.75),
        ("18:17:03.5", "18:18:04", 60.5),
        ("45246.5", "45246.75", 21_600),
        ("1700000000.5", "1700000002", 1.5),
        ("1700000000000000", "1700000002000000", 2),
    ],
)
def test_dates(read, first, second, gap_s):
    assert [row[0] for row in read(azure(second, first))] == pytest.approx([0, gap_s])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (azure("01/02/2024 10:00", "02/02/2024 10:00"), "line 3, column TIMESTAMP: .* day first or month first"),
        (azure("13/01/2024 10:00", "01/14/2024 10:00"), "line 3, column TIMESTAMP: .* not a date"),
        (azure("2024-01-01 10:00", "2024-01-01 10:00Z"), "line 3, .* the first row has no time zone"),
        (azure("2024-01-01 10:00 IST", "2024-01-01 10:00Z"), "line 3, .* the zone IST"),
        (azure("17:04.0"), "line 2, .* minutes and seconds"),
        (azure("23:59:59", "00:00:01"), "line 3, .* give the dates"),
        (azure("Nov 16 18:17:03"), "line 2, .* not a date"),
        (azure("0", "15"), "arrival_s or arrival_ms"),
        (azure("2024-01-01", "1970-01-01", "2024-01-02"), "line 3, .* 1000 days"),
        ("timestamp,input_length,output_length\n0,1,1\n", "arrival_s or arrival_ms"),
        ("arrival;input;output\n1,500;1;1\n", "line 2, column arrival: .* thousands or a fraction"),
        ("arrival;input;output\n1;1.000;1\n", "line 2, column input: .* thousands or a fraction"),
        (PLAIN + "#N/A,1,1\n2,1,1\n", "line 2, column arrival: '#N/A'"),
        (PLAIN + "0,1,1\n\n1,-4,1\n", "line 4, column input: '-4'"),
        (PLAIN + "0,1,2.5\n", "line 2, column output: '2.5'"),
        (PLAIN + "0,1\n", "line 2, column output: it is blank"),
        (PLAIN + "1e999,1,1\n", "line 2, column arrival"),
        (PLAIN + f"0,{'9' * 9000},1\n", "line 2, column input"),
        (PLAIN + "0,5,1,1\n", "line 2: 4 cells"),
        ('arrival,input,output,note\n0,1,1,"a\n1,1,1,b\n', "line 2: a quote is never closed"),
        (PLAIN + "1" * 200_000, "line 2 is longer than the limit"),
        ("arrival,input,output" + ",x" * 600, "512 columns"),
        (PLAIN, "no requests"),
        ("id," + PLAIN + "1,0.5,10,1\n2,2,20,2\n3,4,30,3\nSumme,6.5,60,6\n", "line 5, .* the totals"),
        ("arrival,input\n1,1\n", "no output"),
        ("arrival_s,arrival_ms,input,output\n1,1,1,1\n", "could be the arrival"),
        (RECORD + RECORD[:30], "line 2, column"),
        ("[" + RECORD, "never closed"),
        (RECORD + RECORD.replace("{", '{"timestamp": 1, '), "line 2: the key 'timestamp' is given twice"),
        (RECORD + RECORD.replace("timestamp", "arrival_s"), "line 2, column arrival_s: its unit"),
        (RECORD.replace("7", "true"), "line 1, column output_length"),
        (RECORD.replace("[0, 9]", "[[0]]"), "line 1, column hash_ids"),
        (RECORD + RECORD.replace("[0, 9]", "[0, 1, 2, 3, 4]"), "line 2, .* 5 ids are too many for 600 tokens"),
        ('{"arrival": [0, 1], "input": [1, 1], "output": [1, 1]}', "one record for each request"),
        (RECORD.replace("600", "9" * 9000), "too long a number"),
        ("[" * 100_000, "nested too deeply"),
        (RECORD + '{"note": "' + "x" * (3 << 20) + '"}', "line 2: a record is over the limit"),
    ],
    ids=lambda value: value[-30:],
)
def test_refusals(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize("as_array", [False, True])
def test_json_longer_than_the_buffer(read, monkeypatch, as_array):
    monkeypatch.setattr(traces, "MAX_RECORD_CHARACTERS", 150)
    records = [RECORDS[0] | {"timestamp": 1000 * row} for row in range(300)]
    text = json.dumps(records) if as_array else "\n".join(map(json.dumps, records))
    assert read(text) == [(row, 600, 7, 1) for row in range(300)]
    with pytest.raises(InputError, match=f"line {1 if as_array else 251}, column timestamp"):
        read(text.replace("250000", "null"))


@pytest.mark.parametrize("name", ["MAX_TRACE_BYTES", "MAX_REQUESTS"])
def test_limit_takes_the_head_of_too_large_a_trace(read, monkeypatch, name):
    monkeypatch.setattr(traces, name, 3)
    text = PLAIN + "9,1,1\n7,2,2\n1,3,3\nnever,read,here\n"
    with pytest.raises(InputError, match="--limit"):
        read(text)
    assert read(text, limit=2) == [(0, 2, 2, 0), (2, 1, 1, 0)]


@pytest.mark.parametrize("name", ["azure_llm_2023_code", "azure_llm_2023_conv", "mooncake_conv", "mooncake_synthetic"])
def test_published_traces(shared, name):
    (path,) = (shared / "traces").glob(f"{name}*")
    lines = path.read_text().splitlines()
    if path.suffix == ".csv":
        cells = [line.split(",") for line in lines[1:]]
        expected = [
            (3600 * int(t[11:13]) + 60 * int(t[14:16]) + float(t[17:]), int(i), int(o), ()) for t, i, o in cells
        ]
    else:
        records = (json.loads(line).values() for line in lines)
        expected = [(t / 1000, i, o, ids[: i // 512]) for t, i, o, ids in records]
    sessions = read_trace(path).sessions
    assert len(sessions) == 2000
    assert [session.requests[0][:2] for session in sessions] == [row[1:3] for row in expected]
    names = [name for session in sessions for name in session.requests[0].prefix_blocks]
    ids = [each for row in expected for each in row[3]]
    assert len(set(zip(names, ids, strict=True))) == len(set(names)) == len(set(ids))
    assert [session.arrival_s for session in sessions] == pytest.approx([row[0] - expected[0][0] for row in expected])


@pytest.mark.parametrize(
    ("title", "unit"),
    [("arrival_s", "s"), ("Arrival (s)", "s"), ("time_s", "s"), ("arrivals", None), ("timestamps", None)],
)
def test_a_last_s_is_a_unit_only_where_it_stands_apart(title, unit):
    assert find_layout([title, "input_tokens", "output_tokens"], "trace", ",").named_unit == unit
