"""The C model's dot products, against recorded GPU outputs and the golden model."""

from collections import Counter
from dataclasses import replace
from itertools import product as every

import numpy as np
import pytest

from bit2rack.common.formats import BF16, E2M1, FORMATS, FP16, FP32, UE8M0
from bit2rack.common.profiles import PROFILES, RUBIN, Datapath, Mode
from bit2rack.golden.lut import LutOperand
from bit2rack.golden.numbers import encode
from bit2rack.golden.operands import Operand
from bit2rack.golden.tensor_core import Product, compute, datapath_for
from bit2rack.tb.benches.matrix_stimulus import directed_products, modes, random_product
from bit2rack.tb.numerics.vector_files import find_vector_files, load_vectors

pytestmark = pytest.mark.usefixtures("no_undefined_behaviour")

GENERATIONS = PROFILES | {"rubin": RUBIN}
FAMILIES = [(profile, family) for profile, families in GENERATIONS.items() for family in families]


@pytest.fixture(scope="module")
def model(c_model):
    return c_model("nvfp4_mac", loops="dot_loops.c")


def words(array):
    return None if array is None else np.ascontiguousarray(array, np.uint32)


def names_of(mode):
    return [mode.a.name, mode.b.name, mode.scale.name if mode.scale else "no_scale", mode.result.name]


def in_c(model, product, job, profile, instruction_k=0, fused=False):
    """D and the statuses of one job."""
    a, b, c = product.a.select(job), product.b.select(job), words(product.c[job])
    how = [*(model[name] for name in (profile, *names_of(product.mode))), instruction_k, fused]
    counts = [0 if array is None else array.shape[-1] for array in (a.metadata, a.scales)]
    arrays = [words(array) for array in (a.codes, a.metadata, b.codes, a.scales, b.scales)]
    d, statuses = np.zeros_like(c), np.ones_like(c)
    model.call("matrix", how, *c.shape, a.k, *counts, *arrays, c, d, statuses)
    return d, statuses


def replayed(model, paths, most_jobs=None):
    counts = Counter()
    for path in paths:
        vectors = load_vectors(path)
        if vectors.through_mma_sync:
            counts["skipped"] += vectors.d.size
            continue
        for job, recorded in enumerate(vectors.d[:most_jobs]):
            d, statuses = in_c(model, vectors.product, job, vectors.profile)
            assert not statuses.any() and (d == recorded).all(), f"{path}, job {job}"
            counts["matched"] += d.size
    return counts


def test_the_start_of_each_npz_file_matches(model, shared):
    assert replayed(model, (shared / "vectors").glob("*/*.npz"), most_jobs=1)["matched"] > 1000


@pytest.mark.signoff
def test_every_vector_that_the_rtl_replays_matches(model, shared):
    assert replayed(model, find_vector_files([shared / "vectors"])) == {"matched": 309_600, "skipped": 6_000}


def check_against_golden(model, product, profile, instruction_k, fused):
    datapath = datapath_for(product.mode, profile, instruction_k, fused)
    for job, expected in enumerate(compute(product, datapath)):
        d, statuses = in_c(model, product, job, profile, instruction_k, fused)
        assert not statuses.any() and (d == expected).all(), (str(product.mode), instruction_k, fused)


