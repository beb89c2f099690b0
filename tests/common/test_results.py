"""Every result gives flat rows and a short form, and neither changes its JSON."""

import csv
import dataclasses
import inspect
import io
import json
import pickle
from html.parser import HTMLParser
from pathlib import Path
from types import NoneType, SimpleNamespace, UnionType
from typing import Literal, Union, get_args, get_origin

import numpy as np
import pytest
from pydantic import BaseModel
from pydantic_core import to_json

import bit2rack
from bit2rack.cli.report.signoff_files import read_signoff
from bit2rack.common.rows import field_types, is_record, row_of
from bit2rack.common.short_form import ShortForm

HOSTILE = "<script>\x1b[2J&amp;"
SMALL = {"model": "llama-3.1-8b", "isl": 512, "osl": 16}


def result_types():
    for name in filter(str.islower, bit2rack.__all__):
        returned = inspect.signature(getattr(bit2rack, name), eval_str=True).return_annotation
        yield from filter(None, get_args(returned) or [returned])


def made_up(annotation):
    """A value of this type, with every part present and hostile text wherever text may stand."""
    kind, inner = get_origin(annotation) or annotation, get_args(annotation)
    if is_record(kind):
        fields = {name: made_up(each) for name, each in field_types(kind).items()}
        if issubclass(kind, BaseModel):
            return kind.model_construct(**fields)
        record = object.__new__(kind)
        vars(record).update(fields)
        return record
    if kind is Literal:
        return inner[0]
    if kind is dict:
        return {made_up(inner[0]): made_up(inner[1])}
    if kind in (list, tuple):
        return kind([made_up(inner[0])])
    if inner:
        assert kind in (Union, UnionType) or hasattr(annotation, "__metadata__")
        return made_up(inner[0])
    return {str: HOSTILE, Path: Path(HOSTILE), bool: False, float: np.float64(1.5), np.ndarray: np.ones(2)}.get(kind, 1)


def plain_text(result):
    """What IPython's printer is given. It looks for the method in the class itself, before that class's `__repr__`."""
    text = io.StringIO()
    vars(type(result))["_repr_pretty_"](
        result, SimpleNamespace(text=text.write, break_=lambda: text.write("\n")), False
    )
    return text.getvalue()


class Page(HTMLParser):
    def __init__(self, result):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(result._repr_html_())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.parametrize("kind", list(result_types()), ids=lambda kind: kind.__name__)
def test_every_result_has_flat_rows_and_keeps_text_as_text(kind):
    result = made_up(kind)
    if kind.__name__ == "SystemSummary":
        result.totals.update(memory_tb=1.0, memory_tb_per_s=1.0)
    if "unanswered" in vars(result):
        vars(result)["_columns"] = {"gpu": [HOSTILE]}
    rows = result.to_rows()
    assert rows
    assert {type(cell) for row in rows for cell in row.values()} <= {bool, int, float, str, NoneType}
    page = Page(result)
    assert page.tags <= {"div", "p", "b", "table", "thead", "tbody", "tr", "th", "td"}
    assert any("<script>" in text and "&amp;" in text for text in page.texts)
    assert "<script>" in plain_text(result)
    assert "\x1b" not in plain_text(result)


def test_estimates_make_one_table_and_show_their_status():
    alone, split = bit2rack.estimate(**SMALL, tp=2), bit2rack.estimate(**SMALL, prefill_workers=3)
    first, second = alone.to_rows() + split.to_rows()
    assert (first["layout.tp"], first["ttft_ms"], first["accuracy.status"]) == (2, alone.ttft_ms, "extrapolated")
    assert (first["pools.prefill_workers"], second["pools.prefill_workers"]) == (None, 3)
    assert sum(cell for name, cell in first.items() if name.startswith("breakdown.decode.")) == pytest.approx(
        alone.tpot_ms
    )
    for text in plain_text(alone), " ".join(Page(alone).texts):
        assert all(part in text for part in (f"{alone.tpot_ms:.4g}", str(alone.accuracy), alone.notes[0]))
        assert "Power is extrapolated." in text
    assert repr(alone).startswith("Estimate(model='llama-3.1-8b', ")
    assert pickle.loads(pickle.dumps(alone)) == alone


