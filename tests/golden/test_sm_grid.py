"""Kernels on several SMs and nodes, in the golden model: what orders their tiles, and the collectives."""

from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from bit2rack import InputError
from bit2rack.common.formats import BF16, FP32
from bit2rack.common.presets import Design
from bit2rack.golden.fast import compute_fast
from bit2rack.golden.sm.commands import Load, Store
from bit2rack.golden.sm.grid.aperture import on_nodes
from bit2rack.golden.sm.grid.dependencies import plan_tiles
from bit2rack.golden.sm.grid.expert_parallel import expert_parallel_mlp
from bit2rack.golden.sm.grid.machine import run_nodes
from bit2rack.golden.sm.grid.tensor_parallel import AllReduce, tensor_parallel_mlp
from bit2rack.golden.sm.host_memory import HostMemory
from bit2rack.golden.sm.kernels.gemm import gemm
from bit2rack.golden.sm.kernels.kernel import Kernel
from bit2rack.golden.sm.program import Program
from bit2rack.tb.numerics.sm_settings import kernel_sm

NARROW, WIDE = (kernel_sm(Design.of("rubin"), narrow=narrow, sparse=True) for narrow in (True, False))


class Node:
    """Its matrices lie at the same places as those of every other."""

    def __init__(self, seed=0):
        self.memory, rng = HostMemory(), np.random.default_rng(seed)
        self.a, self.b, self.c, self.w = (
            self.memory.matrix(rng.integers(256, size=(8, 128), dtype="u1")) for _ in "abcw"
        )

    def copy(self, *sources, to):
        """Loads each source, and stores the last. `load[2 n + 1]` is the load of source n."""
        program = Program(NARROW, self.memory)
        full, stored = program.barrier("full", len(sources)), program.barrier("stored")
        for number, source in enumerate(sources):
            tensor = self.memory.tensor(source, source.shape)
            program.add("load", full.arrive(tensor.box_bytes), Load(tensor.box_at(0, 0), 1024 * number, full.index))
        store = Store(self.memory.locate(to, sources[-1].shape, 0, 0), 1024 * (len(sources) - 1), stored.index)
        program.add("store", full.wait(0), store)
        return program


def steps(*programs_of_steps):
    return [Kernel(f"k{step}", programs) for step, programs in enumerate(programs_of_steps)]


def test_a_tile_waits_for_the_writers_of_what_it_touches_and_the_readers_of_what_it_writes():
    n = Node()
    first = [n.copy(n.a[row : row + 2], to=n.b[row : row + 2]) for row in range(0, 8, 2)]
    reader = n.copy(n.w, n.b[3:5], to=n.c[:2])
    overwrites_input = n.copy(n.w[:1], to=n.a[7:])
    overwrites_output = n.copy(n.w[:1], to=n.b[:1])
    unrelated = n.copy(n.a[:2], to=n.c[2:4])
    (tiles,) = plan_tiles([steps(first, [reader, overwrites_input, overwrites_output, unrelated])])
    assert [tile.producers for tile in tiles] == [set()] * 4 + [{1, 2}, {3}, {0}, set()]
    assert [tile.local_gates for tile in tiles[4:]] == [{"load": 3}, {"store": 1}, {"store": 1}, {}]


def test_a_remote_store_reaches_every_node_that_it_names_and_is_awaited_by_its_counter():
    x, y, z = map(Node, range(3))
    kernels = [
        steps([x.copy(x.a[:3], to=on_nodes(x.b, [1, 2], 5)[:3])], [x.copy(x.b, to=x.c)]),
        steps([y.copy(y.a[:1], to=on_nodes(y.b[7:], [2], 5))], [y.copy(y.b[3:], to=y.c[3:])]),
        steps([], [z.copy(z.w, z.b[:1], to=z.c[:1])]),
    ]
    plans = plan_tiles(kernels)
    assert plans[0][0].sent_bytes == {(1, 5): 384, (2, 5): 384}
    assert [tiles[-1].awaited_bytes for tiles in plans] == [{}, {}, {5: 512}]
    assert plans[2][0].remote_gates == {"load": 3}
    wanted = z.b.read(z.memory.data)
    wanted[:3], wanted[7] = x.a.read(x.memory.data)[:3], y.a.read(y.memory.data)[0]
    memories = run_nodes(kernels)
    assert np.array_equal(z.b.read(memories[2]), wanted)
    assert np.array_equal(z.c.read(memories[2])[0], wanted[0])
    assert np.array_equal(x.b.read(memories[0]), x.b.read(x.memory.data))


