"""The flash attention kernel against float64, and on the RTL."""

from dataclasses import replace

import numpy as np
import pytest

from bit2rack import InputError, sm
from bit2rack.common.presets import Design
from bit2rack.golden.fast import compute_fast
from bit2rack.golden.sm.host_memory import HostMemory
from bit2rack.golden.sm.kernels.attention import flash_attention
from bit2rack.golden.sm.kernels.kernel import run_kernels
from bit2rack.tb.numerics.sm_settings import kernel_sm
from bit2rack.tb.sim.bulk import Traffic

NARROW, WIDE = (kernel_sm(Design.of("rubin"), narrow=narrow, sparse=True) for narrow in (True, False))
CASES = {
    "dense": {"queries": 20, "keys": 300},
    "causal": {"queries": 150, "keys": 150, "causal": True},
    "causal after a prefix": {"queries": 9, "keys": 260, "causal": True, "heads": (4, 2)},
    "more queries than keys": {"queries": 40, "keys": 7, "causal": True},
    "one token of grouped heads": {"queries": 1, "keys": 133, "causal": True, "heads": (6, 2)},
    "2:4": {"queries": 17, "keys": 270, "causal": True, "sparse": True},
    "other widths and a negative scale": {"queries": 8, "keys": 140, "dims": (24, 72), "scale": -0.3, "causal": True},
}


def built(parameters, *, queries, keys, heads=(1, 1), dims=(32, 32), scale=0.2, out=sm.FP32, **options):
    rng, memory = np.random.default_rng(1), HostMemory()
    shapes = [(queries, heads[0] * dims[0]), (keys, heads[1] * dims[0]), (keys, heads[1] * dims[1])]
    # Later keys are larger, so that the running maximum keeps rising.
    growth = [1, np.linspace(0.5, 3, keys)[:, None], 1]
    q, k, v = (memory.matrix(rng.standard_normal(shape) * g, sm.BF16) for shape, g in zip(shapes, growth, strict=True))
    result = memory.zeros(queries, heads[0] * dims[1], out)
    kernel = flash_attention(parameters, memory, q, k, v, result, head_dim=dims[0], scale=scale, **options)

    q, k, v = (
        x.read(memory.data).astype(float).reshape(x.rows, count, -1).swapaxes(0, 1).repeat(heads[0] // count, 0)
        for x, count in zip((q, k, v), (*heads, heads[1]), strict=True)
    )
    weights = np.exp(scale * q @ k.swapaxes(1, 2))
    if options.get("causal"):
        weights *= np.tri(queries, keys, keys - queries)
    if options.get("sparse"):
        groups = np.pad(weights, ((0, 0), (0, 0), (0, -keys % 4))).reshape(heads[0], queries, -1, 4)
        weights = (groups * (groups >= np.sort(groups)[..., 2:3])).reshape(heads[0], queries, -1)[..., :keys]
    exact = weights @ v / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
    return kernel, result, exact.swapaxes(0, 1).reshape(queries, -1)


@pytest.mark.parametrize("case", CASES)
def test_the_result_is_near_float64_and_the_same_at_any_width(case):
    results = []
    for parameters, programs in ((NARROW, 1), (WIDE, 3)):
        kernel, out, exact = built(parameters, programs=programs, **CASES[case])
        results.append(out.read(run_kernels([kernel], multiply=compute_fast)))
    assert np.linalg.norm(results[0] - exact) < 0.003 * np.linalg.norm(exact)
    assert results[0].tobytes() == results[1].tobytes()


@pytest.mark.parametrize("preset", ["hopper", "blackwell"])
def test_heads_of_256_fit_and_can_leave_as_bf16(preset):
    parameters = kernel_sm(Design.of(preset), narrow=False)
    kernel, out, exact = built(parameters, queries=130, keys=130, dims=(256, 256), scale=0.05, out=sm.BF16, causal=True)
    result = out.read(run_kernels([kernel], multiply=compute_fast)).astype(float)
    assert np.linalg.norm(result - exact) < 0.005 * np.linalg.norm(exact)


@pytest.mark.parametrize("case", ["one token of grouped heads", "2:4", "other widths and a negative scale"])
def test_the_rtl_has_the_golden_bits_under_stalls(case):
    kernel, _, _ = built(NARROW, **CASES[case])
    run = sm.run_on_rtl(kernel.programs[0], traffic=Traffic(idle=0.2, stall=0.2, seed=3))
    assert np.array_equal(run.memory, run_kernels([kernel], multiply=compute_fast))


@pytest.mark.parametrize(
    ("parameters", "options", "words"),
    [
        (kernel_sm(Design.of("blackwell"), narrow=True, sparse=True), {"sparse": True}, "has a sparse_compressor"),
        (NARROW.in_family("fp8"), {}, "built for 16bit"),
        (replace(NARROW, smem_kib=8), {}, "8 KiB of shared memory"),
        (NARROW, {"heads": (3, 2)}, "Q a multiple of them"),
        (NARROW, {"dims": (32, 12)}, "a multiple of 8"),
        (NARROW, {"scale": np.inf}, "must be finite"),
    ],
)
def test_what_cannot_run_is_refused(parameters, options, words):
    with pytest.raises(InputError, match=words):
        built(parameters, queries=8, keys=128, **options)