def cut(product, k):
    """The first k elements of a dense product."""

    def first(operand):
        scales = (
            None if operand.scales is None else operand.scales[..., : -(-k // product.mode.scale.elements_per_scale)]
        )
        return replace(operand, codes=operand.codes[..., :k], scales=scales)

    return Product.of(first(product.a), first(product.b), product.c, product.mode.result)


@pytest.mark.parametrize("rounds", [0, pytest.param(12, marks=pytest.mark.signoff)])
@pytest.mark.parametrize(("profile", "family"), FAMILIES)
def test_it_equals_golden_dense_sparse_fused_and_ragged(model, profile, family, rounds):
    """The everyday run draws a few of the modes, and the long one goes round them all."""
    rng, arithmetic = np.random.default_rng(rounds), GENERATIONS[profile][family]
    lengths = [64, 96, 128, 256] if family == "fp4" else [arithmetic.block_k * n for n in (1, 2, 4)]
    # In the FP8 family, this one mode is MXFP4's, which only a beat of an fp8 build reaches.
    choices = [mode for mode in modes(arithmetic) if datapath_for(mode, profile).arithmetic == arithmetic]
    for mode in choices * rounds or rng.choice(choices, 3):
        for sparse in [False] if mode.lut else [False, True]:
            k, fused = int(rng.choice(lengths)), bool(rng.integers(2))
            datapath = Datapath(arithmetic=arithmetic, k=k)
            product = random_product(rng, datapath, (4, 8, 2 * k), sparse=sparse, mode=mode)
            check_against_golden(model, product, profile, k, fused)
            if not sparse and not mode.lut:
                check_against_golden(model, cut(product, int(rng.integers(1, 2 * k))), profile, k, fused)


@pytest.mark.signoff
@pytest.mark.parametrize(("profile", "family"), FAMILIES)
def test_it_equals_golden_on_the_largest_sums(model, profile, family):
    arithmetic = GENERATIONS[profile][family]
    for product in directed_products(Datapath(arithmetic=arithmetic, k=256), 2, 2):
        check_against_golden(model, product, profile, 256, True)


def dot(model, function="dot", **changes):
    arguments = {
        "profile": "blackwell", "a_format": "e2m1", "b_format": "e2m1", "scale_format": "ue4m3", "result": "fp32",
        "instruction_k": 0, "fused": 0, "k": 4, "a": [2] * 4, "metadata": [0x4] * 2, "b": [2] * 8,
        "scales_a": [0x38], "scales_b": [0x38], "c": 0, "d": np.zeros(1, np.uint32),
    } | changes  # fmt: skip
    if function == "dot":
        del arguments["metadata"]
    status = model.call(function, *arguments.values())
    return status, None if arguments["d"] is None else int(arguments["d"][0])


@pytest.mark.signoff
def test_a_profile_takes_exactly_the_modes_that_golden_does(model):
    for profile, a, b, scale, result in every(
        GENERATIONS, *[FORMATS.values()] * 2, [None, *FORMATS.values()], [FP32, FP16, BF16]
    ):
        mode = Mode(a, b, scale, result)
        if a.elements_per_scale and b != a:
            continue
        supported = any(arithmetic.supports(mode) for arithmetic in GENERATIONS[profile].values())
        status = model.call("dot", profile, *names_of(mode), 0, 0, 1, None, None, None, None, 0, [0])
        assert status == model["null_pointer" if supported else "bad_format"], (profile, str(mode))


@pytest.mark.parametrize(
    ("profile", "fmt", "result", "first", "second"),
    [
        *((profile, FP16, FP16, -25, range(-48, -38)) for profile in PROFILES),
        *((profile, BF16, FP32, -149, range(-165, -150)) for profile in PROFILES if profile != "volta"),
        ("blackwell", E2M1, FP32, -149, range(-180, -165)),
    ],
)
def test_a_zero_term_aligns_with_the_profiles_exponent(model, profile, fmt, result, first, second):
    """No vector tests it. The first product lies on a rounding edge, which the second crosses unless it is cut off."""
    exponents = np.array([[first, each] for each in second])[:, None]
    halves, signs = [exponents // 2, exponents - exponents // 2], [1, 1 if result == FP16 else -1]
    if fmt == E2M1:
        ones = np.zeros((len(exponents), 1, 64))
        ones[..., ::32] = 1
        a = Operand(encode(ones * np.repeat(signs, 32), fmt), fmt, halves[0] + 127, UE8M0)
        b = Operand(encode(ones, fmt), fmt, halves[1] + 127, UE8M0)
    else:
        a, b = Operand(encode(2.0 ** halves[0] * signs, fmt), fmt), Operand(encode(2.0 ** halves[1], fmt), fmt)
    product = Product.of(a, b, None, result)
    assert set(compute(product, datapath_for(product.mode, profile)).flat) == {0, 1}
    check_against_golden(model, product, profile, 64, False)


@pytest.mark.parametrize("function", ["dot", "sparse_dot"])
def test_a_bad_argument_gives_its_status(model, function):
    assert dot(model, function) == (model["ok"], encode(4.0, FP32))
    bad = {
        "null_pointer": [{name: None} for name in ("a", "b", "scales_a", "scales_b", "d")],
        "bad_profile": [{"profile": -1}, {"profile": 6}],
        "bad_format": [
            {"a_format": "no_scale"}, {"b_format": 99}, {"scale_format": -1}, {"result": 99},
            {"profile": "hopper"}, {"scale_format": "ue5m3"},
        ],
        "bad_mode": [{"fused": 2}],
        "bad_length": [{"k": k} for k in (0, -4, 4100)] + [{"instruction_k": k} for k in (-32, 16, 288)],
        "bad_code": [
            {"a": [2, 2, 2, 16]}, {"b": [2, 2, 2, 16, 2, 2, 2, 2]}, {"scales_a": [256]}, {"scales_b": [256]},
            {"result": "fp16", "scale_format": "no_scale", "c": 1 << 16},
        ],
    }  # fmt: skip
    if function == "sparse_dot":
        bad["null_pointer"].append({"metadata": None})
        bad["bad_length"].append({"k": 2})
        bad["bad_code"] += [{"metadata": [0x14]}, {"b": [2] * 7 + [16]}]
    for status, cases in bad.items():
        for changes in cases:
            assert dot(model, function, **changes)[0] == model[status], changes


def test_invalid_metadata_gives_a_status_and_the_blocks_nan(model):
    tf32 = {"a_format": "tf32", "b_format": "tf32", "scale_format": "no_scale", "k": 1}
    for changes, valid in (({}, {0x4, 0x8, 0x9, 0xC, 0xD, 0xE}), (tf32, {0x4, 0xE})):
        outcomes = {nibble: dot(model, "sparse_dot", metadata=[nibble], **changes) for nibble in range(16)}
        assert {nibble for nibble, (status, _) in outcomes.items() if status == model["ok"]} == valid
        assert {outcomes[nibble] for nibble in outcomes.keys() - valid} == {(model["bad_metadata"], FP32.nan_code)}


def test_look_up_equals_golden_and_checks_its_arguments(model):
    rng = np.random.default_rng(1)
    indices, tables, b = words(rng.integers(8, size=150)), words(rng.integers(256, size=(3, 8))), words(np.zeros(150))
    assert model.call("look_up", 150, indices, tables, b) == model["ok"]
    assert (b == LutOperand(indices[None], tables[None]).looked_up.codes[0]).all()
    assert model.call("look_up", 1, [8], tables, b) == model["bad_code"]
    assert model.call("look_up", 1, [0], [0] * 7 + [256], b) == model["bad_code"]
    assert model.call("look_up", 0, indices, tables, b) == model["bad_length"]
    assert model.call("look_up", 1, indices, None, b) == model["null_pointer"]