def to_y(x, rows=slice(None), counter=0):
    return x.copy(x.a[rows], to=on_nodes(x.b[rows], [1], counter))


def overwritten_descriptor(x, y):
    user = x.copy(x.a, to=x.b)
    line = replace(x.c[:1], base=user.queues[0]["load"][1].copy.descriptor_address)
    return [steps([x.copy(x.w[:1], to=line)], [user])]


WRONG = {
    "k0\\[1\\] of node 0 and k0\\[0\\] touch the same bytes": lambda x, y: [
        steps([x.copy(x.a, to=x.b), x.copy(x.b[7:], to=x.c[:1])])
    ],
    "is in step 0, and touches bytes behind counter 0": lambda x, y: [steps([to_y(x)]), steps([y.copy(y.b, to=y.c)])],
    "to which step 1 still sends": lambda x, y: [
        steps([to_y(x, slice(1))], [to_y(x, slice(1, 2))]),
        steps([], [y.copy(y.b[:1], to=y.c[:1])]),
    ],
    "already get a remote store": lambda x, y: [steps([to_y(x)], [to_y(x, counter=1)]), steps([y.copy(y.a, to=y.c)])],
    "goes to node 1, but there are 1 nodes": lambda x, y: [steps([to_y(x)])],
    "only a store can reach": lambda x, y: [steps([x.copy(on_nodes(x.a, [0], 0), to=x.b)])],
    "must be multiples of 16 bytes": lambda x, y: [steps([x.copy(x.a, to=on_nodes(x.b[:, :24], [0], 0))])],
    "outside memory": lambda x, y: [steps([x.copy(x.a, to=on_nodes(replace(x.b, base=1 << 20), [0], 0))])],
    "uses a descriptor that a store overwrites": overwritten_descriptor,
    "a HostMemory of its own": lambda x, y: [steps([x.copy(x.a, to=x.b)])] * 2,
    "built for the same SM": lambda x, y: [steps([x.copy(x.a, to=x.b), Program(WIDE, x.memory)])],
    "leave out sm.pair": lambda x, y: [steps([Program(replace(NARROW, pair=True))])],
    "each node needs a list of kernels": lambda x, y: steps([x.copy(x.a, to=x.b)]),
    "read the matrix that `on_nodes` was given": lambda x, y: on_nodes(x.a, [1], 0)[:1].read(y.memory.data),
    "at least one node": lambda x, y: on_nodes(x.a, [], 0),
}


@pytest.mark.parametrize("cause", WRONG)
def test_kernels_that_no_hub_could_order_are_refused(cause):
    with pytest.raises(InputError, match=cause):
        plan_tiles(WRONG[cause](Node(), Node()))


def drawn(rng, *shape, spread=1.0):
    return rng.normal(0, spread, shape).astype(bfloat16).astype(np.float64)


def mlp(x, gate_up, down):
    gate, up = np.split(x @ gate_up.T, 2, axis=-1)
    return (gate / (1 + np.exp(-gate)) * up) @ down.T


def results_of(layer):
    memories = run_nodes(layer.kernels, multiply=compute_fast)
    return [result.read(memory) for result, memory in zip(layer.results, memories, strict=True)]


def assert_close(result, wanted):
    """The inner activations are rounded to BF16."""
    assert np.linalg.norm(result - wanted) < 2**-8 * np.linalg.norm(wanted)


@pytest.mark.parametrize(("sm", "nodes", "tokens", "programs"), [(NARROW, 2, 11, 3), (WIDE, 3, 5, 1), (WIDE, 4, 20, 4)])
def test_the_tensor_parallel_mlp_is_close_to_float64_and_the_same_on_every_node(sm, nodes, tokens, programs):
    rng = np.random.default_rng(nodes)
    x, gate_up, down = drawn(rng, tokens, 72), drawn(rng, 48 * nodes, 72, spread=0.2), drawn(rng, 72, 24 * nodes)
    first, *others = results_of(tensor_parallel_mlp(sm, x, gate_up, down, nodes=nodes, programs=programs))
    assert_close(first, mlp(x, gate_up, down))
    assert all(np.array_equal(first, other) for other in others)


