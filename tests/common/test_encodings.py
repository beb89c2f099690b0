import gzip
import tracemalloc

import pytest

from bit2rack import InputError
from bit2rack.common.files import read_text
from bit2rack.system_model.workloads.traces import read_trace

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
ENCODINGS = [*UNICODE, "cp1252"]
TRACE = "arrival_s;input;output;note\n0;1\u00a0024;7;"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "f").write_bytes(content)
        return tmp_path / "f"

    return save


def token_counts(path, limit=None):
    return [request[:2] for _, (request,) in read_trace(path, limit).sessions]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_text_reads_the_same_in_each_encoding(saved, encoding):
    assert read_text(saved("µs\r\nnext\r".encode(encoding))) == "µs\nnext\n"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_short_text_is_not_guessed_at(saved, encoding):
    texts = ["", "a", "{}", "`endif\n", "# µs\n", "é", "1\u00a0024", "a “b” \u2013 c\u2019s", "Latency (µs),€/h\n1,2\n"]
    for text in [*texts, *(f"{text}\n" for text in texts)]:  # an even count of bytes could be UTF-16
        assert read_text(saved(text.encode(encoding))) == text


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("text", ["# 推理延迟\n", "a🚀b🚀\n", "// " + "─" * 80, "# coding: latin-1 é", "a\n\ufeffa\n"])
def test_any_character_survives(saved, text, encoding):
    for spaces in range(4):
        padded = " " * spaces + text + " " * 10
        assert read_text(saved(padded.encode(encoding))) == padded


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "cp1252"])
def test_ascii_may_go_on_for_megabytes(saved, encoding):
    text = "0;1;2\n" * 500_000 + "1\u00a0024 µs €\n"
    assert read_text(saved(text.encode(encoding))) == text


@pytest.mark.parametrize("byte", b"\x81\x8d\x8f\x90\x9d")
def test_a_byte_that_windows_1252_leaves_undefined(saved, byte):
    trace = TRACE.encode("cp1252") + b"x\n"
    assert token_counts(saved(b"# %c\n%s" % (byte, trace))) == [(1024, 7)]
    assert token_counts(saved(b"%s# %c\n" % (trace, byte))) == [(1024, 7)]


@pytest.mark.parametrize("note", [b"caf\xe9\n", "推".encode()[:-1]], ids=["stray", "cut short"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_broken_character_in_an_ignored_column(saved, note, encoding):
    assert token_counts(saved("arrival_s,input,output,note\n0,1024,7,推 ".encode(encoding) + note)) == [(1024, 7)]


def test_a_byte_order_mark_is_never_text(saved):
    assert read_text(saved("# ".encode("utf-8-sig") + "café\n".encode("cp1252"))) == "# café\n"


@pytest.mark.parametrize("encoding", UNICODE)
def test_a_limit_never_judges_by_half_a_character(saved, encoding):
    for spaces in range(3):
        trace = TRACE + " " * spaces + ("推" * 1000 + "\n0;1;2;") * 2500
        assert token_counts(saved(trace.encode(encoding)), limit=1) == [(1024, 7)]


def test_mixed_encodings_never_change_a_number_or_a_unit(saved):
    with pytest.raises(InputError, match="line 2, column input"):
        read_trace(saved(TRACE.encode() + b"caf\xe9\n"))
    with pytest.raises(InputError, match="no arrival among"):
        read_trace(saved(b"Gr\xf6\xdfe\n" + "arrival (µs),input,output\n0,1,2\n".encode()))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b"a,b\n", mtime=0), "compressed"),
        (b"\x93NUMPY\1\0v\0{'descr': '<f4'}", "not a text file"),
        (bytes(100), "not a text file"),
        (bytes(range(256)), "not a text file"),
        (b"a" * 5000 + b"\0", "not a text file"),
        ("a line that is cut short".encode("utf-16")[:-1], "not a text file"),
    ],
    ids=range(6),
)
def test_what_is_not_text_is_refused(saved, content, cause):
    with pytest.raises(InputError, match=cause):
        read_text(saved(content))


def test_a_limit_reads_only_the_head_of_a_huge_trace(saved):
    path = saved(b"arrival_s,input,output\n" + b"0,1,2\n" * 1000)
    with path.open("r+b") as file:
        file.truncate(1 << 30)
    tracemalloc.start()
    try:
        assert token_counts(path, limit=2) == [(1, 2)] * 2
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
