"""The formats that only Rubin has. No output of it is public, so values worked by hand and identities stand in."""

from dataclasses import replace

import numpy as np
import pytest

from bit2rack import InputError
from bit2rack.common.formats import E2M1, E4M3, FP32, UE4M3, UE4M3X32, UE5M3, UE5M3X32, UE8M0
from bit2rack.common.presets import Design
from bit2rack.golden.lut import LutOperand, pack_indices, unpack_indices
from bit2rack.golden.numbers import decode, encode
from bit2rack.golden.operands import Operand
from bit2rack.golden.quantise.lut import quantise_lut3
from bit2rack.golden.tensor_core import Product, compute, mma

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def fp4(values, scales, scale_format, metadata=None):
    return Operand(encode([values], E2M1), E2M1, [scales], scale_format, metadata)


def rubin(a, b):
    return decode(mma(a, b, profile="rubin"), FP32).item()


def test_ue5m3_has_the_documented_ends():
    np.testing.assert_array_equal(decode([0x00, 0x01, 0x78, 0xFE, 0xFF], UE5M3), [0, 2.0**-17, 1, 114688, np.nan])


@pytest.mark.parametrize(
    ("scale_format", "scales", "one", "wanted"),
    [
        (UE5M3, [0xFE, 0x78, 0x80, 0x00], 0x78, 16 * (114688 + 1 + 2)),
        (UE5M3, [0x01, 0x07, 0x08, 0x00], 0x78, 16 * (1 + 7 + 8) * 2.0**-17),
        (UE5M3X32, [0x7C, 0x88], 0x78, 32 * (1.5 + 4)),
        (UE4M3X32, [0x3C, 0xC8], 0x38, 32 * (1.5 + 4)),
    ],
)
def test_each_scale_format_by_hand(scale_format, scales, one, wanted):
    a, b = (fp4([1] * 64, each, scale_format) for each in (scales, [one] * len(scales)))
    assert rubin(a, b) == wanted
    assert np.isnan(rubin(replace(a, scales=[[*scales[1:], 0xFF]]), b))
    with pytest.raises(InputError, match=r"blackwell profile has no .* only rubin"):
        mma(a, b)


def test_rubin_s_scales_give_the_bits_of_the_silicon_checked_one_where_they_are_equal():
    rng = np.random.default_rng(0)
    codes, normal_scales = rng.integers(16, size=(2, 9, 256)), rng.integers(0x08, 0x7F, (2, 9, 8))

    def product(scale_format, scales):
        return mma(*(Operand(codes[n], E2M1, scales[n], scale_format) for n in range(2)), profile="rubin")

    wanted, rebiased = product(UE4M3, normal_scales.repeat(2, axis=-1)), normal_scales + (8 << 3)
    assert np.array_equal(product(UE4M3X32, normal_scales), wanted)
    assert np.array_equal(product(UE5M3X32, rebiased), wanted)
    assert np.array_equal(product(UE5M3, rebiased.repeat(2, axis=-1)), wanted)


def test_rubin_keeps_two_of_four_elements_and_blackwell_two_of_four_pairs():
    b = fp4([0.5, 1, 1.5, 2, 3, 4, 6, 0], [0x38], UE4M3)
    elements, pairs = (fp4([1, -1, 2, 1], [0x38], UE4M3, [nibbles]) for nibbles in ([0xD, 0x8], [0x9]))
    by_preset = {
        preset: Design.of(preset).parameters("tensor_core", sparse=True).datapath
        for preset in ("rubin", "blackwell-ultra", "blackwell")
    }
    assert rubin(elements, b) == 1 - 2 + 2 * 3 + 6
    assert np.array_equal(compute(Product.of(elements, b), by_preset.pop("rubin")), mma(elements, b, profile="rubin"))
    assert decode(mma(pairs, b), FP32) == 1.5 - 2 + 2 * 3 + 4
    for datapath in by_preset.values():
        assert np.array_equal(compute(Product.of(pairs, b), datapath), mma(pairs, b))
    with pytest.raises(InputError, match="a metadata nibble for every 2 kept elements"):
        rubin(pairs, b)


