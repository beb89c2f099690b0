from functools import partial

import numpy as np
import pytest

from bit2rack import characterize
from bit2rack.common.errors import InputError
from bit2rack.common.parameters.counted_write import CountedWriteParameters
from bit2rack.system_model.costs.protocol import phase_time
from bit2rack.tb.benches.counted_write.fabric.collectives import all_reduce, moe_dispatch
from bit2rack.tb.benches.counted_write.fabric.network import Links
from bit2rack.tb.benches.counted_write.fabric.run import run_fabric


@pytest.fixture(scope="module")
def timing():
    return characterize("counted_write").blocks["counted_write"]


@pytest.mark.parametrize(
    ("nodes", "links", "credits", "reduced_bytes", "tokens"),
    [
        (4, Links(), 256, (512, 4096, 24576), (1, 8, 64)),
        pytest.param(
            8,
            Links(latency_cycles=250, flit_cycles=2, memory_cycles=60, jitter_cycles=10),
            1024,
            (256, 1024, 8192),
            (1, 4, 16),
            marks=pytest.mark.signoff,
        ),
    ],
    ids=["4 nodes", "8 nodes on slow links"],
)
def test_the_formula_predicts_the_fabric_within_5_percent(timing, nodes, links, credits, reduced_bytes, tokens):
    """Within its terms: the flits are full, and the credits cover each path's round trip."""
    rng = np.random.default_rng(1)
    collectives = [all_reduce(nodes, size, rng) for size in reduced_bytes]
    collectives += [moe_dispatch(nodes, count, 256, rng) for count in tokens]
    runs = [(collective, counted) for collective in collectives for counted in (True, False)]
    bytes_per_cycle = timing.rates["bytes_per_cycle"] / links.flit_cycles
    predicted = [
        sum(
            phase_time(
                timing.latency_cycles,
                None if counted else timing.cycles["handshake_extra"],
                serialisation=collective.busiest_port_bytes(phase) / bytes_per_cycle,
                link_latency=links.latency_cycles,
                memory_latency=links.memory_cycles,
            )
            for phase in range(len(collective.phases))
        )
        for collective, counted in runs
    ]
    results = run_fabric(runs, links, parameters=CountedWriteParameters(credits=credits))
    assert predicted == pytest.approx([result.cycles for result in results], rel=0.05)
    assert sum(result.overtakes for result in results) > 0


def test_senders_that_run_out_of_credits_wait_a_round_trip():
    # Each of the two phases sends 8 flits a path, on 3 credits: two more round trips.
    links, runs = Links(), [(all_reduce(4, 1024, np.random.default_rng(0)), True)]
    ample, scarce = (run_fabric(runs, links, parameters=CountedWriteParameters(credits=n))[0] for n in (256, 9))
    assert scarce.cycles - ample.cycles == pytest.approx(2 * 2 * 2 * links.latency_cycles, rel=0.05)


@pytest.mark.parametrize("counted", [True, False])
def test_the_formula_works_in_any_unit(timing, counted):
    time = partial(phase_time, timing.latency_cycles, None if counted else timing.cycles["handshake_extra"])
    cycles = time(serialisation=10, link_latency=100, memory_latency=40)
    halves = time(serialisation=20, link_latency=200, memory_latency=80, cycle=2)
    assert halves == 2 * cycles


def test_impossible_fabrics_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="multiple of 64 bytes"):
        all_reduce(4, 100, rng)
    with pytest.raises(InputError, match="jitter_cycles"):
        Links(memory_cycles=2)
    with pytest.raises(InputError, match="one size"):
        run_fabric([(all_reduce(nodes, 1024, rng), True) for nodes in (4, 8)])
