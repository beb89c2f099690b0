from functools import partial

import numpy as np
import pytest
from amaranth.hdl import Const

from bit2rack import verify
from bit2rack.common.errors import CheckFailed
from bit2rack.common.parameters.counted_write import CountedWriteParameters
from bit2rack.rtl.counted_write import CountedWrite
from bit2rack.tb.benches.counted_write.bulk import run_packets
from bit2rack.tb.benches.counted_write.fabric.collectives import all_reduce
from bit2rack.tb.benches.counted_write.fabric.run import run_fabric
from bit2rack.tb.benches.counted_write.proofs import counts_only_commits
from bit2rack.tb.env.proof import Proof
from bit2rack.tb.formal.sby import run_proof


class CountsBeforeCommit(CountedWrite):
    def is_committed(self, tag):
        return Const(1)


@pytest.mark.signoff
def test_a_million_packets_lose_no_byte_and_wake_no_waiter_early():
    report = run_packets(CountedWrite(CountedWriteParameters()), 1_000_000)
    print(report)
    assert report.senders == 71
    assert min(report.commits_out_of_order, report.waits_armed_before, report.waits_armed_after) > 10_000


def test_a_few_hundred_packets_do_too():
    report = run_packets(CountedWrite(CountedWriteParameters()), 400, simulator="icarus")
    assert min(report.commits_out_of_order, report.waits_armed_before, report.waits_armed_after) > 0


def test_the_proof_fails_on_a_receiver_that_counts_before_it_commits():
    harness = partial(counts_only_commits, CountsBeforeCommit)
    assert "a counterexample breaks" in run_proof(Proof("eager", harness, "induction", depth=7)).failure
    # The lemmas break first. Without them, it is the property itself.
    bare = Proof("eager", partial(harness, lemmas=False), "bounded", depth=7)
    assert "never_ahead_of_committed_bytes" in run_proof(bare).failure


def test_the_bulk_run_catches_that_receiver():
    # Fewer flits than slots, or it would also reuse a tag that memory holds, and fail for that first.
    with pytest.raises(CheckFailed, match="woke before their bytes"):
        run_packets(CountsBeforeCommit(CountedWriteParameters()), 24, simulator="icarus")


def test_the_fabric_catches_that_receiver():
    with pytest.raises(CheckFailed, match="words wrong"):
        run_fabric([(all_reduce(4, 256, np.random.default_rng(0)), True)], receiver=CountsBeforeCommit)


@pytest.mark.parametrize(
    "settings",
    [
        {"flit_bytes": 16, "senders": 2, "credits": 2, "slots": 2, "counters": 2, "waiters": 2, "counter_bits": 16},
        {"flit_bytes": 128, "credits": 5, "waiters": 16, "counter_bits": 32, "region_bytes": 1 << 31},
    ],
    ids=["least", "wide"],
)
def test_other_sizes(settings):
    overrides = {f"counted_write.{key}": value for key, value in settings.items()}
    (run,) = verify("counted_write", sim="icarus", test="directed,*stall_bursts,reset*", overrides=overrides).runs
    assert run.failure is None