@pytest.mark.parametrize("scaled", [False, True])
def test_each_weight_comes_from_its_own_tile_s_table_and_then_multiplies_as_fp8(scaled):
    rng = np.random.default_rng(1)
    indices, tables = rng.integers(8, size=(2, 19, 150)), rng.integers(0x7F, size=(2, 3, 3, 8))
    scales = rng.integers(120, 130, (2, 19, 5)) if scaled else None
    codes = np.empty_like(indices)
    for job, row, k in np.ndindex(indices.shape):
        codes[job, row, k] = tables[job, row // 8, k // 64, indices[job, row, k]]
    plain = Operand(codes, E4M3, scales, UE8M0 if scaled else None)
    lut = LutOperand(indices, tables, scales)
    assert np.array_equal(mma(plain, lut, profile="rubin"), mma(plain, plain))
    with pytest.raises(InputError, match=r"e4m3 x lut3.*only rubin"):
        mma(plain, lut)


def test_an_edited_index_is_looked_up_again():
    lut = LutOperand([[0]], [[list(range(10, 18))]])
    assert lut.looked_up.codes == 10
    lut.indices[:] = 7
    assert lut.looked_up.codes == 17


def test_the_decoder_stands_before_the_fp8_core_whatever_its_k():
    assert Design.of("rubin", ["tensor_core.family=lut3", "tensor_core.k_fp8=32"]).parameters("tensor_core").k == 32


def test_indices_pack_from_the_lowest_bit_and_row_by_row_within_a_tile():
    indices = np.zeros((8, 128), int)
    indices[0, :8], indices[1, 0], indices[7, 127] = range(8), 5, 7
    packed = pack_indices(indices)
    assert packed.shape == (1, 2, 192)
    assert int.from_bytes(packed[0, 0].tobytes(), "little") == 0o76543210 + (5 << 3 * 64)
    assert int.from_bytes(packed[0, 1].tobytes(), "little") == 7 << 3 * 511
    stack = np.random.default_rng(2).integers(8, size=(2, 16, 192))
    assert np.array_equal(unpack_indices(pack_indices(stack)), stack)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: LutOperand([[8]], [[[0] * 8]]), "no 3-bit code"),
        (lambda: LutOperand(np.zeros((9, 64), int), [[[0] * 8]]), r"tables of shape \(2, 1, 8\)"),
        (lambda: LutOperand([[0]], [[[0] * 8]], [[127, 127]]), r"scales of shape \(1, 1\)"),
        (lambda: Design.of("hopper", ["tensor_core.family=lut3"]), "hopper profile has no lut3"),
        (lambda: pack_indices(np.zeros((8, 60), int)), "whole tiles"),
        (lambda: unpack_indices(np.zeros((1, 1, 24), int)), "192"),
        (lambda: quantise_lut3(np.array([[1, np.nan]]), mx=False), "NaN or infinity"),
        (lambda: Design.of("blackwell", ["tensor_core.family=lut3"]), "only Rubin"),
        (lambda: Design.of("rubin", ["tensor_core.family=lut3", "tensor_core.sparse=true"]), "no sparse build"),
        (lambda: Design.of("rubin", ["tensor_core.fp4_sparsity=quads"]), "pairs"),
    ],
)
def test_refusals(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


def error_of(values, **options):
    return np.linalg.norm(quantise_lut3(values, **options).dequantise() - values) / np.linalg.norm(values)


@pytest.mark.parametrize("mx", [True, False])
@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_tables_do_as_well_as_the_best_fixed_levels_for_a_gaussian(mx, size):
    """Max (1960) gives a mean squared error of 0.03454 for eight levels."""
    values = np.random.default_rng(3).normal(size=(61, 300)) * size
    assert 0.17 < error_of(values, mx=mx) < 0.03454**0.5


def test_scales_serve_rows_of_very_different_sizes():
    values = np.random.default_rng(4).normal(size=(16, 256)) * 7.0 ** np.arange(16)[:, None]
    lost = quantise_lut3(values).dequantise() - values
    assert (np.linalg.norm(lost, axis=1) < 0.3 * np.linalg.norm(values, axis=1)).all()


@pytest.mark.parametrize("distinct", range(1, 9))
def test_a_tile_of_at_most_eight_e4m3_values_loses_nothing(distinct):
    rng = np.random.default_rng(distinct)
    palettes = decode(rng.integers(0x7F, size=(40, distinct)), E4M3) * rng.choice([-1, 1], (40, distinct))
    values = np.take_along_axis(palettes, rng.integers(distinct, size=(40, 512)), axis=1).reshape(40, 8, 64)
    values[0] = 448
    assert error_of(values, mx=False) == 0


def test_zeros_stay_zero_and_a_nan_spoils_only_its_block():
    assert not quantise_lut3(np.zeros((3, 70))).dequantise().any()
    values = np.random.default_rng(5).normal(size=(8, 64))
    values[2, 40], values[5, 0] = np.nan, np.inf
    spoilt = np.zeros(values.shape, bool)
    spoilt[2, 32:] = spoilt[5, :32] = True
    got = quantise_lut3(values).dequantise()
    assert np.array_equal(np.isnan(got), spoilt)
    assert np.linalg.norm((got - values)[~spoilt]) < 0.2 * np.linalg.norm(values[~spoilt])


def test_each_matrix_of_a_stack_is_fitted_alone():
    values = np.random.default_rng(6).normal(size=(2, 3, 11, 70))
    assert np.array_equal(quantise_lut3(values).dequantise()[1, 2], quantise_lut3(values[1, 2]).dequantise())
