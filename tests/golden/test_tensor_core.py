import numpy as np
import pytest

from bit2rack import InputError
from bit2rack.common.formats import BF16, E2M1, E4M3, FP16, FP32, TF32, UE4M3, UE8M0
from bit2rack.golden.numbers import decode, encode
from bit2rack.golden.nvfp4_mac import nvfp4_mac
from bit2rack.golden.operands import Operand
from bit2rack.golden.tensor_core import mma

ONE_UE4M3 = 0x38


def dot(a, b, fmt, c=0.0, result=FP32, **options):
    left, right = (Operand(encode([x], fmt), fmt) for x in (a, b))
    return int(mma(left, right, encode([[c]], result), result=result, **options)[0, 0])


def test_nvfp4_by_hand():
    # 16 x (1.5 x -4) x 2 x 0.5 + 48 x (1.5 x -4) + 1 = -383
    scales_a, scales_b = [0x40, *[ONE_UE4M3] * 3], [0x30, *[ONE_UE4M3] * 3]
    assert decode(nvfp4_mac([0x3] * 64, [0xE] * 64, scales_a, scales_b, 0x3F800000), FP32) == -383


def test_a_group_that_cancels_still_sets_the_exponent():
    tiny = int(encode(2.0**-40, FP32))
    cancelling, empty = [0x2, 0xA] + [0] * 62, [0] * 64
    assert nvfp4_mac(cancelling, [0x2] * 64, [ONE_UE4M3] * 4, [ONE_UE4M3] * 4, tiny) == 0
    assert nvfp4_mac(empty, [0x2] * 64, [ONE_UE4M3] * 4, [ONE_UE4M3] * 4, tiny) == tiny


@pytest.mark.parametrize(("scale_format", "scales"), [(UE4M3, [0, 0, 0xFF, 0]), (UE8M0, [0xFF, 0])])
def test_a_nan_scale_poisons_even_zeros(scale_format, scales):
    assert nvfp4_mac([0] * 64, [0] * 64, scales, [0] * len(scales), scale_format=scale_format) == 0x7FFFFFFF


def test_the_instruction_length_moves_the_roundings():
    # Onto 2^24, whose last place is 2, come two 1s: they survive only if one block holds both.
    def result(positions, **options):
        a = np.zeros(192, np.uint8)
        a[positions] = 0x2
        return (
            decode(nvfp4_mac(a, [0x2] * 192, [ONE_UE4M3] * 12, [ONE_UE4M3] * 12, 0x4B800000, **options), FP32) - 2**24
        )

    assert [result([64, 96], instruction_k=k) for k in (64, 96, 128)] == [2, 0, 2]
    assert [result([0, 64], instruction_k=128, fused=fused) for fused in (False, True)] == [0, 2]


def test_zero_terms_align_at_the_profile_s_exponent():
    assert dot([2.0**-75, -(2.0**-80)], [2.0**-74, 2.0**-79], BF16) == 0x00000001


def test_specials():
    assert dot([np.inf, 1], [0, 1], FP16) == 0x7FFFFFFF
    assert dot([np.inf], [1], FP16, c=-np.inf, result=FP16) == 0x7FFF
    assert dot([np.inf], [-1], FP16) == 0xFF800000
    assert dot([2.0**127], [4], BF16) == 0x7F800000
    assert dot([-(2.0**-100)], [2.0**-100], BF16, c=-0.0) == 0


def test_hopper_keeps_13_bits_of_an_fp8_sum():
    assert decode(dot([1], [1], E4M3, c=2.0**-14, profile="hopper"), FP32) == 1
    assert decode(dot([1], [1], E4M3, c=2.0**-14), FP32) == 1 + 2.0**-14


@pytest.mark.parametrize(
    ("fmt", "metadata", "picked"),
    [(FP16, [0x9, 0xC], [1, 2, 4, 7]), (TF32, [0xE, 0x4, 0x4, 0xE], [1, 2, 4, 7])],
)
def test_metadata_picks_from_b(fmt, metadata, picked):
    a = Operand(encode([[1, 1, 1, 1]], fmt), fmt, metadata=[metadata])
    assert decode(mma(a, Operand(encode([2.0 ** np.arange(8)], fmt), fmt)), FP32) == sum(2**n for n in picked)


def test_fp4_metadata_picks_pairs():
    a = Operand([[0x2, 0x2, 0x2, 0x2]], E2M1, [[ONE_UE4M3]], UE4M3, [[0xD]])
    assert decode(mma(a, Operand([np.arange(8)], E2M1, [[ONE_UE4M3]], UE4M3)), FP32) == 1 + 1.5 + 4 + 6


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Operand([[16]], E2M1), "16, which is no 4-bit code"),
        (lambda: Operand([[1.0]], FP16), "bit patterns"),
        (lambda: mma(Operand([[0, 0]], FP16), Operand([[0]], FP16)), "do not agree"),
        (lambda: mma(Operand([[0]], FP16), Operand([[0]], E4M3)), "has no fp16 x e4m3"),
        (lambda: dot([1], [1], BF16, profile="volta"), "volta profile has no bf16"),
        (lambda: nvfp4_mac([0] * 64, [0] * 64, [0] * 2, [0] * 4), "A needs 4 scales"),
    ],
)
def test_bad_operands_are_refused(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
