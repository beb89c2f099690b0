"""The proof of the SM's barriers fails on barriers that are broken."""

from functools import partial

import pytest

from bit2rack.rtl.sm import barriers
from bit2rack.rtl.toolkit.routing import merge
from bit2rack.rtl.toolkit.streams import struct
from bit2rack.tb.benches.sm.proofs import flips_exactly
from bit2rack.tb.env.proof import Proof
from bit2rack.tb.formal.sby import run_proof


def merge_that_takes_every_offer(m, sources, chosen):
    merge(m, sources, chosen)
    m.d.comb += [source.ready.eq(1) for source in sources]


def merge_that_drops_the_bytes(m, sources, chosen):
    merge(m, sources, chosen)
    m.d.comb += chosen.payload.bytes.eq(0)


def state_with(**changes):
    return struct(**dict(barriers.STATE.members) | changes)


class Silent(barriers.Barriers):
    def build(self, m):
        super().build(m)
        m.d.comb += self.overrun.eq(0)


def failure_of(kind):
    """The lemmas break first. Without them, it is a property of the ports."""
    return run_proof(Proof("broken", partial(flips_exactly, kind, lemmas=False), "bounded", depth=5)).failure


def test_a_barrier_that_waits_for_no_bytes_flips_early(monkeypatch):
    monkeypatch.setattr(barriers, "merge", merge_that_drops_the_bytes)
    assert "never_flips_early" in failure_of(barriers.Barriers)


@pytest.mark.signoff
@pytest.mark.parametrize(
    ("name", "broken"),
    [("merge", merge_that_takes_every_offer), ("STATE", state_with(arrived=1))],
    ids=["the arbiter drops an event", "the count of arrivals wraps"],
)
def test_a_barrier_that_loses_an_arrival_is_caught_at_its_ports(monkeypatch, name, broken):
    monkeypatch.setattr(barriers, name, broken)
    assert "a counterexample breaks" in failure_of(barriers.Barriers)


@pytest.mark.signoff
def test_an_overrun_that_is_not_flagged_is_caught():
    assert "flags_each_overrun" in failure_of(Silent)
