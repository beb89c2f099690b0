"""Scales by tile, leading dimensions, and the chunks in which the quantisers work."""

import tracemalloc
from functools import partial

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bit2rack import InputError
from bit2rack.common.formats import BF16, E2M1, E3M2, E4M3, E5M2, UE4M3, UE5M3X32
from bit2rack.golden.lut import LutOperand
from bit2rack.golden.operands import Operand
from bit2rack.golden.quantise import chunks
from bit2rack.golden.quantise.hadamard import hadamard_transform
from bit2rack.golden.quantise.quantisers import (
    cast,
    quantise_in_tiles,
    quantise_mx,
    quantise_nvfp4,
    quantise_per_channel,
    quantise_per_tensor,
)
from bit2rack.golden.quantise.tensors import Quantised, TileScales

pytestmark = pytest.mark.filterwarnings("error")

BY_ROW = {
    "nvfp4": quantise_nvfp4,
    "stochastic": partial(quantise_nvfp4, scale=UE5M3X32, seed=1),
    "mx": partial(quantise_mx, element=E2M1, recipe="modelopt"),
    "tensor": quantise_per_tensor,
    "channel": quantise_per_channel,
    "cast": partial(cast, element=BF16),
}
BY_TILE = {"16x16": partial(quantise_nvfp4, tile_rows=16), "tiles": partial(quantise_in_tiles, rows=8, k=24)}
QUANTISERS = BY_ROW | BY_TILE
CODES = Operand(np.zeros((2, 5, 40), np.uint8), E4M3)


def uneven(*shape):
    """Each row has a size of its own, so a scale that is taken from the wrong row shows."""
    rng = np.random.default_rng(shape)
    return (rng.normal(size=shape) * 2.0 ** rng.integers(-3, 4, (*shape[:-1], 1))).astype(np.float32)


@pytest.mark.parametrize(("rows", "k"), [(128, 128), (1, 128), (7, 50), (10**30, 10**30)])
def test_each_tile_is_scaled_by_its_own_largest_magnitude(rows, k):
    x = uneven(130, 300)
    q = quantise_in_tiles(x, rows=rows, k=k)
    values = q.dequantise()
    assert (q.tensor_scale, q.tile_scales.values.dtype) == (1, np.float32)
    for (down, across), scale in np.ndenumerate(q.tile_scales.values):
        tile = np.s_[down * rows : (down + 1) * rows, across * k : (across + 1) * k]
        assert scale == abs(x[tile]).max() / np.float32(448)
        assert_array_equal(values[tile], (x[tile] / scale).astype(ml_dtypes.float8_e4m3fn).astype(float) * scale)


def test_a_channel_keeps_its_specials_and_its_zeros():
    x = np.array([[896, -2, np.nan], [0, 0, 0], [448, 1, -np.inf], [1e-45, 0, 0]])
    q = quantise_per_channel(x)
    assert (q.tile_scales.rows, q.tile_scales.k, q.tile_scales.values[:, 0].tolist()) == (1, 3, [2, 1, 1, 2.0**-117])
    assert_array_equal(q.dequantise(), [[896, -2, np.nan], [0, 0, 0], [448, 1, np.nan], [0, 0, 0]])
    assert quantise_per_channel(x, E5M2).dequantise()[2].tolist() == [448, 1, -np.inf]
    with pytest.raises(InputError, match="e3m2 cannot hold"):
        quantise_per_channel(x, E3M2)


@pytest.mark.parametrize("name", BY_ROW)
def test_leading_dimensions_are_more_rows(name):
    x = uneven(3, 2, 5, 70).swapaxes(0, 2)
    assert_array_equal(BY_ROW[name](x).dequantise(), BY_ROW[name](x.reshape(-1, 70)).dequantise().reshape(x.shape))


@pytest.mark.parametrize("name", BY_TILE)
def test_a_tile_stays_within_its_matrix(name):
    x = uneven(2, 3, 21, 70)
    x[..., 0, 0] = 100  # Each matrix alone then has the whole array's tensor scale.
    values = BY_TILE[name](x).dequantise()
    for matrix in np.ndindex(2, 3):
        assert_array_equal(values[matrix], BY_TILE[name](x[matrix]).dequantise())


@pytest.mark.parametrize("name", QUANTISERS)
def test_a_vector_is_one_row(name):
    x = uneven(1, 70)
    assert_array_equal(QUANTISERS[name](x[0]).dequantise(), QUANTISERS[name](x).dequantise(), strict=True)


@pytest.mark.parametrize("name", QUANTISERS)
@pytest.mark.parametrize("elements", [1, 5 * 70, 2 * 21 * 70])
def test_the_size_of_a_chunk_changes_nothing(name, elements, monkeypatch):
    x = uneven(2, 3, 21, 70)
    whole = QUANTISERS[name](x).dequantise()
    monkeypatch.setattr(chunks, "CHUNK_ELEMENTS", elements)
    assert len(list(chunks.chunks(x.shape))) > 2
    assert_array_equal(QUANTISERS[name](x).dequantise(), whole)


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        return function(*arguments), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["stochastic", "tensor", "tiles"])
def test_no_temporary_is_as_large_as_the_tensor(name, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ELEMENTS", 2048)
    x = uneven(256, 2, 512).swapaxes(0, 1)
    q, peak = peak_bytes(QUANTISERS[name], x)
    assert peak < x.nbytes
    values, peak = peak_bytes(q.dequantise)
    assert peak < values.nbytes + x.nbytes / 2


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: quantise_in_tiles(np.ones((2, 2)), rows=0), "rows must be at least 1"),
        (lambda: quantise_in_tiles(np.ones((2, 2)), k=-1), "k must be at least 1"),
        (lambda: quantise_per_channel(np.ones((2, 2)), UE4M3), "element must be one of .*not ue4m3"),
        (lambda: quantise_per_channel(np.ones((2, 0))), "values must be"),
        (lambda: hadamard_transform(np.ones(())), "values must be"),
        (lambda: TileScales(np.ones((1, 1)), 0, 1), "a tile's rows must be at least 1"),
        (lambda: TileScales(np.ones((1, 1)), 1, 0), "a tile's k must be at least 1"),
        (lambda: TileScales(np.ones(5), 1, 40), r"tiles down, tiles across\], not \(5,\)"),
        (lambda: TileScales(np.ones((1, 1), np.uint8), 1, 1), "floating-point numbers, not uint8"),
        (lambda: Quantised(CODES, 1, TileScales(np.ones((2, 3)), 4, 16)), r"of shape \(2, 2, 3\), not \(2, 3\)"),
        (lambda: Quantised(Operand(CODES.codes, E2M1, CODES.codes[..., :2], UE4M3)), "cover 32 of K = 40"),
        (lambda: Quantised(CODES, lut=LutOperand([[0]], [[[0] * 8]])), r"indices of shape \(1, 1\) cannot belong"),
    ],
)
def test_a_shape_that_does_not_fit_is_refused(make, cause):
    with pytest.raises(InputError, match=cause):
        make()
