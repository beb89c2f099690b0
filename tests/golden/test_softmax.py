import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bit2rack.common.formats import BF16, FP32
from bit2rack.common.parameters.attention import SoftmaxParameters
from bit2rack.golden.numbers import decode, encode
from bit2rack.golden.softmax import softmax


def probabilities(scores, masked=False, **parameters):
    return decode(softmax(encode(scores, FP32), masked, SoftmaxParameters(**parameters)), BF16)


@pytest.mark.parametrize("exp_format", ["fp32", "fp16"])
@given(length=st.integers(1, 300), spread=st.sampled_from([0.1, 2, 10]), centre=st.sampled_from([0, -500, 1e4]))
def test_it_is_softmax_to_bf16_precision(exp_format, length, spread, centre):
    scores = (centre + spread * np.random.default_rng(length).standard_normal(length)).astype(np.float32)
    exact = np.exp2(scores.astype(np.float64) - scores.max())
    assert probabilities(scores, exp_format=exp_format) == pytest.approx(exact / exact.sum(), rel=0.016, abs=2**-23)


def test_a_fully_masked_row_gives_zeros():
    assert probabilities([1.0, np.nan, 3] * 7, True).tolist() == [0] * 21
    assert probabilities([-np.inf] * 5).tolist() == [0] * 5


def test_a_masked_first_tile_does_not_set_the_maximum():
    assert probabilities([0.0] * 16 + [-1000, -1000], np.arange(18) < 16).tolist() == [0] * 16 + [0.5, 0.5]


def test_no_finite_score_stands_in_for_minus_infinity():
    lowest = np.finfo(np.float32).min
    assert probabilities([lowest, 0, lowest], [False, True, False]).tolist() == [0.5, 0, 0.5]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_or_infinity_spoils_its_own_row_only(bad):
    rows = probabilities([[0, bad], [0, 0]])
    assert np.isnan(rows[0]).all()
    assert rows[1].tolist() == [0.5, 0.5]


def test_a_sum_that_outgrows_its_bits_gives_nan():
    assert probabilities(np.zeros(32), sum_bits=6).tolist() == [1 / 32] * 32
    assert np.isfinite(probabilities(np.zeros(63), sum_bits=6)).all()
    assert np.isnan(probabilities(np.zeros(64), sum_bits=6)).all()
