"""Kernels on the RTL of several SMs and nodes, against the golden model."""

import json
import re
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from bit2rack import CheckFailed, InputError
from bit2rack.common.formats import BF16, FP32
from bit2rack.common.parameters.node import LAUNCHES, PROTOCOLS, NodeParameters
from bit2rack.common.presets import Design
from bit2rack.golden.sm.commands import Arrive, Nop
from bit2rack.golden.sm.grid.dependencies import plan_tiles
from bit2rack.golden.sm.grid.expert_parallel import expert_parallel_mlp
from bit2rack.golden.sm.grid.machine import run_nodes
from bit2rack.golden.sm.grid.tensor_parallel import tensor_parallel_mlp
from bit2rack.golden.sm.host_memory import HostMemory
from bit2rack.golden.sm.kernels.epilogue import Epilogue
from bit2rack.golden.sm.kernels.gemm import Tiling, gemm
from bit2rack.golden.sm.kernels.rowwise import rms_norm
from bit2rack.tb.benches.sm.cluster.launches import covering_spans
from bit2rack.tb.benches.sm.cluster.run import run_on_nodes, run_plans
from bit2rack.tb.benches.sm.cluster.timeline import tile_spans, write_cluster_timeline
from bit2rack.tb.benches.sm.run import run_all_on_rtl
from bit2rack.tb.numerics.sm_settings import kernel_sm
from bit2rack.tb.sim.bulk import Traffic

# Memory's latencies are no part of the build. Short ones leave a tile that goes too soon no time to be lucky.
SM = replace(kernel_sm(Design.of("rubin"), narrow=True, sparse=True), l2_cycles=10, hbm_cycles=60)
NODE = NodeParameters(sms=3, credits=32, slots=16, counters=4, start_cycles=20, release_cycles=5, link_cycles=150)
"""Its credits and slots run out, and every unmarked test shares its hub."""
SHAKEN = replace(NODE, link_jitter_cycles=200, memory_jitter_cycles=40)


def chain(_nodes):
    """The last kernel overwrites what the first reads, and the first has one slow tile among two quick ones."""
    rng, memory = np.random.default_rng(0), HostMemory()
    x, gain = memory.matrix(rng.normal(size=(24, 32)), FP32), memory.matrix(rng.normal(size=(1, 32)), FP32)
    up, down = (memory.matrix(rng.normal(size=shape), BF16) for shape in ((32, 32), (32, 16)))
    normed, inner = memory.zeros(24, 32, BF16), memory.zeros(24, 16, BF16)
    return [
        [
            rms_norm(SM, memory, x, gain, normed, epsilon=1e-5, programs=2),
            gemm(SM, memory, normed, up, inner, epilogue=Epilogue(swiglu=True), tiling=Tiling(programs=3), name="up"),
            gemm(SM, memory, inner, down, x, epilogue=Epilogue(residual=x), tiling=Tiling(programs=3), name="down"),
        ]
    ]


def mlp(nodes):
    x, gate_up, down = map(
        np.random.default_rng(1).normal, [0] * 3, [1] * 3, [(5, 40), (16 * nodes, 40), (40, 8 * nodes)]
    )
    return tensor_parallel_mlp(SM, x, gate_up, down, nodes=nodes, programs=2).kernels


def moe(nodes):
    rng = np.random.default_rng(2)
    x, gate_up, down = (rng.normal(size=shape) for shape in ((nodes, 2, 64), (2 * nodes, 16, 64), (2 * nodes, 64, 8)))
    routes = rng.random((nodes, 2, 2 * nodes)).argsort()[..., :2]
    return expert_parallel_mlp(SM, x, gate_up, down, routes, rng.random(routes.shape), programs=2).kernels


@cache
def golden(layer, nodes):
    return run_nodes(layer(nodes))


def equals_golden(run, layer):
    return all(map(np.array_equal, run.memories, golden(layer, len(run.memories))))


def assert_in_order(run, launch):
    for tiles in run.tiles:
        for number, tile in enumerate(tiles):
            earlier_grids = [other for other in tiles if other.plan.step < tile.plan.step]
            awaited = [tiles[other] for other in tile.plan.producers] if launch == "tile" else earlier_grids
            begins = tile.placed_cycle if launch == "graph" else tile.released_cycle
            assert all(other.done_cycle < begins for other in awaited)
            assert all(other.done_cycle < tile.placed_cycle for other in tiles[:number] if other.sm == tile.sm)


def check_under_stalls(layer, nodes, launch, protocol, seed, node=SHAKEN):
    traffic = Traffic(idle=0.3, stall=0.3, seed=seed)
    run = run_on_nodes(layer(nodes), node, launch=launch, protocol=protocol, cold=True, traffic=traffic)
    assert equals_golden(run, layer)
    assert_in_order(run, launch)


@pytest.mark.parametrize("launch", LAUNCHES)
def test_a_chain_on_three_sms_equals_golden_under_stalls(launch):
    check_under_stalls(chain, 1, launch, "counted", seed=1)


@pytest.mark.parametrize(
    ("layer", "launch", "protocol"),
    [(mlp, "tile", "counted"), (mlp, "graph", "flag"), (moe, "dependent", "counted"), (moe, "tile", "flag")],
)
def test_two_nodes_equal_golden_under_stalls_and_reordering(layer, launch, protocol):
    check_under_stalls(layer, 2, launch, protocol, seed=2)


