"""Running kernels on nodes of several SMs. The hubs' RTL decides, and the bench joins it to the SMs."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from .....common.errors import CheckFailed, require_choice, require_range
from .....common.parameters.counted_write import Kind
from .....common.parameters.node import LAUNCHES, NODES_SHIFT, PROTOCOLS, REGION_BYTES, NodeParameters
from .....common.sm_interface import SmError
from .....golden.sm.errors import Status
from .....golden.sm.grid.dependencies import NodeKernels, TilePlan, plan_tiles
from .....rtl.node.hub import Hub
from ....sim.bulk import Traffic, build_driver, run_driver
from ....sim.verilog import Verilog, to_verilog
from ..run import SmRun, verilog_of
from ..silence import longest_silence_cycles
from .files import NEVER, NodeOutput, read_node, write_node
from .launches import launches_of

_NO_STALLS = Traffic()
_USUAL_NODE = NodeParameters()
_DRIVER = Path(__file__).with_name("driver.cpp")


@dataclass(frozen=True)
class TileRun:
    """One tile's life. All nodes count the same cycles, from 0."""

    plan: TilePlan
    sm: int
    placed_cycle: int
    start_cycle: int
    """Cycle 0 of `run`, which follows the handshake of the tile's first command."""
    released_cycle: int
    """From here on its gates are open. A tile without gates may end sooner, but holds its SM until its release."""
    sent_cycle: int | None
    """Its last remote store leaves the SM."""
    done_cycle: int
    run: SmRun
    """For `activity.spans`. It has no handshakes, and its memory is the node's at the very end."""


@dataclass(frozen=True)
class ClusterRun:
    """What the nodes' kernels did on the RTL."""

    memories: list[np.ndarray]
    """Each node's global memory at the end."""
    tiles: list[list[TileRun]]
    """Each node's tiles, in the order of its kernels and their programs."""

    @property
    def cycles(self) -> int:
        """Until the last tile is done."""
        return max(tile.done_cycle for tiles in self.tiles for tile in tiles)


def run_on_nodes(
    nodes: NodeKernels,
    node: NodeParameters = _USUAL_NODE,
    *,
    launch: str = "tile",
    protocol: str = "counted",
    cold: bool = False,
    traffic: Traffic = _NO_STALLS,
) -> ClusterRun:
    """Run each node's kernels, on Verilator. `cold` and `traffic` are those of `run_on_rtl`.

    A race raises `ProgramError` before anything is built. An SM's error, or a tile that never ends, is a `CheckFailed`.
    """
    return run_plans(plan_tiles(nodes), node, launch=launch, protocol=protocol, cold=cold, traffic=traffic)


def run_plans(
    plans: Sequence[Sequence[TilePlan]],
    node: NodeParameters = _USUAL_NODE,
    *,
    launch: str = "tile",
    protocol: str = "counted",
    cold: bool = False,
    traffic: Traffic = _NO_STALLS,
) -> ClusterRun:
    """The same for what `plan_tiles` returns, which can serve many runs."""
    require_choice("launch", launch, LAUNCHES)
    require_choice("protocol", protocol, PROTOCOLS)
    launches = [launches_of(tiles, node, launch, protocol) for tiles in plans]
    programs = [tile.program for tiles in plans for tile in tiles]
    # A lone node has the hub of two, which saves a build.
    p, receiver = programs[0].parameters, node.receiver(max(2, len(plans)))
    for tiles in plans:
        require_range("a node's bytes", len(tiles[0].program.host.data), 0, REGION_BYTES - receiver.data_start)
    sm, hub = verilog_of(p), _hub_verilog(node.without_latencies(), receiver.senders)
    silence = max(longest_silence_cycles(program, traffic) for program in programs) + node.played_cycles
    traffic = replace(traffic, quiet_cycles=max(traffic.quiet_cycles, silence))
    # In the order of `Settings` in node.h.
    settings = (
        *(len(plans), node.sms, int(protocol == "counted"), NODES_SHIFT, receiver.data_start, int(Kind.BARRIER)),
        *(p.l2_cycles, p.hbm_cycles if cold else p.l2_cycles, node.start_cycles, node.release_cycles),
        *(node.link_cycles, node.link_jitter_cycles, node.memory_jitter_cycles),
    )
    with tempfile.TemporaryDirectory(prefix="bit2rack-") as temporary:
        folders = [Path(temporary) / str(number) for number in range(len(plans))]
        for folder, tiles, of_node in zip(folders, plans, launches, strict=True):
            write_node(folder, sm, hub, tiles, of_node)
        driver = build_driver(sm, "-O1", _DRIVER, others={"hub": hub}, headers=_DRIVER.parents[1].glob("*.h"))
        if fault := run_driver(driver, sm, traffic, Path(temporary), *settings):
            raise CheckFailed(f"simulating the nodes failed: {fault}")
        outputs = [read_node(folder, sm) for folder in folders]
    _require_clean_end(plans, outputs)
    runs = [
        [_tile_run(plan, output, number) for number, plan in enumerate(tiles)]
        for tiles, output in zip(plans, outputs, strict=True)
    ]
    return ClusterRun([output.memory for output in outputs], runs)


@lru_cache(maxsize=8)
def _hub_verilog(node: NodeParameters, nodes: int) -> Verilog:
    return to_verilog(Hub(node, nodes), "hub")


def _require_clean_end(plans: Sequence[Sequence[TilePlan]], outputs: Sequence[NodeOutput]) -> None:
    """An SM's error comes first, since the tiles behind it may then wait for ever."""
    unfinished = []
    for node, (tiles, output) in enumerate(zip(plans, outputs, strict=True)):
        for number, (plan, record) in enumerate(zip(tiles, output.records, strict=True)):
            name = f"{plan.name} of node {node}"
            error, queue, index = (int(output.statuses[field][number]) for field in ("error", "queue", "index"))
            if error:
                raise CheckFailed(f"the SM reported {Status(SmError(error), 0, queue, index).fault} of {name}")
            if record["placed"] != NEVER and NEVER in (record["released"], record["done"]):
                unfinished.append(f"{name} {'was never released' if record['released'] == NEVER else 'never ended'}")
    if unfinished or any((output.records["done"] == NEVER).any() for output in outputs):
        raise CheckFailed(f"the nodes came to a stop: {', and '.join(unfinished) or 'a tile was never placed'}")


def _tile_run(plan: TilePlan, output: NodeOutput, number: int) -> TileRun:
    sm, placed, started, released, sent, done, _ = output.records[number].tolist()
    run = SmRun(output.memory, Status(), int(output.statuses["cycles"][number]), {}, output.activities[number])
    return TileRun(plan, sm, placed, started + 1, released, None if sent == NEVER else sent, done, run)
