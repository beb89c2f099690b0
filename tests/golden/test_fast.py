import multiprocessing
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from bit2rack import InputError
from bit2rack.common.formats import BF16, E2M1, E4M3, UE4M3
from bit2rack.common.profiles import PROFILES, RUBIN, Datapath, Mode
from bit2rack.golden.fast import compute_fast
from bit2rack.golden.fast.kernels import TILE_COLUMNS, TILE_ROWS
from bit2rack.golden.operands import Operand
from bit2rack.golden.tensor_core import Product, compute, datapath_for
from bit2rack.tb.benches.matrix_stimulus import FLAVOURS, directed_products, modes, random_product
from bit2rack.tb.numerics.vector_files import load_vectors

NVFP4 = Mode(E2M1, E2M1, UE4M3)
each_arithmetic = pytest.mark.parametrize(
    "arithmetic",
    [pytest.param(x, id=f"{profile}-{x.family}") for profile, families in PROFILES.items() for x in families.values()]
    + [pytest.param(RUBIN["fp4"], id="rubin-fp4")],
)
dense_and_sparse = pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
each_kernel = pytest.mark.parametrize("mode", [NVFP4, Mode(BF16, BF16)], ids=["nvfp4", "bf16"])


def assert_same_bits(product, datapath, **options):
    fast, plain = compute_fast(product, datapath, **options), compute(product, datapath)
    np.testing.assert_array_equal(fast, plain, err_msg=f"{product.mode}, {datapath}", strict=True)


@each_arithmetic
@dense_and_sparse
def test_every_mode_and_flavour_gives_the_plain_bits(arithmetic, sparse):
    rng = np.random.default_rng(1)
    lengths = (32, 64, 96, 128, 256) if arithmetic.family == "fp4" else [arithmetic.block_k * i for i in (1, 2, 3)]
    for mode in modes(arithmetic) * max(1, 8 // len(modes(arithmetic))):
        for flavour in FLAVOURS:
            datapath = Datapath(arithmetic=arithmetic, k=int(rng.choice(lengths)), fused=bool(rng.integers(2)))
            k = int(rng.integers(1, 2 * datapath.k))
            shape = (3, int(rng.integers(1, 40)), k + -k % 4 * sparse)
            assert_same_bits(random_product(rng, datapath, shape, sparse=sparse, mode=mode, flavour=flavour), datapath)


@each_arithmetic
@dense_and_sparse
def test_extreme_sums_and_every_class_of_c(arithmetic, sparse):
    datapath = Datapath(arithmetic=arithmetic, k=256, fused=True)
    for product in directed_products(datapath, 1, 2, sparse=sparse):
        assert_same_bits(product, datapath)


@dense_and_sparse
def test_groups_that_cancel_or_never_meet_align_as_in_the_plain_model(sparse):
    rng, datapath = np.random.default_rng(2), datapath_for(NVFP4)
    product = random_product(rng, datapath, (40, 40, 64), sparse=sparse, mode=NVFP4, flavour="typical")
    a, b = (replace(x, codes=rng.choice([0] * 12 + [0x2, 0xA], x.codes.shape)) for x in (product.a, product.b))
    assert_same_bits(Product.of(a, b, np.full_like(product.c, 0x2B812345)), datapath)


def test_zero_terms_align_at_the_profile_s_exponent():
    # (2^-75, -2^-80) . (2^-74, 2^-79): the second product falls below the unit that the zero c sets.
    product = Product.of(Operand(np.array([[0x1A00, 0x9780]]), BF16), Operand(np.array([[0x1A80, 0x1800]]), BF16))
    assert compute_fast(product, datapath_for(product.mode)).tolist() == [[1]]


@each_kernel
@pytest.mark.parametrize("shape", [(TILE_ROWS + 3, 5, 68), (5, 2 * TILE_COLUMNS + 3, 68)])
@pytest.mark.parametrize("threads", [1, 3])
def test_tiles_and_threads_change_nothing(mode, shape, threads):
    datapath = datapath_for(mode)
    product = random_product(np.random.default_rng(3), datapath, shape, sparse=True, mode=mode, flavour="typical")
    assert_same_bits(product, datapath, threads=threads)


def test_leading_axes_and_read_only_views():
    rng = np.random.default_rng(4)
    a, b = (rng.integers(0, 0x7F, (33, rows, 70, 3), np.uint8).T for rows in (2, 5))
    c = np.broadcast_to(np.uint32(0x3F800000), (3, 70, 2, 5))
    a.flags.writeable = False
    product = Product.of(Operand(a, E4M3), Operand(b, E4M3), c)
    assert_same_bits(product, datapath_for(product.mode))


@each_arithmetic
def test_bad_metadata_poisons_its_row_and_c_is_left_alone(arithmetic):
    datapath = Datapath(arithmetic=arithmetic, k=arithmetic.block_k)
    product = random_product(np.random.default_rng(5), datapath, (16, 3, datapath.k), sparse=True, flavour="typical")
    product.a.metadata[0, :, -1] = np.arange(16)
    c = product.c.copy()
    assert_same_bits(product, datapath)
    assert np.array_equal(product.c, c)


def test_recorded_outputs(shared):
    paths = sorted((shared / "vectors").rglob("*.npz"))
    assert paths
    for path in paths:
        vectors = load_vectors(path)
        d = compute_fast(vectors.product, datapath_for(vectors.product.mode, vectors.profile))
        np.testing.assert_array_equal(d, vectors.d, err_msg=path.name)


def test_memory_beyond_the_result_is_a_few_tiles():
    datapath = datapath_for(NVFP4)
    a = Operand(np.ones((2048, 128), np.uint8), E2M1, np.ones((2048, 8), np.uint8), UE4M3)
    product = Product.of(a, a)
    compute_fast(Product.of(a.select(slice(1)), a), datapath)  # compiles
    tracemalloc.start()
    d = compute_fast(product, datapath, threads=2)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1.5 * d.nbytes


def test_a_process_can_fork_after_a_threaded_call():
    datapath = datapath_for(NVFP4)
    product = random_product(np.random.default_rng(6), datapath, (2, TILE_COLUMNS + 1, 64), mode=NVFP4)
    assert_same_bits(product, datapath, threads=2)
    child = multiprocessing.get_context("fork").Process(
        target=assert_same_bits, args=(product, datapath), kwargs={"threads": 2}, daemon=True
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_refusals():
    product = random_product(np.random.default_rng(7), datapath_for(NVFP4), (1, 1, 64), mode=NVFP4)
    with pytest.raises(InputError, match="threads must be at least 1, not 0"):
        compute_fast(product, datapath_for(NVFP4), threads=0)
    with pytest.raises(InputError, match="16bit datapath has no e2m1"):
        compute_fast(product, datapath_for(Mode(BF16, BF16)))
