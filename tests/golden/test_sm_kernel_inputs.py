"""What the public kernels take, and what they refuse."""

import numpy as np
import pytest

from bit2rack import InputError, kernels, nodes, sm

GPU = sm.parameters("blackwell", ["tensor_core.family=16bit"])


@pytest.mark.parametrize("head_dim", [144, 256])
def test_rope_turns_heads_that_are_too_wide_to_turn_at_once(head_dim):
    rng, memory = np.random.default_rng(0), kernels.HostMemory()
    x, angles = rng.normal(size=(3, 2, head_dim)), rng.normal(size=(3, head_dim // 2))
    inputs = [memory.matrix(each, sm.FP32) for each in (x.reshape(3, -1), np.cos(angles), np.sin(angles))]
    out = memory.zeros(3, 2 * head_dim, sm.FP32)
    after = kernels.run([kernels.rope(GPU, memory, *inputs, out, programs=3)])
    turned = (x[..., : head_dim // 2] + 1j * x[..., head_dim // 2 :]) * np.exp(1j * angles)[:, None]
    assert np.allclose(out.read(after), np.dstack([turned.real, turned.imag]).reshape(3, -1), atol=1e-5)


def test_counts_may_come_from_numpy():
    memory = kernels.HostMemory()
    a, *experts = (memory.matrix(np.full((3, 16), value), sm.BF16) for value in (1, 2, 3))
    d = memory.zeros(3, 3, sm.FP32)
    after = kernels.run([kernels.expert_gemm(GPU, memory, a, experts, d, counts=np.bincount([0, 1, 1]))])
    assert d.read(after)[:, 0].tolist() == [32, 48, 48]


def square(memory, element=sm.BF16, side=16):
    return memory.zeros(side, side, element)


def biased_swiglu(memory):
    a, b, d = square(memory), memory.zeros(12, 16, sm.BF16), memory.zeros(16, 6, sm.FP32)
    kernels.gemm(GPU, memory, a, b, d, epilogue=kernels.Epilogue(swiglu=True, bias=memory.zeros(1, 12, sm.FP32)))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            lambda m: kernels.flash_attention(GPU, m, square(m), square(m), *[square(m)] * 2, head_dim=16, scale=1),
            "overlap V",
        ),
        (lambda m: kernels.gemm(GPU, m, square(m), square(kernels.HostMemory()), square(m)), "another HostMemory"),
        (biased_swiglu, "a multiple of 4 columns, not 6"),
        (lambda m: square(m).read(np.zeros(8, np.uint8)), "ends beyond this memory"),
        (lambda m: square(m)[0.5:2], "takes a slice of rows"),
        (lambda m: m.zeros(2, 2, "bf16"), "dtype must be"),
        (lambda m: m.matrix(np.array([[500.0]]), sm.E4M3), "reach 500"),
        (lambda m: m.matrix(np.array([["a"]]), sm.FP32), "only numbers"),
        (lambda m: kernels.Kernel("a", [1]), "a list of programs"),
        (lambda m: nodes.run([[kernels.Kernel("empty", [])]]), "node 0 has no program"),
        (lambda m: nodes.AllReduce([], 1, 8, 0), "the number of nodes"),
        (lambda m: nodes.AllReduce([m], 0, 8, 0), "rows must be"),
        (lambda m: nodes.AllReduce([m], 1, 8, 0).part_of(-1), "node must be"),
    ],
)
def test_bad_input_is_refused(call, words):
    with pytest.raises(InputError, match=words):
        call(kernels.HostMemory())
