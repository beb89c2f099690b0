"""A transformer layer of zeros on two nodes, for timing. An SM's build holds one family, so it comes in two halves."""

from dataclasses import dataclass, replace

from bit2rack.common.formats import BF16, E4M3, FP32, Format
from bit2rack.common.parameters.sm import SmParameters
from bit2rack.golden.sm.grid.tensor_parallel import AllReduce
from bit2rack.golden.sm.host_memory import HostMemory, Matrix
from bit2rack.golden.sm.kernels.attention import flash_attention
from bit2rack.golden.sm.kernels.epilogue import Epilogue
from bit2rack.golden.sm.kernels.experts import expert_gemm
from bit2rack.golden.sm.kernels.gemm import Tiling, gemm
from bit2rack.golden.sm.kernels.kernel import Kernel
from bit2rack.golden.sm.kernels.rowwise import rms_norm, rope

NODES, SMS = 2, 8
HIDDEN, HEAD_DIM, HEADS = 1024, 128, 4
"""Each node has `HEADS` query heads, which share one head of K and V."""
TILING = Tiling(programs=SMS)


@dataclass(frozen=True, kw_only=True)
class Shape:
    sequences: int
    new_tokens: int
    """Of each sequence. They are the last of its `context`."""
    context: int
    experts: int
    """The tokens are shared equally among them."""
    inner: int
    """Each node's share of an expert's inner columns."""

    @property
    def tokens(self) -> int:
        return self.sequences * self.new_tokens


DECODE = Shape(sequences=8, new_tokens=1, context=1024, experts=8, inner=128)
PREFILL = Shape(sequences=1, new_tokens=256, context=8192, experts=1, inner=1024)


class Half:
    """What both halves share: a norm at the start, and an all-reduce onto the residual stream at the end."""

    def __init__(self, sm: SmParameters, shape: Shape, node: int, memory: HostMemory, reduction: AllReduce) -> None:
        self.sm, self.shape, self.node, self.memory, self.reduction = sm, shape, node, memory, reduction
        self.stream = self.zeros(HIDDEN, FP32)

    def zeros(self, columns: int, element: Format) -> Matrix:
        return self.memory.zeros(self.shape.tokens, columns, element)

    def around(self, normed: Matrix, kernels: list[Kernel]) -> list[Kernel]:
        gain = self.memory.zeros(1, HIDDEN, FP32)
        norm = rms_norm(self.sm, self.memory, self.stream, gain, normed, epsilon=1e-5, programs=SMS)
        total = self.reduction.sum_on(self.sm, self.node, self.stream, residual=self.stream, programs=SMS)
        return [norm, *kernels, total]

    def attention(self, *, sparse: bool) -> list[Kernel]:
        sm, memory, shape, width = self.sm, self.memory, self.shape, HEADS * HEAD_DIM
        x, qk, q, mixed = (
            self.zeros(*each) for each in ((HIDDEN, BF16), (width + HEAD_DIM, FP32), (width, BF16), (width, BF16))
        )
        keys, values = (memory.zeros(shape.sequences * shape.context, HEAD_DIM, BF16) for _ in range(2))
        angles = [self.zeros(HEAD_DIM // 2, FP32) for _ in range(2)]

        def project(a: Matrix, d: Matrix, programs: int) -> Kernel:
            weights = memory.zeros(d.columns, a.columns, BF16)
            return gemm(sm, memory, a, weights, d, tiling=Tiling(programs=programs))

        heads = []
        for sequence in range(shape.sequences):
            new, cached = (slice(sequence * size, (sequence + 1) * size) for size in (shape.new_tokens, shape.context))
            operands = (q[new], keys[cached], values[cached], mixed[new])
            options = {"causal": True, "sparse": sparse, "programs": SMS // shape.sequences}
            heads.append(flash_attention(sm, memory, *operands, head_dim=HEAD_DIM, scale=1, **options))
        turned = [
            rope(sm, memory, qk[:, :width], *angles, q, programs=HEADS),
            rope(sm, memory, qk[:, width:], *angles, self._newest(keys)),
        ]
        kernels = [
            as_one("qkv", [project(x, qk, HEADS + 1), project(x, self._newest(values), 1)]),
            as_one("rope", turned),
            as_one("attention", heads),
            as_one("output", [project(mixed, self.reduction.part_of(self.node), SMS)]),
        ]
        return self.around(x, kernels)

    def experts(self, *, override: bool) -> list[Kernel]:
        shape, x, inner = self.shape, self.zeros(HIDDEN, E4M3), self.zeros(self.shape.inner, E4M3)

        def project(name: str, a: Matrix, d: Matrix, epilogue: Epilogue) -> Kernel:
            weights = [self.memory.zeros(epilogue.parts * d.columns, a.columns, E4M3) for _ in range(shape.experts)]
            counts = [shape.tokens // shape.experts] * shape.experts
            options = {"counts": counts, "override": override, "epilogue": epilogue, "tiling": TILING, "name": name}
            return expert_gemm(self.sm, self.memory, a, weights, d, **options)

        up = project("up", x, inner, Epilogue(swiglu=True))
        return self.around(x, [up, project("down", inner, self.reduction.part_of(self.node), Epilogue())])

    def _newest(self, cache: Matrix) -> Matrix:
        """The rows of a cache that the new tokens fill."""
        shape = self.shape
        stride = cache.stride * (shape.context if shape.sequences > 1 else 1)
        return replace(cache[shape.context - shape.new_tokens :], rows=shape.tokens, stride=stride)


def as_one(name: str, kernels: list[Kernel]) -> Kernel:
    return Kernel(name, [program for kernel in kernels for program in kernel.programs])


def halves_of(sm: SmParameters, shape: Shape) -> list[Half]:
    """One for each node."""
    memories = [HostMemory() for _ in range(NODES)]
    reduction = AllReduce(memories, shape.tokens, HIDDEN, counter=0)
    return [Half(sm, shape, node, memory, reduction) for node, memory in enumerate(memories)]
