import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bit2rack import InputError
from bit2rack.common.csv_file import write_csv
from bit2rack.common.files import read_json_object, read_text, write_text
from bit2rack.system_model.calibration.tables.table import read_table
from bit2rack.system_model.models.catalog import load_model

LLAMA = {
    "model_type": "llama",
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 128,
    "vocab_size": 100,
}


def saved(path, text):
    path.write_text(text)
    return path


def test_only_files_are_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "book").write_bytes(b"PK\3\4")
    for name, cause in [("pipe", "a pipe"), (".", "a directory"), ("book", "a workbook")]:
        with pytest.raises(InputError, match=cause):
            read_text(tmp_path / name)


def test_a_repeated_key_must_agree(tmp_path):
    assert read_json_object(saved(tmp_path / "f", '{"a": 1, "a": 1}')) == {"a": 1}
    with pytest.raises(InputError, match="line 3: the key 'a' is given twice"):
        read_json_object(saved(tmp_path / "f", '{\n"a": 1,\n"a": 2}'))


def test_nesting_stops_at_its_limit(tmp_path):
    assert "a" in read_json_object(saved(tmp_path / "f", '{"a":' * 63 + '{"b": 1}' + "}" * 63))
    with pytest.raises(InputError, match="64 levels"):
        read_json_object(saved(tmp_path / "f", '{"a":' * 65 + "1" + "}" * 65))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a." * 400_000 + "a = 1", "64 levels"),
        ("x = {" + "a." * 400_000 + "a = 1}", "64 levels"),
        ("a = " + "[" * 100_000, "64 levels"),
        ("a = " + "9" * 9000, "too long a number"),
        ('extends = "vr-nvl72"\n[gpu]\nsmss = 3', "did you mean 'sms'"),
        ('extend = "vr-nvl72"', "did you mean 'extends'"),
        ('extends = "vr-nvl72"\n[gpu]\nsms = {valeu = 3}', "did you mean 'value'"),
        ('extends = "vr-nvl72"\n[gpu]\nsms = ' + "9" * 400, "sms"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_system_files(cli, tmp_path, text, cause):
    cli("system", saved(tmp_path / "s.toml", text)).assert_refused(cause)


def test_a_config_may_write_whole_numbers_with_a_point(tmp_path):
    model = load_model(saved(tmp_path / "m.json", json.dumps(LLAMA | {"hidden_size": 64.0, "num_hidden_layers": 2.0})))
    assert (model.hidden, len(model.layers)) == (64, 2)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("num_hidden_layers", 10**9),
        ("num_nextn_predict_layers", 10**6),
        ("hidden_size", 64.5),
        ("hidden_size", 1e300),
        ("max_position_embeddings", 10**400),
        ("no_rope_layers", [1] * 10_000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_config_beyond_the_limits(tmp_path, key, value):
    with pytest.raises(InputError, match=key):
        load_model(saved(tmp_path / "m.json", json.dumps(LLAMA | {key: value})))


def test_only_numeric_columns_decide_the_decimal_mark(tmp_path):
    text = "GPU;B200\nRelease;GPU;dtype;M;N;K;Latency (µs)\n1.3;b200;bf16;4.352;8;8;6,65\n"
    table = read_table(saved(tmp_path / "t.csv", text))
    assert (table.rows[0].m, table.measured.tolist()) == (4352, [[6.65]])


def test_text_stays_text_in_csv(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", Path("=x")]
    write_csv(tmp_path / "f", ["=h"], [*([cell] for cell in formulas), ["a\r=1"], [-1.5], ["-1,5"]])
    with (tmp_path / "f").open(newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["'=h", *(f"'{cell}" for cell in formulas), "a\n=1", "-1.5", "-1,5"]


def test_csv_rows_are_written_as_they_come(tmp_path):
    def rows():
        yield from [["x" * 1000]] * 100
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) > 50_000

    write_csv(tmp_path / "f", ["h"], rows())
    assert (tmp_path / "f").stat().st_size == 2 + 100 * 1001


def test_a_replaced_file_keeps_its_permissions_and_links(tmp_path):
    saved(tmp_path / "f", "old").chmod(0o640)
    (tmp_path / "link").symlink_to("f")
    write_text(tmp_path / "link", "new")
    assert ((tmp_path / "f").read_text(), (tmp_path / "f").stat().st_mode & 0o777) == ("new", 0o640)


def test_a_killed_writer_leaves_the_old_file(tmp_path):
    script = """
import os, sys
from bit2rack.common.files import replacing
with replacing(sys.argv[1]) as file:
    file.write(b"half" * 10_000)
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", script, saved(tmp_path / "f", "good")]).returncode == -9
    assert (tmp_path / "f").read_text() == "good"


def test_a_count_cannot_be_a_fraction_so_its_comma_is_for_thousands(tmp_path):
    table = read_table(saved(tmp_path / "t.csv", 'gpu,dtype,m,n,k,latency_us\nb200,bf16,"1,024",8,8,1'))
    assert table.rows[0].m == 1024
