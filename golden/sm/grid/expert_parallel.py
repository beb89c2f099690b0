"""A mixture of experts over several nodes: dispatch, the experts' GEMMs, and combine. The host routes the tokens."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ....common.errors import InputError, require_range
from ....common.formats import BF16, FP32
from ....common.parameters.node import MAX_NODES
from ....common.parameters.sm import SmParameters
from ....common.parameters.tma import MAX_BOX
from ....common.sm_interface import LINE_BYTES
from ..commands import Load, Store
from ..gemm.packing import Packed
from ..host_memory import HostMemory, Matrix
from ..kernels.epilogue import NO_EPILOGUE, Epilogue
from ..kernels.experts import expert_gemm
from ..kernels.gemm import Problem, Tiling, gemm_programs
from ..kernels.kernel import Kernel, shared_out
from ..program import Program
from ..ring import Ring
from .aperture import on_nodes
from .sums import Sum, weighted_sums
from .tensor_parallel import Layer, require_mlp

_COLUMN_UNIT = LINE_BYTES * 8 // BF16.bits
_FOLDED_COLUMNS = LINE_BYTES * 8 // FP32.bits
_DISPATCH_BUFFERS = 8
_COMBINE_COUNTER = 0
"""A node's experts have the counters after it, so each can start as soon as its own tokens are there."""


class _Choice(NamedTuple):
    """One token's visit to one expert. Sorted, those of an expert and a home node lie together."""

    expert: int
    home: int
    token: int
    rank: int


def expert_parallel_mlp(
    parameters: SmParameters,
    x: np.ndarray,
    gate_up: np.ndarray,
    down: np.ndarray,
    routes: np.ndarray,
    weights: np.ndarray,
    *,
    programs: int = 1,
) -> Layer:
    """Each token of x [nodes, tokens, hidden] visits the experts in `routes` [nodes, tokens, k].

    `gate_up` and `down` hold an MLP for each expert, and each node has an equal run of them. A token's result is the
    sum of its experts' FP32 results times `weights`, on its home node.
    """
    _require_sound(x, gate_up, down, routes, weights)
    exchange, layer = _Exchange(parameters, routes, len(down), x.shape[2]), Layer([], [])
    for node, memory in enumerate(exchange.memories):
        own, out = exchange.experts_of(node), memory.zeros(x.shape[1], x.shape[2], FP32)
        layer.kernels.append(
            [
                exchange.dispatch(node, memory.matrix(x[node], BF16), programs),
                *exchange.multiply(node, gate_up[own], down[own], Tiling(programs=programs)),
                exchange.combine(node, weights[node], out, programs),
            ]
        )
        layer.results.append(out)
    return layer


def _require_sound(
    x: np.ndarray, gate_up: np.ndarray, down: np.ndarray, routes: np.ndarray, weights: np.ndarray
) -> None:
    if x.ndim != 3 or not x.size or x.shape[2] % _COLUMN_UNIT or x.shape[2] > MAX_BOX * _COLUMN_UNIT:
        limit = f"a multiple of {_COLUMN_UNIT} up to {MAX_BOX * _COLUMN_UNIT}"
        raise InputError(f"x must be [nodes, tokens, hidden], where hidden is {limit}, not {x.shape}")
    require_range("the number of nodes", len(x), 1, MAX_NODES)
    if gate_up.ndim != 3 or down.ndim != 3:
        raise InputError(f"the weights need a matrix for each expert, not the shapes {gate_up.shape} and {down.shape}")
    if not len(down) or len(down) != len(gate_up) or len(down) % len(x):
        raise InputError(f"{len(x)} nodes cannot share {len(gate_up)} and {len(down)} experts' weights equally")
    require_mlp(x.shape[2], gate_up[0], down[0])
    if routes.ndim != 3 or not routes.size or routes.shape[:2] != x.shape[:2] or weights.shape != routes.shape:
        raise InputError(f"routes and weights must be [nodes, tokens, k], not {routes.shape} and {weights.shape}")
    if routes.dtype.kind not in "iu" or not 0 <= routes.min() <= routes.max() < len(down):
        raise InputError(f"routes must be whole numbers from 0 to {len(down) - 1}")


