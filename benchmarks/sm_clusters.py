"""The tables of docs/reference/sm/clusters.md: kernels on the full-width timing build of several SMs and nodes."""

import numpy as np

from bit2rack import kernels, nodes, sm
from bit2rack.common.parameters.node import LAUNCHES

GPU = sm.parameters("rubin", ["tensor_core.family=16bit", "tensor_core.sparse=true", "sm.exact=false"])
NODE = nodes.NodeParameters(sms=4)
HIDDEN, INNER_A_NODE, EXPERTS_A_NODE, EXPERT_INNER, TOP_K = 1024, 512, 2, 256, 2
CHAIN_KERNELS, CHAIN_COLUMNS = 4, 256


def chain(tiles: int) -> list[kernels.Kernel]:
    """GEMMs in which each tile of 128 tokens reads only its own producer."""
    memory = kernels.HostMemory()
    xs = [memory.zeros(tiles * GPU.lanes, CHAIN_COLUMNS, sm.BF16) for _ in range(CHAIN_KERNELS + 1)]
    weights = [memory.zeros(CHAIN_COLUMNS, CHAIN_COLUMNS, sm.BF16) for _ in range(CHAIN_KERNELS)]
    tiling = kernels.Tiling(m=GPU.lanes, n=CHAIN_COLUMNS, programs=tiles)
    return [kernels.gemm(GPU, memory, xs[n], weights[n], xs[n + 1], tiling=tiling) for n in range(CHAIN_KERNELS)]


def mlp(count: int, tokens: int) -> list[list[kernels.Kernel]]:
    inner = count * INNER_A_NODE
    x, gate_up, down = map(np.zeros, [(tokens, HIDDEN), (2 * inner, HIDDEN), (HIDDEN, inner)])
    return nodes.tensor_parallel_mlp(GPU, x, gate_up, down, nodes=count, programs=NODE.sms).kernels


def moe(count: int, tokens: int) -> list[list[kernels.Kernel]]:
    experts = count * EXPERTS_A_NODE
    shapes = [(count, tokens, HIDDEN), (experts, 2 * EXPERT_INNER, HIDDEN), (experts, HIDDEN, EXPERT_INNER)]
    routes = np.random.default_rng(0).random((count, tokens, experts)).argsort()[..., :TOP_K]
    x, gate_up, down = map(np.zeros, shapes)
    weights = np.full(routes.shape, 1 / TOP_K)
    return nodes.expert_parallel_mlp(GPU, x, gate_up, down, routes, weights, programs=NODE.sms).kernels


def with_gain(before: int, after: int) -> str:
    return f"{after:,} ({before / after:.2f}x)"


def main() -> None:
    print(f"| Tiles a kernel | {' | '.join(f'`{launch}`' for launch in LAUNCHES)} |\n|---|---|---|---|")
    for tiles in (2, 4, 5, 6):
        graph, *early = (nodes.run_on_rtl([chain(tiles)], NODE, launch=launch).cycles for launch in LAUNCHES)
        print(f"| {tiles} | {graph:,} | {' | '.join(with_gain(graph, each) for each in early)} |", flush=True)
    print("\n| Layer | Nodes | Tokens | `flag` | `counted` |\n|---|---|---|---|---|")
    for name, layer in (("tensor-parallel MLP", mlp), ("mixture of experts", moe)):
        for count, tokens in ((2, 1), (4, 1), (4, 16)):
            work = layer(count, tokens)
            flag, counted = (nodes.run_on_rtl(work, NODE, protocol=each).cycles for each in ("flag", "counted"))
            print(f"| {name} | {count} | {tokens} | {flag:,} | {with_gain(flag, counted)} |", flush=True)


if __name__ == "__main__":
    main()
