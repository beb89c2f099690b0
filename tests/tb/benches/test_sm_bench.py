"""The SM's bench: its programs are what they claim to be, and the two builds keep the same time."""

from dataclasses import replace
from random import Random

import pytest

from bit2rack.common.parameters.sm import SM, SM_FAMILIES
from bit2rack.common.presets import Design
from bit2rack.common.sm_interface import QUEUES, SmError, stream_name
from bit2rack.golden.sm.machine import GlobalMemory, ProgramError, run_program, run_queues
from bit2rack.golden.sm.program import Program
from bit2rack.tb.benches.sm.bench import SmBench
from bit2rack.tb.benches.sm.decoding import command_of
from bit2rack.tb.benches.sm.stimulus.bad_commands import bad_commands
from bit2rack.tb.benches.sm.stimulus.faults import flipped_bits
from bit2rack.tb.benches.sm.stimulus.programs import random_program
from bit2rack.tb.benches.sm.stimulus.suites import bad_program
from bit2rack.tb.env.ledger import Request, matching_tests
from bit2rack.tb.env.run import run_bench

BENCH = SmBench.of(Design.of())


@pytest.mark.parametrize("seed", range(24))
def test_a_random_program_has_no_race_on_any_sm_and_stores_something(seed):
    random = Random(seed)
    parameters = replace(
        SM[random.choice(["rubin", "blackwell-ultra"])].in_family(random.choice(SM_FAMILIES)),
        exact=False,
        pair=random.random() < 0.5,
        arrays=1,
        lanes=random.choice([8, 32, 128]),
        smem_kib=random.choice([2, 7, 228]),
        tmem_columns=random.choice([32, 512]),
        barriers=random.choice([2, 3, 64]),
    )
    program = random_program(parameters, seed)
    assert (run_program(program) != program.memory).any()


@pytest.mark.parametrize("pair", [False, True])
@pytest.mark.parametrize("family", SM_FAMILIES)
@pytest.mark.parametrize("preset", ["rubin", "blackwell"])
def test_each_bad_command_is_the_first_that_breaks_a_rule(preset, family, pair):
    parameters = replace(SM[preset].in_family(family), pair=pair, exact=False)
    arithmetic, memory = parameters.datapath.arithmetic, GlobalMemory(Program(parameters).memory)
    for bad in [*bad_commands(parameters), *Random(0).sample(flipped_bits(parameters), 30)]:
        packets = bad_program(parameters, Random(0), bad, 0)
        queues = [
            {
                queue: [command_of(arithmetic, queue, beat) for beat in packets[stream_name(queue, sm)]]
                for queue in QUEUES
            }
            for sm in range(parameters.sms)
        ]
        with pytest.raises(ProgramError) as caught:
            run_queues(parameters, queues, memory)
        assert caught.value.status == (SmError.BAD_COMMAND, 0, QUEUES.index(bad.queue), len(bad.commands) - 1), bad


@pytest.mark.first
def test_the_exact_and_the_timing_build_have_every_handshake_in_the_same_cycle():
    """The exact build is the one that `verify` compiles. Without cells, Icarus is quick and needs no compiler."""
    tests, traces = matching_tests("random_idle_none_stall_none,random_idle_bursts_stall_random"), []
    for exact, simulator in ((True, "verilator"), (False, "icarus")):
        bench = SmBench(replace(BENCH.parameters, exact=exact))
        verilog = bench.verilog()
        outcome = run_bench(simulator, verilog, Request(bench, verilog.streams, tests, 1, 8))
        assert outcome.failure is None
        traces.append([ledger.handshakes for ledger in outcome.ledgers])
        assert all(ledger.coverage["matrix_state"]["BUSY"] for ledger in outcome.ledgers)
        assert any(ledger.coverage["vector_op"]["VECTOR"] for ledger in outcome.ledgers)
    assert traces[0] == traces[1]
