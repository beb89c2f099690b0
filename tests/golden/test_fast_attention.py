"""The compiled attention against the plain model, bit for bit."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from bit2rack import InputError
from bit2rack.common.exp_table import C0_OF_ONE, ExpTable
from bit2rack.common.formats import BF16, FORMATS, FP32
from bit2rack.common.parameters.attention import AttentionParameters, ExpUnitParameters, SoftmaxParameters
from bit2rack.common.presets import PRESETS, Design
from bit2rack.golden.attention import Head, attend
from bit2rack.golden.fast import attend_fast
from bit2rack.golden.fast.attention_products import LANES
from bit2rack.golden.numbers import encode

SMALL = AttentionParameters(head_dim=32)
FP32_EXP = replace(SMALL, softmax=SoftmaxParameters(exp_format="fp32"))
SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 2.0**-133, -(2.0**-127), 2.0**-9, 3e38, -3e38]

dense_and_sparse = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
each_exp_format = pytest.mark.parametrize("exp_format", ["fp16", "fp32"])


def assert_same_bits(p, q, k, v, scale=1.0, position=None, **options):
    fmt = FORMATS[p.format]
    head = Head(encode(q, fmt), encode(k, fmt), encode(v, BF16), int(encode(scale, FP32)), position)
    with np.errstate(invalid="ignore"):
        plain = attend(head, p)
    np.testing.assert_array_equal(attend_fast(head, p, **options), plain, err_msg=f"{p}, {position}", strict=True)
    return plain.view(np.float32)


def normal(rng, queries, keys, head_dim=32):
    return [rng.standard_normal(shape) for shape in ((queries, head_dim), (keys, head_dim), (keys, 5))]


def with_specials(rng, x):
    return np.where(rng.random(x.shape) < 2 / x.size, rng.choice(SPECIALS, x.shape), x)


def random_head(rng, flavour):
    q, k, v = normal(rng, int(rng.integers(1, 14)), int(rng.integers(1, 70)), int(rng.choice([20, 32, 64])))
    scale = rng.choice([0.2, -1.0, 8.0])
    if flavour == "specials":
        q, k, v = (with_specials(rng, x) for x in (q, k, v))
    elif flavour == "ties":
        q, k, v = (np.rint(0.4 * x) for x in (q, k, v))
    elif flavour == "wide":
        q, k, v = (np.ldexp(x, rng.integers(-12, 3, x.shape)) for x in (q, k, v))
    elif flavour == "extreme":
        exponent = int(rng.choice([-72, -64, -56, -51, 48, 61]))
        q, k, scale = np.ldexp(q, exponent), np.ldexp(k, exponent), 2.0 ** min(-2 * exponent, 127)
        v = np.ldexp(v, rng.choice([-131, -125, -100, 100, 126], 5))
    return q, k, v, scale


@dense_and_sparse
@each_exp_format
@pytest.mark.parametrize("profile", ["hopper", "blackwell"])
@pytest.mark.parametrize("fmt", ["bf16", "e4m3"])
def test_every_option_and_flavour_gives_the_plain_bits(fmt, profile, exp_format, sparse):
    p = replace(SMALL, format=fmt, profile=profile, sparse=sparse, softmax=SoftmaxParameters(exp_format=exp_format))
    rng = np.random.default_rng(list(f"{fmt} {profile} {exp_format} {sparse}".encode()))
    for flavour in ("typical", "specials", "ties", "wide", "extreme"):
        for position in (None, int(rng.integers(-6, 60))):
            assert_same_bits(replace(p, rows=int(rng.choice([1, 2, 4, 8]))), *random_head(rng, flavour), position)


@pytest.mark.parametrize("preset", [name for name, blocks in PRESETS.items() if "attention" in blocks])
def test_every_preset(preset):
    assert_same_bits(Design.of(preset).parameters("attention"), *normal(np.random.default_rng(1), 5, 40, 64))


@pytest.mark.parametrize("threads", [1, 3])
def test_groups_of_queries_and_threads_change_nothing(threads):
    assert_same_bits(SMALL, *normal(np.random.default_rng(2), 2 * LANES + 3, 90), position=-LANES - 5, threads=threads)


@dense_and_sparse
@pytest.mark.parametrize("rows", [1, 2, 8])
@pytest.mark.parametrize("position", [-11, 21])
def test_a_masked_infinity_spoils_only_the_blocks_that_reach_its_tile(position, rows, sparse):
    q, k, v = normal(np.random.default_rng(3), 20, 50)
    v[[1, 33], [0, 1]] = np.inf
    v[:, 2] = -(2.0**-133)  # a rescale flushes these sums to +0, but the final product keeps their sign
    assert_same_bits(replace(SMALL, rows=rows, sparse=sparse), q, k, v, position=position)


@dense_and_sparse
@pytest.mark.parametrize("scale", [0.0, -0.0, 2.0**-127, 2.0**-126, 3e38, -3e38, np.inf, np.nan])
def test_extreme_scales(scale, sparse):
    q, k, v = normal(np.random.default_rng(4), 4, 40)
    q[0] *= 2.0**122
    q[1] *= 2.0**-130
    q[2], k[:, 0] = np.eye(32)[0], np.abs(k[:, 0]) + 0.1
    assert_same_bits(replace(SMALL, sparse=sparse), q, k, v, scale)


@pytest.mark.parametrize("rise", [254, 255])
def test_only_the_largest_rescale_discards_a_nan(rise):
    k, v = np.repeat([[0.0], [rise]], 16, axis=0), np.repeat([[np.nan], [1.0]], 16, axis=0)
    assert np.isnan(assert_same_bits(SMALL, [[1.0]], k, v)).all() == (rise == 254)


@pytest.mark.parametrize("score", [np.nan, np.inf, -np.inf])
@dense_and_sparse
def test_a_score_that_is_not_finite(score, sparse):
    k = np.arange(8.0)[:, None]
    k[[0, 1, 3]] = score
    assert_same_bits(replace(SMALL, sparse=sparse), np.ones((8, 1)), k, np.eye(8), position=0)


def test_the_nan_of_zero_times_infinity_wins_its_group_of_four():
    out = assert_same_bits(replace(SMALL, sparse=True), [[0.0]], [[1], [1], [np.inf], [1]], np.eye(4))
    assert np.isnan(out).all()


def test_zero_terms_align_at_the_profile_s_exponent():
    # The last product falls below the unit that the zeros set. It would otherwise take -2^-149 to +0.
    out = assert_same_bits(FP32_EXP, [[1.0]], [[0], [-75], [-80]], [[0], [-(2.0**-74)], [2.0**-79]])
    assert np.signbit(out).all()


def test_each_probability_is_truncated_before_the_sum():
    # The last four add up to 2^-24, but only with their bits below 2^-40.
    just_under = np.log2(255 / 256)
    k = [[-0.5, 0], [-24, just_under], [-32, just_under], [-41, 0], [-41, 0]]
    assert_same_bits(FP32_EXP, [[1.0, 1.0]], k, np.eye(5))


@each_exp_format
@pytest.mark.parametrize("own_table", [False, True])
def test_exponentials_over_their_whole_range(tmp_path, own_table, exp_format):
    rng, path = np.random.default_rng(5), tmp_path / "table.csv"
    rows = rng.integers([C0_OF_ONE, 0, 0], [C0_OF_ONE * 15 // 8, 1 << 16, 1 << 10], (64, 3))
    path.write_text(ExpTable(tuple(map(tuple, rows.tolist()))).to_csv())
    unit = ExpUnitParameters(table=str(path) if own_table else "")
    p = replace(SMALL, head_dim=16, softmax=SoftmaxParameters(exp_format=exp_format, exp_unit=unit))
    # The first key scores 0, and V hands on each probability by itself.
    q = np.ldexp(rng.uniform(1, 2, (200, 1)), rng.integers(-26, 5, (200, 1)))
    q[:8, 0] = [1, 8, 8.375, 8.4375, 8.5, 9, 1e4, 1e30]
    k = -np.arange(16.0)[:, None]
    for scale in (1.0, 1.2345678):
        assert_same_bits(p, q, k, 2.0**90 * np.eye(16), scale)


@pytest.mark.parametrize(("fmt", "largest"), [("bf16", 255 / 128), ("e4m3", 15 / 8)])
def test_the_largest_sums_of_a_block(fmt, largest):
    q, k = np.full((2, 64), largest) * [[1], [-1]], np.full((32, 64), largest)
    k[::2, 0] = 1
    assert_same_bits(replace(SMALL, format=fmt), q, k, np.eye(32))


def test_a_sum_that_outgrows_its_bits_gives_nan():
    q, k, v = normal(np.random.default_rng(6), 4, 40)
    out = assert_same_bits(replace(SMALL, max_keys=16), 0 * q, k, v, position=29)
    assert np.isnan(out[:, 0]).tolist() == [False, False, True, True]


def test_memory_does_not_grow_with_queries_times_keys():
    codes = np.zeros((2048, 16), np.uint16)
    head, p = Head(codes, codes, codes, 0), AttentionParameters(head_dim=16, max_keys=2048)
    attend_fast(replace(head, q=codes[:1]), p)  # compiles
    tracemalloc.start()
    attend_fast(head, p, threads=2)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < len(codes) ** 2 / 2


@pytest.mark.parametrize(("k_shape", "v_shape"), [((3, 16), (3, 32)), ((3, 32), (40, 32))])
def test_shapes_that_do_not_agree_are_refused(k_shape, v_shape):
    q, k, v = (np.zeros(shape, np.uint16) for shape in ((2, 32), k_shape, v_shape))
    with pytest.raises(InputError, match="do not agree"):
        attend_fast(Head(q, k, v, 0), SMALL)
