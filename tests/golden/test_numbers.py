import gfloat
import ml_dtypes
import numpy as np
import pytest
from gfloat import formats as oracle

from bit2rack.common.formats import BF16, E2M1, E2M3, E3M2, E4M3, E5M2, FP16, FP32, TF32, UE4M3, UE8M0
from bit2rack.golden.numbers import decode, encode, largest_code

ORACLES = {
    E2M1: (ml_dtypes.float4_e2m1fn, oracle.format_info_ocp_e2m1),
    E2M3: (ml_dtypes.float6_e2m3fn, oracle.format_info_ocp_e2m3),
    E3M2: (ml_dtypes.float6_e3m2fn, oracle.format_info_ocp_e3m2),
    E4M3: (ml_dtypes.float8_e4m3fn, oracle.format_info_ocp_e4m3),
    E5M2: (ml_dtypes.float8_e5m2, oracle.format_info_ocp_e5m2),
    FP16: (np.float16, oracle.format_info_binary16),
    BF16: (ml_dtypes.bfloat16, oracle.format_info_bfloat16),
    UE8M0: (ml_dtypes.float8_e8m0fnu, oracle.format_info_ocp_e8m0),
}


def same(x, y):
    return np.array_equal(x, y, equal_nan=True) and np.array_equal(np.signbit(x[x == 0]), np.signbit(y[x == 0]))


@pytest.mark.parametrize("fmt", ORACLES, ids=lambda fmt: fmt.name)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_every_code_decodes_as_both_oracles_do(fmt):
    dtype, info = ORACLES[fmt]
    codes = np.arange(1 << fmt.bits).astype(np.uint16 if fmt.bits > 8 else np.uint8)
    assert same(decode(codes, fmt), codes.view(dtype).astype(np.float64))
    assert same(decode(codes, fmt), gfloat.decode_ndarray(info, codes.astype(np.int64)))


def test_ue4m3_is_e4m3_without_its_top_bit():
    codes = np.arange(256, dtype=np.uint8)
    assert same(decode(codes, UE4M3), (codes & 0x7F).view(ml_dtypes.float8_e4m3fn).astype(np.float64))


def test_tf32_ignores_its_low_bits():
    assert decode([0x3F801FFF, 0x3F802000, 0x7F801FFF], TF32).tolist() == [1, 1 + 2**-10, np.inf]


@pytest.mark.parametrize("fmt", [f for f in ORACLES if f.signed], ids=lambda fmt: fmt.name)
@pytest.mark.parametrize(("ours", "theirs"), [("nearest_even", "TiesToEven"), ("toward_zero", "TowardZero")])
def test_rounding_at_and_beside_every_tie(fmt, ours, theirs):
    grid = decode(np.arange(largest_code(fmt) + 1), fmt)
    ties = (grid[:-1] + grid[1:]) / 2
    values = np.concatenate([grid, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [grid[-1] * 4]])
    values = np.concatenate([values, -values])
    expected = gfloat.round_ndarray(ORACLES[fmt][1], values, gfloat.RoundMode[theirs], sat=True)
    assert same(decode(encode(values, fmt, ours, saturate=True), fmt), expected)


def test_overflow_and_nan():
    assert encode([65519, 65520, -np.inf, np.nan], FP16).tolist() == [0x7BFF, 0x7C00, 0xFC00, 0x7FFF]
    assert encode([2.0**128, np.nextafter(2.0**128, 0)], FP32, "toward_zero").tolist() == [0x7F800000, 0x7F7FFFFF]
    assert encode([1e9, np.nan], E4M3).tolist() == [0x7E, 0x7F]