class _Exchange:
    """A node's inbox has a row for each visit to its experts, and its returns have one for each of its own tokens'."""

    def __init__(self, parameters: SmParameters, routes: np.ndarray, experts: int, hidden: int) -> None:
        self._parameters, self._experts_a_node = parameters, experts // len(routes)
        self.memories = [HostMemory() for _ in routes]
        choices = sorted(_Choice(int(expert), *place) for place, expert in np.ndenumerate(routes))
        self._visits = [[each for each in choices if self._host(each) == node] for node in range(len(routes))]
        self._trips = [[each for each in choices if each.home == node] for node in range(len(routes))]
        self._inboxes, self._returns = (
            [memory.zeros(len(rows), hidden, element) for memory, rows in zip(self.memories, lists, strict=True)]
            for lists, element in ((self._visits, BF16), (self._trips, FP32))
        )
        self._inbox_rows, self._return_rows = (
            {choice: row for of_node in lists for row, choice in enumerate(of_node)}
            for lists in (self._visits, self._trips)
        )

    def experts_of(self, node: int) -> slice:
        return slice(node * self._experts_a_node, (node + 1) * self._experts_a_node)

    def dispatch(self, node: int, x: Matrix, programs: int) -> Kernel:
        copies: list[tuple[Matrix, list[Matrix]]] = [(_folded(x, token, _COLUMN_UNIT), []) for token in range(x.rows)]
        for choice in self._trips[node]:
            host, counter = self._host(choice), _COMBINE_COUNTER + 1 + choice.expert % self._experts_a_node
            row = _folded(self._inboxes[host], self._inbox_rows[choice], _COLUMN_UNIT)
            copies[choice.token][1].append(row if host == node else on_nodes(row, [host], counter))
        shares = shared_out(copies, programs)
        return Kernel("dispatch", [_copy_rows(Program(self._parameters, self.memories[node]), each) for each in shares])

    def multiply(self, node: int, gate_up: np.ndarray, down: np.ndarray, tiling: Tiling) -> list[Kernel]:
        """The second GEMM has a product for each expert and home node, whose epilogue sends the rows home."""
        parameters, memory, visits = self._parameters, self.memories[node], self._visits[node]
        if not visits:
            return [Kernel("up", []), Kernel("down", [])]
        ups, downs = ([memory.matrix(each, BF16) for each in weights] for weights in (gate_up, down))
        inner = memory.zeros(len(visits), down.shape[2], BF16)
        counts = np.bincount([each.expert % len(ups) for each in visits], minlength=len(ups)).tolist()
        up = expert_gemm(
            parameters, memory, self._inboxes[node], ups, inner,
            counts=counts, epilogue=Epilogue(swiglu=True), tiling=tiling, name="up",
        )  # fmt: skip
        problems = []
        for (expert, home), group in groupby(visits, lambda each: (each.expert, each.home)):
            first, *others = group
            a = inner[self._inbox_rows[first] :][: 1 + len(others)]
            d = self._returns[home][self._return_rows[first] :][: a.rows]
            d = d if home == node else on_nodes(d, [home], _COMBINE_COUNTER)
            problems.append(Problem(Packed.of(a), Packed.of(downs[expert % len(downs)]), Packed.of(d), NO_EPILOGUE))
        return [up, Kernel("down", gemm_programs(parameters, memory, problems, tiling, memory.locate))]

    def combine(self, node: int, weights: np.ndarray, out: Matrix, programs: int) -> Kernel:
        terms: list[list[tuple[Matrix, float]]] = [[] for _ in weights]
        for choice in sorted(self._trips[node], key=lambda each: each.rank):
            row = _folded(self._returns[node], self._return_rows[choice], _FOLDED_COLUMNS)
            terms[choice.token].append((row, float(weights[choice.token, choice.rank])))
        sums = [Sum(each, _folded(out, token, _FOLDED_COLUMNS)) for token, each in enumerate(terms)]
        return weighted_sums(self._parameters, self.memories[node], sums, programs=programs, name="combine")

    def _host(self, choice: _Choice) -> int:
        return choice.expert // self._experts_a_node


def _folded(matrix: Matrix, row: int, columns: int) -> Matrix:
    """One row as a matrix of whole lines. One copy then gathers it, and it fills many lanes of the vector engine."""
    return Matrix(matrix[row:].base, matrix.columns // columns, columns, LINE_BYTES, matrix.dtype)


def _copy_rows(program: Program, copies: Sequence[tuple[Matrix, list[Matrix]]]) -> Program:
    """Each source is loaded once, and stored to all of its destinations."""
    box, host = copies[0][0].shape, program.host
    count = min(_DISPATCH_BUFFERS, max(1, program.parameters.smem_bytes // 2 // (box[0] * LINE_BYTES)))
    buffers = [program.tile(box[0], LINE_BYTES, LINE_BYTES).address for _ in range(count)]
    full, empty, size_bytes = Ring(program, "full", count), Ring(program, "empty", count), box[0] * LINE_BYTES
    for turn, (source, destinations) in enumerate(copies):
        smem, loaded, stored = buffers[turn % count], full.barrier(turn), empty.barrier(turn)
        load = Load(host.locate(source, box, 0, 0), smem, loaded.index)
        stores = [Store(host.locate(each, box, 0, 0), smem, stored.index) for each in destinations]
        program.add("load", empty.wait_for_last_use(turn), loaded.arrive(size_bytes), load)
        program.add("store", full.wait(turn), stored.arrive(size_bytes * len(stores)), *stores)
    return program
