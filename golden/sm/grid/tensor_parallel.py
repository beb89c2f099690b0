"""An all-reduce, and the tensor-parallel MLP that ends with one."""

from typing import NamedTuple

import numpy as np

from ....common.arguments import checked
from ....common.errors import InputError, require_range
from ....common.formats import BF16, FP32
from ....common.parameters.node import MAX_NODES
from ....common.parameters.sm import SmParameters
from ..host_memory import HostMemory, Matrix
from ..kernels.epilogue import Epilogue
from ..kernels.gemm import Tiling, gemm
from ..kernels.kernel import Kernel
from .aperture import RemoteMatrix, on_nodes
from .sums import Sum, weighted_sums


class Layer(NamedTuple):
    """The kernels of a layer that is spread over nodes, and the places of its results."""

    kernels: list[list[Kernel]]
    """The kernels of each node, as `nodes.run` and `nodes.run_on_rtl` take them."""
    results: list[Matrix]
    """Where each node's result lies in its memory."""


class AllReduce:
    """Every node stores its FP32 part to its own slot on all nodes, and each node then adds the slots in order.

    So data crosses the links only once, and all nodes get the same bits. Each all-reduce needs its own counter.
    """

    @checked
    def __init__(self, memories: list[HostMemory], rows: int, columns: int, counter: int) -> None:
        require_range("the number of nodes", len(memories), 1, MAX_NODES)
        require_range("rows", rows, 1)
        require_range("columns", columns, 1)
        self._memories, self._counter, self._slots = memories, counter, list[list[Matrix]]()
        # One store names one address for all nodes, so the slots must lie at the same place in each.
        end = max(len(memory.data) for memory in memories)
        for memory in memories:
            memory.place(bytes(end - len(memory.data)))
            self._slots.append([memory.zeros(rows, columns, FP32) for _ in memories])

    @checked
    def part_of(self, node: int) -> RemoteMatrix:
        """What that node's kernel takes as its result."""
        return on_nodes(self._slots_on(node)[node], range(len(self._memories)), self._counter)

    @checked
    def sum_on(
        self, parameters: SmParameters, node: int, out: Matrix, *, residual: Matrix | None = None, programs: int = 1
    ) -> Kernel:
        """The kernel that gives that node the sum, for a later step. `residual` is added first, and may be `out`."""
        terms = [(term, 1.0) for term in ([residual] if residual else []) + self._slots_on(node)]
        return weighted_sums(parameters, self._memories[node], [Sum(terms, out)], programs=programs, name="all_reduce")

    def _slots_on(self, node: int) -> list[Matrix]:
        require_range("node", node, 0, len(self._slots) - 1)
        return self._slots[node]


def require_mlp(hidden: int, gate_up: np.ndarray, down: np.ndarray) -> None:
    if down.ndim != 2 or len(down) != hidden or gate_up.shape != (2 * down.shape[1], hidden):
        raise InputError(
            f"an MLP of {hidden} columns needs weights of [2 x inner, {hidden}] and [{hidden}, inner], "
            f"not {gate_up.shape} and {down.shape}"
        )


def tensor_parallel_mlp(
    parameters: SmParameters, x: np.ndarray, gate_up: np.ndarray, down: np.ndarray, *, nodes: int, programs: int = 1
) -> Layer:
    """swiglu(x gate_up^T) down^T in BF16, with an FP32 result on every node. Each has a share of the inner columns."""
    require_range("nodes", nodes, 1, MAX_NODES)
    if x.ndim != 2:
        raise InputError(f"x must be a matrix with a row for each token, not {x.shape}")
    require_mlp(x.shape[1], gate_up, down)
    if down.shape[1] % nodes:
        raise InputError(f"{nodes} nodes cannot share {down.shape[1]} inner columns equally")
    memories, tiling = [HostMemory() for _ in range(nodes)], Tiling(programs=programs)
    reduction, layer = AllReduce(memories, *x.shape, counter=0), Layer([], [])
    shares = np.split(gate_up, 2 * nodes)
    for node, (memory, own_down) in enumerate(zip(memories, np.split(down, nodes, axis=1), strict=True)):
        a, up_weights, down_weights = (
            memory.matrix(each, BF16) for each in (x, np.vstack(shares[node::nodes]), own_down)
        )
        inner, out = memory.zeros(len(x), own_down.shape[1], BF16), memory.zeros(len(x), len(down), FP32)
        up = gemm(parameters, memory, a, up_weights, inner, epilogue=Epilogue(swiglu=True), tiling=tiling, name="up")
        part = gemm(parameters, memory, inner, down_weights, reduction.part_of(node), tiling=tiling, name="down")
        layer.kernels.append([up, part, reduction.sum_on(parameters, node, out, programs=programs)])
        layer.results.append(out)
    return layer
