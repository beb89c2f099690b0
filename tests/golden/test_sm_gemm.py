"""The GEMM kernel on the golden SM, which also finds any race or deadlock in it."""

from dataclasses import replace

import numpy as np
import pytest

from bit2rack import InputError
from bit2rack.common.formats import BF16, E2M1, E4M3, UE4M3, UE8M0
from bit2rack.common.presets import Design
from bit2rack.common.profiles import Mode
from bit2rack.golden.operands import Operand
from bit2rack.golden.sm.commands import Commit, Load, Mma, Move, Wait
from bit2rack.golden.sm.gemm import gemm_kernel, main_loop, plan_gemm
from bit2rack.golden.sm.machine import ProgramError, run_program
from bit2rack.golden.tensor_core import Product, compute
from bit2rack.tb.benches.matrix_stimulus import random_product

BF16_MODE, FP8_MODE, MXFP8_MODE = Mode(BF16, BF16), Mode(E4M3, E4M3), Mode(E4M3, E4M3, UE8M0)
NVFP4_MODE = Mode(E2M1, E2M1, UE4M3)
BUILDS = [
    (preset, family)
    for preset in ("rubin", "blackwell-ultra", "blackwell", "hopper")
    for family in ("16bit", "fp8", "fp4")
    if (preset, family) != ("hopper", "fp4")
]


def sm_of(preset, family, **settings):
    return replace(Design.of(preset).parameters("sm").in_family(family), **settings)


def drawn(sm, shape, seed=0, mode=None, *, with_c=True):
    product = random_product(np.random.default_rng(seed), sm.datapath, shape, mode=mode)
    return product if with_c else replace(product, c=np.zeros_like(product.c))


def assert_computes(sm, product, **sizes):
    kernel = gemm_kernel(sm, product, **sizes)
    d, expected = kernel.result(run_program(kernel.program)), compute(product, sm.datapath)
    assert d.dtype == expected.dtype
    np.testing.assert_array_equal(d, expected, str(kernel.plan))
    return kernel


def commands(program, kind, queue):
    return [command for command in program.queues[0][queue] if isinstance(command, kind)]


@pytest.mark.parametrize(("preset", "family"), BUILDS)
@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 100), marks=pytest.mark.signoff)], ids=["few", "many"]
)
def test_seeded_shapes_and_tiles_give_the_tensor_core_s_bits(preset, family, seeds):
    for seed in seeds:
        rng = np.random.default_rng([seed, BUILDS.index((preset, family))])
        sm = sm_of(preset, family, arrays=1, lanes=16, tmem_columns=int(rng.choice([96, 256])), pair=seed % 4 == 3)
        unit, k = 8 * sm.sms, sm.datapath.k
        sizes = {
            "tile_m": unit * int(rng.choice([1, 2, 4])),
            "tile_n": unit * int(rng.integers(1, 4)),
            "tile_k": k * int(rng.choice([1, 2, 3, 4, 6])),
            "stages": int(rng.integers(1, 5)),
        }
        shape = tuple(int(rng.integers(1, 2.5 * sizes[side])) for side in ("tile_m", "tile_n", "tile_k"))
        assert_computes(sm, drawn(sm, shape, rng, with_c=seed % 2), **sizes)


@pytest.mark.parametrize(("preset", "family"), BUILDS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (140, 9, 70)])
def test_the_default_tile_runs_on_the_real_sm(preset, family, shape):
    sm = sm_of(preset, family)
    assert_computes(sm, drawn(sm, shape))


@pytest.mark.parametrize("family", ["16bit", "fp8", "fp4"])
@pytest.mark.parametrize("pair", [False, True])
def test_the_default_tile_shrinks_to_a_tiny_sm(family, pair):
    sm = sm_of("rubin", family, arrays=1, lanes=8, smem_kib=3, tmem_columns=32, barriers=16, pair=pair)
    assert_computes(sm, drawn(sm, (20, 35, 150)))


def test_a_k_tile_may_need_several_sets_of_scales():
    sm = sm_of("blackwell", "fp8")
    assert_computes(sm, drawn(sm, (9, 9, 1300), mode=MXFP8_MODE), tile_k=640)


@pytest.mark.parametrize(
    ("preset", "family", "mode", "plan"),
    [
        ("blackwell", "16bit", BF16_MODE, "128x256x64 in 4 stages"),
        ("rubin", "fp8", FP8_MODE, "256x256x128 in 4 stages"),
        ("rubin", "fp4", NVFP4_MODE, "256x256x256 in 3 stages"),
    ],
)
def test_a_large_gemm_gets_the_largest_tile_with_rows_of_a_line(preset, family, mode, plan):
    assert str(plan_gemm(sm_of(preset, family), mode, (4096, 4096, 4096))) == plan


