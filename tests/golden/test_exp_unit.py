import numpy as np
import pytest

from bit2rack.common.errors import InputError
from bit2rack.common.exp_table import load_table
from bit2rack.common.formats import BF16, E4M3, FP16, FP32
from bit2rack.golden.exp_fit import fit_table
from bit2rack.golden.exp_unit import exp2
from bit2rack.golden.numbers import decode, encode

each_format = pytest.mark.parametrize("fmt", [FP32, FP16, BF16], ids=lambda fmt: fmt.name)


def exp2_of(values, fmt):
    return decode(exp2(encode(values, fmt), fmt), fmt)


def many_codes(fmt):
    return np.arange(0, 1 << fmt.bits, 8191 if fmt == FP32 else 1)


def test_the_shipped_table_is_what_the_fit_gives():
    assert fit_table() == load_table()


@each_format
def test_integers_give_exact_powers_of_two(fmt):
    n = np.arange(fmt.min_exponent, fmt.max_exponent + 1)
    assert (exp2_of(n, fmt) == 2.0**n).all()


@each_format
def test_special_operands(fmt):
    subnormal = 2.0 ** (fmt.min_exponent - 1)
    x = [[0.0, -0.0, subnormal, -subnormal], [np.inf, fmt.max_exponent + 1, -np.inf, -128]]
    one, infinity = encode(1, fmt), fmt.infinity_code
    assert exp2(encode(x, fmt), fmt).tolist() == [[one] * 4, [infinity, infinity, 0, 0]]
    assert exp2((infinity + 1) | 1 << (fmt.bits - 1), fmt) == fmt.nan_code


def test_only_fp16_keeps_subnormal_results():
    assert exp2_of([-15, -24, -24.5, -25], FP16).tolist() == [2.0**-15, 2.0**-24, 2.0**-24, 0]
    assert exp2_of(-126.5, BF16) == exp2_of(-126.00001, FP32) == 0


@each_format
def test_an_operand_below_zero_never_gives_more_than_one(fmt):
    x = decode(many_codes(fmt), fmt)
    assert exp2_of(x[x <= 0], fmt).max() == 1


@each_format
def test_normal_results_are_inside_the_bounds_of_ptx(fmt):
    x = decode(many_codes(fmt), fmt)
    x = x[(x >= fmt.min_exponent) & (x < fmt.max_exponent + 1)]
    if fmt == FP32:
        assert np.abs(exp2(encode(x, fmt), fmt).astype(np.int64) - encode(np.exp2(x), fmt)).max() <= 2
    else:
        assert np.abs(exp2_of(x, fmt) / np.exp2(x) - 1).max() <= 2.0 ** (-9.9 if fmt == FP16 else -7)


def test_another_format_is_refused():
    with pytest.raises(InputError, match="e4m3"):
        exp2(0, E4M3)
