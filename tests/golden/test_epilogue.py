from fractions import Fraction

import numpy as np

from bit2rack.golden.epilogue import promote, scale_sums


def fp32(*values):
    return np.array(values, np.float32)


def test_a_promotion_rounds_once_where_float64_would_land_on_a_tie():
    """(1 + 2^-12)^2 is 1 + 2^-11 + 2^-24, which is half way between two FP32 numbers."""
    x = 1 + 2.0**-12
    got = promote(fp32(2.0**-80, 0, -(2.0**-80)), fp32(x, x, x), x)
    assert got.tolist() == [1 + 2.0**-11 + 2.0**-23, 1 + 2.0**-11, 1 + 2.0**-11]


def test_a_promotion_gives_the_nearest_fp32_number():
    rng = np.random.default_rng(0)
    total, partial, scale = (rng.normal(size=(3, 500)) * 2.0 ** rng.integers(-20, 20, (3, 500))).astype(np.float32)
    for t, p, s, got in zip(total, partial, scale, promote(total, partial, scale), strict=True):
        exact = Fraction(float(t)) + Fraction(float(p)) * Fraction(float(s))
        neighbours = np.nextafter(got, fp32(-np.inf, np.inf))
        assert all(abs(Fraction(float(got)) - exact) <= abs(Fraction(float(other)) - exact) for other in neighbours)


def test_specials_pass_through_and_a_scale_may_lie_outside_fp32():
    got = promote(fp32(np.inf, np.inf, 1, 3e38), fp32(1, -np.inf, np.nan, 3e38), 1.0)
    np.testing.assert_array_equal(got, [np.inf, np.nan, np.nan, np.inf])
    assert scale_sums(fp32(2.0**100), 2.0**-200) == promote(fp32(0), fp32(2.0**100), 2.0**-200) == 2.0**-100
