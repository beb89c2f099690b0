import numpy as np
import pytest

from bit2rack.common.errors import InputError
from bit2rack.common.formats import E2M1, E2M3, E4M3, FP16, FP32
from bit2rack.golden.numbers import decode, encode
from bit2rack.golden.sparse_compressor import compress, row_maximum
from bit2rack.golden.sparse_decompressor import decompress

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize(
    ("values", "masked", "nibbles"),
    [
        ([1, -4, 3, -2], None, (0x8, 0x9, 0xD, 0xC)),
        ([7, 7, 7, 7], None, (0x4, 0x4, 0x4, 0x4)),
        ([-0.0, 0.0, -0.0, 0.0], None, (0xD, 0x4, 0x8, 0x4)),
        ([INF, -INF, 0, NAN], None, (0xC, 0xC, 0xD, 0xE)),
        ([1, NAN, NAN, NAN], None, (0x9, 0x9, 0x9, 0x9)),
        ([NAN, 0, -INF, INF], [1, 1, 0, 0], (0xE, 0xE, 0xE, 0xE)),
        ([1, 2, NAN, 3], [1, 1, 1, 0], (0xC, 0xC, 0xC, 0xC)),
    ],
)
def test_groups_worked_by_hand(values, masked, nibbles):
    modes = ("max", "maxabs", "min", "minabs")
    assert tuple(compress(encode(values, FP32), FP32, mode, masked).metadata[0] for mode in modes) == nibbles


def test_a_ragged_row_is_padded_and_masked_values_leave_as_zero():
    kept = compress(encode([[1, 5, 2, 3, -9]] * 2, FP16), FP16, masked=[[0] * 5, [1] * 5])
    assert decode(kept.values, FP16).tolist() == [[5, 3, -9, 0], [0] * 4]
    assert kept.masked.tolist() == [[False, False, False, True], [True] * 4]
    assert decode(decompress(kept.values, kept.metadata)[0], FP16).tolist() == [0, 5, 0, 3, -9, 0, 0, 0]


@pytest.mark.parametrize(
    ("fmt", "codes", "masked", "maximum"),
    [
        (FP16, [0x8000, 0x0000, 0x8000], None, 0x0000),
        (FP16, [0x8000, 0xBC00], None, 0x8000),
        (FP16, [0x7C00, 0xFC01], None, 0x7FFF),
        (FP16, [0xBC00, 0x7E00], [0, 1], 0xBC00),
        (FP16, [0], [1], 0xFC00),
        (E4M3, [0], [1], 0xFE),
        (E2M3, [0], [1], 0x3F),
    ],
)
def test_row_maximum(fmt, codes, masked, maximum):
    assert row_maximum(codes, fmt, masked) == maximum


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: compress([0] * 4, FP16, "mean"), "mode"),
        (lambda: compress([0] * 4, E2M1), "format"),
        (lambda: compress([0.5] * 4, FP16), "bit patterns"),
        (lambda: compress(0, FP16), "a row"),
        (lambda: compress([0] * 4, FP16, masked=[0] * 3), "mask of shape"),
        (lambda: decompress([1, 2], [0x5]), "0x5"),
        (lambda: decompress([1, 2, 3], [0x4]), "shape"),
    ],
)
def test_bad_input_is_named(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
