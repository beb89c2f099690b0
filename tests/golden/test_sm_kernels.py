"""The kernel library. The golden SM also finds any race or deadlock in a kernel."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from bit2rack import InputError
from bit2rack.common.formats import BF16, E2M1, E4M3, E5M2, FP16, FP32, UE4M3, UE8M0
from bit2rack.common.presets import Design
from bit2rack.golden.fast import compute_fast
from bit2rack.golden.numbers import encode
from bit2rack.golden.operands import Operand
from bit2rack.golden.quantise.tensors import Quantised
from bit2rack.golden.sm.commands import Load, Store
from bit2rack.golden.sm.gemm.packing import Packed
from bit2rack.golden.sm.host_memory import HostMemory
from bit2rack.golden.sm.kernels.epilogue import Epilogue
from bit2rack.golden.sm.kernels.experts import expert_gemm
from bit2rack.golden.sm.kernels.gemm import Tiling, gemm
from bit2rack.golden.sm.kernels.kernel import Kernel, programs_of, run_kernels
from bit2rack.golden.sm.kernels.rowwise import rms_norm, rope, swiglu
from bit2rack.golden.tensor_core import Product
from bit2rack.tb.benches.sm.run import run_all_on_rtl
from bit2rack.tb.numerics.sm_settings import kernel_sm
from bit2rack.tb.sim.bulk import Traffic

RUBIN = Design.of("rubin")
NARROW, WIDE = kernel_sm(RUBIN, narrow=True, sparse=True), kernel_sm(RUBIN, narrow=False)
TOLERANCES = {FP32: 2e-6, FP16: 2**-10, BF16: 2**-7, E4M3: 2**-3, E2M1: 0.26}
"""Of the largest value in a row: twice the format's rounding, or what a block's saturation can lose."""


class Bench:
    """One global memory, whose matrices come with their values in float64."""

    def __init__(self, sm, seed=0):
        self.sm, self.memory, self.rng = sm, HostMemory(), np.random.default_rng(seed)
        self.kernels, self.wanted = [], []

    def drawn(self, rows, columns, element=FP32, spread=1.0):
        matrix = self.memory.matrix(self.rng.normal(0, spread, (rows, columns)), element)
        return matrix, matrix.read(self.memory.data).astype(np.float64)

    def operand(self, rows, k, element, scale, tile_k=None):
        scales = None
        if scale:
            powers = 2.0 ** self.rng.integers(-2, 2, (rows, -(-k // scale.elements_per_scale)))
            scales = np.log2(powers).astype(int) + UE8M0.bias if scale == UE8M0 else encode(powers, scale)
        operand = Operand(encode(self.rng.normal(0, 2, (rows, k)), element), element, scales, scale)
        return Packed.place(self.sm, self.memory, operand, tile_k=tile_k), values_of(operand)

    def result(self, shape, element, scale=None, tile_k=None):
        if not scale:
            return self.memory.zeros(*shape, element)
        reader = self.sm.in_family("fp4" if element == E2M1 else "fp8")
        return Packed.zeros(reader, self.memory, shape, element, scale, tile_k=tile_k)

    def add(self, kernel, *arguments, wanted, **options):
        """The last argument is the result."""
        self.kernels.append(kernel(self.sm, self.memory, *arguments, **options))
        self.wanted.append((Packed.of(arguments[-1]), wanted))
        return self.kernels[-1]

    def check(self):
        """Returns each result's values, once they are known to be near float64's and nothing else to be touched."""
        before, after = self.memory.data.copy(), run_kernels(self.kernels, multiply=compute_fast)
        results = [values_of(d.read(after)) for d, _ in self.wanted]
        for result, (d, wanted) in zip(results, self.wanted, strict=True):
            limit = TOLERANCES[d.format] * np.abs(wanted).max(axis=1, keepdims=True)
            assert (np.abs(result - wanted) <= limit).all()
            d.data.within(before)[:] = d.data.within(after)
            if d.scales:
                d.scales.within(before)[:] = d.scales.within(after)
        np.testing.assert_array_equal(after, before)
        return results


def values_of(operand):
    return Quantised(operand).dequantise()


def silu(x):
    return x / (1 + np.exp(-x))


def add_gemm(bench, shape, output=(FP32,), *, steps=(), operands=(BF16, None), **tiling):
    (m, n, k), parts = shape, 1 + ("swiglu" in steps)
    (a, x), (b, w) = bench.operand(m, k, *operands), bench.operand(parts * n, k, *operands)
    d, wanted, epilogue = bench.result((m, n), *output), x @ w.T, {}
    if "scale" in steps:
        epilogue["scale"], wanted = 0.03, 0.03 * wanted
    if "bias" in steps:
        epilogue["bias"], bias = bench.drawn(1, parts * n)
        wanted = wanted + bias
    if "swiglu" in steps:
        epilogue["swiglu"], wanted = True, silu(wanted[:, :n]) * wanted[:, n:]
    if "residual" in steps:
        epilogue["residual"], residual = bench.drawn(m, n)
        d, wanted = epilogue["residual"] if "in_place" in steps else d, wanted + residual
    if "output_scale" in steps:
        epilogue["output_scale"], wanted = 0.7, 0.7 * wanted
    return bench.add(gemm, a, b, d, epilogue=Epilogue(**epilogue), tiling=Tiling(**tiling), wanted=wanted)


def add_experts(bench, counts, n=24, k=48, *, operands=(BF16, None), output=(BF16,), **options):
    a, x = bench.operand(sum(counts), k, *operands)
    experts, weights = zip(*(bench.operand(n, k, *operands) for _ in counts), strict=True)
    (residual, r), (bias, c) = bench.drawn(sum(counts), n), bench.drawn(1, n)
    runs = np.split(x, np.cumsum(counts)[:-1])
    wanted = np.concatenate([run @ w.T for run, w in zip(runs, weights, strict=True)]) + c + r
    d, epilogue = bench.result(wanted.shape, *output), Epilogue(bias=bias, residual=residual)
    return bench.add(expert_gemm, a, experts, d, counts=counts, epilogue=epilogue, wanted=wanted, **options)


def add_rms_norm(bench, shape, output=(BF16,), **options):
    (matrix, x), (gain, g) = bench.drawn(*shape, spread=0.1), bench.drawn(1, shape[1])
    wanted = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-3) * g
    return bench.add(rms_norm, matrix, gain, bench.result(shape, *output), epsilon=1e-3, wanted=wanted, **options)


def add_rope(bench, tokens, heads, head_dim, element=BF16, **options):
    matrix, x = bench.drawn(tokens, heads * head_dim)
    angles = bench.rng.uniform(0, 7, (tokens, head_dim // 2))
    first, second = np.split(x.reshape(tokens, heads, head_dim), 2, axis=-1)
    turned = (first + 1j * second) * np.exp(1j * angles[:, None])
    wanted = np.concatenate([turned.real, turned.imag], axis=-1).reshape(x.shape)
    cos, sin = (bench.memory.matrix(each(angles), FP32) for each in (np.cos, np.sin))
    # The result is some rows and columns of a larger matrix, as a KV cache's are.
    out = bench.memory.zeros(tokens + 5, x.shape[1] + 32, element)[3:-2, 16:-16]
    return bench.add(rope, matrix, cos, sin, out, wanted=wanted, **options)


def add_swiglu(bench, shape, output=(BF16,), **options):
    (gate, g), (up, u) = bench.drawn(*shape, spread=60), bench.drawn(*shape)
    return bench.add(swiglu, gate, up, bench.result(shape, *output), wanted=silu(g) * u, **options)


ALL_STEPS = ("scale", "bias", "swiglu", "residual", "output_scale")
CASES = {
    "gemm": lambda bench: add_gemm(bench, (11, 37, 70)),
    "gemm in place": lambda bench: add_gemm(bench, (9, 100, 64), steps=("residual", "in_place"), n=32, k=16, stages=2),
    "gemm with every step": lambda bench: add_gemm(bench, (3, 72, 32), (BF16,), steps=ALL_STEPS, programs=2),
    "gemm to fp16": lambda bench: add_gemm(bench, (2, 9, 16), (FP16,), steps=("scale",)),
    "gemm to e4m3": lambda bench: add_gemm(bench, (2, 20, 16), (E4M3,), steps=("scale", "bias")),
    "gemm to mxfp8": lambda bench: add_gemm(bench, (9, 96, 16), (E4M3, UE8M0, 64), steps=("swiglu", "scale")),
    "gemm to nvfp4": lambda bench: add_gemm(bench, (3, 160, 16), (E2M1, UE4M3, 128), steps=("output_scale",)),
    "experts": lambda bench: add_experts(bench, [3, 0, 10, 1], tiling=Tiling(programs=2)),
    "experts by override": lambda bench: add_experts(bench, [0, 3, 10, 3, 0], override=True),
    "rms_norm": lambda bench: add_rms_norm(bench, (10, 300), programs=2),
    "rms_norm to fp32": lambda bench: add_rms_norm(bench, (1, 37), (FP32,)),
    "rms_norm to mxfp4": lambda bench: add_rms_norm(bench, (2, 288), (E2M1, UE8M0)),
    "rope": lambda bench: add_rope(bench, 10, 3, 32, programs=4),
    "rope to fp32": lambda bench: add_rope(bench, 2, 2, 48, FP32),
    "swiglu": lambda bench: add_swiglu(bench, (9, 140), programs=3),
    "swiglu to fp32": lambda bench: add_swiglu(bench, (2, 30), (FP32,)),
}


def bench_of(sm, *cases):
    bench = Bench(sm)
    for case in cases:
        CASES[case](bench)
    return bench


def copies(kernel):
    queues = [program.queues[0] for program in kernel.programs]
    return [each.copy for queue in queues for each in queue["load"] + queue["store"] if isinstance(each, Load | Store)]


@pytest.mark.parametrize("case", CASES)
def test_a_kernel_is_near_float64_and_has_the_same_bits_at_both_widths(case):
    np.testing.assert_array_equal(bench_of(NARROW, case).check(), bench_of(WIDE, case).check())


def assert_rtl_equals_golden(bench, **options):
    runs = run_all_on_rtl(programs_of(bench.kernels), **options)
    np.testing.assert_array_equal(runs[-1].memory, run_kernels(bench.kernels, multiply=compute_fast))


@pytest.mark.parametrize("traffic", [Traffic(), Traffic(idle=0.3, stall=0.3, seed=1)], ids=["steady", "stalled"])
def test_every_kernel_gives_golden_s_bits_on_the_rtl(traffic):
    assert_rtl_equals_golden(bench_of(NARROW, *CASES), traffic=traffic)


def test_a_program_among_others_has_the_cycles_and_activity_that_it_has_alone():
    programs = programs_of(bench_of(NARROW, "gemm to fp16", "rope to fp32").kernels)
    for program, run in zip(programs, run_all_on_rtl(programs), strict=True):
        (alone,) = run_all_on_rtl([program])
        assert run.cycles == alone.cycles
        np.testing.assert_equal(run.activity, alone.activity)
        assert len(run.handshakes["vector"]) == len(program.queues[0]["vector"])


@pytest.mark.signoff
def test_icarus_also_runs_one_program_after_another():
    assert_rtl_equals_golden(bench_of(NARROW, "gemm to fp16", "swiglu to fp32"), simulator="icarus")


@pytest.mark.signoff
@pytest.mark.parametrize(("family", "operands"), [("fp8", (E4M3, UE8M0)), ("fp4", (E2M1, UE4M3))])
def test_block_scaled_gemms_give_golden_s_bits_on_the_rtl(family, operands):
    bench = Bench(NARROW.in_family(family))
    add_gemm(bench, (20, 64, 600), (*operands, 128), steps=ALL_STEPS, operands=operands, m=8)
    add_gemm(bench, (20, 40, 300), operands=operands, m=16)
    add_experts(bench, [5, 0, 13], k=300, operands=operands, override=True)
    assert_rtl_equals_golden(bench)


@pytest.mark.signoff
def test_every_kernel_ends_on_the_timing_build_at_full_width():
    bench = bench_of(replace(WIDE, exact=False), *CASES)
    add_gemm(bench, (300, 300, 300), (BF16,), steps=ALL_STEPS)
    add_rms_norm(bench, (130, 600))
    assert all(run.cycles > 2 * WIDE.l2_cycles for run in run_all_on_rtl(programs_of(bench.kernels)))


@pytest.mark.parametrize("preset", ["blackwell", "hopper"])
def test_the_kernels_fit_older_sms_at_their_full_height(preset):
    bench = Bench(kernel_sm(Design.of(preset), narrow=False))
    add_gemm(bench, (130, 264, 16), (BF16,), steps=("bias",))
    add_rms_norm(bench, (130, 136))
    add_rope(bench, 130, 1, 128)
    bench.check()


@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 400), marks=pytest.mark.signoff)], ids=["few", "many"]
)
def test_seeded_gemms_in_every_family(seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        formats = [(BF16, None), (E4M3, None), (E4M3, UE8M0), (E2M1, UE4M3), (E2M1, UE8M0), (FP16, None)]
        element, scale = operands = formats[seed % 6]
        preset = "rubin" if seed < 6 else rng.choice(["rubin", "blackwell", "blackwell-ultra"])
        sm = Design.of(str(preset)).parameters("sm").in_family({16: "16bit", 8: "fp8", 4: "fp4"}[element.bits])
        sm = replace(sm, arrays=1, lanes=16, tmem_columns=int(rng.choice([160, 576])), pair=seed % 5 == 3)
        steps = [step for step in ALL_STEPS if step == "scale" or rng.random() < 0.5]
        tiling = {
            "m": 8 * sm.sms * int(rng.choice([1, 2, 4])),
            "n": 16 * int(rng.integers(1, 4)),
            "k": None if scale else sm.datapath.k * int(rng.integers(1, 4)),
            "stages": int(rng.integers(1, 5)),
            "programs": int(rng.integers(1, 4)),
        }
        shape = (int(rng.integers(1, 70)), 8 * int(rng.integers(1, 9)), int(rng.integers(1, 5 * sm.datapath.k)))
        bench = Bench(sm, rng)
        add_gemm(bench, shape, (BF16,), steps=steps, operands=operands, **tiling)
        bench.check()


def test_a_gemm_without_an_epilogue_has_the_tensor_core_s_bits():
    bench = Bench(WIDE)
    (a, _), (b, _), d = bench.drawn(5, 200, BF16), bench.drawn(40, 200, BF16), bench.result((5, 40), FP32)
    after = run_kernels([gemm(WIDE, bench.memory, a, b, d)])
    product = Product.of(*(Packed.of(each).read(after) for each in (a, b)))
    np.testing.assert_array_equal(d.read(after).view(np.uint32), compute_fast(product, WIDE.datapath))


@pytest.mark.parametrize(("family", "element", "scale"), [("fp8", E4M3, UE8M0), ("fp4", E2M1, UE4M3)])
def test_a_quantised_result_is_the_next_gemm_s_operand(family, element, scale):
    bench = Bench(WIDE.in_family(family))
    add_rms_norm(bench, (9, 320), (element, scale))
    (x,), a = bench.check(), bench.wanted[0][0]
    b, w = bench.operand(16, 320, element, scale)
    bench.add(gemm, a[3:], b, bench.result((6, 16), FP32), wanted=x[3:] @ w.T)
    bench.check()


@pytest.mark.parametrize("override", [False, True])
def test_experts_take_block_scales_and_the_tallest_box(override):
    bench = Bench(WIDE.in_family("fp8"))
    add_experts(bench, [5, 0, 13], 512, 192, operands=(E4M3, UE8M0), output=(E4M3, UE8M0), override=override)
    bench.check()


def test_the_override_spares_every_expert_s_descriptors():
    def descriptors(counts, override):
        kernel = add_experts(Bench(WIDE), counts, override=override)
        return len({copy.descriptor_address for copy in copies(kernel)})

    assert descriptors([2, 0, 7, 1], False) == 3 * descriptors([7], False)
    assert descriptors([2, 0, 7, 1], True) <= descriptors([7], False)


def test_the_first_stages_get_their_weights_before_any_activation():
    bench = Bench(WIDE)
    (a, _), (b, _) = bench.drawn(8, 320, BF16), bench.drawn(8, 320, BF16)
    kernel = gemm(WIDE, bench.memory, a, b, bench.result((8, 8), FP32), tiling=Tiling(k=64, stages=3))
    weights = bench.memory.tensor(Packed.of(b).data, (8, 128)).descriptor_address
    assert "".join("ab"[copy.descriptor_address == weights] for copy in copies(kernel)[:10]) == "bbbaaaabab"


@pytest.mark.parametrize(("programs", "built"), [(1, 1), (4, 4), (1000, 32)])
def test_tiles_shrink_so_that_every_program_has_one(programs, built):
    assert len(add_gemm(Bench(WIDE), (1, 256, 16), programs=programs).programs) == built


def test_the_manual_s_example_runs():
    page = (Path(__file__).parents[2] / "docs/reference/sm/kernels.md").read_text()
    exec(page.split("```python\n")[1].split("```")[0], {})


def f32(bench, rows, columns):
    return bench.memory.zeros(rows, columns, FP32)


def b16(bench, rows, columns):
    return bench.memory.zeros(rows, columns, BF16)


def plain_gemm(bench, a=None, b=None, d=None, **options):
    a, b, d = a or b16(bench, 8, 16), b or b16(bench, 8, 16), d or f32(bench, 8, 8)
    return gemm(bench.sm, bench.memory, a, b, d, **options)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (
            lambda t: plain_gemm(t, b=b16(t, 8, 32)),
            r"must be \[M, K\], \[N, K\] and \[M, N\], not \(8, 16\), \(8, 32\)",
        ),
        (lambda t: plain_gemm(t, epilogue=Epilogue(swiglu=True)), r"\[2 x N, K\]"),
        (lambda t: plain_gemm(t, a=f32(t, 8, 16)), "has no fp32 x bf16"),
        (lambda t: plain_gemm(t, d=t.memory.zeros(8, 8, E5M2)), "a kernel writes one of FP32, BF16"),
        (lambda t: plain_gemm(t, d=t.memory.zeros(8, 8, np.int32)), "a matrix of numbers is one of"),
        (lambda t: plain_gemm(t, a=(x := b16(t, 8, 16)), d=x[:, 8:]), "must not overlap A"),
        (lambda t: plain_gemm(t, a=b16(t, 8, 20)[:, 4:]), "start at multiples of 16 bytes"),
        (lambda t: plain_gemm(t, epilogue=Epilogue(bias=b16(t, 1, 8))), "the bias must be float32"),
        (lambda t: plain_gemm(t, epilogue=Epilogue(residual=f32(t, 8, 9))), r"residual must be .* \(8, 8\)"),
        (lambda t: plain_gemm(t, tiling=Tiling(programs=0)), "programs must be"),
        (lambda t: add_gemm(t, (8, 32, 16), (E4M3, UE8M0), n=64), "a multiple of 128"),
        (lambda t: add_gemm(t, (8, 32, 16), (E2M1, UE4M3), steps=("swiglu",)), "a smaller tile_k of D"),
        (lambda t: add_rms_norm(t, (8, 32), (E2M1, UE4M3, 512)), "must take one set of scales"),
        (lambda t: add_gemm(Bench(t.sm.in_family("fp8")), (8, 8, 64), operands=(E4M3, UE8M0), k=64), "laid out for"),
        (lambda t: add_experts(Bench(kernel_sm(Design.of("blackwell"), narrow=True)), [1], override=True), "no overr"),
        (lambda t: expert_gemm(t.sm, t.memory, x := b16(t, 8, 16), [x], f32(t, 8, 8), counts=[7]), "have 7 tokens"),
        (lambda t: expert_gemm(t.sm, t.memory, x := b16(t, 8, 16), [x, x], x, counts=[9, -1]), "counts must be"),
        (lambda t: add_rope(t, 1, 2, 24), "heads of a multiple of 16 columns"),
        (lambda t: add_swiglu(Bench(replace(t.sm, pair=True)), (8, 8)), "runs on one SM"),
        (lambda t: rms_norm(t.sm, t.memory, x := f32(t, 1, 8), x, x, epsilon=0), "must not overlap x"),
        (lambda t: run_kernels([Kernel("empty", [])]), "no program"),
        (lambda t: run_kernels([plain_gemm(t), plain_gemm(Bench(t.sm))]), "one HostMemory"),
        (lambda t: Epilogue(bias=np.ones((1, 8))), "bias must be"),
        (lambda t: rms_norm(t.sm, t.memory, f32(t, 1, 8), f32(t, 1, 8), f32(t, 1, 8), epsilon=-1), "epsilon must be"),
        (lambda t: t.memory.zeros(8, 8, E2M1), "use Packed"),
        (lambda t: f32(t, -1, 8), "rows must be at least 0"),
        (lambda t: f32(t, 8, 8)[::2], "without steps"),
    ],
)
def test_what_a_kernel_cannot_do_is_refused(build, cause):
    with pytest.raises(InputError, match=cause):
        build(Bench(WIDE))


def test_every_program_gets_a_tile_where_the_sm_prefers_tiles_of_two_bands():
    parameters, memory = Design.of().parameters("sm").in_family("fp8"), HostMemory()
    a, b, d = memory.zeros(256, 128, E4M3), memory.zeros(1024, 128, E4M3), memory.zeros(256, 1024, FP32)
    assert len(gemm(parameters, memory, a, b, d, tiling=Tiling(programs=8)).programs) == 8
