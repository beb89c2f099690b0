"""The time from one small GEMM to another that reads its result, on one node and across a link."""

from dataclasses import replace

from .....common.formats import BF16
from .....common.parameters.node import LAUNCHES, PROTOCOLS, NodeParameters
from .....common.parameters.sm import SmParameters
from .....common.sm_interface import GROUP_ROWS
from .....golden.sm.grid.aperture import on_nodes
from .....golden.sm.host_memory import HostMemory, Matrix
from .....golden.sm.kernels.gemm import Tiling, gemm
from .....golden.sm.kernels.kernel import Kernel
from ..cluster.run import TileRun, run_on_nodes
from ..cluster.timeline import tile_spans

_SMS = 2
_COLUMNS = 64


def launch_gaps(sm: SmParameters, node: NodeParameters) -> dict[str, float]:
    """With one tile a kernel the consumer finds a free SM, and with two it must wait for one."""
    figures = {}
    for suffix, tiles in (("gap", 1), ("full_gap", _SMS)):
        memory = HostMemory()
        x, y, z = (memory.zeros(tiles * GROUP_ROWS, _COLUMNS, BF16) for _ in range(3))
        kernels = [_product(sm, memory, x, y), _product(sm, memory, y, z)]
        for launch in LAUNCHES:
            (ran,) = run_on_nodes([kernels], replace(node, sms=_SMS), launch=launch).tiles
            figures[f"{launch}_{suffix}"] = _first_step_cycle(ran[tiles]) - ran[0].done_cycle
    return figures


def remote_gaps(sm: SmParameters, node: NodeParameters) -> dict[str, float]:
    there, here = HostMemory(), HostMemory()
    x, y, z = (memory.zeros(GROUP_ROWS, _COLUMNS, BF16) for memory in (there, here, here))
    nodes = [[_product(sm, there, x, on_nodes(y, [1], 0))], [Kernel("nothing", []), _product(sm, here, y, z)]]
    figures = {}
    for protocol in PROTOCOLS:
        (producer,), (consumer,) = run_on_nodes(nodes, replace(node, sms=_SMS), protocol=protocol).tiles
        assert producer.sent_cycle is not None
        figures[f"{protocol}_remote_gap"] = _first_step_cycle(consumer) - producer.sent_cycle
    return figures


def _product(sm: SmParameters, memory: HostMemory, a: Matrix, d: Matrix) -> Kernel:
    tiling = Tiling(m=GROUP_ROWS, n=_COLUMNS, programs=a.rows // GROUP_ROWS)
    return gemm(sm, memory, a, memory.zeros(_COLUMNS, _COLUMNS, BF16), d, tiling=tiling)


def _first_step_cycle(tile: TileRun) -> int:
    return next(span.start_cycle for span in tile_spans(tile) if span.state == "busy")
