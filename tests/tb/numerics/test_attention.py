import numpy as np
import pytest

from bit2rack import attention, verify
from bit2rack.common.formats import FP32
from bit2rack.common.presets import Design
from bit2rack.golden.numbers import encode
from bit2rack.golden.softmax import softmax
from bit2rack.tb.catalog import bench_for
from bit2rack.tb.env.checker import Mismatch
from bit2rack.tb.sim.bulk import Traffic, run_bulk


def tensors(queries, keys, head_dim=64, heads=2):
    rng = np.random.default_rng(queries + keys)
    return {name: rng.standard_normal((heads, n, head_dim)) for name, n in (("q", queries), ("k", keys), ("v", keys))}


def on_both(arrays, **options):
    golden, rtl = (attention(arrays, on=on, **options) for on in ("golden", "verilator"))
    assert np.array_equal(rtl.out.view(np.uint32), golden.out.view(np.uint32))
    return rtl


@pytest.mark.signoff
def test_dense_rtl_equals_golden_and_is_within_1_percent(shared):
    assert max(on_both(shared / "tensors/attention.npz", causal=True).relative_error) < 0.01


@pytest.mark.signoff
def test_sparse_rtl_equals_golden_and_loses_what_float64_loses(shared):
    errors = on_both(shared / "tensors/attention.npz", causal=True, sparse=True).relative_error
    assert errors == pytest.approx([0.457, 0.128, 0.184, 0.109], abs=0.01)


@pytest.mark.parametrize("sparse", [False, pytest.param(True, marks=pytest.mark.signoff)])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (3, 2), (7, 7), (1, 129), (35, 67), (50, 31)])
def test_awkward_lengths(queries, keys, causal, sparse):
    result = on_both(tensors(queries, keys), causal=causal, sparse=sparse)
    assert sparse or max(result.relative_error) < 0.01


@pytest.mark.first
def test_queries_that_see_no_key_give_zeros():
    out = on_both(tensors(9, 4), causal=True).out
    assert not out[:, :5].view(np.uint32).any()
    assert out[:, 5:].all()


def test_very_negative_scores_keep_their_row():
    arrays = {"q": np.full((1, 64), 8.0), "k": np.full((40, 64), -(2.0**100)), "v": np.full((40, 64), 3.0)}
    assert on_both(arrays).out == pytest.approx(3.0, rel=1e-6)


def test_grouped_heads_and_odd_sizes():
    arrays = tensors(5, 9, head_dim=20, heads=2) | {"q": tensors(5, 9, head_dim=20, heads=4)["q"]}
    arrays["v"] = arrays["v"][..., :7]
    result = attention(arrays)
    assert result.out.shape == (4, 5, 7)
    assert max(result.relative_error) < 0.01


def test_fp8_scores_cost_a_few_percent():
    assert 0.01 < max(attention(tensors(16, 64), overrides=["attention.format=e4m3"]).relative_error) < 0.06


@pytest.mark.signoff
@pytest.mark.parametrize(
    "settings",
    [
        ["attention.format=e4m3", "attention.rows=1", "attention.cols=4", "attention.profile=hopper"],
        ["attention.sparse=true", "attention.head_dim=16", "exp_unit.lanes=2", "softmax.exp_format=fp32"],
    ],
    ids=["fp8", "sparse"],
)
def test_other_builds(settings):
    (run,) = verify("attention", sim="icarus", test="reset*", overrides=settings).runs
    assert run.failure is None


@pytest.mark.parametrize(
    ("lasts", "stream", "awaited"), [([], "q", "key"), ([0], "q", "key"), ([0, 1], "kv", "block of queries")]
)
def test_a_beat_taken_out_of_turn_is_a_mismatch(lasts, stream, awaited):
    model = bench_for(Design.of(), "attention").checker().model
    for last in lasts:
        model("kv", {"last": last})
    with pytest.raises(Mismatch, match=f"before the head's last {awaited}"):
        model(stream, {"last": 0})


@pytest.mark.signoff
def test_softmax_rtl_on_a_long_row_under_backpressure():
    bench, rng = bench_for(Design.of(), "softmax"), np.random.default_rng(0)
    scores = encode(4 * rng.standard_normal(20_003) + np.linspace(0, 20, 20_003), FP32)
    masked = rng.random(len(scores)) < 0.1
    passes = [bench.row_beats(scores, masked, normalise=second) for second in (False, True)]
    tiles = len(passes[0]["last"])
    result = run_bulk(bench.verilog(), {"i": passes}, {"o": 2 * tiles}, traffic=Traffic(idle=0.2, stall=0.3))
    assert np.array_equal(result.outputs["o"]["p"][tiles:].reshape(-1)[: len(scores)], softmax(scores, masked))


def test_the_command_writes_the_output_and_says_when_it_is_lossy(cli, tmp_path):
    np.savez(tmp_path / "qkv.npz", **tensors(4, 8))
    outcome = cli("attention", tmp_path / "qkv.npz", "--sparse", "-o", tmp_path / "out.npy")
    assert "lossy" in outcome.out
    assert np.load(tmp_path / "out.npy").shape == (2, 4, 64)
    assert len(cli("attention", tmp_path / "qkv.npz", "--json").json["relative_error"]) == 2


@pytest.mark.parametrize(
    ("changes", "more", "cause"),
    [
        ({"v": None}, [], "there is no v"),
        ({"k": np.zeros((2, 8, 32))}, [], "one head_dim"),
        ({"q": np.zeros((3, 4, 64))}, [], "a multiple of its heads"),
        ({"q": np.zeros((2, 4, 64), int)}, [], "unsupported dtype"),
        ({"q": np.zeros((2, 0, 64))}, [], "must have the shape"),
        ({}, ["--set", "attention.max_keys=4"], "do not fit"),
    ],
)
def test_bad_tensors_are_refused(cli, tmp_path, changes, more, cause):
    np.savez(tmp_path / "qkv.npz", **{k: v for k, v in (tensors(4, 8) | changes).items() if v is not None})
    cli("attention", tmp_path / "qkv.npz", *more).assert_refused(cause)