def test_a_remote_result_may_have_the_address_of_a_local_input():
    here, there = HostMemory(), HostMemory()
    a, d = here.matrix(np.eye(8, 16), BF16), there.zeros(8, 8, FP32)
    assert a.base == d.base
    idle = Kernel("idle", [Program(WIDE, there)])
    assert np.array_equal(d.read(run_nodes([[gemm(WIDE, here, a, a, on_nodes(d, [1], 0))], [idle]])[1]), np.eye(8))


def test_an_all_reduce_adds_a_residual_in_place_in_memories_of_unequal_sizes():
    rng, memories = np.random.default_rng(0), [HostMemory(), HostMemory()]
    values = [(drawn(rng, 3, k), drawn(rng, 40, k)) for k in (16, 48)]
    operands = [[memory.matrix(each, BF16) for each in pair] for memory, pair in zip(memories, values, strict=True)]
    stream = drawn(rng, 3, 40)
    outs = [memory.matrix(stream, FP32) for memory in memories]
    reduction = AllReduce(memories, 3, 40, counter=7)
    kernels = [
        [gemm(WIDE, memory, *operands[node], reduction.part_of(node)), reduction.sum_on(WIDE, node, out, residual=out)]
        for node, (memory, out) in enumerate(zip(memories, outs, strict=True))
    ]
    for out, memory in zip(outs, run_nodes(kernels), strict=True):
        np.testing.assert_allclose(out.read(memory), stream + sum(a @ b.T for a, b in values), atol=1e-5)


@pytest.mark.parametrize(
    ("sm", "nodes", "experts", "used", "k", "programs"),
    [(NARROW, 2, 4, 4, 2, 3), (WIDE, 4, 8, 5, 3, 2), (WIDE, 3, 3, 3, 1, 1)],
)
def test_the_mixture_of_experts_is_close_to_float64(sm, nodes, experts, used, k, programs):
    """With fewer experts `used` than there are, one gets no token, and so does a whole node."""
    rng = np.random.default_rng(nodes)
    x, gate_up, down = drawn(rng, nodes, 5, 128), drawn(rng, experts, 32, 128, spread=0.1), drawn(rng, experts, 128, 16)
    routes, weights = rng.random((nodes, 5, used)).argsort()[..., :k], rng.random((nodes, 5, k))
    results = results_of(expert_parallel_mlp(sm, x, gate_up, down, routes, weights, programs=programs))
    wanted = np.zeros_like(x)
    for place, expert in np.ndenumerate(routes):
        wanted[place[:2]] += weights[place] * mlp(x[place[:2]], gate_up[expert], down[expert])
    assert_close(np.array(results), wanted)


def test_layers_of_the_wrong_shape_are_refused():
    x, gate_up, down = np.zeros((2, 3, 64)), np.zeros((2, 32, 64)), np.zeros((2, 64, 16))
    routes = np.zeros((2, 3, 1), int)
    for cause, call in {
        "3 nodes cannot share 16": lambda: tensor_parallel_mlp(WIDE, x[0], gate_up[0], down[0], nodes=3),
        "needs weights of": lambda: tensor_parallel_mlp(WIDE, x[0], gate_up[0], down[0].T, nodes=2),
        "from 0 to 1": lambda: expert_parallel_mlp(WIDE, x, gate_up, down, routes + 2, routes),
        "must be \\[nodes, tokens, k\\]": lambda: expert_parallel_mlp(WIDE, x, gate_up, down, routes, routes[0]),
        "cannot share 1 and 1": lambda: expert_parallel_mlp(WIDE, x, gate_up[:1], down[:1], routes, routes),
        "a multiple of 64": lambda: expert_parallel_mlp(WIDE, x[..., :32], gate_up, down, routes, routes),
    }.items():
        with pytest.raises(InputError, match=cause):
            call()
