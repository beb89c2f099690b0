"""The vector engine's golden model against numpy's own FP32, ml_dtypes and the project's quantisers."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from bit2rack import sm
from bit2rack.golden.numbers import decode
from bit2rack.golden.quantise.quantisers import quantise_mx, quantise_nvfp4
from bit2rack.golden.sm import vector_arithmetic as arithmetic
from bit2rack.sm import Combine, Finish, Vector

RNG = np.random.default_rng(5)
X, Y = (RNG.standard_normal((2, 64, 224)) * 2.0 ** RNG.integers(-9, 9, (2, 64, 1))).astype(np.float32)
SM = sm.parameters("blackwell")
COPY = Vector(rows=8, columns=32, a=0, d=32)


def codes(values):
    return np.asarray(values, np.float32).view(np.uint32)


@pytest.mark.parametrize(
    ("combine", "function"),
    [
        (Combine.ADD, np.add),
        (Combine.SUBTRACT, np.subtract),
        (Combine.MULTIPLY, np.multiply),
        (Combine.MAXIMUM, np.maximum),
    ],
)
def test_combining_is_ieee_arithmetic(combine, function):
    assert np.array_equal(arithmetic.combined(combine, codes(X), codes(Y), 0), codes(function(X, Y)))


def test_a_mask_keeps_the_columns_below_a_signed_limit():
    limits = np.array([[-1], [100], [103], [2**31 - 1]], np.int32).view(np.uint32)
    kept = arithmetic.combined(Combine.MASK, codes(np.ones((4, 8))), limits, 100).view(np.float32) == 1
    assert kept.sum(axis=1).tolist() == [0, 0, 3, 8]


def test_the_functions_are_rounded_as_ieee_rounds_them():
    assert np.array_equal(arithmetic.reciprocal(codes(X)), codes(1 / X))
    assert np.array_equal(arithmetic.inverse_square_root(codes(abs(X))), codes(1 / np.sqrt(abs(X))))
    edges = arithmetic.inverse_square_root(codes([0, -0.0, 1e-40, np.inf, -1])).view(np.float32)
    assert np.array_equal(edges, [np.inf, -np.inf, np.inf, 0, np.nan], equal_nan=True)


def test_a_sum_is_near_float64_and_adds_neighbours_first():
    error = arithmetic.row_sum(codes(X)).view(np.float32) - X.sum(axis=1, dtype=float)
    assert (abs(error) <= 2.0**-22 * abs(X).sum(axis=1)).all()
    assert arithmetic.row_sum(codes([[2**24, 0, 1, 1]])).view(np.float32) == 2**24 + 2


@pytest.mark.parametrize(
    ("element", "dtype", "limit"),
    [(sm.BF16, ml_dtypes.bfloat16, np.inf), (sm.FP16, np.float16, np.inf), (sm.E4M3, ml_dtypes.float8_e4m3fn, 448)],
)
def test_conversions_equal_ml_dtypes(element, dtype, limit):
    assert arithmetic.converted(codes(X), element).tobytes() == X.clip(-limit, limit).astype(dtype).tobytes()


@pytest.mark.parametrize("element", [sm.E4M3, sm.E2M1])
def test_mx_blocks_equal_the_ocp_quantiser(element):
    elements, scales = arithmetic.quantised(codes(X), element, sm.UE8M0)
    expected = quantise_mx(X, element).operand
    assert np.array_equal(elements, expected.codes)
    assert np.array_equal(scales, expected.scales)


def test_nvfp4_blocks_equal_transformer_engines():
    # A largest value of 2688 makes the tensor's scale 1.
    x = np.random.default_rng(6).standard_normal((64, 224)).astype(np.float32) * 100
    x[0, 0] = 2688
    elements, scales = arithmetic.quantised(codes(x), sm.E2M1, sm.UE4M3)
    expected = quantise_nvfp4(x, recipe="transformer-engine").operand
    assert np.array_equal(decode(elements, sm.E2M1), decode(expected.codes, sm.E2M1))
    assert np.array_equal(scales, expected.scales)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"b": 8}, "COPY has no use for b"),
        ({"combine": Combine.ADD}, "ADD needs b"),
        ({"combine": Combine.ADD, "b": 1.5}, "a constant\\(value\\)"),
        ({"finish": Finish.SUM, "row_d": 64}, "SUM has no use for d"),
        ({"finish": Finish.SOFTMAX}, "SOFTMAX needs row_d"),
        ({"offset": 3}, "COPY has no use for offset"),
        ({"ends_rows": True}, "FP32 has no use for ends_rows"),
        ({"finish": Combine.MAXIMUM}, "finish a Finish"),
        ({"finish": Finish.SPARSE_SOFTMAX, "row_d": 64}, "no sparse_compressor"),
        ({"d": 8}, "overlaps its A, and starts after it"),
        ({"finish": Finish.MXFP8, "row_d": 32}, "overlaps its row_d"),
        ({}, "reads TMEM that nothing wrote"),
    ],
)
def test_a_wrong_command_is_told_what_to_mend(changes, words):
    program = sm.Program(SM)
    program.add("vector", replace(COPY, **changes))
    with pytest.raises(sm.ProgramError, match=words):
        sm.run_program(program)
