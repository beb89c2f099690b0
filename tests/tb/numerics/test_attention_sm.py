"""`attention --block sm`."""

import json

import numpy as np
import pytest

from bit2rack import InputError, attention


def tensors(queries=9, keys=40, q_heads=4, kv_heads=2, head_dim=20):
    rng = np.random.default_rng(queries + keys)
    shapes = {"q": (q_heads, queries, head_dim), "k": (kv_heads, keys, head_dim), "v": (kv_heads, keys, 12)}
    return {name: rng.standard_normal((2, *shape)) for name, shape in shapes.items()}


def on_both(arrays, **options):
    golden, rtl = (attention(arrays, block="sm", on=on, **options) for on in ("golden", "verilator"))
    assert rtl.out.tobytes() == golden.out.tobytes()
    return rtl


def test_batches_of_grouped_heads_of_odd_widths_equal_golden_on_the_rtl():
    dense, sparse = (on_both(tensors(), causal=True, sparse=sparse) for sparse in (False, True))
    assert dense.out.shape == (2, 4, 9, 12)
    assert max(dense.relative_error) < 0.01 < min(sparse.relative_error)
    assert sparse.cycles < dense.cycles


@pytest.mark.signoff
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_real_heads_equal_golden_and_dense_ones_are_within_1_percent(shared, sparse, causal):
    errors = on_both(shared / "tensors/attention.npz", sparse=sparse, causal=causal).relative_error
    assert (max(errors) < 0.01) != sparse


@pytest.mark.signoff
def test_the_timing_build_gives_golden_values_and_shows_the_softmax_beside_the_products(tmp_path):
    arrays, path = tensors(128, 1024, 1, 1, 128), tmp_path / "timeline.json"
    timed = attention(
        arrays, block="sm", on="verilator", preset="blackwell", overrides=["sm.exact=false"], timeline=path
    )
    assert timed.out.tobytes() == attention(arrays, block="sm", preset="blackwell").out.tobytes()
    events = json.loads(path.read_text())["traceEvents"]
    threads = {event["args"]["name"]: event["tid"] for event in events if event["name"] == "thread_name"}
    busy = [
        event for event in events if event["name"] == "busy" and event["tid"] in (threads["matrix"], threads["vector"])
    ]
    assert sum(event["dur"] for event in busy) > 1.2 * timed.cycles


def test_a_setting_is_used_or_named_as_having_no_effect():
    plain = attention(tensors(), block="sm")
    changed = attention(
        tensors(), block="sm", overrides=["softmax.exp_format=fp32", "softmax.rows=4", "sm.l2_cycles=9"]
    )
    assert changed.out.tobytes() != plain.out.tobytes()
    assert changed.notes == ["These settings have no effect on the golden model: softmax.rows, sm.l2_cycles."]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"block": "sm", "sparse": True, "preset": "blackwell"}, "has no sparse_compressor"),
        ({"block": "sm", "overrides": ["attention.format=e4m3"]}, "would change nothing"),
        ({"block": "sm", "overrides": ["tensor_core.sparse=true"]}, "add --sparse"),
        ({"block": "sm", "overrides": ["sm.vector_lanes=0"]}, "has vector_lanes"),
        ({"block": "sm", "timeline": "t.json"}, "needs --on verilator"),
        ({"timeline": "t.json", "on": "verilator"}, "add --block sm"),
        ({"block": "softmax"}, "--block"),
    ],
)
def test_what_cannot_run_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        attention(tensors(), **options)
