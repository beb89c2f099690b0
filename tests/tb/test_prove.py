from dataclasses import replace
from functools import partial

import pytest
from amaranth.hdl import Mux

from bit2rack import prove
from bit2rack.rtl.toolkit.pipeline import new_signal
from bit2rack.rtl.toolkit.streams import SkidBuffer
from bit2rack.tb.benches.stream_proofs import keeps_every_beat
from bit2rack.tb.catalog import PROOFS
from bit2rack.tb.env.proof import Proof
from bit2rack.tb.formal import sby
from bit2rack.tb.formal.sby import run_proof


@pytest.mark.parametrize(
    "block", [block if block == "streams" else pytest.param(block, marks=pytest.mark.signoff) for block in PROOFS]
)
def test_every_proof_passes(block):
    result = prove(block)
    assert [(proof.name, proof.failure) for proof in result.proofs if not proof.passed] == []
    assert result.proved == len(PROOFS[block])


@pytest.mark.parametrize("block", [block for block in PROOFS if block != "streams"])
def test_a_blocks_assertions_hold_for_the_first_cycles(block, monkeypatch):
    """Reaching the covers and closing the induction are slow, so sign-off does those."""
    monkeypatch.setattr(sby, "_check_covers", lambda *_: None)
    results = [run_proof(replace(proof, method="bounded", depth=5)) for proof in PROOFS[block]]
    assert {result.failure for result in results} == {None}


class Overwriting(SkidBuffer):
    """Says that it is ready even when it is full."""

    def build(self, m):
        held, full = new_signal(2, "held"), new_signal(1, "full")
        m.d.sync += [held.eq(self.o.payload), full.eq(self.o.valid & ~self.o.ready)]
        m.d.comb += [self.i.ready.eq(1), self.o.valid.eq(full | self.i.valid)]
        m.d.comb += self.o.payload.eq(Mux(full, held, self.i.payload))


def test_a_buffer_that_loses_a_beat_gives_a_counterexample(tmp_path):
    result = run_proof(Proof("lossy", partial(keeps_every_beat, partial(Overwriting, 2), 1, 0)), tmp_path)
    assert "a counterexample breaks never_" in result.failure
    assert "inside" in result.trace.read_text()


@pytest.mark.parametrize("method", ["pdr", "induction", "bounded"])
def test_a_vacuous_proof_fails(method):
    def harness(m, properties):
        request, seen = properties.free(1, "request"), new_signal(1, "seen")
        m.d.sync += seen.eq(request)
        properties.assume("nothing_happens", ~request)
        properties.prove("nothing_is_seen", ~seen)
        properties.cover("something_happens", seen)

    assert "vacuous: something_happens" in run_proof(Proof("empty", harness, method, depth=4)).failure


def test_a_block_without_proofs_is_refused(cli):
    cli("prove", "softmax").assert_refused("softmax has no proofs")