def test_no_instruction_or_load_lies_beyond_k():
    sm = sm_of("blackwell", "16bit")
    program = gemm_kernel(sm, drawn(sm, (8, 8, 130), with_c=False), tile_k=128).program
    assert len(commands(program, Mma, "matrix")) == 9
    assert [load.copy.start[0] for load in commands(program, Load, "load")] == [0, 128, 0, 128, 256, 256]
    assert not any(move.to_tmem for move in commands(program, Move, "vector"))


@pytest.mark.parametrize("present", [False, True])
def test_rubin_s_features_follow_the_parameters(present):
    sm = sm_of("rubin", "fp8", b_collector=present, early_release=present)
    program = gemm_kernel(sm, drawn(sm, (256, 8, 128)), tile_m=256, stages=2).program
    assert [mma.b is None for mma in commands(program, Mma, "matrix")] == [False, present] * 2
    assert any(commit.early for commit in commands(program, Commit, "matrix")) == present


def test_a_is_released_early_only_by_a_short_pipeline_that_has_the_barriers():
    def early(stages, barriers=64):
        sm = sm_of("rubin", "fp8", barriers=barriers)
        return plan_gemm(sm, FP8_MODE, (64, 64, 128), stages=stages).releases_a_early

    assert (early(3), early(8), early(3, barriers=16)) == (True, False, False)


@pytest.mark.parametrize(("tile_n", "columns"), [(256, {0, 256}), (8, {0, 8})])
def test_accumulators_take_turns_if_two_fit(tile_n, columns):
    for tmem_columns, expected in ((512, columns), (256, {0} if tile_n == 256 else columns)):
        sm = sm_of("blackwell", "16bit", tmem_columns=tmem_columns)
        program = gemm_kernel(sm, drawn(sm, (8, 600, 16)), tile_n=tile_n).program
        assert {mma.d for mma in commands(program, Mma, "matrix")} == expected


@pytest.mark.parametrize("queue", ["load", "matrix", "vector", "store"])
def test_every_ring_s_waits_are_needed(queue):
    sm = sm_of("blackwell", "16bit")
    product, sizes = drawn(sm, (8, 96 * 3, 48)), {"tile_n": 96, "tile_k": 16, "stages": 2}
    whole = assert_computes(sm, product, **sizes).program
    for barrier in {wait.barrier for wait in commands(whole, Wait, queue)}:
        program = gemm_kernel(sm, product, **sizes).program
        kept = [each for each in program.queues[0][queue] if not (isinstance(each, Wait) and each.barrier == barrier)]
        program.queues[0][queue] = kept
        with pytest.raises(ProgramError):
            run_program(program)


def test_the_main_loop_alone_may_fill_shared_memory():
    sm = sm_of("blackwell", "16bit", smem_kib=24)
    plan = plan_gemm(sm, BF16_MODE, (64, 32, 64), tile_m=64, tile_n=32, tile_k=64, stages=1)
    assert "shared memory" in replace(plan, stages=2).refusal
    program = main_loop(replace(plan, stages=2), 5)
    run_program(program)
    assert commands(program, Wait, "matrix") == [Wait(turn % 2, turn // 2 % 2) for turn in range(5)]


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"tile_m": 12}, "M must be a multiple of 8 up to 128, or a multiple of 128, not 12"),
        ({"tile_m": 192}, "not 192"),
        ({"tile_m": 384}, "with block scales a tile's M is at most 256"),
        ({"tile_n": 264}, "N must be a multiple of 8 up to 256"),
        ({"tile_k": 48}, "multiple of the instruction's 32"),
        ({"tile_m": 256, "tile_n": 256}, "needs 512 columns of tensor memory, and this SM has 496"),
        ({"tile_m": 128, "tile_n": 256, "tile_k": 512, "stages": 2}, "KiB of shared memory, and this SM has 228"),
        ({"stages": 40}, "barriers, and this SM has 64"),
        ({"stages": 0}, "stages must be from 1"),
    ],
)
def test_a_tile_that_the_sm_cannot_run_is_refused(sizes, cause):
    with pytest.raises(InputError, match=cause):
        plan_gemm(sm_of("blackwell", "fp8", tmem_columns=496), MXFP8_MODE, (8, 8, 32), **sizes)


def test_a_product_that_the_sm_cannot_compute_is_refused():
    sm, rng = sm_of("rubin", "fp8"), np.random.default_rng(0)
    with pytest.raises(InputError, match="dense"):
        gemm_kernel(sm, random_product(rng, sm.datapath, (8, 8, 64), sparse=True))
    with pytest.raises(InputError, match="one product at a time"):
        gemm_kernel(sm, Product.of(*[Operand(np.zeros((2, 8, 64), np.uint8), E4M3)] * 2))
    with pytest.raises(InputError, match="built for 16bit has no e4m3"):
        gemm_kernel(sm.in_family("16bit"), drawn(sm, (8, 8, 64), mode=FP8_MODE))