def test_a_sweep_has_a_row_for_each_point_of_its_frontier():
    result = bit2rack.sweep(**SMALL, gpus=2)
    rows = result.to_rows()
    assert [(row["tokens_per_s_per_gpu"], row["layout.tp"]) for row in rows] == [
        (point.tokens_per_s_per_gpu, point.layout.tp) for point in result.frontier
    ]
    assert {(row["system"], row["isl"], row["gpus"]) for row in rows} == {("vr-nvl72", 512, 2)}
    csv.DictWriter(io.StringIO(), rows[0]).writerows(rows)  # it refuses a key that the first row lacks
    assert "Extrapolated" in plain_text(result)
    nothing = dataclasses.replace(result, frontier=[], best=None, best_estimate=None)
    assert nothing.to_rows() == []
    assert "No deployment meets" in plain_text(nothing)


def test_a_served_trace_is_one_row_with_its_pools():
    result = bit2rack.serve_trace("poisson:requests=3", model="llama-3.1-8b", prefill_gpus=1, decode_gpus=2)
    (row,) = result.to_rows()
    assert (row["ttft_ms.p99"], row["pools.prefill.gpus"], row["pools.decode.gpus"]) == (result.ttft_ms.p99, 1, 2)
    assert not any(name.startswith("power.trace") for name in row)


def test_a_prediction_s_rows_are_the_table_that_it_writes_and_stay_out_of_its_json(tmp_path):
    table, output = tmp_path / "table.csv", tmp_path / "out.csv"
    table.write_text("gpu,gpus,bytes,latency_us\nb200,2,1000,5\n\nb200,4,1000000,\nnone-such,4,10,3\n")
    result = bit2rack.predict(table, output=output)
    rows = result.to_rows()
    assert [(row["line"], row["gpus"], row["latency_us"]) for row in rows] == [(2, 2, 5), (4, 4, None), (5, 4, 3)]
    written = [row["predicted_latency_us"] for row in csv.DictReader(output.read_text().splitlines())]
    assert [row["predicted_latency_us"] for row in rows] == [
        *(pytest.approx(float(x), 1e-5) for x in written[:2]),
        None,
    ]
    assert [row["unanswered"] for row in rows] == [None, None, result.unanswered[5]]
    assert list(json.loads(to_json(result))) == [field.name for field in dataclasses.fields(result)]
    assert "predicted_" not in repr(result) + to_json(result).decode().replace(str(output), "")
    assert pickle.loads(pickle.dumps(result)).to_rows() == dataclasses.replace(result).to_rows() == rows


def test_a_failed_run_among_many_is_shown():
    soak = read_signoff(Path(__file__).parents[1] / "released/stored/signoff").soak
    good = dataclasses.replace(soak.runs[0], passed=True, failure=None)
    bad = dataclasses.replace(good, passed=False, failure="beat 7 differs")
    result = dataclasses.replace(soak, runs=[good] * 20 + [bad] + [good] * 20, failed=1, not_tested=["NaN"])
    assert [row["passed"] for row in result.to_rows()].index(False) == 20
    text = plain_text(result)
    assert all(part in text for part in ("Verification failed", "beat 7 differs", "all 41 rows", "Not tested: NaN"))
    assert len(text.splitlines()) < 30


def test_a_row_has_a_column_for_each_path():
    @dataclasses.dataclass
    class Inner:
        size: int

    @dataclasses.dataclass
    class Outer:
        here: Inner
        absent: Inner | None
        by_name: dict[str, Inner]
        words: tuple[str, ...]
        records: list[Inner]
        array: np.ndarray
        path: Path | None

    record = Outer(Inner(np.int64(1)), None, {"a": Inner(2), "b": Inner(3)}, ("x", "y"), [], np.ones(2), Path("f"))
    expected = {"here.size": 1, "absent.size": None, "by_name.a.size": 2, "words": "x; y", "path": "f"}
    assert row_of(record, without=("by_name.b",)) == expected


def test_many_notes_are_counted_and_no_status_is_cut():
    lines = [f"line {number}" for number in range(20)]
    assert ShortForm("title", notes=lines).text().splitlines()[2:] == [*lines[:7], "The result has 13 more notes."]
    assert ShortForm("title", status=lines).text().splitlines()[2:] == lines
