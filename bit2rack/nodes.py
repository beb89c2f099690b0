"""Kernels on several SMs and nodes. docs/reference/sm/clusters.md describes them."""

from collections.abc import Iterable

import numpy as np

from .common.arguments import checked, public_command
from .common.parameters.node import NodeParameters
from .golden.fast import compute_fast
from .golden.sm.grid import aperture, expert_parallel, machine, tensor_parallel
from .golden.sm.grid.tensor_parallel import AllReduce
from .golden.sm.kernels.kernel import Kernel
from .tb.benches.sm.cluster import timeline
from .tb.benches.sm.cluster.run import run_on_nodes

on_nodes = checked(aperture.on_nodes)
tensor_parallel_mlp = checked(tensor_parallel.tensor_parallel_mlp)
expert_parallel_mlp = checked(expert_parallel.expert_parallel_mlp)
run_on_rtl = checked(run_on_nodes)
write_timeline = public_command(timeline.write_cluster_timeline)


@checked
def run(nodes: Iterable[Iterable[Kernel]]) -> list[np.ndarray]:
    """Each node's global memory after its kernels, on the golden model."""
    return machine.run_nodes([list(kernels) for kernels in nodes], multiply=compute_fast)


__all__ = [
    "AllReduce",
    "NodeParameters",
    "expert_parallel_mlp",
    "on_nodes",
    "run",
    "run_on_rtl",
    "tensor_parallel_mlp",
    "write_timeline",
]