@pytest.mark.signoff
@pytest.mark.parametrize(("layer", "nodes"), [*product((mlp, moe), (2, 3, 4)), (mlp, 8)])
def test_every_way_and_protocol_equals_golden_on_more_nodes(layer, nodes):
    for seed, (launch, protocol) in enumerate(product(LAUNCHES, PROTOCOLS), 10 * nodes):
        check_under_stalls(layer, nodes, launch, protocol, seed)


@pytest.mark.signoff
@pytest.mark.parametrize(("layer", "protocol"), list(product((mlp, moe), PROTOCOLS)))
def test_the_usual_node_equals_golden_at_the_real_latencies(layer, protocol):
    check_under_stalls(layer, 4, "tile", protocol, 3, NodeParameters(link_jitter_cycles=500, memory_jitter_cycles=300))


def test_each_way_overlaps_more_than_the_one_before(tmp_path):
    plans = plan_tiles(chain(1))
    graph, dependent, tile = (run_plans(plans, NODE, launch=launch) for launch in LAUNCHES)
    assert graph.cycles > dependent.cycles >= tile.cycles
    first_grid_ends = [max(each.done_cycle for each in run.tiles[0][:2]) for run in (graph, dependent, tile)]
    consumers = [run.tiles[0][2] for run in (graph, dependent, tile)]
    assert consumers[0].start_cycle > first_grid_ends[0] + NODE.start_cycles
    loads, products = (
        [s for s in tile_spans(consumers[1], queue) if s.state == "busy"] for queue in ("load", "matrix")
    )
    assert loads[0].start_cycle < first_grid_ends[1] < products[0].start_cycle, "only its weights go ahead"
    assert consumers[2].released_cycle < first_grid_ends[2]

    write_cluster_timeline(tmp_path / "run.json", tile)
    events = [event for event in json.loads((tmp_path / "run.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert max(event["ts"] + event["dur"] for event in events) == tile.cycles
    assert {"up[0]", "up[0] placed", "busy"} <= {event["name"] for event in events}


def test_a_tile_that_waits_for_nothing_takes_the_cycles_of_a_lone_sm():
    (tiles,) = run_on_nodes(chain(1), NODE, launch="graph").tiles
    alone = run_all_on_rtl([tile.plan.program for tile in tiles])
    assert [tile.run.cycles for tile in tiles] == [run.cycles for run in alone]


def test_the_flag_costs_a_round_trip_more_than_counting():
    node, plans = replace(NODE, link_cycles=400), plan_tiles(mlp(2))
    counted, flag = (run_plans(plans, node, protocol=protocol).tiles[0][-1] for protocol in PROTOCOLS)
    assert 2 * node.link_cycles <= flag.released_cycle - counted.released_cycle < 3 * node.link_cycles


def test_a_dropped_dependency_gives_wrong_bytes():
    plans = plan_tiles(chain(1))
    plans[0][2].producers.clear()
    assert not equals_golden(run_plans(plans, NODE), chain)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_too_small_a_count_gives_wrong_bytes(protocol):
    """Node 0 is late, and node 1 then expects only its own half."""
    kernels = mlp(2)
    kernels[0][0].programs[0].add("matrix", *[Nop()] * 5000)
    plans = plan_tiles(kernels)
    assert equals_golden(run_plans(plans, NODE, protocol=protocol), mlp)
    for tile in plans[1]:
        tile.awaited_bytes = {counter: total // 2 for counter, total in tile.awaited_bytes.items()}
    assert not equals_golden(run_plans(plans, NODE, protocol=protocol), mlp)


def test_a_tile_that_is_never_released_and_an_error_of_an_sm_are_named():
    plans = plan_tiles(mlp(2))
    for tile in plans[1]:
        tile.awaited_bytes = {counter: total + 16 for counter, total in tile.awaited_bytes.items()}
    with pytest.raises(CheckFailed, match=r"stop: all_reduce\[0\] of node 1 was never released"):
        run_plans(plans, NODE)
    kernels = chain(1)
    kernels[0][1].programs[2].queues[0]["matrix"].insert(0, Arrive(0, arrivals=0))
    with pytest.raises(CheckFailed, match=r"BAD_COMMAND at command 0 of the matrix queue of up\[2\] of node 0"):
        run_on_nodes(kernels, NODE)


def test_bad_settings_are_refused():
    with pytest.raises(InputError, match="launch"):
        run_on_nodes(chain(1), launch="stream")
    with pytest.raises(InputError, match="sends to counter 2, but a node has 2"):
        run_on_nodes(moe(2), replace(NODE, counters=2))
    with pytest.raises(InputError, match="sms"):
        NodeParameters(sms=1)


@pytest.mark.parametrize("blocks", [pytest.param(1, id="golden"), pytest.param(2, id="rtl", marks=pytest.mark.signoff)])
def test_the_manuals_example_runs(blocks, tmp_path, monkeypatch):
    page = (Path(__file__).parents[3] / "docs/reference/sm/clusters.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:blocks]), {})


def test_spans_join_across_the_smallest_gaps():
    numbers = {1, 2, 4, 9, 10, 20}
    assert covering_spans(numbers, 1) == [(1, 20)]
    assert covering_spans(numbers, 3) == [(1, 4), (9, 10), (20, 20)]
    assert all(low > high for low, high in covering_spans({7}, 3)[1:] + covering_spans((), 2))
